/* Uses librocblas.so as a program would, on the device that WAVELANE_DEVICE names. */
#include <dlfcn.h>
#include <math.h>
#include <rocblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int checks, failures;

#define CHECK(holds) \
  (++checks, (holds) ? 0 : (++failures, printf("FAILED line %d: %s\n", __LINE__, #holds)))
#define GIVES(status, call) CHECK((call) == rocblas_status_##status)
#define OK(call) GIVES(success, call)
#define ON_DEVICE(T, ...) (T*)upload((T[]){__VA_ARGS__}, sizeof((T[]){__VA_ARGS__}))
#define HOLDS(T, array, ...) CHECK(holds(array, (T[]){__VA_ARGS__}, sizeof((T[]){__VA_ARGS__})))

static const rocblas_operation N = rocblas_operation_none, T = rocblas_operation_transpose;
static const float zero = 0, one = 1, two = 2;

/* The GPU runtime's functions, which are null on the CPU. */
static int (*allocate)(void**, size_t), (*create_stream)(hipStream_t*, unsigned);
static int (*destroy_stream)(hipStream_t), (*synchronize)(void);
static int (*begin_capture)(hipStream_t, int), (*end_capture)(hipStream_t, void**);
static int (*instantiate)(void**, void*, unsigned long long), (*replay)(void*, hipStream_t);

static void open_runtime(const char* device) {
  if (strncmp(device, "hip", 3) == 0) {
    const char* path = getenv("WAVELANE_HIP_LIBRARY");
    void* hip = dlopen(path ? path : "libamdhip64.so", RTLD_NOW);
    allocate = dlsym(hip, "hipMalloc");
    create_stream = dlsym(hip, "hipStreamCreateWithFlags");
    destroy_stream = dlsym(hip, "hipStreamDestroy");
    synchronize = dlsym(hip, "hipDeviceSynchronize");
    begin_capture = dlsym(hip, "hipStreamBeginCapture");
    end_capture = dlsym(hip, "hipStreamEndCapture");
    instantiate = dlsym(hip, "hipGraphInstantiateWithFlags");
    replay = dlsym(hip, "hipGraphLaunch");
  } else if (strncmp(device, "cuda", 4) == 0) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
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
  }
}

static void* upload(const void* host, size_t bytes) {
  void* device = allocate ? NULL : malloc(bytes);
  if (allocate) allocate(&device, bytes);
  OK(rocblas_set_vector(bytes, 1, host, 1, device, 1));
  return device;
}

static bool holds(const void* device, const void* expected, size_t bytes) {
  char found[256];
  OK(rocblas_get_vector(bytes, 1, device, 1, found, 1));
  return memcmp(found, expected, bytes) == 0;
}

static void transfers(void) {
  short *device = ON_DEVICE(short, 9, 9, 9, 9, 9, 9), host[] = {1, 2, 0, 3, 4, 0};
  OK(rocblas_set_vector(2, sizeof(short), host, 3, device, 5));
  HOLDS(short, device, 1, 9, 9, 9, 9, 3);
  OK(rocblas_set_matrix_async(2, 2, sizeof(short), host, 3, device, 4, NULL));
  HOLDS(short, device, 1, 2, 9, 9, 3, 4);
  OK(rocblas_get_matrix(1, 3, sizeof(short), device, 2, host + 1, 2));
  CHECK(memcmp(host, (short[]){1, 1, 0, 9, 4, 3}, sizeof host) == 0);
  GIVES(invalid_size, rocblas_get_vector(2, 2, device, 0, host, 1));
  GIVES(invalid_pointer, rocblas_get_vector(2, 2, NULL, 1, host, 1));
}

static void vectors(rocblas_handle handle) {
  float *x = ON_DEVICE(float, 3, 4, 0, 0), *y = ON_DEVICE(float, 1, 1, 1, 1), results[2];
  OK(rocblas_saxpy(handle, 2, &two, x, -1, y, 2));
  HOLDS(float, y, 9, 1, 7, 1);
  OK(rocblas_sdot_strided_batched(handle, 2, x, 1, 0, y, 1, 2, 2, results));
  CHECK(results[0] == 31 && results[1] == 25);
  OK(rocblas_snrm2_batched(handle, 2, ON_DEVICE(const float*, x + 1, x), 1, 2, results));
  CHECK(results[0] == 4 && results[1] == 5);
  OK(rocblas_snrm2_batched(handle, 2, NULL, -1, 1, results));
  CHECK(results[0] == 0);
  OK(rocblas_sscal(handle, -1, NULL, NULL, 1));

  rocblas_double_complex *z = ON_DEVICE(rocblas_double_complex, {1, 2}), product;
  OK(rocblas_zdscal(handle, 1, &(double){2}, z, 1));
  OK(rocblas_zdotc(handle, 1, z, 1, z, 1, &product));
  CHECK(product.x == 20 && product.y == 0);
  OK(rocblas_zdotu(handle, 1, z, 1, z, 1, &product));
  CHECK(product.x == -12 && product.y == 16);

  float* norm = ON_DEVICE(float, 0);
  rocblas_half* halves = ON_DEVICE(rocblas_half, {0x4000}, {0x3c00});
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_device));
  OK(rocblas_snrm2(handle, 2, x, 1, norm));
  OK(rocblas_sscal(handle, 2, norm, x, 1));
  OK(rocblas_haxpy(handle, 1, halves, halves, 1, halves + 1, 1));
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_host));
  HOLDS(float, x, 15, 20);
  HOLDS(rocblas_half, halves + 1, {0x4500});
}

