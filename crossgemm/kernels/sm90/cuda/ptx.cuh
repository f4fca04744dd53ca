// The PTX instructions that the kernel needs. Shared memory is addressed by 32-bit integers.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

struct alignas(64) TensorMap {
  char opaque[128];
};

// Threads

DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

DEVICE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// It publishes no data: a releasing arrival would cost a fence across the whole chip.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE u32 in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Returns once the previous kernel has finished and flushed, and lets the next one start up.
DEVICE void await_previous_kernel() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

template <int COUNT>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// mbarriers

DEVICE void mbarrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_mbarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void mbarrier_wait(u32 barrier, int phase) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra AGAIN;}" ::"r"(barrier),
      "r"(phase)
      : "memory");
}

// Whether a wait would return at once, for the whole warp.
DEVICE bool mbarrier_test(u32 barrier, int phase) {
  u32 is_done;
  asm volatile(
      "{.reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;"
      "selp.u32 %0, 1, 0, done;}"
      : "=r"(is_done)
      : "r"(barrier), "r"(phase)
      : "memory");
  return __all_sync(~0u, is_done);
}

DEVICE void mbarrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

DEVICE void mbarrier_arrive(u32 barrier, bool condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
          barrier),
      "r"(u32(condition))
      : "memory");
}

DEVICE void mbarrier_arrive_remote(u32 barrier, bool condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
          barrier),
      "r"(u32(condition))
      : "memory");
}

// Copies. Every tensor map has three dimensions: along a row, rows, and experts.

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

#define TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

// What is read again gets no policy at all. With evict_normal, blocks that load the same box at
// the same time measured as slow as if each loaded another.
DEVICE void tma_load(u32 to, const TensorMap& map, int3 at, u32 barrier, bool is_read_once) {
  asm volatile("{.reg .pred once; setp.ne.u32 once, %6, 0;"
               "@once " TMA_LOAD ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %7;"
               "@!once " TMA_LOAD " [%0], [%1, {%2, %3, %4}], [%5];}" ::"r"(to),
               "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier), "r"(u32(is_read_once)),
               "l"(evict_first())
               : "memory");
}

DEVICE void tma_multicast(u32 to, const TensorMap& map, int3 at, u32 barrier, bool is_read_once,
                          u16 ranks) {
  asm volatile(
      "{.reg .pred once; setp.ne.u32 once, %7, 0;"
      "@once " TMA_LOAD ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %8;"
      "@!once " TMA_LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;}" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier), "h"(ranks), "r"(u32(is_read_once)),
      "l"(evict_first())
      : "memory");
}

DEVICE void tma_store(const TensorMap& map, int3 at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(from)
      : "memory");
}

DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

template <int PENDING>
DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// These two read `bytes` and fill the rest with zeros.
DEVICE void copy_word(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

DEVICE void copy_piece(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}

DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE void send_piece(u32 to, uint4 piece, u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1,%2,%3,%4}, [%5];" ::
          "r"(to),
      "r"(piece.x), "r"(piece.y), "r"(piece.z), "r"(piece.w), "r"(barrier)
      : "memory");
}

// 8×8 matrices of 16-bit values. Lanes 8i to 8i+7 give the addresses of matrix i's rows.

DEVICE uint2 load_matrices(u32 row) {
  uint2 words;
  asm volatile("ldmatrix.sync.aligned.x2.m8n8.shared.b16 {%0, %1}, [%2];"
               : "=r"(words.x), "=r"(words.y)
               : "r"(row));
  return words;
}

DEVICE void store_matrices(u32 row, u32 first, u32 second) {
  asm volatile("stmatrix.sync.aligned.x2.m8n8.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first),
               "r"(second)
               : "memory");
}

DEVICE void store_transposed(u32 row, u32 first, u32 second) {
  asm volatile("stmatrix.sync.aligned.x2.trans.m8n8.shared.b16 [%0], {%1, %2};" ::"r"(row),
               "r"(first), "r"(second)
               : "memory");
}

DEVICE void store_transposed(u32 row, u32 only) {
  asm volatile("stmatrix.sync.aligned.x1.trans.m8n8.shared.b16 [%0], {%1};" ::"r"(row), "r"(only)
               : "memory");
}

// The matrix unit. The instruction itself is the macro WGMMA, which Python writes for a width.

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// `pending` must be known once loops are unrolled.
DEVICE void wgmma_wait(int pending) {
  if (pending == 0) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  if (pending == 1) asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  if (pending == 2) asm volatile("wgmma.wait_group.sync.aligned 2;" ::: "memory");
  if (pending == 3) asm volatile("wgmma.wait_group.sync.aligned 3;" ::: "memory");
}

// Describes rows of 128 swizzled bytes, whose address is given in units of 16 bytes.
DEVICE u64 wgmma_operand(u32 sixteens) {
  constexpr u64 EIGHT_ROWS_APART = u64(1024 / 16) << 32, SWIZZLE_128 = 1ull << 62;
  return sixteens | EIGHT_ROWS_APART | SWIZZLE_128;
}

// Keeps the compiler from moving a use of a register across this point, or remaking its value.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(const float*& value) { asm volatile("" : "+l"(value)::"memory"); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

// Pairs of 16-bit floats, the first in the low half

template <bool IS_BF16>
DEVICE u32 pair_of(float low, float high) {
  u32 pair;
  if (IS_BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <bool IS_BF16>
DEVICE u32 pair_mul(u32 a, u32 b) {
  if (IS_BF16) asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// The low half twice. A multiplication can read its operand so, and this then costs nothing.
DEVICE u32 low_twice(u32 pair) {
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(pair));
  return pair;
}

template <bool IS_BF16>
DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
  if (IS_BF16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

DEVICE u16 fp8_pair_of(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
