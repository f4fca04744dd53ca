// Packed weights become the matrix instruction's A operand in registers, by the layout and the
// arithmetic that kernels/dequant.py describes.

constexpr bool IN_BF16 = TOKEN == Type::bfloat16;
constexpr int RUN = 128 / WEIGHT_BITS;  // codes in 16 bytes, of which a thread gets one word
constexpr int FIELDS = 16 / WEIGHT_BITS;
constexpr u32 BOTH_HALVES = 0x10001;
// Weights are left this many bits too small, since a scale could not hold all of the gain.
constexpr int DEFERRED_BITS = IS_PACKED && IN_BF16 ? 32 : IS_NVFP4 ? 7 : 0;

DEVICE u32 pair_two_to(int exponent) {
  return (IN_BF16 ? (exponent + 127) << 7 : (exponent + 15) << 10) * BOTH_HALVES;
}

DEVICE float two_to(int exponent) { return __int_as_float((exponent + 127) << 23); }
DEVICE u32 both(float value) { return pair_of<IN_BF16>(value, value); }
DEVICE u32 negated(u32 pair) { return pair ^ 0x8000 * BOTH_HALVES; }
DEVICE u32 mul(u32 a, u32 b) { return pair_mul<IN_BF16>(a, b); }
DEVICE u32 fma(u32 a, u32 b, u32 c) { return pair_fma<IN_BF16>(a, b, c); }

// Turns one row's words into weights, for as long as the row's scale holds.
struct Unpacker {
  u32 scale, offset, gains[2], four_scales;

  // With the gap in bias a scale may be too large for fp16. It becomes three factors that fit, of
  // which two are powers of two.
  DEVICE void split_scale(float whole, int code_bias) {
    const bool is_large = fabsf(whole) > two_to(code_bias);
    const float rest = whole * two_to(is_large ? -code_bias : 15 - code_bias);
    const bool is_huge = fabsf(rest) > two_to(15);
    gains[0] = pair_two_to(is_large ? 15 : 0), gains[1] = pair_two_to(is_huge ? 9 : 0);
    scale = both(is_huge ? rest * two_to(-9) : rest);
  }

  DEVICE u32 times_scale(u32 values) const {
    return IN_BF16 || IS_NVFP4 ? mul(values, scale)
                               : mul(mul(mul(values, gains[0]), scale), gains[1]);
  }

  DEVICE void read_scale(Stage stage, int group, int row) {
    const int at = group * BLOCK_N + row;
    if constexpr (WEIGHT == Type::uint4) {
      scale = shared_at<u16>(stage.scales() + 2 * at) * BOTH_HALVES;
      const u32 zero = ZERO_POINTS
                           ? shared_at<u16>(stage.scales() + SCALE_BYTES / 2 + 2 * at) * BOTH_HALVES
                           : pair_two_to(3);
      // An odd field is masked where it lies, four bits up, and so needs less gain.
      if (IN_BF16) {
        UNROLL for (int odd = 0; odd < 2; ++odd)
          gains[odd] = pair_two_to(133 - 4 * odd - DEFERRED_BITS);
        offset = ZERO_POINTS ? mul(zero, negated(pair_two_to(-DEFERRED_BITS)))
                             : mul(scale, negated(pair_two_to(3 - DEFERRED_BITS)));
        // 8 × scale is exact, so without zero points one multiply-add does it all.
        UNROLL for (int odd = 0; odd < (ZERO_POINTS ? 0 : 2); ++odd)
          gains[odd] = mul(gains[odd], scale);
      } else {
        UNROLL for (int odd = 0; odd < 2; ++odd)
          gains[odd] = fma(zero, negated(pair_two_to(0)), negated(pair_two_to(10 - 4 * odd)));
      }
    } else if constexpr (IS_NVFP4) {
      four_scales = shared_at<u32>(stage.scales() + 4 * at);
    } else if constexpr (WEIGHT == Type::float4_e2m1) {
      const u32 exponent = shared_at<u8>(stage.scales() + at);
      if (IN_BF16) scale = (exponent + 126 - DEFERRED_BITS) * (BOTH_HALVES << 7);
      else split_scale(__uint_as_float(exponent << 23), 1);
    } else if constexpr (WEIGHT == Type::float8_e4m3fn) {
      const float found = shared_at<float>(stage.scales() + 4 * (group * GROUP_WORDS + row / 64));
      if (IN_BF16) scale = both(found * two_to(127 - 7 - DEFERRED_BITS));
      else split_scale(found, 7);
    }
  }

  // One dot product picks an NVFP4 scale's byte, shifts it and raises its exponent. It runs on the
  // multiplier, and leaves the logic unit, which is the busier, to the codes.
  DEVICE void choose_scale(int byte) {
    constexpr u32 MANTISSA = IN_BF16 ? 7 : 10, BIAS = IN_BF16 ? 127 : 15;
    constexpr u32 RAISED = (BIAS - 15) + (BIAS - 1) - DEFERRED_BITS;
    scale = low_twice(__dp4a(four_scales, 1u << (MANTISSA - 3 + 8 * byte), RAISED << MANTISSA));
  }

  DEVICE u32 weights(u32 word, int field) const {
    if constexpr (WEIGHT == Type::uint4) {
      const int odd = field % 2;
      const u32 codes = word >> 8 * (field / 2) & (0xF << 4 * odd) * BOTH_HALVES;
      if (!IN_BF16)  // as the last bits of 1024, or of 64
        return mul(fma(codes | pair_two_to(10 - 4 * odd), pair_two_to(0), gains[odd]), scale);
      const u32 values = fma(codes, gains[odd], offset);
      return ZERO_POINTS ? mul(values, scale) : values;
    } else if constexpr (WEIGHT == Type::float4_e2m1) {
      const int up = 4 * (field % 2);
      const u32 codes = word >> 8 * (field / 2) & (0xF << up) * BOTH_HALVES;
      // One multiplication makes two copies of a code: for its sign, and for the rest.
      if (IN_BF16) return times_scale(codes * (0x1040 >> up) & 0x81C0 * BOTH_HALVES);
      return times_scale(codes << (12 - up) & 0x8000 * BOTH_HALVES |
                         codes << (9 - up) & 0xE00 * BOTH_HALVES);
    } else if constexpr (WEIGHT == Type::float8_e4m3fn) {
      const u32 codes = field ? word : word << 8;
      constexpr int DOWN = IN_BF16 ? 4 : 1;
      return times_scale(codes & 0x8000 * BOTH_HALVES |
                         codes >> DOWN & (0x7F00 >> DOWN) * BOTH_HALVES);
    } else {  // stored with 128 added; the epilogue has the scales
      const u32 codes = __byte_perm(word, IN_BF16 ? 0 : 0x64, field ? 0x4341 : 0x4240);
      if (!IN_BF16) return fma(codes, pair_two_to(0), negated(0x6480 * BOTH_HALVES));  // 1024 + 128
      return fma(codes, pair_two_to(133 - DEFERRED_BITS), negated(pair_two_to(7 - DEFERRED_BITS)));
    }
  }
};
