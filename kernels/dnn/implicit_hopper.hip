// Convolutions on Hopper's tensor cores. TMA gathers the windows and pads them.
#include "hopper_loop.h"

namespace wl::hopper {

struct Pixels {
  int x, y, z;
};

// An input with one pixel for each window is a plain matrix. TMA reaches further in a flat image
// than in a volume.
enum class Mapping : u32 { matrix, flat, volume };

struct Phase {
  // Counts the filter's width, height and depth, and a group's lines of 64 channels. Going forward
  // those come last, so that all taps find their pixels in the L2 cache. For a weight gradient they
  // come first.
  Counter lines;
  // A tap lies `first_tap + tap * dilation` pixels from its window's corner.
  Pixels first_tap;
};

template <class T>
struct ImplicitParams {
  // The second is each phase's filter going forward, and dy for a weight gradient.
  TensorMap input, output_map, second[most_phases];
  TileGrid grid;
  Output<T> output;
  const u8* filter;
  // Of the filter, if it is to be fetched ahead.
  u32 filter_bytes;
  Counter windows;
  Phase phases[most_phases];
  Pixels first_corner, step, dilation;
  int channels, filters, lines_in_filter;
  // How far apart the planes of split operands lie along their maps' last axes.
  int input_plane, second_plane;
  Mapping mapping;
  u32 output_is_mapped;

  WL_DEVICE void fetch_maps() const {
    if (thread_id() == wave_size) prefetch(input), prefetch(second[0]);
  }

  // The memory is idle while a small kernel before this one ends, so the filter starts on its way.
  WL_DEVICE void fetch_filter(u32 threads) const {
    constexpr u32 bytes = 64;
#pragma unroll 1
    for (u32 at = (block_id() * threads + thread_id()) * bytes; at < filter_bytes;
         at += block_count() * threads * bytes) {
      wl::prefetch(filter + at);
    }
  }

  // Copies 64 channels at one tap of the windows from `window` on, which is at `at`.
  WL_DEVICE void load_input(u8* into, Barrier& barrier, int window, const Point<u32>& at,
                            int channel, Pixels tap, int plane) const {
    if (mapping == Mapping::matrix) return load_tile(into, input, barrier, channel, window, plane);
    const WindowCorner corner = {
        channel, first_corner.x + int(at.x) * step.x, first_corner.y + int(at.y) * step.y,
        first_corner.z + int(at.z) * step.z, int(at.rest) + plane * input_plane};
    if (mapping == Mapping::flat)
      return load_windows(into, input, barrier, corner, u16(tap.x), u16(tap.y));
    load_windows(into, input, barrier, corner, u16(tap.x), u16(tap.y), u16(tap.z));
  }

  WL_DEVICE Pixels tap(const Phase& phase, int x, int y, int z) const {
    const Pixels& first = phase.first_tap;
    return {first.x + x * dilation.x, first.y + y * dilation.y, first.z + z * dilation.z};
  }
};

// Forward. A step is 64 channels of one tap. A phase of a data gradient has a transposed filter.
template <class Config>
struct ImplicitHopper : WarpgroupLoop<Config, false, Config::filter_is_transposed> {
  using Params = ImplicitParams<typename Config::Element>;

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, int first_step)
        : p(p), window(int(tile.row)), column(int(tile.column)), at(p.windows[window]) {
      const Division in_phase = p.output.members_in_phase.divide(u32(tile.batch));
      group = in_phase.remainder;
      phase = Config::filter_is_transposed ? in_phase.quotient : 0;
      line = p.phases[phase].lines[first_step];
    }

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
      const int channel = line.rest * line_elements, in_plane = plane * p.second_plane;
      p.load_input(a, barrier, window, at, group * p.channels + channel,
                   p.tap(p.phases[phase], line.x, line.y, line.z), plane);
      if constexpr (Config::filter_is_transposed) {
#pragma unroll
        for (int slab = 0; slab < Config::tile_columns / line_elements; ++slab) {
          load_tile(b + slab * slab_bytes, p.second[phase], barrier, column + slab * line_elements,
                    line.x, line.y, line.z, in_plane + group * p.channels + channel);
        }
      } else {
        load_tile(b, p.second[0], barrier, channel, line.x, line.y, line.z,
                  in_plane + group * p.filters + column);
      }
      if (ImplicitHopper::is_split && ++plane < split_planes) return;
      plane = 0;
      line = p.phases[phase].lines.sum(line, {1, 0, 0, 0});
    }

   private:
    const Params& p;
    int window, column;
    Point<u32> at, line;
    int group, phase, plane = 0;
  };

  static WL_DEVICE void run(const Params& p) {
    p.fetch_maps(), p.fetch_filter(ImplicitHopper::threads);
    ImplicitHopper::template solve<Loader, true>(p);
  }
};

// The weight gradient. A step is 64 windows, and the columns are the lines of one tap after
// another.
template <class Config>
struct ImplicitHopperWeights : WarpgroupLoop<Config, true, true> {
  using Params = ImplicitParams<typename Config::Element>;
  static constexpr int slabs = Config::tile_columns / line_elements;

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, int first_step)
        : p(p), stride(p.windows[line_elements]) {
      const int group = int(tile.batch);
      window = first_step * line_elements;
      at = p.windows[window];
      filter = group * p.filters + int(tile.row);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        // Slabs past the end repeat the last one, which is quicker than filling them with zeros.
        const int index = smaller(int(tile.column) / line_elements + slab, p.lines_in_filter - 1);
        const Point<u32> line = p.phases[0].lines[index];
        channels[slab] = group * p.channels + line.x * line_elements;
        taps[slab] = p.tap(p.phases[0], line.y, line.z, line.rest);
      }
    }

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
#pragma unroll
      for (int slab = 0; slab < Config::tile_rows / line_elements; ++slab) {
        load_tile(a + slab * slab_bytes, p.second[0], barrier, filter + slab * line_elements,
                  window, plane);
      }
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        p.load_input(b + slab * slab_bytes, barrier, window, at, channels[slab], taps[slab], plane);
      }
      if (ImplicitHopperWeights::is_split && ++plane < split_planes) return;
      plane = 0;
      window += line_elements;
      at = p.windows.sum(at, stride);
    }

   private:
    const Params& p;
    Point<u32> stride, at;
    int window, filter, plane = 0;
    int channels[slabs];
    Pixels taps[slabs];
  };

  static WL_DEVICE void run(const Params& p) {
    p.fetch_maps();
    ImplicitHopperWeights::template solve<Loader>(p);
  }
};

}  // namespace wl::hopper
