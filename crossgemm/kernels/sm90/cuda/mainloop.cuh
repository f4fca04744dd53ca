// One step along K for a consumer warpgroup, in three kinds. Each releases the stages that it is
// done with, and `finish` waits for what is still in flight.

// Registers that a consumer needs for addresses and counters.
constexpr int BOOKKEEPING = 36;

// Every warp tells its own block, since it may have read scales by itself. What peers load is read
// by the whole warpgroup's instruction, so as in CUTLASS one thread tells each peer: arrivals from
// every warp would crowd the cluster's network. Even a peer that never loads for this block is
// told, or it could get a whole pass ahead and arrive twice in a common peer's phase.
DEVICE void release(const Place& place, const Consumer& self, Stage stage, bool condition = true) {
  if (SHARERS == 1) return mbarrier_arrive(stage.empty(), condition && self.lane == 0);
  const u32 peer = self.lane == 0 ? 0 : 4 * self.lane + self.warp - 3;  // 0 is this block
  const u32 empty = in_block(stage.empty(), place.rank ^ peer % SHARERS);
  mbarrier_arrive_remote(empty, condition && peer < SHARERS);
}

template <class T, int COUNT>
DEVICE void pin(T (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) pin(values[i]);
}

// MMA_N columns of a part, over DEPTH bytes of K from `first` on.
template <int DEPTH>
DEVICE void multiply(Sum* sums, const Consumer& self, Stage stage, int first, int part, int column,
                     bool keeps) {
  UNROLL for (int byte = first; byte < first + DEPTH; byte += 32) {
    const int rows = (SWAP_AB ? AT_WEIGHTS : 0) + (byte / 128 * ROWS + self.top(part)) * 128;
    const int columns = (SWAP_AB ? 0 : AT_WEIGHTS) + (byte / 128 * WIDTH + column) * 128;
    WGMMA(sums, stage.operand(rows + byte % 128), stage.operand(columns + byte % 128),
          keeps || byte > first);
  }
}

// For loops that queue a step while the one before it runs, and so release each stage a step late.
struct Overlapping {
  static constexpr bool next_is_full = false;  // as far as is known
  Stage previous;

  DEVICE void finish(Sums& sums, const Place& place, const Consumer& self) {
    wgmma_wait(0);
    pin(sums);
    release(place, self, previous);
  }
};

// The matrix unit keeps the sums.
struct PlainLoop : Overlapping {
  static constexpr int REGISTERS_NEEDED = SUM_REGISTERS + BOOKKEEPING;

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage,
                   bool is_first) {
    wgmma_begin();
    UNROLL for (int slab = 0; slab < SLABS; ++slab)
      UNROLL for (int part = 0; part < PARTS; ++part)
        multiply<128>(sums[part], self, stage, 128 * slab, part, 0, !is_first || slab > 0);
    wgmma_commit();
    wgmma_wait(1);
    release(place, self, previous, !is_first);
    previous = stage;
  }
};

// The matrix unit keeps only about 14 bits of an FP8 sum. So it sums a group along K, and that
// partial sum is added in fp32, with any scales. A unit of this work is MMA_N columns of one part.
struct PromotingLoop {
  static constexpr int DEPTH = HAS_EXPONENTS ? 32 : 128;
  static constexpr int HALVES = WIDTH / MMA_N, UNITS = SLABS * 128 / DEPTH * PARTS * HALVES;
  static constexpr int FACTORS = !HAS_BLOCKS ? 8 * HAS_EXPONENTS
                                 : SWAP_AB   ? MMA_N / 4
                                             : 2 * ceil_div(MMA_N, FEATURE_RUN) + 2;
  static constexpr int BESIDES = SUM_REGISTERS + BOOKKEEPING + FACTORS;
  static constexpr int IN_FLIGHT =
      clamp((REGISTERS - BESIDES) / (MMA_N / 2), 1, UNITS < 4 ? UNITS : 4);
  static constexpr int REGISTERS_NEEDED = BESIDES + IN_FLIGHT * MMA_N / 2;
  Sum partials[IN_FLIGHT][MMA_N / 2];
  bool next_is_full = false;

  struct Unit {
    int group, part, column;
    DEVICE Unit(int number)
        : group(number / (PARTS * HALVES)),
          part(number / HALVES % PARTS),
          column(number % HALVES * MMA_N) {}
  };

  DEVICE void issue(const Consumer& self, Stage stage, int number) {
    const Unit unit(number);
    auto& partial = partials[number % IN_FLIGHT];
    pin(partial);
    wgmma_begin();
    multiply<DEPTH>(partial, self, stage, unit.group * DEPTH, unit.part, unit.column, false);
    wgmma_commit();
  }

