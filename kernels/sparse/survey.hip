// Checks a pattern, measures it and cuts it into tiles. device/survey.rs describes each task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Survey {
  static constexpr int threads = block_threads, blocks_per_unit = 4;
  static constexpr u32 capacity = Config::capacity, largest_block = 8;

  enum class Task : u32 {
    narrow,
    check_offsets,
    check_columns,
    fingerprint,
    rest,
    measure,
    diagonals,
    cut,
    near_columns
  };

  struct Params {
    Pattern a;
    const u32* words;
    u32 *into, *figures;
    RowTile* tiles;
    LongRow* long_rows;
    u32 count, width, skips_empty;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const Pattern& a = p.a;
    switch (p.task) {
      case Task::narrow:
        return for_each_index(p.count, [&](i64 i) {
          p.into[i] = p.width > 1 && p.words[2 * i + 1] != 0 ? absent : p.words[p.width * i];
        });
      case Task::check_offsets:
        return a.each_row([&](u32 row) {
          if (a.end(row) < a.begin(row)) note_first(p.figures, row);
        });
      case Task::check_columns:
        return a.each_entry([&](u32 row, u32 entry) {
          const u32 column = a.columns[entry];
          if (column >= p.width) note_first(p.figures, entry);
          if (entry > a.begin(row) && column <= a.columns[entry - 1])
            note_first(p.figures + 1, row);
        });
      case Task::fingerprint:
        return fingerprint(p);
      case Task::rest:
        return a.each_row([&](u32 row) { p.into[row] = larger(a.length(row), p.width) - p.width; });
      case Task::measure:
        return measure(p);
      case Task::diagonals:
        return mark_diagonals(p);
      case Task::cut:
        return for_each_index(p.count, [&](i64 segment) { cut(p, u32(segment)); });
      default:
        return find_near_columns(p);
    }
  }

 private:
  // Mirrors `HostPattern::fingerprint`.
  static WL_DEVICE void fingerprint(const Params& p) {
    u32 low = 0, high = 0;
    const auto add = [&](const u32* array, i64 length, u64 seed) {
      for_each_index(length, [&](i64 i) {
        u64 bits = ((u64(i) << 32 | array[i]) ^ seed) * 0x9e3779b97f4a7c15ull;
        bits = (bits ^ bits >> 32) * 0xbf58476d1ce4e5b9ull;
        low += u32(bits);
        high += u32(bits >> 32);
      });
    };
    add(p.a.offsets, i64(p.a.rows) + 1, 0);
    add(p.a.columns, p.a.entries, ~0ull);
    add_to(p.figures, low);
    add_to(p.figures + 1, high);
  }

  static WL_DEVICE bool is_in_blocks(const Pattern& a, u32 row, u32 side) {
    const u32 top = row - row % side, length = a.length(row);
    if (length % side != 0 || length != a.length(top)) return false;
    if (length > 0 && a.rows - top < side) return false;
    const u32 *own = a.columns + a.begin(row), *above = a.columns + a.begin(top);
    for (u32 i = 0; i < length; i += side) {
      if (own[i] % side != 0 || own[i] != above[i] || own[i + side - 1] != own[i] + side - 1) {
        return false;
      }
    }
    return true;
  }

  static WL_DEVICE void measure(const Params& p) {
    u32 overflow = 0, longest = 0, unfit_sides = 0;
    p.a.each_row([&](u32 row) {
      overflow += larger(p.a.length(row), p.width) - p.width;
      longest = larger(longest, p.a.length(row));
      for (u32 side = 2; side <= largest_block; ++side) {
        if (!(unfit_sides >> side & 1) && !is_in_blocks(p.a, row, side)) unfit_sides |= 1u << side;
      }
    });
    add_to(p.figures, overflow);
    if (longest > load_coherent(p.figures + 1)) atomic_max(p.figures + 1, longest);
    if (unfit_sides & ~load_coherent(p.figures + 2)) atomic_or(p.figures + 2, unfit_sides);
  }

  static WL_DEVICE void mark_diagonals(const Params& p) {
    // Those that the block has marked lately. Else all threads would fight over a stencil's words.
    struct Marked {
      u32 diagonals[threads];
    };
    auto& marked = shared<Marked>().diagonals;
    marked[thread_id()] = absent;
    sync_block();
    u32 on_main = 0;
    p.a.each_entry([&](u32 row, u32 entry) {
      const u32 column = p.a.columns[entry], diagonal = column + (p.a.rows - 1 - row);
      u32 *recent = marked + scrambled(diagonal) % threads, *word = p.into + diagonal / 32;
      on_main += column == row;
      if (load_coherent(recent) == diagonal) return;
      store_coherent(recent, diagonal);
      if (!(load_coherent(word) >> diagonal % 32 & 1)) atomic_or(word, 1u << diagonal % 32);
    });
    add_to(p.figures, on_main);
  }

  // As `Cuts::new`, for `width` rows. Without `tiles`, it only counts.
  static WL_DEVICE void cut(const Params& p, u32 segment) {
    const Pattern& a = p.a;
    u32 next = p.tiles ? p.into[segment] : 0;
    const auto add = [&](u32 first_row, u32 rows, u32 first, u32 end) {
      if (first == end && p.skips_empty) return;
      if (p.tiles) p.tiles[next] = {first_row, first, RowTile::far, u16(rows), u16(end - first)};
      ++next;
    };
    const u32 end_row = smaller((segment + 1) * p.width, a.rows);
    for (u32 row = segment * p.width; row < end_row;) {
      const u32 first = a.begin(row), furthest = smaller(row + capacity, end_row);
      const u32 after = last_at_most(a.offsets, row, furthest + 1, first + capacity);
      if (after > row) {
        add(row, after - row, first, a.begin(after));
        row = after;
        continue;
      }
      const u32 pieces = (a.length(row) + capacity - 1) / capacity;
      const u32 index = take_ticket(p.figures), partial = atomic_add(p.figures + 1, pieces);
      if (p.tiles) p.long_rows[index] = {row, partial, pieces};
      for (u32 piece = 0; piece < pieces; ++piece) {
        const u32 start = first + piece * capacity;
        add(partial + piece, 0, start, smaller(start + capacity, a.end(row)));
      }
      ++row;
    }
    if (!p.tiles) p.into[segment] = next;
  }

  static WL_DEVICE void find_near_columns(const Params& p) {
    u32 near = 0;
    for_each_index(p.count, [&](i64 index) {
      const RowTile tile = p.tiles[index];
      u32 low = RowTile::far, high = 0;
      for (u32 i = 0; i < tile.entries; ++i) {
        const u32 column = p.a.columns[tile.first_entry + i];
        low = smaller(low, column);
        high = larger(high, column);
      }
      if (tile.entries == 0 || high - low > 0xffff) return;
      p.tiles[index].first_column = low;
      near += tile.entries;
    });
    add_to(p.figures, near);
  }
};

}  // namespace wl::sparse
