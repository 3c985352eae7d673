// hopper.h's functions as PTX.
#pragma once

#if defined(WL_PAIRED)
#undef WL_BOUNDS
#define WL_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks) __cluster_dims__(2, 1, 1)
#endif

namespace wl::hopper {

WL_DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

WL_DEVICE bool elect() {
  u32 is_elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, -1; selp.b32 %0, 1, 0, one; }"
               : "=r"(is_elected));
  return is_elected;
}

WL_DEVICE void init(Barrier& barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
}

WL_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

WL_DEVICE void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

WL_DEVICE void arrive_expecting(Barrier& barrier, u32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

WL_DEVICE void wait(Barrier& barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry; }" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

template <class T>
WL_DEVICE void start_element_copy(u8* into, const T* from, bool exists) {
  asm volatile(
      "{ .reg .pred is_absent; setp.eq.u32 is_absent, %2, 0;\n"
      "cp.async.ca.shared.global.L2::128B [%0], [%1], %3, is_absent; }" ::"r"(shared_address(into)),
      "l"(from), "r"(u32(exists)), "n"(sizeof(T)));
}

WL_DEVICE void arrive_after_copies(Barrier& barrier) {
  asm volatile(
      "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&barrier))
      : "memory");
}

WL_DEVICE void finish_element_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

WL_DEVICE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

WL_DEVICE void load_tile(void* into, const TensorMap& map, Barrier& barrier, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z)
      : "memory");
}

WL_DEVICE void load_tile(void* into, const TensorMap& map, Barrier& barrier, int x, int y, int z,
                         int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

WL_DEVICE void load_tile(void* into, const TensorMap& map, Barrier& barrier, int x, int y, int z,
                         int w, int v) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
      : "memory");
}

WL_DEVICE void load_windows(void* into, const TensorMap& map, Barrier& barrier, WindowCorner corner,
                            u16 tap_x, u16 tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(corner.channel), "r"(corner.x), "r"(corner.y),
      "r"(corner.image), "h"(tap_x), "h"(tap_y)
      : "memory");
}

WL_DEVICE void load_windows(void* into, const TensorMap& map, Barrier& barrier, WindowCorner corner,
                            u16 tap_x, u16 tap_y, u16 tap_z) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(corner.channel), "r"(corner.x), "r"(corner.y),
      "r"(corner.z), "r"(corner.image), "h"(tap_x), "h"(tap_y), "h"(tap_z)
      : "memory");
}

WL_DEVICE void sync_pair() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

// One arrival for the wave, in each of the two blocks.
WL_DEVICE void arrive_in_pair(Barrier& barrier) {
  if (lane_id() >= 2) return;
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(&barrier)),
      "r"(lane_id())
      : "memory");
}

WL_DEVICE bool sends_to_pair(int half) { return block_id() % 2 == half; }

WL_DEVICE void load_tile_for_pair(void* into, const TensorMap& map, Barrier& barrier, int x, int y,
                                  int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "h"(u16(3))
      : "memory");
}

WL_DEVICE u32 rounded_pair(f16, f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

WL_DEVICE u32 rounded_pair(bf16, f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

template <class T>
WL_DEVICE void put_square(u8* lines, int column, const f32* sums) {
  const auto pair = [&](int i) { return rounded_pair(T{}, sums[2 * i], sums[2 * i + 1]); };
  const u8* row = lines + swizzled(lane_id() % 16, (column + lane_id() / 16 * 8) * sizeof(T));
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3))
      : "memory");
}

WL_DEVICE void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

WL_DEVICE void store_tile(const TensorMap& map, const void* from, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
      : "memory");
}

WL_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

template <int Pending>
WL_DEVICE void wait_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

template <int Count>
WL_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
WL_DEVICE void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