static void matrices(rocblas_handle handle) {
  float *a = ON_DEVICE(float, 1, 2, 0, 4), *c = ON_DEVICE(float, NAN, NAN, 7, NAN, NAN, 7);
  OK(rocblas_sgemm(handle, N, T, 2, 2, 2, &one, a, 2, a, 2, &zero, c, 3));
  HOLDS(float, c, 1, 2, 7, 2, 20, 7);
  OK(rocblas_strsm_batched(handle, rocblas_side_left, rocblas_fill_lower, N,
                           rocblas_diagonal_non_unit, 2, 2, &two, ON_DEVICE(const float*, a), 2,
                           ON_DEVICE(float*, c), 3, 1));
  HOLDS(float, c, 2, 0, 7, 4, 8, 7);
  OK(rocblas_sgemv(handle, T, 2, 2, &one, a, 2, a, 1, &one, c, 3));
  HOLDS(float, c, 7, 0, 7, 12, 8, 7);
  OK(rocblas_sgemm_strided_batched(handle, N, N, 1, 1, 0, NULL, NULL, 1, 0, NULL, 0, 0, &two, c, 1,
                                   3, 2));
  HOLDS(float, c, 14, 0, 7, 24, 8, 7);

  const rocblas_datatype i8 = rocblas_datatype_i8_r, i32 = rocblas_datatype_i32_r;
  int8_t* bytes = ON_DEVICE(int8_t, 100, -100);
  int32_t *old = ON_DEVICE(int32_t, 1, 2), *fresh = ON_DEVICE(int32_t, 0, 0);
  OK(rocblas_gemm_ex(handle, N, N, 2, 1, 1, &(int32_t){2}, bytes, i8, 2, bytes, i8, 1,
                     &(int32_t){3}, old, i32, 2, fresh, i32, 2, i32, 0, 0, 0));
  HOLDS(int32_t, fresh, 20003, -19994);
  HOLDS(int32_t, old, 1, 2);

  const rocblas_datatype bf16 = rocblas_datatype_bf16_r, f32 = rocblas_datatype_f32_r;
  rocblas_bfloat16* small = ON_DEVICE(rocblas_bfloat16, {0x4000}, {0x4040});
  void *inputs = ON_DEVICE(void*, small, small + 1), *outputs = ON_DEVICE(void*, c + 1, c);
  OK(rocblas_gemm_batched_ex(handle, N, N, 1, 1, 1, &one, inputs, bf16, 1, inputs, bf16, 1, &zero,
                             NULL, f32, 1, outputs, f32, 1, 2, f32, 0, 0, 0));
  HOLDS(float, c, 9, 4);
  GIVES(not_implemented, rocblas_gemm_ex(handle, N, N, 1, 1, 1, &one, a, f32, 1, a, bf16, 1, &one,
                                         c, f32, 1, c, f32, 1, f32, 0, 0, 0));
  GIVES(invalid_size, rocblas_gemm_ex(handle, N, N, 1, 1, 1, &one, a, f32, 1, a, f32, 1, &one, c,
                                      f32, 1, c, f32, 2, f32, 0, 0, 0));
}

static void refusals(rocblas_handle handle) {
  float* a = ON_DEVICE(float, 1, 2, 3, 4);
  GIVES(invalid_handle, rocblas_sgemm(NULL, 0, N, -1, 2, 2, NULL, NULL, 2, NULL, 2, NULL, NULL, 2));
  GIVES(invalid_value,
        rocblas_sgemm(handle, 0, N, -1, 2, 2, NULL, NULL, 2, NULL, 2, NULL, NULL, 2));
  GIVES(invalid_size, rocblas_sgemm(handle, N, N, 2, 0, 2, NULL, NULL, 1, NULL, 2, NULL, NULL, 2));
  OK(rocblas_sgemm(handle, N, N, 0, 2, 2, NULL, NULL, 0, NULL, 2, NULL, NULL, 0));
  GIVES(invalid_pointer, rocblas_sgemm(handle, N, N, 2, 2, 2, &one, a, 2, a, 2, NULL, a, 2));
  OK(rocblas_sgemm(handle, N, N, 2, 2, 2, &zero, NULL, 2, NULL, 2, &one, NULL, 2));
  GIVES(invalid_pointer, rocblas_sgemm(handle, N, N, 2, 2, 2, &one, NULL, 2, a, 2, &one, a, 2));
  GIVES(invalid_size, rocblas_sgemv(handle, N, 2, 2, &one, a, 2, a, 0, &one, a, 1));
  OK(rocblas_sgemm_batched(handle, N, N, 1, 1, 1, &zero, NULL, 1, NULL, 1, &two,
                           ON_DEVICE(float*, a), 1, 1));
  OK(rocblas_strsm(handle, rocblas_side_left, rocblas_fill_lower, N, rocblas_diagonal_non_unit, 1,
                   1, &zero, NULL, 1, a + 1, 1));
  HOLDS(float, a, 2, 0, 3, 4);
  CHECK(strcmp(rocblas_status_to_string(4), "rocblas_status_invalid_size") == 0);
}

