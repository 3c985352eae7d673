// Included before every source: HIP's built-in names, on top of the simulator's callbacks.
#pragma once

namespace hipsim {

using size = decltype(sizeof 0);

struct Index {
  unsigned x, y, z;
};

// Mirrors `Machine` in machine/callbacks.rs.
struct Machine {
  Index thread, block, block_size, grid_size;
  unsigned char* dynamic_shared;
  void (*fault)(const char* message);
  void (*sync_block)();
  const unsigned* (*exchange)(unsigned value);
  void* (*static_shared)(const void* key, size bytes);
  float (*f16_to_f32)(unsigned short bits);
  unsigned short (*f32_to_f16)(float value);
  unsigned (*shared_address)(const void* pointer);
  void (*barrier_init)(void* barrier, unsigned arrivals);
  void (*barrier_arrive)(void* barrier, unsigned expected_bytes);
  void (*barrier_wait)(void* barrier, unsigned parity);
  void (*load_tile)(void* into, const void* map, void* barrier, const int* at, const int* taps);
  void (*store_tile)(const void* map, const void* from, const int* at);
  void (*product)(const void* product);
  void (*commit)(int unit);
  void (*wait_groups)(int unit, unsigned pending);
};

// The simulator runs one thread at a time.
static const Machine* machine;

// Mirrors `Entry` in module.rs.
struct Entry {
  void (*run)(const Machine*, void**);
  size parameters;
  size bytes[32];
};

template <auto Kernel, class... Parameters>
constexpr Entry describe(void (*)(Parameters...)) {
  const auto run = [](const Machine* running, void** arguments) {
    machine = running;
    // Unlike a call's arguments, a braced list is evaluated in order.
    struct Call {
      Call(const Parameters&... values) { Kernel(values...); }
    };
    Call{*static_cast<const Parameters*>(*arguments++)...};
  };
  return {run, sizeof...(Parameters), {sizeof(Parameters)...}};
}

}  // namespace hipsim

#define __global__ HIPSIM_KERNEL
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx (hipsim::machine->thread)
#define blockIdx (hipsim::machine->block)
#define blockDim (hipsim::machine->block_size)
#define gridDim (hipsim::machine->grid_size)

constexpr int warpSize = HIPSIM_WAVE_SIZE;
inline void __syncthreads() { hipsim::machine->sync_block(); }
