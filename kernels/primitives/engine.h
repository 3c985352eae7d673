// The engine for map and reduce. engine/gpu.rs plans its launches.
//
// A tensor is a set of lines, and a team of threads takes a share of one. A function of lines has
//   inputs, reduces, maps           constants
//   Total                           one of totals.h, if it reduces
//   add(total, centre, each)        takes in a chunk; `centre(line)` is read once for each line
//   padding()                       what stands past the ends of a ragged line, if it can be one
//   publish(line, total)            called once for each line
//   constants(line, total)          what its map needs
//   operator()(constants, x...)     one output
// and an element-wise function has only operator()(x...). Either is passed as a parameter.
#pragma once
#include "axes.h"
#include "totals.h"

namespace wl {

// What a function of lines has unless it says otherwise.
template <class S>
struct LineFunction {
  struct Total {};
  WL_DEVICE S centre(i64) const { return 0; }
  template <class Reduced>
  WL_DEVICE void publish(i64, Reduced) const {}
};

// A line that several teams share takes three launches: `share`, `merge` and `map`.
enum class Phase : u32 { whole, share, merge, map };

template <class Config, class Function, class GivenFunction = Function>
struct Engine {
  using T = typename Config::Element;
  using S = Wide<T>;
  using Total = typename Function::Total;
  static constexpr int inputs = Config::inputs, pack = Config::pack, unroll = Config::unroll;
  static constexpr int threads = Config::threads,
                       blocks_per_unit = sizeof(S) == 4 ? Config::resident / threads : 1;
  // A pack lies across that many lines, or along one.
  static constexpr int lines = Config::is_across ? pack : 1, run_length = pack / lines;

  using Given = GivenFunction;

  struct Work {
    InnerAxis<inputs> axes[middle_axes];
    // Both count packs, and there are at most 2^30 along a line.
    AxisGroup<inputs> along, across;
    const T* sources[inputs];
    T* target;
    // For each line, one for each share.
    Total* totals;
    Radix line_groups;
    // The shares of this launch, their first among those that are stored, and all those.
    u32 shares, first_share, stored_shares;
    // In each share.
    u32 chunks;
    // The elements of a ragged line, which may start and end inside a pack.
    u32 length;
    // Between the numbers of a pack's lines.
    i64 line_step;
    Teams teams;
    Phase phase;
    // A bit for each input whose pack is one element, repeated, and for each that has no gaps.
    u32 repeated, dense;
  };
  struct Params : Work {
    Function function;
  };

  // What a thread has in flight at once.
  struct Chunk {
    Loaded<T, pack> packs[unroll][inputs];
    i64 outputs[unroll];
    int count;
    // In a ragged line, the place of the first pack's first element. It may be negative.
    int place;

    template <class Visit>
    WL_DEVICE auto pass(int u, int i, Visit visit) const {
      const auto x = [&](int input) { return widen(packs[u][input][i]); };
      if constexpr (inputs == 1) {
        return visit(x(0));
      } else if constexpr (inputs == 2) {
        return visit(x(0), x(1));
      } else {
        return visit(x(0), x(1), x(2));
      }
    }
  };

  static WL_DEVICE Loaded<T, pack> read(const Params& p, int input, i64 offset) {
    const T* address = at_byte(p.sources[input], offset);
    if constexpr (pack > 1 && !Function::reduces) {
      if (p.repeated >> input & 1) {
        Pack<T, pack> copies;
#pragma unroll
        for (T& copy : copies.at) copy = *address;
        return Loaded<T, pack>::of(copies);
      }
    }
    return Loaded<T, pack>::from(address);
  }

  static WL_DEVICE bool is_cut(const Params& p, int place) {
    return Config::is_ragged && (place < 0 || place + pack > int(p.length));
  }

  static WL_DEVICE Loaded<T, pack> read_cut(const Params& p, int input, i64 offset, int place) {
    Pack<T, pack> values = {};
    if constexpr (Config::is_ragged) {
      const T* address = at_byte(p.sources[input], offset);
#pragma unroll
      for (int i = 0; i < pack; ++i)
        values.at[i] = u32(place + i) < p.length ? address[i] : narrow<T>(Function::padding());
    }
    return Loaded<T, pack>::of(values);
  }

