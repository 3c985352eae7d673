/* Uses librocblas.so as a program would, on the device that WAVELANE_DEVICE names. */
#include <math.h>

#include "harness.h"

static const rocblas_operation N = rocblas_operation_none, T = rocblas_operation_transpose;
static const float zero = 0, one = 1, two = 2;

static void transfers(void) {
  short *device = ON_DEVICE(short, 9, 9, 9, 9, 9, 9), host[] = {1, 2, 0, 3, 4, 0};
  OK(rocblas_set_vector(2, sizeof(short), host, 3, device, 5));
  HOLDS(short, device, 1, 9, 9, 9, 9, 3);
  OK(rocblas_set_matrix_async(2, 2, sizeof(short), host, 3, device, 4, NULL));
  HOLDS(short, device, 1, 2, 9, 9, 3, 4);
  OK(rocblas_get_matrix(1, 3, sizeof(short), device, 2, host + 1, 2));
  CHECK(memcmp(host, (short[]){1, 1, 0, 9, 4, 3}, sizeof host) == 0);
  OK(rocblas_set_vector_64(1, sizeof(short), host + 3, 1, device, 1));
  OK(rocblas_get_matrix_async_64(2, 1, sizeof(short), device, 2, host, 2, NULL));
  CHECK(host[0] == 9 && host[1] == 2);
  GIVES(invalid_size, rocblas_get_vector_64(INT64_MAX, 2, device, 1, host, 1));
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

/* An output that is also an input, where rocBLAS allows that. */
static void in_place(rocblas_handle handle) {
  float *a = ON_DEVICE(float, 1, 2, 0, 4), *b = ON_DEVICE(float, 1, 1, 0, 1);
  OK(rocblas_sgeam(handle, N, N, 2, 2, &two, b, 2, &one, a, 2, a, 2));
  HOLDS(float, a, 3, 4, 0, 6);
  OK(rocblas_sdgmm(handle, rocblas_side_right, 2, 2, b, 2, a + 1, 0, b, 2));
  HOLDS(float, b, 4, 4, 0, 4);
  OK(rocblas_strmm(handle, rocblas_side_left, rocblas_fill_lower, N, rocblas_diagonal_non_unit, 2,
                   2, &one, b, 2, a, 2, a, 2));
  HOLDS(float, a, 12, 28, 0, 24);
  OK(rocblas_strtri(handle, rocblas_fill_lower, rocblas_diagonal_non_unit, 2, b, 2, b, 2));
  HOLDS(float, b, 0.25, -0.25, 0, 0.25);
  GIVES(invalid_size, rocblas_sgeam(handle, T, N, 2, 2, &two, a, 2, &one, b, 2, a, 2));
  GIVES(invalid_value, rocblas_strmm(handle, rocblas_side_left, rocblas_fill_lower, N,
                                     rocblas_diagonal_non_unit, 1, 1, &one, b, 2, a, 2, a, 1));

  float* factors = ON_DEVICE(float, 0, 2);
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_device));
  OK(rocblas_sgemv(handle, N, 2, 2, factors, NULL, 2, NULL, 1, factors + 1, a, 1));
  GIVES(invalid_pointer, rocblas_sgemv(handle, N, 2, 2, factors + 1, NULL, 2, b, 1, factors, a, 1));
  OK(rocblas_set_pointer_mode(handle, rocblas_pointer_mode_host));
  HOLDS(float, a, 24, 56, 0, 24);
}

static void modes(rocblas_handle handle) {
  rocblas_math_mode math;
  rocblas_performance_metric metric;
  OK(rocblas_set_math_mode(handle, rocblas_xf32_xdl_math_op));
  OK(rocblas_get_math_mode(handle, &math));
  OK(rocblas_set_performance_metric(handle, rocblas_cu_efficiency_performance_metric));
  OK(rocblas_get_performance_metric(handle, &metric));
  CHECK(math == rocblas_xf32_xdl_math_op && metric == rocblas_cu_efficiency_performance_metric);
  GIVES(invalid_value, rocblas_set_math_mode(handle, 2));

  char version[32];
  size_t size;
  OK(rocblas_get_version_string_size(&size));
  GIVES(invalid_size, rocblas_get_version_string(version, size - 1));
  OK(rocblas_get_version_string(version, sizeof version));
  CHECK(strlen(version) + 1 == size && atoi(version) == ROCBLAS_VERSION_MAJOR);

  rocblas_handle fixed;
  rocblas_device_malloc_set_default_memory_size(4096);
  OK(rocblas_create_handle(&fixed));
  OK(rocblas_get_device_memory_size(fixed, &size));
  CHECK(size == 4096 && rocblas_is_user_managing_device_memory(fixed));
  if (create_event) {
    hipEvent_t start, stop;
    float milliseconds = -1, *x = ON_DEVICE(float, 1);
    create_event(&start, 0), create_event(&stop, 0);
    OK(rocblas_set_start_stop_events(fixed, start, stop));
    OK(rocblas_sscal(fixed, 1, &two, x, 1));
    CHECK(synchronize() == 0 && elapsed(&milliseconds, start, stop) == 0 && milliseconds >= 0);
  }
  OK(rocblas_destroy_handle(fixed));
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
  open_runtime();
  rocblas_handle handle;
  if (rocblas_create_handle(&handle) != rocblas_status_success) return 2;
  transfers();
  vectors(handle);
  matrices(handle);
  in_place(handle);
  modes(handle);
  refusals(handle);
  workspace(handle);
  streams(handle);
  if (begin_capture) graphs();
  OK(rocblas_destroy_handle(handle));
  return verdict("rocblas");
}
