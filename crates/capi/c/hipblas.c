/* What llama.cpp imports from hipBLAS, whose handle and letters are rocBLAS's. MAJOR is given to
   the compiler: 2 for ROCm 6, and 3 for ROCm 7. */
#include <rocblas.h>

typedef enum {
  SUCCESS = 0,
  NOT_INITIALIZED = 1,
  ALLOC_FAILED = 2,
  INVALID_VALUE = 3,
  INTERNAL_ERROR = 6,
  NOT_SUPPORTED = 7,
  ARCH_MISMATCH = 8,
  HANDLE_IS_NULLPTR = 9,
  INVALID_ENUM = 10,
} hipblasStatus_t;

static hipblasStatus_t translated(rocblas_status status) {
  switch (status) {
    case rocblas_status_success:
    case rocblas_status_size_increased:
    case rocblas_status_size_unchanged:
      return SUCCESS;
    case rocblas_status_invalid_handle:
      return NOT_INITIALIZED;
    case rocblas_status_memory_error:
      return ALLOC_FAILED;
    case rocblas_status_invalid_pointer:
    case rocblas_status_invalid_size:
      return INVALID_VALUE;
    case rocblas_status_invalid_value:
      return INVALID_ENUM;
    case rocblas_status_not_implemented:
      return NOT_SUPPORTED;
    case rocblas_status_arch_mismatch:
      return ARCH_MISMATCH;
    default:
      return INTERNAL_ERROR;
  }
}

hipblasStatus_t hipblasCreate(rocblas_handle* handle) {
  return handle ? translated(rocblas_create_handle(handle)) : HANDLE_IS_NULLPTR;
}

hipblasStatus_t hipblasDestroy(rocblas_handle handle) {
  return translated(rocblas_destroy_handle(handle));
}

hipblasStatus_t hipblasSetStream(rocblas_handle handle, hipStream_t stream) {
  return translated(rocblas_set_stream(handle, stream));
}

/* The functions that have rocBLAS's parameters, which `cargo xtask capi` writes from the table. */
#include "hipblas-functions.h"

/* Of a hipDataType. */
static rocblas_datatype hip_element(int type) {
  static const rocblas_datatype types[] = {
      [0] = rocblas_datatype_f32_r,  [1] = rocblas_datatype_f64_r,  [2] = rocblas_datatype_f16_r,
      [3] = rocblas_datatype_i8_r,   [4] = rocblas_datatype_f32_c,  [5] = rocblas_datatype_f64_c,
      [10] = rocblas_datatype_i32_r, [14] = rocblas_datatype_bf16_r};
  const bool is_known = (size_t)type < sizeof types / sizeof *types && types[type];
  return is_known ? types[type] : rocblas_datatype_invalid;
}

/* Of a hipblasComputeType_t, which leaves it to the input whether the sums are complex. */
static rocblas_datatype hip_sums(int type, int input) {
  enum { HALF = 0, SINGLE = 2, DOUBLE = 7, INTEGER = 9 };
  const rocblas_datatype element = hip_element(input);
  switch (type) {
    case HALF:
      return rocblas_datatype_f16_r;
    case SINGLE:
      return element == rocblas_datatype_f32_c ? element : rocblas_datatype_f32_r;
    case DOUBLE:
      return element == rocblas_datatype_f64_c ? element : rocblas_datatype_f64_r;
    case INTEGER:
      return rocblas_datatype_i32_r;
    default:
      return rocblas_datatype_invalid;
  }
}

#define FRONT \
  rocblas_handle handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha
#define PASS_FRONT handle, trans_a, trans_b, m, n, k, alpha

/* hipBLAS's C is both rocBLAS's C and its D. */
#define GEMM_EX(ending, element, sums)                                                             \
  hipblasStatus_t hipblasGemmEx##ending(FRONT, const void* a, int a_type, int lda, const void* b,  \
                                        int b_type, int ldb, const void* beta, void* c,            \
                                        int c_type, int ldc, int compute, int algo) {              \
    return translated(rocblas_gemm_ex(PASS_FRONT, a, element(a_type), lda, b, element(b_type),     \
                                      ldb, beta, c, element(c_type), ldc, c, element(c_type), ldc, \
                                      sums(compute, a_type), 0, 0, 0));                            \
  }                                                                                                \
  hipblasStatus_t hipblasGemmBatchedEx##ending(                                                    \
      FRONT, const void* a, int a_type, int lda, const void* b, int b_type, int ldb,               \
      const void* beta, void* c, int c_type, int ldc, int count, int compute, int algo) {          \
    return translated(rocblas_gemm_batched_ex(                                                     \
        PASS_FRONT, a, element(a_type), lda, b, element(b_type), ldb, beta, c, element(c_type),    \
        ldc, c, element(c_type), ldc, count, sums(compute, a_type), 0, 0, 0));                     \
  }                                                                                                \
  hipblasStatus_t hipblasGemmStridedBatchedEx##ending(                                             \
      FRONT, const void* a, int a_type, int lda, int64_t stride_a, const void* b, int b_type,      \
      int ldb, int64_t stride_b, const void* beta, void* c, int c_type, int ldc, int64_t stride_c, \
      int count, int compute, int algo) {                                                          \
    return translated(rocblas_gemm_strided_batched_ex(                                             \
        PASS_FRONT, a, element(a_type), lda, stride_a, b, element(b_type), ldb, stride_b, beta, c, \
        element(c_type), ldc, stride_c, c, element(c_type), ldc, stride_c, count,                  \
        sums(compute, a_type), 0, 0, 0));                                                          \
  }

#if MAJOR < 3
/* Here a name without _v2 has rocBLAS's numbers for its types. */
static rocblas_datatype rocblas_element(int type) { return type; }
static rocblas_datatype rocblas_sums(int type, int input) { return type; }

GEMM_EX(, rocblas_element, rocblas_sums)
GEMM_EX(_v2, hip_element, hip_sums)
#else
GEMM_EX(, hip_element, hip_sums)
#endif
