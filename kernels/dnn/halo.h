// What the halo kernels share. A block takes one tile of windows after another, for one set of
// channels. It stages the tile's pixels and the halo around them in shared memory, so that each is
// fetched once for all the taps. In a volume a tile is flat, and has one layer of pixels for each
// tap along the depth. Places in shared memory count bytes from its start.
#pragma once
#include "chunks.h"
#include "counting.h"
#include "epilogue.h"
#include "split.h"

namespace wl::halo {

constexpr int threads = 256;
// Channels are staged and read in fours.
constexpr int quad_bytes = 8;

template <class T>
WL_DEVICE T& shared_at(u32 place) {
  return *reinterpret_cast<T*>(dynamic_shared() + place);
}

// A window, or the first of a tile.
struct Spot {
  u32 x, y, z, image;

  WL_DEVICE Spot moved(u32 across, u32 down) const { return {x + across, y + down, z, image}; }
};

// Offsets wrap round as unsigned numbers, and are right whenever they are inside the image.
template <class T>
struct Image {
  T* data;
  u32 width, height, depth, channels, groups;
  u32 pixel_stride, row_stride, layer_stride, image_stride, channel_stride, group_stride;
  // Whether a thread's channels are a whole, aligned pack.
  u32 has_packs;

  // It must have the layer.
  WL_DEVICE bool has(const Spot& at) const { return (at.x < width) & (at.y < height); }

  WL_DEVICE u32 offset(const Spot& at, u32 group, u32 channel) const {
    return at.x * pixel_stride + at.y * row_stride + at.z * layer_stride + at.image * image_stride +
           group * group_stride + channel * channel_stride;
  }

  // The channels of a group from `channel` on, or none if the image lacks the pixel.
  WL_DEVICE Run<T> run(const Spot& at, u32 group, u32 channel) const {
    const int count = has(at) ? channels - channel : 0;
    return {data + int(offset(at, group, channel)), int(channel_stride), count};
  }
};

// Up to four evenly spaced elements, and then zeros.
template <class T>
WL_DEVICE Pack<T, 4> gather_quad(const T* first, int stride, int count) {
  Pack<T, 4> quad;
#pragma unroll
  for (int i = 0; i < 4; ++i) quad.at[i] = i < count ? first[i * stride] : T{};
  return quad;
}

// Stores a quad of 16-bit elements as it is, and one of f32 as three planes.
template <class T>
WL_DEVICE void put_quad(u32 place, u32, const Pack<T, 4>& quad) {
  shared_at<Pack<T, 4>>(place) = quad;
}

WL_DEVICE void put_quad(u32 place, u32 plane_bytes, const Pack<f32, 4>& quad) {
  const auto parts = split(quad);
#pragma unroll
  for (int plane = 0; plane < split_planes; ++plane) {
    shared_at<Pack<u32, 2>>(place + plane * plane_bytes) = parts.planes[plane];
  }
}

// The part of an image that a tile reaches. It is staged with its channels last, and each group's
// padded to whole quads. What the image lacks is zero.
template <class T>
struct Region {
  Image<const T> image;
  u32 origin_x, origin_y, origin_z, step_x, step_y, step_z;
  u32 layers, layer_dilation, layer_bytes;
  // A piece is eight channels if the image has such packs, and else a quad.
  Divisor pieces_in_pixel, columns, quads_in_group, pixels;
  u32 pixels_at_once, is_channels_last, plane_bytes;
  // From one window to the next, across and down, and from one pixel to the next.
  u32 across, down, pitch;

  WL_DEVICE u32 place(u32 x, u32 y) const { return x * across + y * down; }

  WL_DEVICE void stage(u32 into, const Spot& tile, u32 group, u32 channel) const {
    Spot corner = {origin_x + tile.x * step_x, 0, origin_z + tile.z * step_z, tile.image};
#pragma unroll 1
    for (u32 layer = 0; layer < layers; ++layer, corner.z += layer_dilation, into += layer_bytes) {
      corner.y = corner.z < image.depth ? origin_y + tile.y * step_y : image.height;
      stage_layer(into, corner, group, channel);
    }
  }

