// One step along K for a consumer warpgroup, in three kinds. Each releases the stages that it is
// done with, and `finish` waits for what is still in flight.

// Registers that a consumer needs for addresses and counters.
constexpr int BOOKKEEPING = 36;

DEVICE void release(const Place& place, const Consumer& self, Stage stage, bool condition = true) {
  if (SHARERS == 1) return mbarrier_arrive(stage.empty(), condition && self.lane == 0);
  const int rank = place.split * SHARERS + u32(self.lane) % SHARERS;
  mbarrier_arrive_remote(in_block(stage.empty(), rank), condition && self.lane < SHARERS);
}

template <class T, int COUNT> DEVICE void pin(T (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) pin(values[i]);
}

// MMA_N columns of a part, over one slab of K.
DEVICE void multiply_slab(
    Sum* sums, const Consumer& self, Stage stage, int slab, int part, int column, bool keeps) {
  const int rows = (SWAP_AB ? AT_WEIGHTS : 0) + (slab * ROWS + self.top(part)) * 128;
  const int columns = (SWAP_AB ? 0 : AT_WEIGHTS) + (slab * WIDTH + column) * 128;
  UNROLL for (int byte = 0; byte < 128; byte += 32)
    WGMMA(sums, stage.operand(rows + byte), stage.operand(columns + byte), keeps || byte > 0);
}

// The matrix unit keeps the sums, and each step is queued while the one before it runs.
struct PlainLoop {
  static constexpr int REGISTERS_NEEDED = SUM_REGISTERS + BOOKKEEPING;
  Stage previous;

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage, bool is_first) {
    wgmma_begin();
    UNROLL for (int slab = 0; slab < SLABS; ++slab)
      UNROLL for (int part = 0; part < PARTS; ++part)
        multiply_slab(sums[part], self, stage, slab, part, 0, !is_first || slab > 0);
    wgmma_commit();
    wgmma_wait(1);
    release(place, self, previous, !is_first);
    previous = stage;
  }

  DEVICE void finish(Sums& sums, const Place& place, const Consumer& self) {
    wgmma_wait(0);
    pin(sums);
    release(place, self, previous);
  }
};

// The matrix unit keeps only about 14 bits of an FP8 sum. So it sums one slab, and that partial sum
// is added in fp32, with any block scales. A unit of this work is MMA_N columns of one part.
struct PromotingLoop {
  static constexpr int HALVES = WIDTH / MMA_N, UNITS = SLABS * PARTS * HALVES;
  static constexpr int FACTORS = !HAS_BLOCKS ? 0 : SWAP_AB ? MMA_N / 4 : 2 * ceil_div(MMA_N, FEATURE_RUN) + 2;
  static constexpr int BESIDES = SUM_REGISTERS + BOOKKEEPING + FACTORS;
  static constexpr int IN_FLIGHT = clamp((REGISTERS - BESIDES) / (MMA_N / 2), 1, UNITS < 4 ? UNITS : 4);
  static constexpr int REGISTERS_NEEDED = BESIDES + IN_FLIGHT * MMA_N / 2;
  // Left alone, warpgroups can fall into step, and then all add while the matrix unit idles.
  static constexpr bool TAKES_TURNS = PING_PONG && CONSUMERS > 1;
  Sum partials[IN_FLIGHT][MMA_N / 2];

  struct Unit {
    int slab, part, column;
    DEVICE Unit(int number)
        : slab(number / (PARTS * HALVES)), part(number / HALVES % PARTS), column(number % HALVES * MMA_N) {}
  };

  static DEVICE void take_turn(const Consumer& self) {
    if (TAKES_TURNS) barrier_sync(PING_PONG_BARRIER + self.warpgroup, 256);
  }

  static DEVICE void pass_turn(const Consumer& self) {
    if (TAKES_TURNS) barrier_arrive(PING_PONG_BARRIER + u32(self.warpgroup + 1) % CONSUMERS, 256);
  }

  DEVICE void issue(const Consumer& self, Stage stage, int number) {
    const Unit unit(number);
    if (number % IN_FLIGHT == 0) take_turn(self);
    pin(partials[number % IN_FLIGHT]);
    wgmma_begin();
    multiply_slab(partials[number % IN_FLIGHT], self, stage, unit.slab, unit.part, unit.column, false);
    wgmma_commit();
    if (number % IN_FLIGHT == IN_FLIGHT - 1 || number == UNITS - 1) pass_turn(self);
  }

