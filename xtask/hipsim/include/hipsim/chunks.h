// chunks.h's functions in the simulator. A copy spoils its place as it starts, and fills it only
// when its thread waits for it.
#pragma once

namespace wl {

constexpr bool has_spare_registers = wave_size == 64;

inline Chunk load_streamed(const void* address) {
  return load<4>(static_cast<const u32*>(address));
}

inline Chunk load_chunk(Buffer buffer, u32 offset) {
  return offset < buffer.bound ? load_streamed(buffer.start + offset) : Chunk{};
}

struct PendingCopies {
  static constexpr u32 room = 128;

  struct {
    u8* into;
    Chunk chunk;
    u32 group;
  } ring[room];
  u32 started, finished, groups;

  void finish_oldest() {
    const auto& copy = ring[finished++ % room];
    store(reinterpret_cast<u32*>(copy.into), copy.chunk);
  }
};

static PendingCopies pending_copies[1024];

__attribute__((noinline)) inline void start_copy(u8* into, const void* from, bool exists) {
  PendingCopies& own = pending_copies[thread_id()];
  if (own.started - own.finished == own.room) own.finish_oldest();
  own.ring[own.started++ % own.room] = {into, exists ? load_streamed(from) : Chunk{}, own.groups};
  store<4>(reinterpret_cast<u32*>(into), {~0u, ~0u, ~0u, ~0u});
}

__attribute__((noinline)) inline void start_copy(u8* into, Buffer buffer, u32 offset) {
  // CDNA 4 takes one place for the whole wave.
  if constexpr (wave_size == 64) {
    const u32 place = u32(reinterpret_cast<u64>(into));
    expect(place == shuffle_bits(place, 0) + lane_id() * chunk_bytes);
  }
  start_copy(into, buffer.start + offset, offset < buffer.bound);
}

inline void commit_copies() { ++pending_copies[thread_id()].groups; }

// CDNA 4 counts copies, and not groups.
template <int Groups, int Copies = 0>
__attribute__((noinline)) void wait_copies() {
  PendingCopies& own = pending_copies[thread_id()];
  const auto is_due = [&] {
    if (wave_size == 64 && Copies > 0) return own.started - own.finished > Groups * Copies;
    return own.groups - own.ring[own.finished % own.room].group > Groups;
  };
  while (own.finished != own.started && is_due()) own.finish_oldest();
}

inline void sync_shared() { sync_block(); }

inline u32 uniform(u32 value) { return value; }
inline int pinned(int value) { return value; }
inline u8* pinned_shared() { return dynamic_shared(); }
inline void keep_order() {}
inline void raise_priority(bool) {}

inline u32 halves(u32 first, u32 second, bool are_upper) {
  return are_upper ? first >> 16 | (second & 0xffff0000) : (first & 0xffff) | second << 16;
}

}  // namespace wl
