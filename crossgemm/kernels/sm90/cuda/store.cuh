// Writes results, a slice at a time. Shared memory turns the matrix unit's fragments into whole
// rows. TMA then stores them while the warpgroup goes on, or else the threads do, which can stop at
// any row and column.

constexpr bool TMA_STORES = PERSISTENT && SLICE_ROW == 128 && SLICE_TOKENS == 64;

// Swizzled as TMA expects.
DEVICE int in_slice(int token, int byte) { return token * SLICE_PITCH + (byte ^ token % 8 * 16); }

DEVICE int out_byte(int feature) { return (IS_GATED ? feature / 2 : feature) * OUT_BYTES; }

struct Store {
  // Left undefined, these are taken by ptxas for the next tile's, which then overwrite them.
  Results results = {};
  Tile tile = {};
  int next = SLICES, buffer = 0;

  DEVICE void write_slice(const Consumer& self, int to, int slice) const {
    const int part = slice / SLICES_PER_PART, first = slice % SLICES_PER_PART * SLICE_CHUNKS;
    UNROLL for (int chunk = 0; chunk < SLICE_CHUNKS; ++chunk) {
      if (first + chunk >= OUT_CHUNKS) continue;
      const u32* words = results[part] + (first + chunk) * CHUNK_WORDS;
      if constexpr (OUT_BYTES == 2 && SWAP_AB) {
        const int piece = IS_GATED ? self.warp : 2 * self.warp + self.lane / 8 % 2;
        const u32 row =
            address_of(to + chunk * 8 * SLICE_PITCH + in_slice(self.lane % 8, 16 * piece));
        if constexpr (IS_GATED) store_transposed(row, words[0]);
        else store_transposed(row, words[0], words[1]);
      } else if constexpr (OUT_BYTES == 2) {
        store_matrices(address_of(to + in_slice(16 * self.warp + self.lane % 16, 16 * chunk)),
                       words[0], words[1]);
      } else if constexpr (SWAP_AB) {
        UNROLL for (int i = 0; i < 4; ++i)
          shared_at<u32>(to + chunk * 8 * SLICE_PITCH +
                         in_slice(self.column() + i % 2, 4 * self.row(i / 2))) = words[i];
      } else {
        UNROLL for (int half = 0; half < 2; ++half) {
          const int at = to + in_slice(self.row(half), (8 * chunk + self.column()) * OUT_BYTES);
          if constexpr (OUT_BYTES == 4)
            shared_at<uint2>(at) = {words[2 * half], words[2 * half + 1]};
          else shared_at<u16>(at) = words[half];
        }
      }
    }
  }

  DEVICE void store_slice(const Arguments& args, const Place& place, const Consumer& self,
                          int slice, bool prefers_tma) {
    const int from = AT_BUFFERS + (self.warpgroup * BUFFERS + buffer) * SLICE_BYTES;
    if (++buffer == BUFFERS) buffer = 0;
    if (TMA_STORES && self.thread == 0) tma_store_wait<BUFFERS - 1>();
    self.sync();
    UNROLL for (int known = 0; known < SLICES; ++known)  // registers have no run-time index
      if (known == slice) write_slice(self, from, known);
    if (TMA_STORES && prefers_tma) publish_to_tma();
    self.sync();

    const int top = self.top(u32(slice) / SLICES_PER_PART), along = u32(slice) % SLICES_PER_PART;
    const int token = tile.token + (SWAP_AB ? along * SLICE_TOKENS : top);
    const int byte = SWAP_AB ? out_byte(tile.feature + top) : out_byte(tile.feature) + along * 128;
    const int tokens = min(tile.end, tile.token + BLOCK_M) - token;
    const int bytes = min(args.out_row_bytes, out_byte(tile.feature + BLOCK_N)) - byte;
    if (TMA_STORES && prefers_tma && tokens >= 64 && bytes >= 128) {
      if (self.thread == 0) tma_store(args.out, {byte, token, 0}, address_of(from));
    } else {
      constexpr int PIECES = SLICE_ROW / 16, ROWS_AT_ONCE = 128 / PIECES;
      const int piece = self.thread % PIECES, first = self.thread / PIECES;
      const int feature = u32(byte + 16 * piece) / OUT_BYTES * (IS_GATED ? 2 : 1);
      char* to = args.out_rows + (token + first) * args.out_pitch + byte + 16 * piece;
      UNROLL for (int down = 0; down < SLICE_TOKENS; down += ROWS_AT_ONCE) {
        const int row = first + down, warp = SWAP_AB ? piece / (PIECES / 4) : row / 16;
        if (row < min(tokens, SLICE_TOKENS) && 16 * piece < bytes &&
            is_to_store(place, self, tile, warp, token + row, feature))
          *reinterpret_cast<uint4*>(to + down * args.out_pitch) =
              shared_at<uint4>(from + in_slice(row, 16 * piece));
      }
    }
    if (TMA_STORES && self.thread == 0) tma_store_commit();  // even if empty, to count the buffers
    __syncwarp();
  }
};

// All consumers together write zeros to the rows that no expert has.
DEVICE void clear_unrouted_rows(const Arguments& args) {
  const Strided& scales = args.out_scales;
  for (i64 row = i64(row_start(EXPERT_SLOTS)) + blockIdx.x; row < args.m; row += gridDim.x)
    for (int byte = 16 * threadIdx.x; byte < args.out_row_bytes; byte += 16 * CONSUMER_THREADS) {
      *reinterpret_cast<uint4*>(args.out_rows + row * args.out_pitch + byte) = {};
      if (OUT_BYTES == 1 && byte % 128 == 0)
        scales.at[row * scales.line_stride + byte / 128 * scales.group_stride] =
            SMALLEST_PEAK / LARGEST_FP8;
    }
}