  // For each sum of the unit. Most are equal, and share a register.
  DEVICE void read_scales(float* factors, const Consumer& self, Stage stage, Unit unit) const {
    const float* tokens = &shared_at<float>(stage.scales() + 4 * unit.slab * GROUP_WORDS);
    const float* features = tokens + TOKEN_SCALES;
    UNROLL for (int i = 0; i < MMA_N / 2; ++i) {
      const int left = unit.column + i / 4 * 8, top = self.top(unit.part);
      if (SWAP_AB) {
        const float2 two = *reinterpret_cast<const float2*>(tokens + left + self.column());
        factors[i] = (i % 2 ? two.y : two.x) * features[top / 64];
      } else {
        factors[i] = tokens[top + self.row(i / 2 % 2)] * features[left / FEATURE_RUN];
      }
    }
  }

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage, bool) {
    UNROLL for (int number = 0; number < IN_FLIGHT; ++number) issue(self, stage, number);
    UNROLL for (int number = 0; number < UNITS; ++number) {
      const Unit unit(number);
      float factors[MMA_N / 2];
      if (HAS_BLOCKS) read_scales(factors, self, stage, unit);
      wgmma_wait(min(IN_FLIGHT, UNITS - number) - 1);
      auto& partial = partials[number % IN_FLIGHT];
      pin(partial);
      if (number == UNITS - 1) release(place, self, stage);
      UNROLL for (int i = 0; i < MMA_N / 2; ++i) {
        Sum& sum = sums[unit.part][unit.column / 2 + i];
        sum += HAS_BLOCKS ? partial[i] * factors[i] : partial[i];
        pin(sum);
      }
      if (number + IN_FLIGHT < UNITS) issue(self, stage, number + IN_FLIGHT);
    }
  }

  DEVICE void finish(Sums&, const Place&, const Consumer&) {}
};

// While the matrix unit multiplies one batch of weights, the next is unpacked into other registers.
struct UnpackingLoop {
  static constexpr int BESIDES = SUM_REGISTERS + BOOKKEEPING + 8 * PARTS;
  static constexpr int ROOM_K = (REGISTERS - BESIDES) / (2 * PARTS) * 4;
  static constexpr int BATCH_K = clamp(ROOM_K >= 128 && WIDTH <= 64 ? 128 : ROOM_K >= 64 ? 64 : 32, 32, BLOCK_K / 2);
  static constexpr int REGISTERS_NEEDED = BESIDES + 2 * PARTS * BATCH_K / 4;
  Stage previous;

  DEVICE void step(Sums& sums, const Place& place, const Consumer& self, Stage stage, bool is_first) {
    Unpacker unpackers[PARTS][2];
    UNROLL for (int first = 0; first < BLOCK_K; first += BATCH_K) {
      u32 weights[PARTS][BATCH_K / 4];  // four to an instruction
      UNROLL for (int part = 0; part < PARTS; ++part)
        UNROLL for (int k = first; k < first + BATCH_K; k += RUN) {
          const int byte = k * WEIGHT_BITS / 8, row = self.top(part) + 16 * self.warp + self.lane % 16;
          const uint2 words = load_matrices(address_of(
              stage.weights() + byte / WEIGHT_SPAN * WEIGHT_SLAB + swizzled<WEIGHT_SPAN>(row, byte % WEIGHT_SPAN)));
          UNROLL for (int half = 0; half < 2; ++half) {
            Unpacker& unpacker = unpackers[part][half];
            if constexpr (GROUP_SIZE > 0)
              if (k % GROUP_SIZE == 0)
                unpacker.read_scale(stage, k / GROUP_SIZE, self.top(part) + self.row(half));
            UNROLL for (int field = 0; field < FIELDS; ++field)
              weights[part][(k - first) / 4 + 2 * field + half] = unpacker.weights(half ? words.y : words.x, field);
          }
        }
      pin(weights);
      wgmma_begin();
      UNROLL for (int k = first; k < first + BATCH_K; k += 16)
        UNROLL for (int part = 0; part < PARTS; ++part)
          WGMMA_FROM_REGISTERS(sums[part], weights[part] + (k - first) / 4,
                               stage.operand(k / 64 * TOKEN_SLAB + k % 64 * 2), !is_first || k > 0);
      wgmma_commit();
      wgmma_wait(1);
      if (first == 0) release(place, self, previous, !is_first);
    }
    previous = stage;
  }

  DEVICE void finish(Sums& sums, const Place& place, const Consumer& self) {
    wgmma_wait(0);
    pin(sums);
    release(place, self, previous);
  }
};
