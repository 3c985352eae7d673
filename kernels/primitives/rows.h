// The engine's runner for functions whose operands differ in type, or that have many.
// engine/rows/gpu.rs plans its launches.
//
// A function has `operands`, which is their count, and `is_pointwise`. A pointwise one is called
// with each strip. Any other is called by a whole team with each row, and walks it as it likes.
#pragma once
#include "axes.h"
#include "chunks.h"
#include "rounding.h"
#include "totals.h"

namespace wl {

// The elements that a thread takes at once.
constexpr int strip_width = 8;
// Whether each strip is whole, and in each operand is aligned neighbours or one element. A row
// then has fewer than 2^31.
constexpr bool is_packed = WL_PACKED_STRIPS;

// What the functions of any real type compute in.
template <class T, bool IsInteger = is_integer<T>>
struct ScalarOf {
  using Type = Wide<T>;
};
template <class T>
struct ScalarOf<T, true> {
  using Type = i64;
};
template <class T>
using Computed = typename ScalarOf<T>::Type;

// An operand of indices, whose type is known only at run time.
enum class IndexType : u32 { signed_32, unsigned_32, signed_64 };

WL_DEVICE i64 read_index(const u8* address, IndexType type) {
  if (type == IndexType::signed_64) return *reinterpret_cast<const i64*>(address);
  const u32 bits = *reinterpret_cast<const u32*>(address);
  return type == IndexType::signed_32 ? i64(i32(bits)) : i64(bits);
}

WL_DEVICE void write_index(u8* address, IndexType type, i64 index) {
  if (type == IndexType::signed_64) {
    *reinterpret_cast<i64*>(address) = index;
  } else {
    *reinterpret_cast<u32*>(address) = u32(index);
  }
}

// An axis that an operand of indices chooses from. Its stride is in bytes.
struct Lookup {
  i64 extent, stride;
  IndexType type;

  // A negative index counts from the end. Returns whether it is on the axis.
  WL_DEVICE bool find(const u8* address, i64& index) const {
    index = read_index(address, type);
    index += index < 0 ? extent : 0;
    return u64(index) < u64(extent);
  }
};

// Of `Offsets`, `inputs` are all the operands, `line` is an element's number, and `output` is a
// strip's place along the finest axis.
template <int N>
struct RowWork {
  InnerAxis<N> axes[middle_axes];
  // The first counts strips.
  AxisGroup<N> along, across;
  u8* operands[N];
  // Between the elements of a strip, and between the results of a row's shares.
  Offsets<N> step, share_step;
  Radix rows;
  i64 shares, strips_in_share;
  // The strips before this place have one element more than `least_count`.
  i64 longer_strips;
  i32 least_count;
  Teams teams;
};

template <int Bytes>
struct Unsigned;
template <>
struct Unsigned<1> {
  using Type = u8;
};
template <>
struct Unsigned<2> {
  using Type = u16;
};
template <>
struct Unsigned<4> {
  using Type = u32;
};
template <>
struct Unsigned<8> {
  using Type = u64;
};

// A strip's elements as whole registers. Held as narrow ones, they would be unpacked, and so waited
// for, as soon as their load was issued.
template <class T>
struct Values {
  static constexpr int size = sizeof(T), word_count = strip_width * size / 4;
  using Bits = typename Unsigned<size>::Type;
  Pack<u32, word_count> words;
  // One element for all. Copying it into the words would wait for their load, even if there is
  // none.
  T repeated;
  bool repeats;

  template <class Value>
  static WL_DEVICE Values of(Value value) {
    Values values = {};
#pragma unroll
    for (int i = 0; i < strip_width; ++i) {
      const u64 bits = bit_cast<Bits>(T(value(i)));
      values.words.at[i * size / 4] |= u32(bits) << 8 * (i * size % 4);
      if constexpr (size == 8) values.words.at[2 * i + 1] = u32(bits >> 32);
    }
    return values;
  }

  WL_DEVICE T operator[](int i) const {
    if (repeats) return repeated;
    if constexpr (size == 8) {
      return bit_cast<T>(u64(words.at[2 * i + 1]) << 32 | words.at[2 * i]);
    } else {
      return bit_cast<T>(Bits(words.at[i * size / 4] >> 8 * (i * size % 4)));
    }
  }
};

template <int N>
struct Strip {
  const RowWork<N>& work;
  Offsets<N> start;
  int count;

