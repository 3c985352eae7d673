/* The part of rocBLAS's interface that Wavelane has. Matrices are column-major. */
#ifndef WAVELANE_ROCBLAS_H
#define WAVELANE_ROCBLAS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On an NVIDIA GPU, pass a CUDA stream in its place. */
typedef struct ihipStream_t* hipStream_t;
typedef struct _rocblas_handle* rocblas_handle;
typedef int32_t rocblas_int;
typedef int64_t rocblas_stride;

/* clang-format off */
typedef struct { uint16_t data; } rocblas_half;
typedef struct { uint16_t data; } rocblas_bfloat16;
typedef struct { float x, y; } rocblas_float_complex;
typedef struct { double x, y; } rocblas_double_complex;
/* clang-format on */

typedef enum rocblas_status_ {
  rocblas_status_success = 0,
  rocblas_status_invalid_handle = 1,
  rocblas_status_not_implemented = 2,
  rocblas_status_invalid_pointer = 3,
  rocblas_status_invalid_size = 4,
  rocblas_status_memory_error = 5,
  rocblas_status_internal_error = 6,
  rocblas_status_perf_degraded = 7,
  rocblas_status_size_query_mismatch = 8,
  rocblas_status_size_increased = 9,
  rocblas_status_size_unchanged = 10,
  rocblas_status_invalid_value = 11,
  rocblas_status_continue = 12,
  rocblas_status_check_numerics_fail = 13,
  rocblas_status_excluded_from_build = 14,
  rocblas_status_arch_mismatch = 15
} rocblas_status;

typedef enum rocblas_operation_ {
  rocblas_operation_none = 111,
  rocblas_operation_transpose = 112,
  rocblas_operation_conjugate_transpose = 113
} rocblas_operation;

typedef enum rocblas_fill_ {
  rocblas_fill_upper = 121,
  rocblas_fill_lower = 122,
  rocblas_fill_full = 123
} rocblas_fill;

typedef enum rocblas_diagonal_ {
  rocblas_diagonal_non_unit = 131,
  rocblas_diagonal_unit = 132
} rocblas_diagonal;

typedef enum rocblas_side_ {
  rocblas_side_left = 141,
  rocblas_side_right = 142,
  rocblas_side_both = 143
} rocblas_side;

typedef enum rocblas_datatype_ {
  rocblas_datatype_f16_r = 150,
  rocblas_datatype_f32_r = 151,
  rocblas_datatype_f64_r = 152,
  rocblas_datatype_f32_c = 154,
  rocblas_datatype_f64_c = 155,
  rocblas_datatype_i8_r = 160,
  rocblas_datatype_i32_r = 162,
  rocblas_datatype_bf16_r = 168
} rocblas_datatype;

/* Where scalars and the results of reductions lie. The device mode never waits. */
typedef enum rocblas_pointer_mode_ {
  rocblas_pointer_mode_host = 0,
  rocblas_pointer_mode_device = 1
} rocblas_pointer_mode;

typedef enum rocblas_atomics_mode_ {
  rocblas_atomics_not_allowed = 0,
  rocblas_atomics_allowed = 1
} rocblas_atomics_mode;

/* The algorithm, the solution index and the flags of gemm_ex are accepted and change nothing. */
typedef enum rocblas_gemm_algo_ {
  rocblas_gemm_algo_standard = 0,
  rocblas_gemm_algo_solution_index = 1
} rocblas_gemm_algo;

typedef enum rocblas_gemm_flags_ {
  rocblas_gemm_flags_none = 0,
  rocblas_gemm_flags_use_cu_efficiency = 2,
  rocblas_gemm_flags_fp16_alt_impl = 4,
  rocblas_gemm_flags_check_solution_index = 8
} rocblas_gemm_flags;

void rocblas_initialize(void);
const char* rocblas_status_to_string(rocblas_status status);

/* A handle takes the device that WAVELANE_DEVICE names, else the thread's current one, else the
   best. On the CPU, "device" memory is the host's. */
rocblas_status rocblas_create_handle(rocblas_handle* handle);
rocblas_status rocblas_destroy_handle(rocblas_handle handle);
/* Work may still be in flight on the old stream. */
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream);
rocblas_status rocblas_get_stream(rocblas_handle handle, hipStream_t* stream);
rocblas_status rocblas_set_pointer_mode(rocblas_handle handle, rocblas_pointer_mode mode);
rocblas_status rocblas_get_pointer_mode(rocblas_handle handle, rocblas_pointer_mode* mode);
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode);
rocblas_status rocblas_get_atomics_mode(rocblas_handle handle, rocblas_atomics_mode* mode);

/* A size of zero, or a null address, lets the workspace grow again. */
rocblas_status rocblas_set_device_memory_size(rocblas_handle handle, size_t size);
rocblas_status rocblas_set_workspace(rocblas_handle handle, void* address, size_t size);
rocblas_status rocblas_get_device_memory_size(rocblas_handle handle, size_t* size);
bool rocblas_is_managing_device_memory(rocblas_handle handle);
bool rocblas_is_user_managing_device_memory(rocblas_handle handle);
rocblas_status rocblas_start_device_memory_size_query(rocblas_handle handle);
rocblas_status rocblas_stop_device_memory_size_query(rocblas_handle handle, size_t* size);
bool rocblas_is_device_memory_size_query(rocblas_handle handle);

