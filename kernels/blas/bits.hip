// Copies the stored elements of an array, or searches them for bad numbers, whatever their type.
#include "array.h"

namespace wl {

template <class Config>
struct Bits {
  static constexpr int threads = 256, blocks_per_unit = 4;
  enum Fault { not_a_number, infinite, subnormal };

  // Where each kind of number starts, among the bits of a float without its sign.
  struct Bounds {
    u64 normal, infinite, not_a_number;
    u32 has_unsigned_zero;
  };

  // The arrays count in elements, and their finer stride is along the rows.
  struct Params {
    Array<u8> source, target;
    i64 members, element_bytes, part_bytes;
    Bounds bounds;
    // One flag for each fault. If it is null, the kernel copies.
    u32* findings;
  };

  template <class Part>
  static WL_DEVICE void visit(const Params& p, const u8* source, u8* target) {
    const Part part = *reinterpret_cast<const Part*>(source);
    if (!p.findings) {
      *reinterpret_cast<Part*>(target) = part;
      return;
    }
    const u64 sign = u64(1) << (8 * sizeof(Part) - 1);
    const u64 size = part == sign && p.bounds.has_unsigned_zero ? sign : part & (sign - 1);
    if (size >= p.bounds.infinite)
      p.findings[size < p.bounds.not_a_number ? infinite : not_a_number] = 1;
    if (size != 0 && size < p.bounds.normal) p.findings[subnormal] = 1;
  }

  static WL_DEVICE void run(const Params& p) {
    const i64 columns = p.source.columns, per_member = p.source.rows * columns;
    for (i64 index = grid_thread(threads); index < p.members * per_member;
         index += grid_threads(threads)) {
      const i64 member = index / per_member, row = index % per_member / columns;
      const i64 column = index % columns;
      if (!p.source.is_stored(row, column)) continue;
      const auto element = [&](const Array<u8>& array) {
        const Origin<u8> origin = {array.origin.data, array.origin.step * p.element_bytes,
                                   array.origin.is_listed};
        return origin[member] + array.offset(row, column) * p.element_bytes;
      };
      u8 *source = element(p.source), *target = element(p.target);
      for (i64 byte = 0; byte < p.element_bytes; byte += p.part_bytes) {
        if (p.part_bytes == 1) visit<u8>(p, source + byte, target + byte);
        if (p.part_bytes == 2) visit<u16>(p, source + byte, target + byte);
        if (p.part_bytes == 4) visit<u32>(p, source + byte, target + byte);
        if (p.part_bytes == 8) visit<u64>(p, source + byte, target + byte);
      }
    }
  }
};

}  // namespace wl
