// How a block's tile is cut up, and where everything lies in shared memory.
//
// wgmma_source.py defines the formats and the config. A tile is BLOCK_M tokens by BLOCK_N features. One
// side, its rows, is dealt to the consumer warpgroups in parts of 64. The other, its width, is the
// matrix instruction's N, which can be any multiple of 8. With SWAP_AB the rows are the features.

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }
__host__ __device__ constexpr int clamp(int a, int low, int high) {
  return a < low ? low : a > high ? high : a;
}

constexpr bool IS_PACKED = WEIGHT != TOKEN;
constexpr int TOKEN_BITS = TOKEN == Type::float16 || TOKEN == Type::bfloat16 ? 16 : 8;
constexpr int OUT_BYTES = OUT == Type::int32 ? 4 : OUT == Type::float8_e4m3fn ? 1 : 2;
constexpr bool IS_GATED = INTERLEAVE > 0;

template <bool IS_INTEGER>
struct SumOf {
  typedef float type;
};
template <>
struct SumOf<true> {
  typedef int type;
};
typedef SumOf<TOKEN == Type::int8>::type Sum;

// A thread holds four sums of each chunk of 8 columns: two columns, of rows that are 8 apart.
constexpr int ROWS = SWAP_AB ? BLOCK_N : BLOCK_M;
constexpr int WIDTH = SWAP_AB ? BLOCK_M : BLOCK_N;
// Warpgroups that are left over split each step's K with the others, which helps to unpack it.
constexpr int LOCAL_SPLITS = ceil_div(64 * CONSUMERS, ROWS), ROW_GROUPS = CONSUMERS / LOCAL_SPLITS;
constexpr int SPLITS = SPLIT_K * LOCAL_SPLITS;
constexpr int PARTS = ROWS / 64 / ROW_GROUPS;
constexpr int CHUNKS = WIDTH / 8;
constexpr int SUM_REGISTERS = PARTS * CHUNKS * 4;
typedef Sum Sums[PARTS][CHUNKS * 4];

constexpr int CONSUMER_THREADS = 128 * CONSUMERS;
constexpr int SHARERS = CLUSTER_M * CLUSTER_N;  // blocks that load the same steps of K
constexpr int CLUSTER = SHARERS * SPLIT_K;
static_assert((SHARERS & SHARERS - 1) == 0, "a peer's rank is found by flipping bits");

// A stage is slabs of tokens and then of weights. A slab's rows are one span of the swizzle.
constexpr int SLABS = BLOCK_K * TOKEN_BITS / 8 / 128;
constexpr int TOKEN_SLAB = BLOCK_M * 128;
constexpr int WEIGHT_ROW = BLOCK_K * WEIGHT_BITS / 8;
constexpr int WEIGHT_SPAN = WEIGHT_ROW < 128 ? WEIGHT_ROW : 128;
constexpr int WEIGHT_SLABS = WEIGHT_ROW / WEIGHT_SPAN;
constexpr int WEIGHT_SLAB = BLOCK_N * WEIGHT_SPAN;
constexpr int AT_WEIGHTS = SLABS * TOKEN_SLAB;
constexpr int STAGE_BYTES = AT_WEIGHTS + WEIGHT_SLABS * WEIGHT_SLAB;

// Scales that vary along K travel with their stage. Those of packed groups come by TMA. Block
// scales are copied a word at a time, so that any strides will do: for each group, one for each
// token and one for each run of features that cannot straddle two blocks. MXFP8's exponents become
// the same, with runs of one feature.
constexpr bool HAS_BLOCKS = SCALING == Scaling::block;
constexpr bool HAS_GROUPS = IS_PACKED && (SCALING == Scaling::group || SCALING == Scaling::mx);
constexpr bool HAS_EXPONENTS = !IS_PACKED && SCALING == Scaling::mx;
// NVFP4's group here is the 64 codes of a word of scales. Its tensor scale comes once for each row.
constexpr bool HAS_ROW_SCALES = SCALING == Scaling::row || IS_NVFP4;
constexpr int GROUPS = GROUP_SIZE ? ceil_div(BLOCK_K, GROUP_SIZE) : 0;
constexpr int GROUP_BOX = GROUPS * BLOCK_N * (IS_NVFP4 ? 4 : SCALING == Scaling::mx ? 1 : 2);
constexpr int TOKEN_SCALES = GROUP_SIZE && !IS_PACKED ? BLOCK_M : 0;
constexpr int FEATURE_RUN = HAS_EXPONENTS ? 1 : SWAP_AB ? 64 : clamp(BLOCK_N & -BLOCK_N, 8, 128);
constexpr int FEATURE_SCALES = BLOCK_N / FEATURE_RUN;
constexpr int GROUP_WORDS = TOKEN_SCALES + round_up(FEATURE_SCALES, 4);
constexpr int SCALE_BYTES =
    HAS_GROUPS ? round_up(GROUP_BOX, 128) * (1 + ZERO_POINTS) : GROUPS * GROUP_WORDS * 4;
