// Adds the sums of the blocks and warpgroups that split K, through the cluster's shared memory.
// Each warp's share of the tile has an owner among the splits, which adds and stores it.

// st.async needs a cluster of two blocks or more. A lone block's warpgroups store and synchronise.
constexpr bool SENDS_SUMS = SPLITS > 1 && CLUSTER > 1;

DEVICE int split_of(const Place& place, const Consumer& self) {
  return self.local_split() * SPLIT_K + place.split;
}

DEVICE int owner_of(const Consumer& self, int warp) {
  return u32(4 * self.row_group() + warp) % SPLITS;
}

// Two tiles that overlap add their splits in different orders, so only one of them may store.
DEVICE bool is_to_store(const Place& place, const Consumer& self, const Tile& tile, int warp,
                        int token, int feature) {
  return SPLITS == 1 || (owner_of(self, warp) == split_of(place, self) && token >= tile.own_token &&
                         feature >= tile.own_feature);
}

// Sums may land before this: the phase cannot end until it has arrived.
DEVICE void open_inbox(const Place& place) {
  const int warps = (4 * ROW_GROUPS - place.split + SPLIT_K - 1) / SPLIT_K;
  mbarrier_expect(address_of(AT_INBOX_FULL), warps * (SPLITS - 1) * WARP_SUM_BYTES);
}

DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
DEVICE u32 bits_of(int value) { return value; }

struct alignas(16) Chunk {
  Sum sums[4];
};

// Leaves the totals in the owners, added in a fixed order so that every launch gives the same bits.
DEVICE void add_splits(Sums& sums, const Place& place, const Consumer& self) {
  if (INBOX_IN_STAGES) cluster_arrive(), cluster_wait();
  const int owner = owner_of(self, self.warp), split = split_of(place, self);
  const int first_slot = u32(4 * self.row_group() + self.warp) / SPLIT_K * (SPLITS - 1);
  auto slot_of = [&](int other) {
    return AT_INBOX + (first_slot + other) * WARP_SUM_BYTES + 16 * self.lane;
  };
  if (owner != split) {
    const int rank = place.rank + (owner % SPLIT_K - place.split) * SHARERS;
    const int slot = slot_of(split - (split > owner));
    const u32 to = in_block(address_of(slot), rank);
    const u32 full = in_block(address_of(AT_INBOX_FULL), rank);
    UNROLL for (int i = 0; i < PARTS * CHUNKS; ++i) {
      const Sum* four = sums[i / CHUNKS] + i % CHUNKS * 4;
      if constexpr (!SENDS_SUMS)
        shared_at<Chunk>(slot + 512 * i) = {four[0], four[1], four[2], four[3]};
      else
        send_piece(to + 512 * i,
                   {bits_of(four[0]), bits_of(four[1]), bits_of(four[2]), bits_of(four[3])}, full);
    }
  }
  if (!SENDS_SUMS) self.sync_all();
  if (owner != split) return;
  if (SENDS_SUMS) mbarrier_wait(address_of(AT_INBOX_FULL), 0);
#pragma unroll(SUM_REGISTERS <= 32 ? SPLITS : 1)
  for (int other = 0; other < SPLITS - 1; ++other)
    UNROLL for (int i = 0; i < PARTS * CHUNKS; ++i) {
      const Chunk chunk = shared_at<Chunk>(slot_of(other) + 512 * i);
      UNROLL for (int j = 0; j < 4; ++j) sums[i / CHUNKS][i % CHUNKS * 4 + j] += chunk.sums[j];
    }
}
