// The forward convolution of few channels in a group.
#include "halo_quads.h"

namespace wl::halo {

// A set is a few groups, or a slice of one group's filters, which stay in shared memory as
// fragments. A wave has as many windows as lanes. Filters are dealt out so that each lane ends with
// neighbouring channels if those are packs, and else so that neighbouring lanes do.
template <class Config>
struct HaloMatrix {
  using T = typename Config::Element;
  static constexpr int threads = halo::threads, blocks_per_unit = 2, filters = Config::filters;

  struct Params {
    Epilogue<T> epilogue;
    Region<T> input;
    Image<T> output;
    const T* filter;
    Tiling tiling;
    Depth depth;
    // Along the channels, the width, the height and the depth.
    Point<u32> filter_strides;
    u32 filter_stride, filter_group_stride, filter_is_wide;
    // A step is one slice. The places of all the quads come before the filters.
    Divisor steps, slices;
    u32 groups_in_set;
    // Where each pack of filters has its bias and normalization, or zero if there is no room.
    u32 affine_place;
  };

  static WL_DEVICE void run(const Params& p) {
    const Division set = p.slices.divide(p.tiling.set());
    const u32 group = set.quotient * p.groups_in_set, filter = set.remainder * filters;
    const u32 groups = smaller(p.groups_in_set, p.output.groups - group);
    p.tiling.visit([&](const Spot& tile, u32 buffer) { p.input.stage(buffer, tile, group, 0); },
                   [&] { prepare(p, group, groups, filter); },
                   [&](const Spot& tile, u32 buffer) {
                     if (u32(wave_id()) * wave_size >= p.tiling.rows * p.tiling.columns.value)
                       return;
#pragma unroll 1
                     for (u32 i = 0; i < groups; ++i) {
                       Sums sums = {};
                       accumulate(p, buffer, i, sums);
                       if (sums.are_in_doubt()) {
                         write_joined(p, tile, buffer, group, i, filter);
                       } else {
                         write(p, tile, group, i, filter, sums);
                       }
                     }
                   });
  }

 private:
  static constexpr int down = wave_size / tile::side, across = filters / tile::side;
  using Sums = QuadSums<Config, down, across>;
  using Layout = typename Sums::Layout;
  using Weights = typename Sums::B;
  static constexpr int own_filters = across * Layout::columns,
                       pack = own_filters < 8 ? own_filters : 8;

  // Which filter a lane's ith is.
  static WL_DEVICE int dealt(const Params& p, int sharer, int i) {
    if (!p.output.has_packs) return i * Layout::sharers + sharer;
    return (i / pack * Layout::sharers + sharer) * pack + i % pack;
  }

  // A lane's part of the filters, for one square of one step of one group.
  static WL_DEVICE Weights& weights(const Params& p, u32 index) {
    const u32 before = index * wave_size + lane_id();
    return shared_at<Weights>(p.steps.value * Sums::slice_quads * sizeof(u32) +
                              before * sizeof(Weights));
  }

  using Affine = typename Epilogue<T>::template Affine<pack>;

  static WL_DEVICE bool holds_affine(const Params& p) {
    return p.affine_place && p.epilogue.is_simple && p.output.has_packs;
  }

  static WL_DEVICE Pack<f32, 2 * pack>& held_affine(const Params& p, u32 in_set, u32 in_slice) {
    const u32 before = in_set * filters + in_slice;
    return shared_at<Pack<f32, 2 * pack>>(p.affine_place + before * 2 * sizeof(f32));
  }

  // Working it out for every tile would take as long as a first layer's products.
  static WL_DEVICE void hold_affine(const Params& p, u32 group, u32 groups, u32 filter) {
#pragma unroll 1
    for (u32 index = thread_id() * pack; index < groups * filters; index += threads * pack) {
      const u32 in_set = index / filters, in_slice = index % filters;
      if (filter + in_slice >= p.output.channels) continue;
      const u32 channel = (group + in_set) * p.output.channels + filter + in_slice;
      const Affine affine = p.epilogue.template affine<pack>({{nullptr, 0, pack}, channel, 1});
      held_affine(p, in_set, in_slice) = bit_cast<Pack<f32, 2 * pack>>(affine);
    }
  }