  WL_DEVICE Strip(const RowWork<N>& work, Offsets<N> row, i64 position)
      : work(work),
        start(work.along.locate(work.axes, counted(position), row)),
        count(is_packed ? strip_width : work.least_count + (start.output < work.longer_strips)) {}

  WL_DEVICE i64 number(int i) const { return start.line + i * work.step.line; }

  WL_DEVICE u8* address(int operand, int i) const {
    return at_byte(work.operands[operand], start.inputs[operand] + i * work.step.inputs[operand]);
  }

  template <class T>
  WL_DEVICE T* first(int operand) const {
    return at<T>(operand, 0, 0);
  }

  template <class Visit>
  WL_DEVICE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < strip_width; ++i) {
      if (i < count) visit(i);
    }
  }

  // An operand's elements, from `shift` bytes further on. Those past the count mean nothing.
  template <class T>
  WL_DEVICE Values<T> read(int operand, i64 shift = 0) const {
    if (!is_whole<T>(shift)) {
      return Values<T>::of([&](int i) { return *at<T>(operand, i < count ? i : 0, shift); });
    }
    Values<T> values = {{}, {}, work.step.inputs[operand] == 0};
    if (values.repeats) {
      values.repeated = *at<T>(operand, 0, shift);
    } else {
      values.words = load<Values<T>::word_count>(at<u32>(operand, 0, shift));
    }
    return values;
  }

  // The same where the indices of another operand point. One that is off the axis gives zero.
  template <class T>
  WL_DEVICE Values<T> gather(int operand, int indices, const Lookup& lookup) const {
    i64 index = 0;
    if (work.step.inputs[indices] == 0) {
      if (!lookup.find(address(indices, 0), index)) return {};
      return read<T>(operand, index * lookup.stride);
    }
    return Values<T>::of([&](int i) {
      const bool exists = i < count && lookup.find(address(indices, i), index);
      return exists ? *at<T>(operand, i, index * lookup.stride) : T{};
    });
  }

  // Stores `value(i)` for each element.
  template <class T, class Value>
  WL_DEVICE void write(int operand, Value value, i64 shift = 0) const {
    const auto values = Values<T>::of(value);
    // No result repeats along a strip.
    if (is_whole<T>(shift)) return store(at<u32>(operand, 0, shift), values.words);
    each([&](int i) { *at<T>(operand, i, shift) = values[i]; });
  }

 private:
  static WL_DEVICE auto counted(i64 position) {
    if constexpr (is_packed) {
      return u32(position);
    } else {
      return position;
    }
  }

  template <class T>
  WL_DEVICE T* at(int operand, int i, i64 shift) const {
    return reinterpret_cast<T*>(address(operand, i) + shift);
  }

  template <class T>
  static WL_DEVICE bool is_whole(i64 shift) {
    return is_packed && (shift & (alignof(Pack<T, strip_width>) - 1)) == 0;
  }
};

// A strip whose operands are each one run of aligned packs, which takes far less work to address.
template <int N>
struct PlainStrip {
  const RowWork<N>& work;
  const Offsets<N>& row;
  u32 position;

  WL_DEVICE PlainStrip(const RowWork<N>& work, const Offsets<N>& row, i64 position)
      : work(work), row(row), position(u32(position)) {}

  template <class T>
  WL_DEVICE T* first(int operand) const {
    T* const start = reinterpret_cast<T*>(at_byte(work.operands[operand], row.inputs[operand]));
    return start + u64(position) * strip_width;
  }

  template <class Visit>
  WL_DEVICE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < strip_width; ++i) visit(i);
  }

  template <class T>
  WL_DEVICE Values<T> read(int operand) const {
    return {
        load<Values<T>::word_count>(reinterpret_cast<const u32*>(first<T>(operand))), {}, false};
  }

  template <class T, class Value>
  WL_DEVICE void write(int operand, Value value) const {
    store(reinterpret_cast<u32*>(first<T>(operand)), Values<T>::of(value).words);
  }
};

