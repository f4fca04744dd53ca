// Fills the stages. One thread drives TMA. Gathered tokens and block scales, which TMA cannot
// fetch, are copied by the other producer threads.

// Blocks that need the same box take turns to load it for all.
template <int BLOCKS>
DEVICE void load_box(u32 to, const TensorMap& map, int3 at, u32 full, bool is_read_once, int turn,
                     u16 ranks) {
  if (BLOCKS == 1) tma_load(to, map, at, full, is_read_once);
  else if (u32(turn) % BLOCKS == 0) tma_multicast(to, map, at, full, is_read_once, ranks);
}

DEVICE void load_boxes(const Arguments& args, const Place& place, const Tile& tile, Stage stage,
                       int step) {
  constexpr int ALWAYS =
      WEIGHT_SLABS * WEIGHT_SLAB + (HAS_GROUPS ? GROUP_BOX * (1 + ZERO_POINTS) : 0);
  const u32 full = stage.full();
  mbarrier_expect(full, ALWAYS + (GATHERED ? 0 : SLABS * 128 * args.token_box_rows));

  constexpr int EVERY_ROW = ((1 << SHARERS) - 1) / ((1 << CLUSTER_N) - 1);
  const u16 same_features = EVERY_ROW << (place.split * SHARERS + place.n);
  const u16 same_tokens = ((1 << CLUSTER_N) - 1) << (place.rank - place.n);
  UNROLL for (int slab = 0; slab < WEIGHT_SLABS; ++slab)
    load_box<CLUSTER_M>(address_of(stage.weights() + slab * WEIGHT_SLAB), args.weights,
                        {step * WEIGHT_ROW + slab * WEIGHT_SPAN, tile.feature, tile.expert}, full,
                        args.weights_read_once, step + place.m, same_features);
  UNROLL for (int slab = 0; slab < (GATHERED ? 0 : SLABS); ++slab)
    load_box<CLUSTER_N>(address_of(stage.tokens() + slab * TOKEN_SLAB), args.tokens,
                        {(step * SLABS + slab) * 128, tile.token, 0}, full, false, step + place.n,
                        same_tokens);
  if constexpr (HAS_GROUPS) {
    const int3 at = {tile.feature, int(u32(step) * BLOCK_K / GROUP_SIZE), tile.expert};
    tma_load(address_of(stage.scales()), args.group_scales, at, full, false);
    if (ZERO_POINTS)
      tma_load(address_of(stage.scales() + SCALE_BYTES / 2), args.zero_points, at, full, false);
  }
}

// The row of A that a token of the tile reads, or -1 if it has none.
DEVICE int source_row(const Arguments& args, const Tile& tile, int token) {
  const int row = tile.token + token;
  if (token >= BLOCK_M || row >= tile.end) return -1;
  if (!GATHERED) return row;
  const Index found = args.index[row];
  return found >= 0 && found < args.source_rows ? found : -1;
}

// Eight threads copy each row of a slab.
struct Gather {
  static constexpr int ROWS_AT_ONCE = PRODUCER_THREADS / 8,
                       PASSES = ceil_div(BLOCK_M, ROWS_AT_ONCE);
  int rows[PASSES];

  DEVICE Gather(const Arguments& args, const Tile& tile, int thread) {
    UNROLL for (int pass = 0; pass < (GATHERED ? PASSES : 0); ++pass)
      rows[pass] = source_row(args, tile, pass * ROWS_AT_ONCE + thread / 8);
  }

  DEVICE void copy(const Arguments& args, Stage stage, int step, int thread) {
    const u32 to = address_of(stage.tokens() + swizzled<128>(thread / 8, thread % 8 * 16));
    UNROLL for (int slab = 0; slab < SLABS; ++slab) {
      const int byte = (step * SLABS + slab) * 128 + thread % 8 * 16;
      const int bytes = clamp(args.k * (TOKEN_BITS / 8) - byte, 0, 16);
      const char* from = args.token_rows + (bytes ? byte : 0);
      UNROLL for (int pass = 0; pass < PASSES; ++pass) {
        pin(rows[pass]);  // else each becomes a 64-bit address that outlives the step, and spills
        if (pass * ROWS_AT_ONCE + thread / 8 < BLOCK_M)
          copy_piece(to + slab * TOKEN_SLAB + pass * ROWS_AT_ONCE * 128,
                     from + max(rows[pass], 0) * args.token_pitch, rows[pass] < 0 ? 0 : bytes);
      }
    }
  }
};

// The last threads copy the features' scales, since they have the fewest tokens.
struct BlockScales {
  static constexpr int PASSES = HAS_BLOCKS ? ceil_div(TOKEN_SCALES, COPIERS) : 0;
  const float *of_tokens[PASSES + 1], *of_features;
  bool has_row[PASSES + 1];