  static WL_DEVICE u32 own_quad(u32 step, int i) {
    return step * Sums::slice_quads + Layout::group() * Sums::own_quads + i;
  }

  static WL_DEVICE void prepare(const Params& p, u32 group, u32 groups, u32 filter) {
    Quads<T>{p.tiling.end_of_buffers(), 0}.prepare();
    if (holds_affine(p)) hold_affine(p, group, groups, filter);
    for (u32 quad = thread_id(); quad < p.steps.value * Sums::slice_quads; quad += threads) {
      shared_at<u32>(quad * sizeof(u32)) = p.depth.place(quad);
    }
    constexpr int each = Layout::lines * Sums::own_quads, at_once = 8 / each,
                  waves = threads / wave_size;
    const u32 count = groups * p.steps.value * across;
#pragma unroll 1
    for (u32 first = wave_id(); first < count; first += at_once * waves) {
      Four<T> quads[at_once][each];
#pragma unroll
      for (int i = 0; i < at_once * each; ++i) {
        const u32 index = smaller(first + i / each * waves, count - 1);
        const auto [later, step] = p.steps.divide(index / across);
        const int line = Layout::line(i % each / Sums::own_quads);
        const int own = index % across * Layout::columns + Layout::own_of(line);
        quads[i / each][i % each] =
            read_filter(p, group + later, filter + dealt(p, Layout::sharer_of(line), own),
                        own_quad(step, i % Sums::own_quads));
      }
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        typename Sums::OwnQuads own;
#pragma unroll
        for (int j = 0; j < each; ++j)
          own[j / Sums::own_quads][j % Sums::own_quads] = in_planes<T>(quads[i][j]);
        weights(p, smaller(first + i * waves, count - 1)) = Sums::of_columns(own);
      }
    }
  }

  static WL_DEVICE Four<T> read_filter(const Params& p, u32 group, u32 filter, u32 quad) {
    const Point<u32> tap = p.depth.quads[quad], at = {tap.x * 4, tap.y, tap.z, tap.rest};
    const T* first = p.filter + int(at.offset(p.filter_strides) + filter * p.filter_stride +
                                    group * p.filter_group_stride);
    const bool exists = quad < p.depth.count && filter < p.output.channels;
    if (p.filter_is_wide) return exists ? load_four(first) : Four<T>{};
    const int count = exists ? p.input.image.channels - at.x : 0;
    return bit_cast<Four<T>>(gather_quad(first, p.filter_strides.x, count));
  }

  // The row and column in the tile of a lane's ith window.
  static WL_DEVICE Division window(const Params& p, int i) {
    return p.tiling.columns.divide(wave_id() * wave_size + i / Layout::lines * tile::side +
                                   Layout::line(i % Layout::lines));
  }

  static WL_DEVICE void accumulate(const Params& p, u32 buffer, u32 group, Sums& sums) {
    const Quads<T> quads = {p.tiling.end_of_buffers(), p.input.plane_bytes};
    u32 windows[down * Layout::lines];
#pragma unroll
    for (int i = 0; i < down * Layout::lines; ++i) {
      const auto [y, x] = window(p, i);
      windows[i] = buffer + p.input.place(x, smaller(y, p.tiling.rows - 1)) +
                   group * p.input.quads_in_group.value * quad_bytes;
    }
    constexpr int at_once = planes<T> == 1 && matrix::is_mma(matrix::Unit(Config::unit)) ? 2 : 1;
#pragma unroll at_once
    for (u32 step = 0; step < p.steps.value; ++step) {
      const auto places = shared_at<Pack<u32, Sums::own_quads>>(own_quad(step, 0) * sizeof(u32));
      typename Sums::A pixels[down];
#pragma unroll
      for (int square = 0; square < down; ++square) {
        typename Sums::OwnQuads read;
#pragma unroll
        for (int i = 0; i < Layout::lines * Sums::own_quads; ++i) {
          const int line = i / Sums::own_quads, quad = i % Sums::own_quads;
          read[line][quad] = quads[windows[square * Layout::lines + line] + places.at[quad]];
        }
        pixels[square] = Sums::of_rows(read);
      }
      multiply(p, sums, pixels, (group * p.steps.value + step) * across);
    }
    matrix::settle();
  }

