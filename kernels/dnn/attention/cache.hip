// Writes new tokens' heads into a cache. A row is one head, and its number is its token.
#include "rows.h"

namespace wl {

// The operands are the new heads, the cache, the two lengths, and the member's pages. The strides
// are in bytes.
template <class T>
struct Append : RowFunction<5> {
  i64 tokens, room, page_size, page_count;
  i64 slot_stride, page_stride, entry_stride;
  u32 has_query_lengths, has_pages;

  WL_DEVICE void operator()(const Row<5>& row) const {
    const i64 token = row.start.line, length = *row.first<u32>(2);
    const i64 count = has_query_lengths ? smaller<i64>(*row.first<u32>(3), tokens) : tokens;
    const i64 place = length - count + token;
    if (token >= count || place < 0 || place >= room) return;
    i64 shift = place * slot_stride;
    if (has_pages) {
      const u32 entry = u32(place) / u32(page_size),
                page = *at_byte(row.first<u32>(4), entry * entry_stride);
      if (page >= page_count) return;
      shift = page * page_stride + (place - entry * page_size) * slot_stride;
    }
    row.each([&](const Strip<5>& strip) {
      const auto head = strip.read<T>(0);
      strip.write<T>(1, [&](int i) { return head[i]; }, shift);
    });
  }
};

}  // namespace wl
