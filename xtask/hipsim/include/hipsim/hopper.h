// hopper.h's functions in the simulator. Their models are in machine/.
#pragma once

namespace wl::hopper {

// Mirrors `Unit` in machine/callbacks.rs.
enum Unit { stores, products };

inline u32 shared_address(const void* pointer) { return machine->shared_address(pointer); }

inline bool elect() { return lane_id() == 0; }

inline void init(Barrier& barrier, u32 arrivals) { machine->barrier_init(&barrier, arrivals); }
inline void fence_barrier_init() {}
inline void arrive(Barrier& barrier) { machine->barrier_arrive(&barrier, 0); }
inline void arrive_expecting(Barrier& barrier, u32 bytes) {
  machine->barrier_arrive(&barrier, bytes);
}
inline void wait(Barrier& barrier, u32 parity) { machine->barrier_wait(&barrier, parity); }

template <class T>
void start_element_copy(u8* into, const T* from, bool exists) {
  store(reinterpret_cast<T*>(into), exists ? load<1>(from) : Pack<T, 1>{});
}
inline void arrive_after_copies(Barrier& barrier) { arrive(barrier); }
inline void finish_element_copies() {}

inline void prefetch(const TensorMap&) {}

inline void load_tile(void* into, const TensorMap& map, Barrier& barrier, int x, int y, int z,
                      int w = 0, int v = 0) {
  const int at[] = {x, y, z, w, v}, taps[] = {0, 0, 0};
  machine->load_tile(into, &map, &barrier, at, taps);
}

inline void load_windows(void* into, const TensorMap& map, Barrier& barrier, WindowCorner corner,
                         u16 tap_x, u16 tap_y) {
  const int at[] = {corner.channel, corner.x, corner.y, corner.image, 0};
  const int taps[] = {tap_x, tap_y, 0};
  machine->load_tile(into, &map, &barrier, at, taps);
}

inline void load_windows(void* into, const TensorMap& map, Barrier& barrier, WindowCorner corner,
                         u16 tap_x, u16 tap_y, u16 tap_z) {
  const int at[] = {corner.channel, corner.x, corner.y, corner.z, corner.image};
  const int taps[] = {tap_x, tap_y, tap_z};
  machine->load_tile(into, &map, &barrier, at, taps);
}

// Blocks run one after another, so each does its partner's part too.
inline void sync_pair() { sync_block(); }
inline void arrive_in_pair(Barrier& barrier) {
  if (lane_id() < 2) arrive(barrier);
}
inline bool sends_to_pair(int) { return true; }
inline void load_tile_for_pair(void* into, const TensorMap& map, Barrier& barrier, int x, int y,
                               int z) {
  load_tile(into, map, barrier, x, y, z);
}

template <class T>
void put_square(u8* lines, int column, const f32* sums) {
  for (int i = 0; i < 8; ++i) {
    const int across = column + i / 4 * 8 + own_column() + i % 2;
    *reinterpret_cast<T*>(lines + swizzled(own_row(i / 2 % 2), across * 2)) = narrow<T>(sums[i]);
  }
}

inline void fence_for_copies() {}
inline void store_tile(const TensorMap& map, const void* from, int x, int y, int z) {
  const int at[] = {x, y, z, 0, 0};
  machine->store_tile(&map, from, at);
}
inline void commit_stores() { machine->commit(stores); }
template <int Pending>
void wait_store_reads() {
  machine->wait_groups(stores, Pending);
}

template <int Count>
void claim_registers() {}
template <int Count>
void release_registers() {}

// The hardware runs these for a whole wave at once, so no lane may pass before the others.
inline void begin_products() { sync_wave(); }
inline void commit_products() { machine->commit(products); }
template <int Pending>
void wait_products() {
  machine->wait_groups(products, Pending);
  sync_wave();
}
template <class Sum, int N>
void pin(Sum (&)[N]) {}

template <int N>
void leave_unset(f32 (&sums)[N]) {
  for (f32& sum : sums) sum = __builtin_nanf("");
}

inline void begin_turns(int) {}
inline void await_turn(int) {}
inline void pass_turn(int) {}

// Two rounds of operands, so that a lane may start one while others still read the last.
__attribute__((noinline)) inline void product_in_f64(f64 (&sums)[4], const f64 (&a)[4],
                                                     const f64 (&b)[2]) {
  static f64 operands[32][2][16 + 8][8];
  static int rounds[1024];
  auto& lines = operands[wave_id()][rounds[thread_id()] ^= 1];
  const int line = lane_id() / 4, depth = lane_id() % 4;
  for (int i = 0; i < 4; ++i) lines[line + i % 2 * 8][depth + i / 2 * 4] = a[i];
  for (int i = 0; i < 2; ++i) lines[16 + line][depth + i * 4] = b[i];
  sync_wave();
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k)
      sums[i] += lines[own_row(i / 2)][k] * lines[16 + own_column() + i % 2][k];
  }
}

// Mirrors `WarpgroupProduct` and `Factor` in machine/wgmma.rs.
struct Product {
  void* sums;
  u64 a, b;
  u32 count, factor;
  bool a_transposed, b_transposed, accumulate, has_rows;
  u32 rows[2][8];
};

template <class T>
constexpr u32 factor_of = is_same<T, f16>      ? 0
                          : is_same<T, bf16>   ? 1
                          : is_same<T, i8>     ? 2
                          : is_same<T, f8e4m3> ? 3
                                               : 4;

template <class T, bool ATransposed, bool BTransposed, int N>
void product(Wide<T> (&sums)[N], u32 a, u32 b, bool accumulate) {
  const Product product = {
      sums,        whole_descriptor(a), whole_descriptor(b), N,     factor_of<T>,
      ATransposed, BTransposed,         accumulate,          false, {}};
  machine->product(&product);
}

// A lane has two pairs of each of its rows, and the three lanes beside it the others.
template <class T, bool BTransposed, int N>
__attribute__((noinline)) void product_from_registers(f32 (&sums)[N], const u32 (&a)[4], u32 b) {
  Product product = {sums, 0, whole_descriptor(b), N, factor_of<T>, false, BTransposed, true,
                     true, {}};
  for (int i = 0; i < 4; ++i) {
    const u32* const pairs = machine->exchange(a[i]) + lane_id() / 4 * 4;
    for (int lane = 0; lane < 4; ++lane) product.rows[i % 2][i / 2 * 4 + lane] = pairs[lane];
  }
  machine->product(&product);
}

}  // namespace wl::hopper
