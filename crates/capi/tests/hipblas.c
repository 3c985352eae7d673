/* Makes llama.cpp's ten calls through a libhipblas, ours or AMD's. usage: hipblas LIBRARY */
#include "harness.h"

enum { N = 111, T = 112, UPPER = 121, NON_UNIT = 131, RIGHT = 142, DEFAULT = 160 };

/* The numbers that one generation of the Ex functions gives its types. */
typedef struct {
  const char* ending;
  int half, brain, single, half_sums, single_sums;
} Types;

static const Types as_rocblas = {"", 150, 168, 151, 150, 151};
static const Types as_hip_v2 = {"_v2", 2, 14, 0, 0, 2}, as_hip = {"", 2, 14, 0, 0, 2};

/* The handle's stream does not wait for the copies' own, nor they for it. */
#define GETS(...) (synchronize ? synchronize() : 0, HOLDS(__VA_ARGS__))

static void* library;

/* Every argument is an integer or a pointer, which a call with no prototype passes as it is. */
static int (*function(const char* name, const char* ending))() {
  char whole[64];
  snprintf(whole, sizeof whole, "hipblas%s%s", name, ending);
  void* found = dlsym(library, whole);
  if (!found) printf("FAILED: there is no %s\n", whole), exit(1);
  return found;
}

static void in_single(void* handle) {
  const float zero = 0, one = 1, two = 2;
  float *a = ON_DEVICE(float, 1, 2, 3, 4), *c = ON_DEVICE(float, 9, 9, 9, 9);
  CHECK(function("Sgemm", "")(handle, T, N, 2, 2, 2, &one, a, 2, a, 2, &zero, c, 2) == 0);
  GETS(float, c, 5, 11, 11, 25);
  CHECK(function("SgemmStridedBatched", "")(handle, T, N, 2, 1, 2, &one, a, 2, 0LL, a, 2, 2LL, &one,
                                            c, 2, 2LL, 2) == 0);
  GETS(float, c, 10, 22, 22, 50);
  float **as = ON_DEVICE(float*, a + 2, a), **cs = ON_DEVICE(float*, c, c + 2);
  CHECK(function("SgemmBatched", "")(handle, N, N, 2, 1, 1, &two, as, 2, as, 1, &zero, cs, 2, 2) ==
        0);
  GETS(float, c, 18, 24, 2, 4);
  CHECK(function("StrsmBatched", "")(handle, RIGHT, UPPER, N, NON_UNIT, 2, 1, &one, as, 1, cs, 2,
                                     2) == 0);
  GETS(float, c, 6, 8, 2, 4);
  CHECK(function("Sgemm", "")(handle, N, N, 2, 2, 2, &one, a, 1, a, 2, &zero, c, 2) == 3);
  CHECK(function("Sgemm", "")(handle, 0, N, 2, 2, 2, &one, a, 2, a, 2, &zero, c, 2) == 10);
}

static void in_halves(void* handle, Types types) {
  const float zero = 0, one = 1;
  const uint16_t half_zero = 0, half_one = 0x3c00;
  /* 1, 2, 3 and 4. */
  uint16_t* halves = ON_DEVICE(uint16_t, 0x3c00, 0x4000, 0x4200, 0x4400);
  uint16_t* brains = ON_DEVICE(uint16_t, 0x3f80, 0x4000, 0x4040, 0x4080);
  uint16_t* narrow = ON_DEVICE(uint16_t, 0, 0);
  float* wide = ON_DEVICE(float, 0, 0);
  CHECK(function("GemmEx", types.ending)(handle, T, N, 2, 1, 2, &half_one, halves, types.half, 2,
                                         halves, types.half, 2, &half_zero, narrow, types.half, 2,
                                         types.half_sums, DEFAULT) == 0);
  GETS(uint16_t, narrow, 0x4500, 0x4980);
  CHECK(function("GemmStridedBatchedEx", types.ending)(
            handle, T, N, 1, 1, 2, &one, brains, types.brain, 2, 2LL, brains, types.brain, 2, 2LL,
            &zero, wide, types.single, 1, 1LL, 2, types.single_sums, DEFAULT) == 0);
  GETS(float, wide, 5, 25);
  void *inputs = ON_DEVICE(void*, halves, halves + 2), *outputs = ON_DEVICE(void*, wide + 1, wide);
  CHECK(function("GemmBatchedEx", types.ending)(handle, T, N, 1, 1, 2, &one, inputs, types.half, 2,
                                                inputs, types.half, 2, &one, outputs, types.single,
                                                1, 2, types.single_sums, DEFAULT) == 0);
  GETS(float, wide, 30, 30);
  CHECK(function("GemmEx", types.ending)(handle, N, N, 1, 1, 1, &one, halves, types.half, 1, brains,
                                         types.brain, 1, &zero, wide, types.single, 1,
                                         types.single_sums, DEFAULT) == 7);
}

int main(int count, char** arguments) {
  open_runtime();
  if (count != 2 || !(library = dlopen(arguments[1], RTLD_NOW))) {
    printf("FAILED: %s\n", count != 2 ? "name one library" : dlerror());
    return 2;
  }
  void* handle;
  hipStream_t stream = NULL;
  if (function("Create", "")(&handle) != 0) return 2;
  if (create_stream) create_stream(&stream, 1);
  CHECK(function("SetStream", "")(handle, stream) == 0);
  in_single(handle);
  const bool is_rocm_7 = strstr(arguments[1], ".so.3");
  in_halves(handle, is_rocm_7 ? as_hip : as_rocblas);
  if (!is_rocm_7) in_halves(handle, as_hip_v2);
  CHECK(function("Destroy", "")(handle) == 0);
  return verdict(arguments[1]);
}
