// Turns sums into results in the output's type: scales, gates and quantizes them.

constexpr float LARGEST_FP8 = 448.0f, SMALLEST_PEAK = 1e-8f;

// For each chunk, a thread has a word for each of its two rows; four if they are int32.
constexpr int CHUNK_WORDS = OUT_BYTES == 4 ? 4 : IS_GATED && SWAP_AB ? 1 : 2;
typedef u32 Results[PARTS][OUT_CHUNKS * CHUNK_WORDS];

DEVICE int row_scales_at(const Consumer& self) {
  return AT_ROW_SCALES + 4 * self.warpgroup * ROW_SCALE_WORDS;
}

// Starts copying the scales of a warpgroup's rows and then of its columns, ahead of the main loop.
DEVICE void fetch_row_scales(const Arguments& args, const Consumer& self, const Tile& tile) {
  self.sync();  // the last tile's have been read
  UNROLL for (int pass = 0; pass < ceil_div(ROW_SCALE_WORDS, 128); ++pass) {
    const int word = 128 * pass + self.thread;
    const bool is_row = word < 64 * PARTS, is_token = is_row != SWAP_AB;
    const int within = is_row ? self.top(0) + word : word - 64 * PARTS;
    const Strided& scales = is_token ? args.token_scales : args.weight_scales;
    const int line =
        is_token ? min(tile.token + within, args.m - 1) : min(tile.feature + within, args.n - 1);
    if (word < ROW_SCALE_WORDS && !(IS_PACKED && is_token))
      copy_word(address_of(row_scales_at(self) + 4 * word),
                scales.at + tile.expert * scales.expert_stride + line * scales.line_stride, 4);
  }
}

DEVICE float swiglu(float gate, float up) { return __fdividef(gate, 1.0f + __expf(-gate)) * up; }

struct Epilogue {
  float gain = two_to(DEFERRED_BITS);

  DEVICE Epilogue(const Arguments& args) {
    if (SCALING == Scaling::tensor) gain = *args.token_scales.at * *args.weight_scales.at;
  }

  DEVICE float scaled(const Sums& sums, const Consumer& self, int part, int chunk, int i) const {
    float value = sums[part][4 * chunk + i];
    if (SCALING == Scaling::tensor || DEFERRED_BITS) value *= gain;
    if (HAS_ROW_SCALES) {
      const float* scales = &shared_at<float>(row_scales_at(self));
      const float of_row = scales[64 * part + self.row(i / 2)];
      const float2 two =
          *reinterpret_cast<const float2*>(scales + 64 * PARTS + 8 * chunk + self.column());
      const float of_column = i % 2 ? two.y : two.x;
      if (IS_PACKED) value *= of_row;
      else value = SWAP_AB ? value * of_column * of_row : value * of_row * of_column;
    }
    return value;
  }

  // Gate and up meet in one thread: as its two rows, or in chunks that are a run apart.
  DEVICE float value(const Sums& sums, const Consumer& self, int part, int chunk, int i) const {
    if constexpr (!IS_GATED) {
      return scaled(sums, self, part, chunk, i);
    } else if constexpr (SWAP_AB) {
      return swiglu(scaled(sums, self, part, chunk, i), scaled(sums, self, part, chunk, i + 2));
    } else {
      constexpr int APART = INTERLEAVE / 8;
      const int gate = chunk / APART * 2 * APART + chunk % APART;
      return swiglu(scaled(sums, self, part, gate, i), scaled(sums, self, part, gate + APART, i));
    }
  }

  // The tile's 128 results of a token share a scale.
  DEVICE void quantize(Results& results, const Sums& sums, const Arguments& args,
                       const Place& place, const Consumer& self, const Tile& tile, int part,
                       int half) const {
    float values[2 * OUT_CHUNKS], peak = SMALLEST_PEAK;
    UNROLL for (int i = 0; i < 2 * OUT_CHUNKS; ++i) {
      values[i] = value(sums, self, part, i / 2, 2 * half + i % 2);
      peak = fmaxf(peak, fabsf(values[i]));
    }
    UNROLL for (int lanes = 1; lanes < 4; lanes *= 2)
      peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, lanes));
    const float to_codes = __fdividef(LARGEST_FP8, peak);
    UNROLL for (int chunk = 0; chunk < OUT_CHUNKS; ++chunk)
      results[part][2 * chunk + half] =
          fp8_pair_of(values[2 * chunk] * to_codes, values[2 * chunk + 1] * to_codes);
    const int token = tile.token + self.top(part) + self.row(half);
    const Strided& scales = args.out_scales;
    if (self.column() == 0 && token < tile.end &&
        is_to_store(place, self, tile, self.warp, token, tile.feature))
      scales.at[token * scales.line_stride + tile.feature / 256 * scales.group_stride] =
          peak * (1 / LARGEST_FP8);
  }

  DEVICE void apply(Results& results, const Sums& sums, const Arguments& args, const Place& place,
                    const Consumer& self, const Tile& tile, int slice) const {
    if (HAS_ROW_SCALES && slice == 0) await_copies(), self.sync();
    const int part = slice / SLICES_PER_PART, first = slice % SLICES_PER_PART * SLICE_CHUNKS;
    if constexpr (OUT_BYTES == 1) {
      UNROLL for (int half = 0; half < 2; ++half)
        quantize(results, sums, args, place, self, tile, part, half);
    } else {
      UNROLL for (int within = 0; within < SLICE_CHUNKS * CHUNK_WORDS; ++within) {
        const int word = first * CHUNK_WORDS + within, chunk = word / CHUNK_WORDS,
                  i = word % CHUNK_WORDS * 2;
        if (chunk >= OUT_CHUNKS) continue;
        if constexpr (OUT_BYTES == 4) results[part][word] = sums[part][word];
        else
          results[part][word] = pair_of<OUT == Type::bfloat16>(
              value(sums, self, part, chunk, i), value(sums, self, part, chunk, i + 1));
      }
    }
  }
};