  DEVICE BlockScales(const Arguments& args, const Tile& tile, int thread) {
    if (!HAS_BLOCKS) return;
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      const int row = source_row(args, tile, pass * COPIERS + thread);
      has_row[pass] = row >= 0;
      of_tokens[pass] = args.token_scales.at + max(row, 0) * args.token_scales.line_stride;
      pin(of_tokens[pass]);  // else it is worked out anew in every step
    }
    const Strided& scales = args.weight_scales;
    const int block = min(tile.feature + (COPIERS - 1 - thread) * FEATURE_RUN, args.n - 1) / 128;
    of_features = scales.at + tile.expert * scales.expert_stride + block * scales.line_stride;
    pin(of_features);
  }

  DEVICE void copy(const Arguments& args, Stage stage, int step, int thread) const {
    UNROLL for (int i = 0; i < GROUPS; ++i) {
      const u32 wanted = u32(step) * BLOCK_K / 128 + i, group = min(wanted, u32(args.k - 1) / 128);
      const int bytes = group == wanted ? 4 : 0, run = COPIERS - 1 - thread;
      const u32 to = address_of(stage.scales() + 4 * i * GROUP_WORDS);
      UNROLL for (int pass = 0; pass < PASSES; ++pass)
        if (pass * COPIERS + thread < TOKEN_SCALES)
          copy_word(to + 4 * (pass * COPIERS + thread),
                    of_tokens[pass] + group * args.token_scales.group_stride,
                    has_row[pass] ? bytes : 0);
      if (run < FEATURE_SCALES)
        copy_word(to + 4 * (TOKEN_SCALES + run),
                  of_features + group * args.weight_scales.group_stride, bytes);
    }
  }
};

// E8M0 exponents pass through registers, to become floats.
DEVICE void convert_exponents(const Arguments& args, const Tile& tile, Stage stage, int step,
                              int thread) {
  constexpr int LINES_AT_ONCE = HAS_EXPONENTS ? COPIERS / GROUPS : 1;
  constexpr int TOKEN_PASSES = ceil_div(BLOCK_M, LINES_AT_ONCE);
  constexpr int PASSES = TOKEN_PASSES + ceil_div(BLOCK_N, LINES_AT_ONCE);
  const int first = u32(thread) / GROUPS, within = u32(thread) % GROUPS,
            group = step * GROUPS + within;
  u32 exponents[PASSES];
  UNROLL for (int pass = 0; pass < PASSES; ++pass) {
    const bool is_token = pass < TOKEN_PASSES;
    const Strided& scales = is_token ? args.token_scales : args.weight_scales;
    const int line =
        is_token ? min(tile.token + pass * LINES_AT_ONCE + first, args.m - 1)
                 : min(tile.feature + (pass - TOKEN_PASSES) * LINES_AT_ONCE + first, args.n - 1);
    const u8* from = reinterpret_cast<const u8*>(scales.at) + group * scales.group_stride;
    exponents[pass] = group * 32 < args.k ? from[line * scales.line_stride] : 0;
  }
  mbarrier_wait(stage.empty(), stage.phase ^ 1);
  UNROLL for (int pass = 0; pass < PASSES; ++pass) {
    const bool is_token = pass < TOKEN_PASSES;
    const int line = (is_token ? pass : pass - TOKEN_PASSES) * LINES_AT_ONCE + first;
    const float power = __uint_as_float(max(exponents[pass] << 23, 1u << 22));  // 0 is a subnormal
    if (line < (is_token ? BLOCK_M : BLOCK_N))
      shared_at<float>(stage.scales() + 4 * (within * GROUP_WORDS + (is_token ? 0 : BLOCK_M) +
                                             line)) = fmaf(power, 0.0f, power);  // and 255 is NaN
  }
  mbarrier_arrive(stage.full(), true);
}

DEVICE void produce(const Arguments& args, const Place& place, bool is_first_warp) {
  const int tiles = count_tiles(args), thread = threadIdx.x % 128 - (GATHERED ? 0 : 32);
  const bool copies = GATHERED || !is_first_warp;
  int number = blockIdx.x / CLUSTER;
  Tile tile = locate(args, place, number);
  if (SHARERS > 1) cluster_wait();
  await_previous_kernel();
  Stage stage;
  while (number < tiles) {
    Gather gather(args, tile, thread);
    const BlockScales scales(args, tile, thread);
#pragma unroll 1
    for (int step = place.first_step; step < place.first_step + place.steps; ++step) {
      if (HAS_EXPONENTS && copies) convert_exponents(args, tile, stage, step, thread);
      else mbarrier_wait(stage.empty(), stage.phase ^ 1);
      if (is_first_warp && elect_one()) load_boxes(args, place, tile, stage, step);
      if (GATHERED) gather.copy(args, stage, step, thread);
      if (HAS_BLOCKS && copies) scales.copy(args, stage, step, thread);
      if (HAS_COPIES && copies) arrive_after_copies(stage.full());
      stage.advance();
    }
    if (!PERSISTENT) break;
    number += gridDim.x / CLUSTER;
    if (number < tiles) tile = locate(args, place, number);
  }
  if (HAS_COPIES) await_copies();
  // A block must outlive its neighbours' arrivals on its barriers.
#pragma unroll 1
  for (int left = SHARERS > 1 ? STAGES : 0; left > 0; --left, stage.advance())
    mbarrier_wait(stage.empty(), stage.phase ^ 1);
  if (SHARERS == 1 && CLUSTER > 1) cluster_wait();
}