  // The packs are those of an output with no gaps, and may reach into the next run of the finest
  // axis. That is no shorter than they are, and `along` counts elements.
  static WL_DEVICE void load_straddling(const Params& p, u32 first, Chunk& chunk) {
    chunk.count = 0;
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const u32 start = (first + (u << p.teams.size_bits)) * pack;
      if (start >= u32(p.along.count)) break;
      const InnerAxis<inputs>& finest = p.along.finest;
      const int left = finest.extent.divisor.value - finest.extent.divisor.divide(start).remainder;
      const Offsets<inputs> head = p.along.locate(p.axes, start),
                            tail = p.along.locate(p.axes, start + pack - 1);
#pragma unroll
      for (int input = 0; input < inputs; ++input) {
        if (p.dense >> input & 1) {
          chunk.packs[u][input] = Loaded<T, pack>::from(at_byte(p.sources[input], head.output));
          continue;
        }
        const i64 stride = finest.strides.inputs[input];
        const i64 later = tail.inputs[input] - (pack - 1) * stride;
        Pack<T, pack> values;
#pragma unroll
        for (int i = 0; i < pack; ++i)
          values.at[i] =
              *at_byte(p.sources[input], (i < left ? head.inputs[input] : later) + i * stride);
        chunk.packs[u][input] = Loaded<T, pack>::of(values);
      }
      chunk.outputs[u] = head.output, chunk.count = u + 1;
    }
  }