constexpr bool HAS_COPIES = HAS_BLOCKS || GATHERED;
// The warp that drives TMA would fall behind if it copied too, but gathering needs all four.
constexpr int COPIERS = GATHERED ? 128 : HAS_BLOCKS || HAS_EXPONENTS ? PRODUCER_THREADS - 32 : 0;

// Results leave in slices, each a few tokens' rows, through buffers of their warpgroup's own.
constexpr int OUT_CHUNKS = IS_GATED && !SWAP_AB ? CHUNKS / 2 : CHUNKS;
constexpr int SLICE_ROW = SWAP_AB ? (IS_GATED ? 32 : 64) * OUT_BYTES : 128;
constexpr int SLICE_PITCH = SLICE_ROW > 128 ? SLICE_ROW : 128;
constexpr int SLICE_TOKENS = SWAP_AB ? clamp(WIDTH, 8, 8192 / SLICE_PITCH) : 64;
constexpr int SLICE_CHUNKS = SWAP_AB ? SLICE_TOKENS / 8 : 16 / OUT_BYTES;
constexpr int SLICE_BYTES = SLICE_TOKENS * SLICE_PITCH;
constexpr int SLICES_PER_PART = ceil_div(OUT_CHUNKS, SLICE_CHUNKS);
constexpr int SLICES = PARTS * SLICES_PER_PART;

// With split-K, each consumer warp's sums are added in one block, which has an inbox for them.
// A large inbox takes the place of the stages, once the whole cluster is done with those.
constexpr int WARP_SUM_BYTES = SUM_REGISTERS * 32 * 4;
constexpr int INBOX_BYTES = ceil_div(4 * ROW_GROUPS, SPLIT_K) * (SPLITS - 1) * WARP_SUM_BYTES;
constexpr bool INBOX_IN_STAGES = INBOX_BYTES > SHARED_BYTES / 12;

constexpr int ROW_SCALE_WORDS = HAS_ROW_SCALES ? 64 * PARTS + WIDTH : 0;
constexpr int ROUTING_WORDS = EXPERT_SLOTS ? EXPERT_SLOTS + 1 : 0;
constexpr int FIXED_BYTES =
    (INBOX_IN_STAGES ? 0 : INBOX_BYTES) + 4 * (CONSUMERS * ROW_SCALE_WORDS + 2 * ROUTING_WORDS) + 8;
constexpr int BYTES_PER_STAGE = STAGE_BYTES + SCALE_BYTES + 16;
// A block with only one tile stores it when the stages are free, so the buffers can lie in them.
constexpr int FREE_BYTES = SHARED_BYTES - FIXED_BYTES, BUFFER_BYTES = CONSUMERS * SLICE_BYTES;
constexpr int STAGES =
    clamp((FREE_BYTES - PERSISTENT * BUFFER_BYTES) / BYTES_PER_STAGE, 0, MOST_STAGES);
constexpr int OWN_BUFFERS =
    clamp((FREE_BYTES - STAGES * BYTES_PER_STAGE) / BUFFER_BYTES, 0, SLICES);
constexpr bool BUFFERS_IN_STAGES = OWN_BUFFERS == 0;
constexpr int BUFFERS = BUFFERS_IN_STAGES ? 1 : OWN_BUFFERS;
static_assert(STAGES >= 2, "the tile leaves no room for two stages");
static_assert(INBOX_IN_STAGES * INBOX_BYTES + BUFFERS_IN_STAGES * BUFFER_BYTES <=
                  STAGES * STAGE_BYTES,
              "too large to split K");