WL_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WL_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
WL_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
template <int N>
WL_DEVICE void pin(f32 (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int N>
WL_DEVICE void pin(i32 (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

template <int N>
WL_DEVICE void leave_unset(f32 (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "=f"(sums[i]));
}

WL_DEVICE void await_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}
WL_DEVICE void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
}
WL_DEVICE void begin_turns(int group) {
  if (group == 1) pass_turn(group);
}

WL_DEVICE void product_in_f64(f64 (&sums)[4], const f64 (&a)[4], const f64 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

// PTX names every accumulator register in the instruction, so these lists cannot be templates.
// clang-format off
#define WL_NAMES_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WL_NAMES_64 WL_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WL_NAMES_96 WL_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WL_NAMES_128 WL_NAMES_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106" \
  ", %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122" \
  ", %123, %124, %125, %126, %127"
#define WL_SUMS_4(k, i) k(sums[i]), k(sums[i + 1]), k(sums[i + 2]), k(sums[i + 3])
#define WL_SUMS_16(k, i) WL_SUMS_4(k, i), WL_SUMS_4(k, i + 4), WL_SUMS_4(k, i + 8), WL_SUMS_4(k, i + 12)
#define WL_SUMS_32(k, i) WL_SUMS_16(k, i), WL_SUMS_16(k, i + 16)
#define WL_SUMS_64(k, i) WL_SUMS_32(k, i), WL_SUMS_32(k, i + 32)
#define WL_SUMS_96(k, i) WL_SUMS_64(k, i), WL_SUMS_32(k, i + 64)
#define WL_SUMS_128(k, i) WL_SUMS_64(k, i), WL_SUMS_64(k, i + 64)

// The numbers after `count` are those of the operands that follow the sums.
#define WL_PRODUCT(T, kind, types, rest, columns, count, a, b, flag)                            \
  template <bool ATransposed, bool BTransposed>                                                 \
  WL_DEVICE void product_of(T, Wide<T> (&sums)[count], u64 left, u64 right, u32 accumulate) {   \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #flag ", 0;\n"                          \
                 "wgmma.mma_async.sync.aligned.m64n" #columns types                             \
                 " {" WL_NAMES_##count "}, %" #a ", %" #b ", add" rest "; }"                    \
                 : WL_SUMS_##count(kind, 0)                                                     \
                 : "l"(left), "l"(right), "r"(accumulate), "n"(+ATransposed), "n"(+BTransposed)); \
  }
#define WL_PRODUCTS_OF_HALVES(T, columns, count, p, q, r, s, t, u)                              \
  WL_PRODUCT(T, "+f", "k16.f32." #T "." #T, ", 1, 1, %" #s ", %" #t, columns, count, p, q, r)   \
  template <bool BTransposed>                                                                   \
  WL_DEVICE void product_of(T, f32 (&sums)[count], const u32 (&a)[4], u64 b) {                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #T "." #T              \
                 " {" WL_NAMES_##count "}, {%" #p ", %" #q ", %" #r ", %" #s "}, %" #t          \
                 ", 1, 1, 1, %" #u ";"                                                          \
                 : WL_SUMS_##count("+f", 0)                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(+BTransposed));      \
  }
#define WL_PRODUCTS(columns, count, p, q, r, s, t, u)                                           \
  WL_PRODUCTS_OF_HALVES(f16, columns, count, p, q, r, s, t, u)                                  \
  WL_PRODUCTS_OF_HALVES(bf16, columns, count, p, q, r, s, t, u)                                 \
  WL_PRODUCT(f8e4m3, "+f", "k32.f32.e4m3.e4m3", ", 1, 1", columns, count, p, q, r)              \
  WL_PRODUCT(f8e5m2, "+f", "k32.f32.e5m2.e5m2", ", 1, 1", columns, count, p, q, r)              \
  WL_PRODUCT(i8, "+r", "k32.s32.s8.s8", "", columns, count, p, q, r)
WL_PRODUCTS(64, 32, 32, 33, 34, 35, 36, 37)
WL_PRODUCTS(128, 64, 64, 65, 66, 67, 68, 69)
WL_PRODUCTS(192, 96, 96, 97, 98, 99, 100, 101)
WL_PRODUCTS(256, 128, 128, 129, 130, 131, 132, 133)
// clang-format on

template <class T, bool ATransposed, bool BTransposed, int N>
WL_DEVICE void product(Wide<T> (&sums)[N], u32 a, u32 b, bool accumulate) {
  static_assert(is_half<T> || !(ATransposed || BTransposed));
  product_of<ATransposed, BTransposed>(T{}, sums, whole_descriptor(a), whole_descriptor(b),
                                       accumulate);
}

template <class T, bool BTransposed, int N>
WL_DEVICE void product_from_registers(f32 (&sums)[N], const u32 (&a)[4], u32 b) {
  product_of<BTransposed>(T{}, sums, a, whole_descriptor(b));
}

}  // namespace wl::hopper
