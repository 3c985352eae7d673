// A large 16-bit matrix times a few lines, which is bound by reading the matrix. A block takes some
// of its lines straight to the registers of the matrix cores, and the waves split their depth.
#include "chunks.h"
#include "gemm.h"
#include "register_tile.h"

namespace wl {

template <class Config>
struct GemmSkinny {
  using T = typename Config::Element;
  static constexpr int threads = 512, blocks_per_unit = 2;

  struct Params {
    Output<typename Config::Result> output;
    // Both lie along the depth, in whole, aligned chunks.
    Lines<T> many, few;
    Divisor blocks_in_member;
    u32 has_few_rows;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto [member, block] = p.blocks_in_member.divide(block_id());
    const i64 first = i64(block) * tile::side;
    const Reader<true> many(p.many, member, first);
    const Reader<false> few(p.few, member, 0);
    Sums sums = {};
#pragma unroll 1
    for (int start = wave_id() * run_depth; start < many.depth; start += waves * run_depth) {
      const Run a = many.read(start), b = few.read(start);
#pragma unroll
      for (int slice = 0; slice < run_depth / Layout::slice_depth; ++slice) {
        sums.multiply({a.template fragment<typename Sums::A>(slice)},
                      {b.template fragment<typename Sums::B>(slice)});
      }
    }
    matrix::settle();
    write(p, member, first, sums);
  }

 private:
  using Sums = tile::Accumulators<matrix::Unit(Config::unit), T, 1, 1>;
  using Layout = typename Sums::Layout;
  static constexpr int waves = threads / wave_size, chunk_depth = chunk_bytes / sizeof(T);
  // A wave has the loads of one run in flight at once. A line's lanes take its chunks in turn.
  static constexpr int run_depth = 2 * wave_size, chunks = run_depth / chunk_depth / Layout::groups;

  struct Run {
    Pack<Chunk, chunks> lines[Layout::lines];

    template <class Fragment>
    WL_DEVICE Fragment fragment(int slice) const {
      using Parts = Pack<typename Layout::Part, run_depth / Layout::slice_depth>;
      return Fragment::of([&](int own) { return bit_cast<Parts>(lines[own]).at[slice]; });
    }
  };

  template <bool IsStreamed>
  struct Reader {
    const T* start;
    i64 stride;
    int count, depth;

    WL_DEVICE Reader(const Lines<T>& lines, u32 member, i64 first)
        : start(lines.at(member, first)),
          stride(lines.line_stride),
          count(capped(lines.count - first, tile::side)),
          depth(int(lines.depth)) {}

    WL_DEVICE Run read(int first) const {
      Run run = {};
#pragma unroll
      for (int i = 0; i < Layout::lines * chunks; ++i) {
        const int line = Layout::line(i / chunks);
        const int at = first + (i % chunks * Layout::groups + Layout::group()) * chunk_depth;
        if (line >= count || at >= depth) continue;
        const u32* address = reinterpret_cast<const u32*>(start + line * stride + at);
        run.lines[i / chunks].at[i % chunks] =
            IsStreamed ? load_streamed(address) : load<4>(address);
      }
      return run;
    }
  };

  // By the few lines and then the many. The padding spreads a wave's stores over the banks.
  struct Parts {
    f32 of[waves][tile::side][tile::side + 4];
  };

  static WL_DEVICE void write(const Params& p, u32 member, i64 first, const Sums& sums) {
    auto& parts = shared<Parts>().of;
    sums.each_run(0, [&](int row, int column, auto run) {
#pragma unroll
      for (int i = 0; i < Layout::run; ++i) parts[wave_id()][column + i][row] = run.at[i];
    });
    sync_block();
    const i64 line = first + thread_id() % tile::side, other = thread_id() / tile::side;
    if (line >= p.many.count || other >= p.few.count) return;
    f32 sum = 0;
#pragma unroll
    for (int wave = 0; wave < waves; ++wave) sum += parts[wave][other][thread_id() % tile::side];
    p.output.write(member, p.has_few_rows ? other : line, p.has_few_rows ? line : other, sum);
  }
};

}  // namespace wl
