/* What the C tests share: their count of checks, and the device's runtime. */
#include <dlfcn.h>
#include <rocblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Atomic int checks, failures;

static void check(bool holds, int line, const char* text) {
  checks += 1;
  failures += !holds;
  if (!holds) printf("FAILED line %d: %s\n", line, text);
}

#define CHECK(holds) check(holds, __LINE__, #holds)
#define GIVES(status, call) CHECK((call) == rocblas_status_##status)
#define OK(call) GIVES(success, call)
#define ON_DEVICE(T, ...) (T*)upload((T[]){__VA_ARGS__}, sizeof((T[]){__VA_ARGS__}))
#define HOLDS(T, array, ...) CHECK(holds(array, (T[]){__VA_ARGS__}, sizeof((T[]){__VA_ARGS__})))

/* The GPU runtime's functions, which are null on the CPU. */
static int (*allocate)(void**, size_t), (*create_stream)(hipStream_t*, unsigned);
static int (*destroy_stream)(hipStream_t), (*synchronize)(void);
static int (*begin_capture)(hipStream_t, int), (*end_capture)(hipStream_t, void**);
static int (*instantiate)(void**, void*, unsigned long long), (*replay)(void*, hipStream_t);
static int (*create_event)(hipEvent_t*, unsigned), (*elapsed)(float*, hipEvent_t, hipEvent_t);

/* Opens the runtime of the device that WAVELANE_DEVICE names, which is the CPU by default. */
static const char* open_runtime(void) {
  setenv("WAVELANE_DEVICE", "cpu", false);
  const char* device = getenv("WAVELANE_DEVICE");
  if (strncmp(device, "hip", 3) == 0) {
    const char* path = getenv("WAVELANE_HIP_LIBRARY");
    void* hip = dlopen(path ? path : "libamdhip64.so", RTLD_NOW | RTLD_GLOBAL);
    allocate = dlsym(hip, "hipMalloc");
    create_stream = dlsym(hip, "hipStreamCreateWithFlags");
    destroy_stream = dlsym(hip, "hipStreamDestroy");
    synchronize = dlsym(hip, "hipDeviceSynchronize");
    begin_capture = dlsym(hip, "hipStreamBeginCapture");
    end_capture = dlsym(hip, "hipStreamEndCapture");
    instantiate = dlsym(hip, "hipGraphInstantiateWithFlags");
    replay = dlsym(hip, "hipGraphLaunch");
    create_event = dlsym(hip, "hipEventCreateWithFlags");
    elapsed = dlsym(hip, "hipEventElapsedTime");
  } else if (strncmp(device, "cuda", 4) == 0) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL), *context;
    ((int (*)(unsigned))dlsym(cuda, "cuInit"))(0);
    ((int (*)(void**, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, 0);
    ((int (*)(void*))dlsym(cuda, "cuCtxSetCurrent"))(context);
    allocate = dlsym(cuda, "cuMemAlloc_v2");
    create_stream = dlsym(cuda, "cuStreamCreate");
    destroy_stream = dlsym(cuda, "cuStreamDestroy_v2");
    synchronize = dlsym(cuda, "cuCtxSynchronize");
    begin_capture = dlsym(cuda, "cuStreamBeginCapture_v2");
    end_capture = dlsym(cuda, "cuStreamEndCapture");
    instantiate = dlsym(cuda, "cuGraphInstantiateWithFlags");
    replay = dlsym(cuda, "cuGraphLaunch");
    create_event = dlsym(cuda, "cuEventCreate");
    elapsed = dlsym(cuda, "cuEventElapsedTime");
  }
  return device;
}

static void* device_memory(size_t bytes) {
  void* device = allocate ? NULL : malloc(bytes);
  if (allocate) allocate(&device, bytes);
  return device;
}

static inline void* upload(const void* host, size_t bytes) {
  void* device = device_memory(bytes);
  OK(rocblas_set_vector(bytes, 1, host, 1, device, 1));
  return device;
}

static inline bool holds(const void* device, const void* expected, size_t bytes) {
  char found[256];
  OK(rocblas_get_vector(bytes, 1, device, 1, found, 1));
  return memcmp(found, expected, bytes) == 0;
}

static int verdict(const char* subject) {
  printf("%s on %s: %d of %d checks passed\n", subject, getenv("WAVELANE_DEVICE"),
         checks - failures, checks);
  return failures != 0;
}