  // For each sum of the unit. Those that are equal share a register.
  DEVICE void read_scales(float* factors, const Consumer& self, Stage stage, Unit unit) const {
    const float* tokens = &shared_at<float>(stage.scales() + 4 * unit.group * GROUP_WORDS);
    const float* features = tokens + TOKEN_SCALES;
    UNROLL for (int i = 0; i < MMA_N / 2; ++i) {
      const int left = unit.column + i / 4 * 8, top = self.top(unit.part);
      const int row = top + self.row(i / 2 % 2);
      auto of_column = [&](const float* columns) {
        const float2 two = *reinterpret_cast<const float2*>(columns + left + self.column());
        return i % 2 ? two.y : two.x;
      };
      if (SWAP_AB) factors[i] = of_column(tokens) * features[HAS_EXPONENTS ? row : top / 64];
      else if (HAS_EXPONENTS) factors[i] = tokens[row] * of_column(features);
      else factors[i] = tokens[row] * features[left / FEATURE_RUN];
    }
  }

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage, bool) {
    UNROLL for (int number = 0; number < IN_FLIGHT; ++number) issue(self, stage, number);
    UNROLL for (int number = 0; number < UNITS; ++number) {
      const Unit unit(number);
      auto& partial = partials[number % IN_FLIGHT];
      Sum* totals = sums[unit.part] + unit.column / 2;
      float factors[MMA_N / 2];
      if (HAS_BLOCKS) read_scales(factors, self, stage, unit);
      if (number == UNITS - 1) {  // asked now, while the matrix unit is busy
        Stage next = stage;
        next.advance();
        next_is_full = mbarrier_test(next.full(), next.phase);
      }
      wgmma_wait(min(IN_FLIGHT, UNITS - number) - 1);
      pin(partial);
      if (HAS_EXPONENTS) read_scales(factors, self, stage, unit);  // too many to hold while waiting
      else if (number == UNITS - 1) release(place, self, stage);
      UNROLL for (int i = 0; i < MMA_N / 2; ++i)
        totals[i] += GROUP_SIZE ? partial[i] * factors[i] : partial[i];
      UNROLL for (int i = 0; i < MMA_N / 2; ++i) pin(totals[i]);
      if (number + IN_FLIGHT < UNITS) issue(self, stage, number + IN_FLIGHT);
    }
    if (HAS_EXPONENTS) release(place, self, stage);
  }

  DEVICE void finish(Sums&, const Place&, const Consumer&) {}
};

// While the matrix unit multiplies one batch of weights, the next is unpacked into other registers.
struct UnpackingLoop : Overlapping {
  static constexpr int OWN_K = BLOCK_K / LOCAL_SPLITS;
  static constexpr int BESIDES = SUM_REGISTERS + BOOKKEEPING + 10 * PARTS;
  static constexpr int ROOM_K = (REGISTERS - BESIDES) / (2 * PARTS) * 4;
  static constexpr int BATCH_K = clamp(ROOM_K >= 128 ? 128 : ROOM_K >= 64 ? 64 : 32, 32, OWN_K / 2);
  static constexpr int REGISTERS_NEEDED = BESIDES + 2 * PARTS * BATCH_K / 4;

  // A run of a part's weights from `k` on, in the order in which instructions take them
  DEVICE void unpack(u32* weights, Unpacker* unpackers, const Consumer& self, Stage stage, int part,
                     int k) {
    const u32 in_stage = self.local_split() * OWN_K + k, byte = in_stage * WEIGHT_BITS / 8;
    const int row = self.top(part) + 16 * self.warp + self.lane % 16;
    const uint2 words =
        load_matrices(address_of(stage.weights() + byte / WEIGHT_SPAN * WEIGHT_SLAB +
                                 swizzled<WEIGHT_SPAN>(row, byte % WEIGHT_SPAN)));
    UNROLL for (int half = 0; half < 2; ++half) {
      if constexpr (GROUP_SIZE > 0)
        if (k % GROUP_SIZE == 0)
          unpackers[half].read_scale(stage, in_stage / GROUP_SIZE, self.top(part) + self.row(half));
      UNROLL for (int field = 0; field < FIELDS; ++field) {
        if constexpr (IS_NVFP4)
          if (field % 2 == 0) unpackers[half].choose_scale((k + 8 * field) % 64 / 16);
        weights[2 * field + half] = unpackers[half].weights(half ? words.y : words.x, field);
      }
    }
  }

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage,
                   bool is_first) {
    Unpacker unpackers[PARTS][2];
    const int tokens = self.local_split() * (OWN_K / 64 * TOKEN_SLAB);
    UNROLL for (int first = 0; first < OWN_K; first += BATCH_K) {
      u32 weights[PARTS][BATCH_K / 4];  // four to an instruction
      UNROLL for (int part = 0; part < PARTS; ++part)
        UNROLL for (int k = first; k < first + BATCH_K; k += RUN)
          unpack(weights[part] + (k - first) / 4, unpackers[part], self, stage, part, k);
      pin(weights);
      wgmma_begin();
      UNROLL for (int k = first; k < first + BATCH_K; k += 16)
        UNROLL for (int part = 0; part < PARTS; ++part)
          WGMMA_FROM_REGISTERS(sums[part], weights[part] + (k - first) / 4,
                               stage.operand(tokens + k / 64 * TOKEN_SLAB + k % 64 * 2),
                               !is_first || k > 0);
      wgmma_commit();
      wgmma_wait(1);
      if (first == 0) release(place, self, previous, !is_first);
    }
    previous = stage;
  }
};