  WL_DEVICE void stage_layer(u32 into, const Spot& corner, u32 group, u32 channel) const {
    const auto spot = [&](u32 pixel) {
      const Division in_row = columns.divide(pixel);
      return corner.moved(in_row.remainder, in_row.quotient);
    };
    if (sizeof(T) == 2 && image.has_packs) {
      const auto [first, piece] = pieces_in_pixel.divide(thread_id());
      if (first >= pixels_at_once) return;
      const bool is_channel = channel + piece * 8 < (image.groups - group) * image.channels;
      const u32 start = image.offset({0, 0, corner.z, corner.image}, group, channel) + piece * 8;
#pragma unroll 2
      for (u32 pixel = first; pixel < pixels.value; pixel += pixels_at_once) {
        const Spot at = spot(pixel);
        const T* from =
            image.data + int(start + at.x * image.pixel_stride + at.y * image.row_stride);
        start_copy(dynamic_shared() + into + pixel * pitch + piece * 16, from,
                   image.has(at) & is_channel);
      }
      return;
    }
    const u32 pieces = pixels.value * pieces_in_pixel.value;
    constexpr int at_once = 3;
#pragma unroll 1
    for (u32 first = thread_id(); first < pieces; first += at_once * threads) {
      Pack<T, 4> quads[at_once];
      u32 places[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const u32 piece = smaller(first + i * threads, pieces - 1);
        const auto [coarse, fine] = (is_channels_last ? pieces_in_pixel : pixels).divide(piece);
        const u32 pixel = is_channels_last ? coarse : fine;
        const u32 in_pixel = is_channels_last ? fine : coarse;
        const auto [later, quad] = quads_in_group.divide(in_pixel);
        const Run<const T> run = image.run(spot(pixel), group + later, channel + quad * 4);
        const int count = group + later < image.groups ? run.count : 0;
        quads[i] = gather_quad(run.first, int(run.stride), count);
        places[i] = into + pixel * pitch + in_pixel * quad_bytes;
      }
#pragma unroll
      for (int i = 0; i < at_once; ++i) put_quad(places[i], plane_bytes, quads[i]);
    }
  }
};

// Blocks count the sets first, so that those which run together read the same lines.
struct Tiling {
  Counter tiles;
  Divisor sets, columns;
  u32 rows, count, blocks_in_set;
  // One if the next tile is staged, in a second buffer, while this one is worked on.
  u32 lead;
  u32 first_buffer, buffer_bytes;

  WL_DEVICE u32 set() const { return sets.divide(block_id()).remainder; }
  WL_DEVICE u32 rank_in_set() const { return sets.divide(block_id()).quotient; }
  WL_DEVICE u32 end_of_buffers() const { return first_buffer + (lead + 1) * buffer_bytes; }

  // `stage` and `work` get a tile and its buffer. `prepare` runs once, while the first is staged.
  template <class Stage, class Prepare, class Work>
  WL_DEVICE void visit(Stage stage, Prepare prepare, Work work) const {
    const u32 first = rank_in_set(), ahead = lead * blocks_in_set;
#pragma unroll 1
    for (u32 index = first, turn = 0; index < count + ahead; index += blocks_in_set, ++turn) {
      if (index < count) stage(tile(index), buffer(turn));
      if (turn == 0) prepare();
      commit_copies();
      if (turn < lead) continue;
      lead ? wait_copies<1>() : wait_copies<0>();
      sync_block();
      work(tile(index - ahead), buffer(turn - lead));
      sync_block();
    }
  }

 private:
  WL_DEVICE u32 buffer(u32 turn) const { return first_buffer + (turn & lead) * buffer_bytes; }

  WL_DEVICE Spot tile(u32 index) const {
    const Point<u32> at = tiles[index];
    return {at.x * columns.value, at.y * rows, at.z, at.rest};
  }
};

}  // namespace wl::halo
