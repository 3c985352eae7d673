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

WL_DEVICE void load_windows(void* into, const TensorMap& map, Barrier& barrier, WindowCorner corner,
                            u16 tap_x, u16 tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(into)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(corner.channel), "r"(corner.x), "r"(corner.y),
      "r"(corner.image), "h"(tap_x), "h"(tap_y)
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
  for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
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
#define WL_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define WL_SUMS_16(i) WL_SUMS_4(i), WL_SUMS_4(i + 4), WL_SUMS_4(i + 8), WL_SUMS_4(i + 12)
#define WL_SUMS_32(i) WL_SUMS_16(i), WL_SUMS_16(i + 16)
#define WL_SUMS_64(i) WL_SUMS_32(i), WL_SUMS_32(i + 32)
#define WL_SUMS_96(i) WL_SUMS_64(i), WL_SUMS_32(i + 64)
#define WL_SUMS_128(i) WL_SUMS_64(i), WL_SUMS_64(i + 64)

#define WL_PRODUCT(Type, columns, count, descriptors, flag, transposes)                         \
  template <bool ATransposed, bool BTransposed>                                                 \
  WL_DEVICE void product_of(Type, f32 (&sums)[count], u64 a, u64 b, u32 accumulate) {           \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag ", 0;\n"                            \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #Type "." #Type        \
                 " {" WL_NAMES_##count "}, " descriptors ", add, 1, 1, " transposes "; }"       \
                 : WL_SUMS_##count(0)                                                           \
                 : "l"(a), "l"(b), "r"(accumulate), "n"(+ATransposed), "n"(+BTransposed));      \
  }
WL_PRODUCT(f16, 64, 32, "%32, %33", "%34", "%35, %36")
WL_PRODUCT(bf16, 64, 32, "%32, %33", "%34", "%35, %36")
WL_PRODUCT(f16, 128, 64, "%64, %65", "%66", "%67, %68")
WL_PRODUCT(bf16, 128, 64, "%64, %65", "%66", "%67, %68")
WL_PRODUCT(f16, 192, 96, "%96, %97", "%98", "%99, %100")
WL_PRODUCT(bf16, 192, 96, "%96, %97", "%98", "%99, %100")
WL_PRODUCT(f16, 256, 128, "%128, %129", "%130", "%131, %132")
WL_PRODUCT(bf16, 256, 128, "%128, %129", "%130", "%131, %132")
// clang-format on

template <class T, bool ATransposed, bool BTransposed, int N>
WL_DEVICE void product(f32 (&sums)[N], u32 a, u32 b, bool accumulate) {
  product_of<ATransposed, BTransposed>(T{}, sums, whole_descriptor(a), whole_descriptor(b),
                                       accumulate);
}

}  // namespace wl::hopper