/* set copies to the device, and get to the host. The _async forms follow the work on their stream,
   and have finished too when they return. */
#define WAVELANE_TRANSFERS(verb)                                                                   \
  rocblas_status rocblas_##verb##_vector(rocblas_int n, rocblas_int element_size, const void* x,   \
                                         rocblas_int incx, void* y, rocblas_int incy);             \
  rocblas_status rocblas_##verb##_matrix(rocblas_int rows, rocblas_int columns,                    \
                                         rocblas_int element_size, const void* a, rocblas_int lda, \
                                         void* b, rocblas_int ldb);                                \
  rocblas_status rocblas_##verb##_vector_async(rocblas_int n, rocblas_int element_size,            \
                                               const void* x, rocblas_int incx, void* y,           \
                                               rocblas_int incy, hipStream_t stream);              \
  rocblas_status rocblas_##verb##_matrix_async(                                                    \
      rocblas_int rows, rocblas_int columns, rocblas_int element_size, const void* a,              \
      rocblas_int lda, void* b, rocblas_int ldb, hipStream_t stream);
WAVELANE_TRANSFERS(set)
WAVELANE_TRANSFERS(get)

/* Each routine below has three functions: NAME, NAME_batched with an array of pointers on the
   device for each array, and NAME_strided_batched with a stride for each. */
#define WAVELANE_SINGLE_DATA(T, name) T* name
#define WAVELANE_SINGLE_STRIDE(name)
#define WAVELANE_SINGLE_COUNT
#define WAVELANE_LISTED_DATA(T, name) T* const name[]
#define WAVELANE_LISTED_STRIDE(name)
#define WAVELANE_LISTED_COUNT , rocblas_int batch_count
#define WAVELANE_STRIDED_DATA(T, name) T* name
#define WAVELANE_STRIDED_STRIDE(name) , rocblas_stride stride_##name
#define WAVELANE_STRIDED_COUNT , rocblas_int batch_count
#define WAVELANE_VECTOR(FORM, T, name) \
  FORM##_DATA(T, name), rocblas_int inc##name FORM##_STRIDE(name)
#define WAVELANE_MATRIX(FORM, T, name) \
  FORM##_DATA(T, name), rocblas_int ld##name FORM##_STRIDE(name)
#define WAVELANE_TYPED(FORM, T, name) \
  T *name, rocblas_datatype name##_type, rocblas_int ld##name FORM##_STRIDE(name)
#define WAVELANE_DECLARE(name, PARAMETERS, T, S)                                           \
  rocblas_status name(rocblas_handle handle, PARAMETERS(WAVELANE_SINGLE, T, S));           \
  rocblas_status name##_batched(rocblas_handle handle, PARAMETERS(WAVELANE_LISTED, T, S)); \
  rocblas_status name##_strided_batched(rocblas_handle handle, PARAMETERS(WAVELANE_STRIDED, T, S));

#define WAVELANE_AXPY(FORM, T, S)                                   \
  rocblas_int n, const S *alpha, WAVELANE_VECTOR(FORM, const T, x), \
      WAVELANE_VECTOR(FORM, T, y) FORM##_COUNT
WAVELANE_DECLARE(rocblas_haxpy, WAVELANE_AXPY, rocblas_half, rocblas_half)
WAVELANE_DECLARE(rocblas_saxpy, WAVELANE_AXPY, float, float)
WAVELANE_DECLARE(rocblas_daxpy, WAVELANE_AXPY, double, double)
WAVELANE_DECLARE(rocblas_caxpy, WAVELANE_AXPY, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zaxpy, WAVELANE_AXPY, rocblas_double_complex, rocblas_double_complex)

#define WAVELANE_SCAL(FORM, T, S) \
  rocblas_int n, const S *alpha, WAVELANE_VECTOR(FORM, T, x) FORM##_COUNT
WAVELANE_DECLARE(rocblas_sscal, WAVELANE_SCAL, float, float)
WAVELANE_DECLARE(rocblas_dscal, WAVELANE_SCAL, double, double)
WAVELANE_DECLARE(rocblas_cscal, WAVELANE_SCAL, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zscal, WAVELANE_SCAL, rocblas_double_complex, rocblas_double_complex)
WAVELANE_DECLARE(rocblas_csscal, WAVELANE_SCAL, rocblas_float_complex, float)
WAVELANE_DECLARE(rocblas_zdscal, WAVELANE_SCAL, rocblas_double_complex, double)

#define WAVELANE_DOT(FORM, T, S)                    \
  rocblas_int n, WAVELANE_VECTOR(FORM, const T, x), \
      WAVELANE_VECTOR(FORM, const T, y) FORM##_COUNT, S *result
