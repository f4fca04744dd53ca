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
constexpr bool PERSISTENT = SPLIT_K == 1;

// Where registers allow, results wait in them and are stored during the next tile's first steps,
// so that the matrix unit hardly pauses between tiles.
constexpr bool DEFERS_STORES =
    PERSISTENT && DEFER && Mainloop::REGISTERS_NEEDED + sizeof(Results) / 4 <= REGISTERS;

// A wide tile has no registers for its place, and finds it while its last step is in flight.
constexpr bool LOCATES_EARLY = SCALING == Scaling::row || SUM_REGISTERS < 128;

DEVICE void consume(const Arguments& args, const Place& place, const Consumer& self) {
  const int tiles = count_tiles(args), stride = gridDim.x / CLUSTER;
  const Epilogue epilogue(args);
  Mainloop mainloop;
  Store store;
  Stage stage;
  if (PROMOTES && self.warpgroup == CONSUMERS - 1) PromotingLoop::pass_turn(self);
  for (int number = blockIdx.x / CLUSTER; number < tiles; number += stride) {
    Tile tile;
    if (LOCATES_EARLY) {
      tile = locate(args, place, number);
      pin(tile.token), pin(tile.feature), pin(tile.end);
    }
    if (SCALING == Scaling::row) fetch_row_scales(args, self, tile);
    Sums sums;
    UNROLL for (int i = 0; i < (PROMOTES ? SUM_REGISTERS : 0); ++i) sums[i / (4 * CHUNKS)][i % (4 * CHUNKS)] = 0;
    __builtin_assume(place.steps > 0);
#pragma unroll 1
    for (int step = 0; step < place.steps; ++step) {
      mbarrier_wait(stage.full(), stage.phase);
      mainloop.step(sums, place, self, stage, step == 0);
      stage.advance();
      if (DEFERS_STORES && store.next < SLICES) store.store_slice(args, place, self, store.next++, true);
    }
    if (DEFERS_STORES)
#pragma unroll 1
      while (store.next < SLICES) store.store_slice(args, place, self, store.next++, true);
    if (!LOCATES_EARLY) tile = locate(args, place, number);
    mainloop.finish(sums, place, self);
    if (SPLIT_K > 1) add_splits(sums, place, self);
    epilogue.apply(store.results, sums, args, place, self, tile);
    store.tile = tile;
    const bool is_last = !PERSISTENT || number + stride >= tiles;
    if (DEFERS_STORES && !is_last) store.next = 0;
    else store.store_all(args, place, self, LAST_BY_TMA || !is_last);
    if (is_last) break;
  }
  if (PROMOTES && self.warpgroup == 0) PromotingLoop::take_turn(self);  // leaves no barrier half met
  if (EXPERT_SLOTS) clear_unrouted_rows(args);
  if (TMA_STORES && self.thread == 0) tma_store_wait<0>();
}

extern "C" __global__ __launch_bounds__(CONSUMER_THREADS + PRODUCER_THREADS, BLOCKS_PER_SM)
#if CLUSTERED
__cluster_dims__(CLUSTER, 1, 1)
#endif
void wgmma_gemm(const __grid_constant__ Arguments args) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // which the compiler then knows is uniform
  const bool is_first_producer = warp == 4 * CONSUMERS;
  const Place place(args);

  if (is_first_producer && elect_one()) {
    prefetch_map(args.weights);
    if (!GATHERED) prefetch_map(args.tokens);
    if (HAS_GROUPS) prefetch_map(args.group_scales);
  }
  if (warp == 0 && elect_one()) {
    UNROLL for (int i = 0; i < STAGES; ++i)
      mbarrier_init(address_of(AT_FULL + 8 * i), 1 + (HAS_COPIES ? PRODUCER_THREADS : 0));
    publish_mbarriers();
  }
  if (warp == 1 && elect_one()) {
    UNROLL for (int i = 0; i < STAGES; ++i)
      mbarrier_init(address_of(AT_EMPTY + 8 * i), 4 * CONSUMERS * SHARERS);
    if (SPLIT_K > 1) open_inbox(place);
    publish_mbarriers();
  }
  if (EXPERT_SLOTS && warp == 2) await_previous_kernel(), read_routing(args);
  __syncthreads();
  if (CLUSTER > 1) cluster_arrive();  // a block waits on this before it touches another's barriers

  if (warp >= 4 * CONSUMERS) {
    if constexpr (PRODUCER_REGISTERS > 0) shrink_registers<PRODUCER_REGISTERS>();
    if (HAS_COPIES || is_first_producer) produce(args, place, is_first_producer);
    else if (CLUSTER > 1) cluster_wait();
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) grow_registers<REGISTERS>();
    if (CLUSTER > 1) cluster_wait();
    await_previous_kernel();
    consume(args, place, Consumer(u32(warp) / 4));
  }
}