  static WL_DEVICE void multiply(const Params& p, Sums& sums,
                                 const typename Sums::A (&pixels)[down], u32 first) {
    if constexpr (Sums::is_split) {
      // One square of filters at a time, since three planes leave room for no more.
#pragma unroll
      for (int i = 0; i < across; ++i) {
        const Weights own = weights(p, first + i);
#pragma unroll
        for (int j = 0; j < down; ++j)
          sums.squares.template multiply_square<true>(pixels[j], own, j, i);
      }
    } else {
      Weights own[across];
#pragma unroll
      for (int i = 0; i < across; ++i) own[i] = weights(p, first + i);
      sums.squares.multiply(pixels, own);
    }
  }

  // The slow way of split precision, which shares no registers with the quick one. A lane takes
  // one window, for one filter after another.
  static WL_DEVICE void write_joined(const Params& p, const Spot& tile, u32 buffer, u32 first_group,
                                     u32 in_set, u32 first_filter) {
    if constexpr (Sums::is_split) {
      const auto [y, x] = p.tiling.columns.divide(thread_id());
      if (y >= p.tiling.rows) return;
      const Quads<T> quads = {p.tiling.end_of_buffers(), p.input.plane_bytes};
      const u32 group = first_group + in_set,
                end = smaller(first_filter + filters, p.output.channels);
      const u32 corner =
          buffer + p.input.place(x, y) + in_set * p.input.quads_in_group.value * quad_bytes;
#pragma unroll 1
      for (u32 filter = first_filter; filter < end; ++filter) {
        f64 sum = 0;
#pragma unroll 1
        for (u32 quad = 0; quad < p.depth.count; ++quad) {
          const auto factors = bit_cast<Pack<f32, 4>>(read_filter(p, group, filter, quad));
          const Planes<T, Quad> pixels = quads[corner + shared_at<u32>(quad * sizeof(u32))];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const f32 pixel = joined(
                [&](Plane plane) { return pixels.of[plane].at[i / 2] >> i % 2 * 16 & 0xffff; });
            sum = fma(f64(pixel), f64(factors.at[i]), sum);
          }
        }
        Pack<f32, 1> sums[1] = {{{f32(sum)}}};
        const Run<T> run = p.output.run(tile.moved(x, y), group, filter);
        p.epilogue.write(
            sums, 1, [&](int) { return Outputs<T>{run, group * p.output.channels + filter, 1}; });
      }
    }
  }

  static WL_DEVICE void write(const Params& p, const Spot& tile, u32 first_group, u32 in_set,
                              u32 first_filter, const Sums& sums) {
    const u32 group = first_group + in_set;
#pragma unroll
    for (int first = 0; first < own_filters; first += pack) {
      const u32 filter = first_filter + dealt(p, Layout::sharer(), first);
      if (filter >= p.output.channels) return;
      Pack<f32, pack> packs[down * Layout::lines];
#pragma unroll
      for (int i = 0; i < down * Layout::lines * pack; ++i) {
        const int window = i / pack, own = first + i % pack;
        packs[window].at[i % pack] = sums.squares.at(window / Layout::lines, own / Layout::columns,
                                                     window % Layout::lines, own % Layout::columns);
      }
      const int step = p.output.has_packs ? 1 : Layout::sharers;
      const u32 left = p.output.channels - filter;
      const int count = p.output.has_packs ? left : (left - 1) / Layout::sharers + 1;
      const auto run = [&](int i) -> Run<T> {
        const auto [y, x] = window(p, i);
        const Spot at = tile.moved(x, y < p.tiling.rows ? y : p.output.height);
        const Run<T> all = p.output.run(at, group, filter);
        return {all.first, all.stride * step, smaller(all.count, count)};
      };
      if (!holds_affine(p)) {
        p.epilogue.write_alike(packs, group * p.output.channels + filter, count, step,
                               p.output.has_packs, run);
        continue;
      }
      const auto affine = bit_cast<Affine>(held_affine(p, in_set, filter - first_filter));
#pragma unroll
      for (int i = 0; i < down * Layout::lines; ++i) {
        if (run(i).count <= 0) continue;
        const auto residual = p.epilogue.template residual_of<pack>(run(i).first);
        store(run(i).first, p.epilogue.simply_finished(affine, packs[i], residual));
      }
    }
  }
};

}  // namespace wl::halo
