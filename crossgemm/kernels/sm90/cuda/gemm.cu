// out = tokens @ weights.T on sm_90, for every format, with tiles cut to fit the chip.
//
// Triton's tiles are powers of two, so most shapes leave SMs idle or multiply padding. Here a tile
// is any multiple of 8 wide, the blocks of a cluster share their loads or split K, and a producer
// warp keeps a pipeline of stages full for the consumer warpgroups, which only multiply and store.

#include "ptx.cuh"
#include "layout.cuh"
#include "tiles.cuh"
#include "producer.cuh"
#include "unpack.cuh"
#include "mainloop.cuh"
#include "split_k.cuh"
#include "epilogue.cuh"
#include "store.cuh"

typedef MAINLOOP Mainloop;

// Where registers allow, results wait in them and are stored during the next tile's first steps,
// so that the matrix unit hardly pauses between tiles.
constexpr bool DEFERS_STORES =
    PERSISTENT && Mainloop::REGISTERS_NEEDED + sizeof(Results) / 4 <= REGISTERS;

// A wide tile has no registers for its place, and finds it while its last step is in flight.
constexpr bool LOCATES_EARLY = HAS_ROW_SCALES || SUM_REGISTERS < 128;

DEVICE void consume(const Arguments& args, const Place& place, const Consumer& self) {
  const int tiles = count_tiles(args), stride = gridDim.x / CLUSTER;
  const Epilogue epilogue(args);
  Mainloop mainloop;
  Store store;
  Stage stage;
  for (int number = blockIdx.x / CLUSTER; number < tiles; number += stride) {
    Tile tile;
    if (LOCATES_EARLY) {
      tile = locate(args, place, number);
      pin(tile.token), pin(tile.feature), pin(tile.end);
    }
    if (HAS_ROW_SCALES) fetch_row_scales(args, self, tile);
    Sums sums;  // the other loops' first instruction overwrites them
    UNROLL for (int i = 0; i < (PROMOTES ? SUM_REGISTERS : 0); ++i)
      sums[i / (4 * CHUNKS)][i % (4 * CHUNKS)] = 0;
    __builtin_assume(place.steps > 0);
#pragma unroll 1
    for (int step = 0; step < place.steps; ++step) {
      if (step == 0 || !mainloop.next_is_full) mbarrier_wait(stage.full(), stage.phase);
      mainloop.step(sums, place, self, stage, step == 0);
      stage.advance();
      if (DEFERS_STORES && store.next < SLICES)
        store.store_slice(args, place, self, store.next++, true);
    }
    if (DEFERS_STORES)
#pragma unroll 1
      while (store.next < SLICES) store.store_slice(args, place, self, store.next++, true);
    if (!LOCATES_EARLY) tile = locate(args, place, number);
    mainloop.finish(sums, place, self);
    if (BUFFERS_IN_STAGES && CONSUMERS > 1) self.sync_all();  // the others may still be reading
    if (SPLITS > 1) add_splits(sums, place, self);
    store.tile = tile;
    const bool is_last = !PERSISTENT || number + stride >= tiles;
    if (DEFERS_STORES && !is_last) {
      UNROLL for (int slice = 0; slice < SLICES; ++slice)
        epilogue.apply(store.results, sums, args, place, self, tile, slice);
      store.next = 0;
      continue;
    }
    UNROLL for (int slice = 0; slice < SLICES; ++slice) {
      epilogue.apply(store.results, sums, args, place, self, tile, slice);
      store.store_slice(args, place, self, slice, !is_last);
    }
    if (is_last) break;
  }
  if (EXPERT_SLOTS) clear_unrouted_rows(args);
  if (TMA_STORES && self.thread == 0) tma_store_wait<0>();
}

#define BOUNDS __launch_bounds__(CONSUMER_THREADS + PRODUCER_THREADS, BLOCKS_PER_SM)

extern "C" __global__ BOUNDS CLUSTER_DIMS void wgmma_gemm(const __grid_constant__ Arguments args) {
  // The shuffle tells the compiler that this is the same in all lanes.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const bool is_first_producer = warp == 4 * CONSUMERS;
  const Place place(args);

  if (is_first_producer && elect_one()) {
    prefetch_map(args.weights);
    if (!GATHERED) prefetch_map(args.tokens);
    if (HAS_GROUPS) prefetch_map(args.group_scales);
  }
  if (warp == 0 && elect_one()) {
    UNROLL for (int i = 0; i < STAGES; ++i) mbarrier_init(address_of(AT_FULL + 8 * i), 1 + COPIERS);
    publish_mbarriers();
  }
  if (warp == 1 && elect_one()) {
    UNROLL for (int i = 0; i < STAGES; ++i)
      mbarrier_init(address_of(AT_EMPTY + 8 * i), CONSUMERS * (4 + SHARERS - 1));
    if (SENDS_SUMS) mbarrier_init(address_of(AT_INBOX_FULL), 1);
    publish_mbarriers();
  }
  if (EXPERT_SLOTS && warp == 2) await_previous_kernel(), read_routing(args);
  __syncthreads();
  if (CLUSTER > 1) cluster_arrive();  // a block waits on this before it touches another's barriers
  if (SENDS_SUMS && warp == 1 && elect_one()) open_inbox(place);

  if (warp >= 4 * CONSUMERS) {
    if constexpr (PRODUCER_REGISTERS > 0) shrink_registers<PRODUCER_REGISTERS>();
    if (COPIERS > 0 || is_first_producer) produce(args, place, is_first_producer);
    else if (CLUSTER > 1) cluster_wait();
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) grow_registers<REGISTERS>();
    if (CLUSTER > 1) cluster_wait();
    await_previous_kernel();
    consume(args, place, Consumer(u32(warp) / 4));
  }
}