static void workspace(rocblas_handle handle) {
  float *x = ON_DEVICE(float, 3, 4), norm = -1;
  size_t needed, size;
  GIVES(size_query_mismatch, rocblas_stop_device_memory_size_query(handle, &needed));
  OK(rocblas_start_device_memory_size_query(handle));
  GIVES(size_query_mismatch, rocblas_start_device_memory_size_query(handle));
  const rocblas_status first = rocblas_snrm2(handle, 2, NULL, 1, &norm);
  GIVES(size_unchanged, rocblas_snrm2(handle, 2, x, 1, &norm));
  GIVES(invalid_pointer, rocblas_stop_device_memory_size_query(handle, NULL));
  OK(rocblas_stop_device_memory_size_query(handle, &needed));
  CHECK(norm == -1 && (needed > 0) == (allocate != NULL));
  CHECK(first == (needed ? rocblas_status_size_increased : rocblas_status_size_unchanged));

  OK(rocblas_set_device_memory_size(handle, needed + 1));
  OK(rocblas_get_device_memory_size(handle, &size));
  CHECK(size == needed + 64 && !rocblas_is_managing_device_memory(handle));
  OK(rocblas_snrm2(handle, 2, x, 1, &norm));
  CHECK(norm == 5);
  OK(rocblas_set_workspace(handle, ON_DEVICE(char, 0), 1));
  if (needed) GIVES(memory_error, rocblas_snrm2(handle, 2, x, 1, &norm));
  OK(rocblas_set_workspace(handle, NULL, 0));
  CHECK(rocblas_is_managing_device_memory(handle));
}

/* The streams share the workspace, and are destroyed before the handle. */
static void streams(rocblas_handle handle) {
  float *x = ON_DEVICE(float, 3, 4, 12), *norms = ON_DEVICE(float, 0, 0, 0);
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_device));
  hipStream_t made[3] = {0}, current;
  for (int i = 0; i < 3; ++i) {
    if (create_stream) create_stream(&made[i], 1);
    OK(rocblas_set_stream(handle, made[i]));
    OK(rocblas_get_stream(handle, &current));
    CHECK(current == made[i]);
    OK(rocblas_snrm2(handle, i + 1, x, 1, norms + i));
  }
  for (int i = 0; i < 3 && destroy_stream; ++i) destroy_stream(made[i]);
  if (synchronize) synchronize();
  HOLDS(float, norms, 3, 5, 13);
}

/* The program captures a new handle's first call, in the strictest mode. */
static void graphs(void) {
  rocblas_handle handle;
  hipStream_t stream;
  void *graph, *executable;
  static float host[] = {3, 0, 4}, norm;
  float *x = ON_DEVICE(float, 0, 0), *result = ON_DEVICE(float, 0);
  create_stream(&stream, 1);
  OK(rocblas_create_handle(&handle));
  OK(rocblas_set_stream(handle, stream));
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_device));
  CHECK(begin_capture(stream, 0) == 0);
  OK(rocblas_set_vector_async(2, sizeof(float), host, 2, x, 1, stream));
  OK(rocblas_snrm2(handle, 2, x, 1, result));
  OK(rocblas_get_vector_async(1, sizeof(float), result, 1, &norm, 1, stream));
  const bool is_whole = end_capture(stream, &graph) == 0 && instantiate(&executable, graph, 0) == 0;
  CHECK(is_whole);
  for (int scale = 1; is_whole && scale <= 2; ++scale) {
    host[0] = 3 * scale, host[2] = 4 * scale;
    CHECK(replay(executable, stream) == 0 && synchronize() == 0 && norm == 5 * scale);
    OK(rocblas_set_device_memory_size(handle, scale << 20));
  }
  OK(rocblas_destroy_handle(handle));
}

int main(void) {
  setenv("WAVELANE_DEVICE", "cpu", false);
  open_runtime(getenv("WAVELANE_DEVICE"));
  rocblas_handle handle;
  if (rocblas_create_handle(&handle) != rocblas_status_success) return 2;
  transfers();
  vectors(handle);
  matrices(handle);
  refusals(handle);
  workspace(handle);
  streams(handle);
  if (begin_capture) graphs();
  OK(rocblas_destroy_handle(handle));
  printf("rocblas on %s: %d of %d checks passed\n", getenv("WAVELANE_DEVICE"), checks - failures,
         checks);
  return failures != 0;
}