// Offsets, the most aligned first
constexpr int AT_BUFFERS = STAGES * STAGE_BYTES - BUFFERS_IN_STAGES * BUFFER_BYTES;
constexpr int AT_OWN_INBOX = AT_BUFFERS + BUFFERS * BUFFER_BYTES;
constexpr int AT_INBOX = INBOX_IN_STAGES ? 0 : AT_OWN_INBOX;
constexpr int AT_SCALES = AT_OWN_INBOX + (INBOX_IN_STAGES ? 0 : INBOX_BYTES);
constexpr int AT_ROW_SCALES = AT_SCALES + STAGES * SCALE_BYTES;
constexpr int AT_FULL = AT_ROW_SCALES + 4 * CONSUMERS * ROW_SCALE_WORDS;
constexpr int AT_EMPTY = AT_FULL + 8 * STAGES;
constexpr int AT_INBOX_FULL = AT_EMPTY + 8 * STAGES;
constexpr int AT_ROW_STARTS = AT_INBOX_FULL + 8;
constexpr int AT_BAND_STARTS = AT_ROW_STARTS + 4 * ROUTING_WORDS;
static_assert(AT_BAND_STARTS + 4 * ROUTING_WORDS <= SHARED_BYTES);

extern __shared__ __align__(1024) char shared[];

DEVICE u32 address_of(int offset) { return __cvta_generic_to_shared(shared) + offset; }
template <class T>
DEVICE T& shared_at(int offset) {
  return *reinterpret_cast<T*>(shared + offset);
}

// Where TMA's swizzle puts a byte of rows that are SPAN bytes long.
template <int SPAN>
DEVICE int swizzled(int row, int byte) {
  return row * SPAN + (byte ^ (row * SPAN / 8 & SPAN - 16));
}

struct Strided {
  float* at;  // or bytes, if they are exponents
  i64 line_stride, group_stride, expert_stride;
};

// wgmma_launch.py packs the same fields in the same order.
struct Arguments {
  TensorMap tokens, weights, out, group_scales, zero_points;
  const char* token_rows;
  char* out_rows;
  const int* offsets;
  const Index* index;
  Strided token_scales, weight_scales, out_scales;
  i64 token_pitch, out_pitch;
  int m, n, k, out_row_bytes, source_rows, experts;
  int tiles, tiles_m, tiles_n, group;  // counted in clusters' tiles
  int last_feature;  // a tile that would begin after it steps back, to stay inside
  int token_box_rows, weights_read_once;
};

// A stage of the pipeline, and the parity of the pass over the stages that it is in.
struct Stage {
  int index = 0, phase = 0;

  DEVICE int tokens() const { return index * STAGE_BYTES; }
  DEVICE int weights() const { return tokens() + AT_WEIGHTS; }
  DEVICE int scales() const { return AT_SCALES + index * SCALE_BYTES; }
  DEVICE u64 operand(u32 offset) const {
    return wgmma_operand((address_of(0) & 0x3FFFF) / 16 + index * (STAGE_BYTES / 16) + offset / 16);
  }
  DEVICE u32 full() const { return address_of(AT_FULL + 8 * index); }
  DEVICE u32 empty() const { return address_of(AT_EMPTY + 8 * index); }
  DEVICE void advance() {
    if (++index == STAGES) index = 0, phase ^= 1;
  }
};

// A block's place in its cluster, and its share of K.
struct Place {
  int rank, m, n, split, first_step, steps;

  DEVICE Place(const Arguments& args) {
    rank = blockIdx.x % CLUSTER;
    n = u32(rank) % CLUSTER_N, m = u32(rank) / CLUSTER_N % CLUSTER_M, split = u32(rank) / SHARERS;
    const u32 all_steps = (u32(args.k) + BLOCK_K - 1) / BLOCK_K;
    first_step = split * all_steps / SPLIT_K;
    steps = (split + 1) * all_steps / SPLIT_K - first_step;
  }
};

// A consumer thread's place in its block.
struct Consumer {
  int warpgroup, thread, warp, lane;

  DEVICE Consumer(int warpgroup)
      : warpgroup(warpgroup),
        thread(threadIdx.x % 128),
        warp(thread / 32),
        lane(threadIdx.x % 32) {}
  DEVICE int local_split() const { return LOCAL_SPLITS > 1 ? u32(warpgroup) / ROW_GROUPS : 0; }
  DEVICE int row_group() const { return warpgroup - local_split() * ROW_GROUPS; }
  DEVICE int top(int part) const { return 64 * (row_group() * PARTS + part); }
  DEVICE int row(int half) const { return 16 * warp + lane / 4 + 8 * half; }  // within a part
  DEVICE int column() const { return 2 * (lane % 4); }                        // within a chunk
  DEVICE void sync() const { barrier_sync(1 + warpgroup, 128); }  // 0 is the whole block's
  DEVICE void sync_all() const { barrier_sync(1 + CONSUMERS, CONSUMER_THREADS); }
};
