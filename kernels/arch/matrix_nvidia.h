// mma.sync, from Ampere on.
#pragma once

namespace wl::matrix {

#define WL_MMA(shape_and_types, kind)                                                              \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : kind(c[0]), kind(c[1]), kind(c[2]), kind(c[3])                                             \
      : "r"(x.at[0]), "r"(x.at[1]), "r"(x.at[2]), "r"(x.at[3]), "r"(y.at[0]), "r"(y.at[1]))

template <Unit U, class T, class Sum, int Items>
WL_DEVICE void instruction(Pack<Sum, 4>& sums, const Pack<T, 2 * Items>& a,
                           const Pack<T, Items>& b) {
  auto& c = sums.at;
  if constexpr (!is_same<T, f64>) {
    const auto x = bit_cast<Pack<u32, 4>>(a);
    const auto y = bit_cast<Pack<u32, 2>>(b);
    if constexpr (is_same<T, i8>) {
      WL_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (is_same<T, bf16>) {
      WL_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else {
      WL_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    }
  } else if constexpr (U == Unit::hopper) {
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
        : "d"(a.at[0]), "d"(a.at[1]), "d"(b.at[0]));
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
          : "+d"(c[2 * half]), "+d"(c[2 * half + 1])
          : "d"(a.at[half]), "d"(b.at[0]));
    }
  }
}

#undef WL_MMA

#define WL_LDMATRIX(order)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])         \
               : "r"(u32(__cvta_generic_to_shared(row))))

template <bool Transposes>
WL_DEVICE Pack<u32, 4> read_squares(const u8* row) {
  Pack<u32, 4> squares;
  auto& words = squares.at;
  if constexpr (Transposes) {
    WL_LDMATRIX(".trans");
  } else {
    WL_LDMATRIX("");
  }
  return squares;
}

#undef WL_LDMATRIX

__device__ Pack<u32, 2> read_transposed(const u8* quad);
__device__ u32 least_magnitudes(u32 least, u32 pair);

template <class Sums>
WL_DEVICE void keep_together(Sums&) {}
WL_DEVICE void settle() {}

}  // namespace wl::matrix