WAVELANE_DECLARE(rocblas_sdot, WAVELANE_DOT, float, float)
WAVELANE_DECLARE(rocblas_ddot, WAVELANE_DOT, double, double)
WAVELANE_DECLARE(rocblas_cdotu, WAVELANE_DOT, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zdotu, WAVELANE_DOT, rocblas_double_complex, rocblas_double_complex)
WAVELANE_DECLARE(rocblas_cdotc, WAVELANE_DOT, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zdotc, WAVELANE_DOT, rocblas_double_complex, rocblas_double_complex)

#define WAVELANE_NRM2(FORM, T, S) \
  rocblas_int n, WAVELANE_VECTOR(FORM, const T, x) FORM##_COUNT, S *result
WAVELANE_DECLARE(rocblas_snrm2, WAVELANE_NRM2, float, float)
WAVELANE_DECLARE(rocblas_dnrm2, WAVELANE_NRM2, double, double)
WAVELANE_DECLARE(rocblas_scnrm2, WAVELANE_NRM2, rocblas_float_complex, float)
WAVELANE_DECLARE(rocblas_dznrm2, WAVELANE_NRM2, rocblas_double_complex, double)

#define WAVELANE_GEMV(FORM, T, S)                                                          \
  rocblas_operation trans, rocblas_int m, rocblas_int n, const S *alpha,                   \
      WAVELANE_MATRIX(FORM, const T, a), WAVELANE_VECTOR(FORM, const T, x), const S *beta, \
      WAVELANE_VECTOR(FORM, T, y) FORM##_COUNT
WAVELANE_DECLARE(rocblas_sgemv, WAVELANE_GEMV, float, float)
WAVELANE_DECLARE(rocblas_dgemv, WAVELANE_GEMV, double, double)
WAVELANE_DECLARE(rocblas_cgemv, WAVELANE_GEMV, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zgemv, WAVELANE_GEMV, rocblas_double_complex, rocblas_double_complex)

#define WAVELANE_TRSM(FORM, T, S)                                                       \
  rocblas_side side, rocblas_fill uplo, rocblas_operation trans, rocblas_diagonal diag, \
      rocblas_int m, rocblas_int n, const S *alpha, WAVELANE_MATRIX(FORM, const T, a),  \
      WAVELANE_MATRIX(FORM, T, b) FORM##_COUNT
WAVELANE_DECLARE(rocblas_strsm, WAVELANE_TRSM, float, float)
WAVELANE_DECLARE(rocblas_dtrsm, WAVELANE_TRSM, double, double)
WAVELANE_DECLARE(rocblas_ctrsm, WAVELANE_TRSM, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_ztrsm, WAVELANE_TRSM, rocblas_double_complex, rocblas_double_complex)

#define WAVELANE_GEMM(FORM, T, S)                                                     \
  rocblas_operation trans_a, rocblas_operation trans_b, rocblas_int m, rocblas_int n, \
      rocblas_int k, const S *alpha, WAVELANE_MATRIX(FORM, const T, a),               \
      WAVELANE_MATRIX(FORM, const T, b), const S *beta, WAVELANE_MATRIX(FORM, T, c) FORM##_COUNT
WAVELANE_DECLARE(rocblas_hgemm, WAVELANE_GEMM, rocblas_half, rocblas_half)
WAVELANE_DECLARE(rocblas_sgemm, WAVELANE_GEMM, float, float)
WAVELANE_DECLARE(rocblas_dgemm, WAVELANE_GEMM, double, double)
WAVELANE_DECLARE(rocblas_cgemm, WAVELANE_GEMM, rocblas_float_complex, rocblas_float_complex)
WAVELANE_DECLARE(rocblas_zgemm, WAVELANE_GEMM, rocblas_double_complex, rocblas_double_complex)

/* d = alpha op(a) op(b) + beta c. The scalars have the compute type. */
#define WAVELANE_GEMM_EX(FORM)                                                                    \
  rocblas_operation trans_a, rocblas_operation trans_b, rocblas_int m, rocblas_int n,             \
      rocblas_int k, const void *alpha, WAVELANE_TYPED(FORM, const void, a),                      \
      WAVELANE_TYPED(FORM, const void, b), const void *beta, WAVELANE_TYPED(FORM, const void, c), \
      WAVELANE_TYPED(FORM, void, d) FORM##_COUNT, rocblas_datatype compute_type,                  \
      rocblas_gemm_algo algo, int32_t solution_index, uint32_t flags
rocblas_status rocblas_gemm_ex(rocblas_handle handle, WAVELANE_GEMM_EX(WAVELANE_SINGLE));
rocblas_status rocblas_gemm_batched_ex(rocblas_handle handle, WAVELANE_GEMM_EX(WAVELANE_LISTED));
rocblas_status rocblas_gemm_strided_batched_ex(rocblas_handle handle,
                                               WAVELANE_GEMM_EX(WAVELANE_STRIDED));

#ifdef __cplusplus
}
#endif
#endif