  static WL_DEVICE void load_chunk(const Params& p, Offsets<inputs> line, u32 index, Chunk& chunk) {
    const u32 first = (index * unroll << p.teams.size_bits) + p.teams.member();
    if constexpr (Config::straddles) return load_straddling(p, first, chunk);
    const int skipped =
        Config::is_ragged ? u64(at_byte(p.target, line.output)) % 16 / sizeof(T) : 0;
#pragma unroll
    for (i64& offset : line.inputs) offset -= skipped * i64(sizeof(T));
    line.output -= skipped * i64(sizeof(T));
    chunk.count = 0, chunk.place = int(first * pack) - skipped;
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const u32 position = first + (u << p.teams.size_bits);
      if (position >= u32(p.along.count)) break;
      const Offsets<inputs> at = p.along.locate(p.axes, position, line);
      const int place = int(position * pack) - skipped;
#pragma unroll
      for (int i = 0; i < inputs; ++i) {
        chunk.packs[u][i] =
            is_cut(p, place) ? read_cut(p, i, at.inputs[i], place) : read(p, i, at.inputs[i]);
      }
      chunk.outputs[u] = at.output, chunk.count = u + 1;
    }
  }

  static WL_DEVICE void add(const Params& p, const Chunk& chunk, int line, S centre, Total& total) {
    p.function.add(total, centre, [&](auto visit) {
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        if (u > 0 && u >= chunk.count) break;
#pragma unroll
        for (int i = 0; i < run_length; ++i) chunk.pass(u, line + i, visit);
      }
    });
  }

  template <class Constants>
  static WL_DEVICE void map(const Params& p, const Chunk& chunk, const Constants (&of)[lines]) {
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (u >= chunk.count) break;
      Pack<T, pack> results;
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        const auto result = [&](auto... x) { return p.function(of[i % lines], x...); };
        results.at[i] = narrow<T>(chunk.pass(u, i, result));
      }
      T* address = at_byte(p.target, chunk.outputs[u]);
      const int place = Config::is_ragged ? chunk.place + (u * pack << p.teams.size_bits) : 0;
      if (!is_cut(p, place)) store(address, results);
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        if (is_cut(p, place) && u32(place + i) < p.length) address[i] = results.at[i];
      }
    }
  }

  // Leaves a line's total in the place of its first share's.
  static WL_DEVICE void merge_shares(const Params& p, i64 index, bool exists) {
    Total *shares = p.totals + index * p.stored_shares, total[1] = {};
#pragma unroll 4
    for (u32 share = p.teams.member(); share < p.stored_shares; share += p.teams.size()) {
      total[0].merge(shares[share]);
    }
    Total::over(p.teams, total);
    if (!exists || p.teams.member() != 0) return;
    shares[0] = total[0];
    const i64 first = p.across.locate(p.axes, index / lines).line;
    p.function.publish(first + index % lines * p.line_step, total[0]);
  }

  static WL_DEVICE void run_share(const Params& p, i64 task, bool exists) {
    const i64 group = p.line_groups.take(task);
    // A map of lines mostly follows their reduction, and so starts where that ended.
    const u32 share = Function::reduces && p.phase != Phase::map ? task : p.shares - 1 - task;
    const Offsets<inputs> start = p.across.locate(p.axes, group);
    const auto number = [&](int line) { return start.line + line * p.line_step; };
    Total totals[lines] = {};
    Chunk chunk = {};
    bool holds_last = false;

    if constexpr (Function::reduces) {
      const auto stored = [&](int line) {
        return p.totals + (group * lines + line) * p.stored_shares;
      };
      if (p.phase == Phase::map) {
#pragma unroll
        for (int line = 0; line < lines; ++line) totals[line] = *stored(line);
      } else {
        S centres[lines];
#pragma unroll
        for (int line = 0; line < lines; ++line) centres[line] = p.function.centre(number(line));
#pragma unroll 1
        for (u32 turn = 0; turn < p.chunks; ++turn) {
          load_chunk(p, start, turn * p.shares + share, chunk);
          if (chunk.count == 0) break;
#pragma unroll
          for (int line = 0; line < lines; ++line) add(p, chunk, line, centres[line], totals[line]);
        }
        Total::over(p.teams, totals);
#pragma unroll
        for (int line = 0; line < lines; ++line) {
          if (!exists || p.teams.member() != 0) continue;
          if (p.phase == Phase::share) stored(line)[p.first_share + share] = totals[line];
          if (p.phase == Phase::whole) p.function.publish(number(line), totals[line]);
        }
        if (p.phase == Phase::share) return;
        holds_last = true;
      }
    }

    if constexpr (Function::maps) {
      if (!exists) return;
      decltype(p.function.constants(0, totals[0])) constants[lines];
#pragma unroll
      for (int line = 0; line < lines; ++line) {
        constants[line] = p.function.constants(number(line), totals[line]);
      }
      // Backwards, since what was read last is nearest: in the registers, and then in the caches.
#pragma unroll 1
      for (u32 turn = p.chunks; turn-- > 0; holds_last = false) {
        const u32 index = Function::reduces ? turn * p.shares + share : share * p.chunks + turn;
        if (!holds_last) load_chunk(p, start, index, chunk);
        map(p, chunk, constants);
      }
    }
  }

  static WL_DEVICE void run(const Params& p) {
    if constexpr (Function::reduces) {
      if (p.phase == Phase::merge) {
        const auto merge = [&](i64 index, bool exists) { merge_shares(p, index, exists); };
        return p.teams.share(p.across.count * lines, merge);
      }
    }
    const auto work = [&](i64 task, bool exists) { run_share(p, task, exists); };
    p.teams.share(p.across.count * p.shares, work);
  }
};

// An element-wise function as one of lines.
template <class S, class Function>
struct Pointwise : LineFunction<S> {
  static constexpr bool reduces = false, maps = true;
  using Nothing = typename LineFunction<S>::Total;

  Function function;

  WL_DEVICE Nothing constants(i64, Nothing) const { return {}; }
  template <class... X>
  WL_DEVICE S operator()(Nothing, X... x) const {
    return function(x...);
  }
};

template <class Config, class T = typename Config::Element>
using Lines = Engine<Config, typename Config::template Function<T>>;

template <class Config, class S = Wide<typename Config::Element>,
          class Given = typename Config::template Function<S>>
using Map = Engine<Config, Pointwise<S, Given>, Given>;

}  // namespace wl