// Sets `a` from itself and `b`. One copy of a long function serves the elements as they rotate
// past.
template <class S, class Function>
WL_DEVICE void map_in_turn(Pack<S, strip_width>& a, Pack<S, strip_width> b, Function function) {
#pragma unroll 1
  for (int turn = 0; turn < strip_width; ++turn) {
    const S value = function(a.at[0], b.at[0]);
#pragma unroll
    for (int i = 1; i < strip_width; ++i) a.at[i - 1] = a.at[i], b.at[i - 1] = b.at[i];
    a.at[strip_width - 1] = value;
  }
}

// One share of a row, as a member of its team sees it.
template <int N, class Part = Strip<N>>
struct Row {
  const RowWork<N>& work;
  Offsets<N> start;
  i64 share;
  // A team without a row still comes, since reductions need the whole block.
  bool exists;

  WL_DEVICE const Teams& teams() const { return work.teams; }
  WL_DEVICE bool is_leader() const { return exists && teams().member() == 0; }

  // Whether an operand suits a `PlainStrip`.
  template <class T>
  WL_DEVICE bool is_plain(int operand) const {
    return is_packed && !work.along.has_inner && work.step.inputs[operand] == sizeof(T);
  }
  WL_DEVICE Row<N, PlainStrip<N>> as_plain() const { return {work, start, share, exists}; }

  // Where an operand starts. For one that is the same all along the row, that is its element.
  template <class T = u8>
  WL_DEVICE T* first(int operand) const {
    const i64 offset = start.inputs[operand] + share * work.share_step.inputs[operand];
    return reinterpret_cast<T*>(at_byte(work.operands[operand], offset));
  }

  // Visits this member's strips, which are the same each time, after some that are skipped.
  template <class Visit>
  WL_DEVICE void each(Visit visit, int skipped = 0) const {
#pragma unroll 1
    for (i64 at = position(skipped); at < end(); at += teams().size()) visit(Part(work, start, at));
  }

  // Visits its first few with their turns, which can index registers.
  template <int Count, class Visit>
  WL_DEVICE void each_of_first(Visit visit) const {
    const i64 first = position(0);
    const int left = int(smaller(larger(end() - first, i64(0)), i64(Count) * teams().size()));
#pragma unroll
    for (int turn = 0; turn < Count; ++turn) {
      // Working out its addresses again takes fewer registers than keeping them.
      const int offset = pinned(turn) * teams().size();
      if (offset < left) visit(Part(work, start, first + offset), turn);
    }
  }

  // The team's merger of one of totals.h.
  template <class Total>
  WL_DEVICE Total over_team(Total own) const {
    Total totals[] = {own};
    Total::over(teams(), totals);
    return totals[0];
  }

  WL_DEVICE i64 position(int turn) const {
    return share * work.strips_in_share + turn * teams().size() + teams().member();
  }
  WL_DEVICE i64 end() const {
    return exists ? smaller((share + 1) * work.strips_in_share, work.along.count) : 0;
  }
};

template <class Config>
struct Rows {
  using Given = typename Config::template Function<typename Config::Element>;
  using Work = RowWork<Given::operands>;
  static constexpr int threads = Given::is_pointwise ? 256 : 512;
  static constexpr int blocks_per_unit =
      is_packed && sizeof(typename Config::Element) < 8 ? 1024 / threads : 1;

  struct Params {
    Work work;
    Given function;
  };

  static WL_DEVICE void run(const Params& p) {
    const Work& work = p.work;
    if constexpr (Given::is_pointwise) {
#pragma unroll 1
      for (i64 at = grid_thread(threads); at < work.along.count; at += grid_threads(threads)) {
        p.function(Strip<Given::operands>(work, {}, at));
      }
    } else {
      work.teams.share(work.across.count * work.shares, [&](i64 task, bool exists) {
        const i64 row = work.rows.take(task);
        p.function(Row<Given::operands>{work, work.across.locate(work.axes, row), task, exists});
      });
    }
  }
};

template <int N>
struct PointwiseFunction {
  static constexpr int operands = N;
  static constexpr bool is_pointwise = true;
};

template <int N>
struct RowFunction {
  static constexpr int operands = N;
  static constexpr bool is_pointwise = false;
};

}  // namespace wl
