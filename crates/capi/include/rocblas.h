/* rocBLAS's interface, as Wavelane has it. Matrices are column-major. */
#ifndef WAVELANE_ROCBLAS_H
#define WAVELANE_ROCBLAS_H

#include "rocblas-types.h"

/* The release whose functions these are. Release 5 has the same signatures. */
#define ROCBLAS_VERSION_MAJOR 4
#define ROCBLAS_VERSION_MINOR 4
#define ROCBLAS_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

void rocblas_initialize(void);
void rocblas_abort(void) __attribute__((__noreturn__));
const char* rocblas_status_to_string(rocblas_status status);
rocblas_status rocblas_get_version_string(char* text, size_t size);
rocblas_status rocblas_get_version_string_size(size_t* size);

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
rocblas_status rocblas_set_math_mode(rocblas_handle handle, rocblas_math_mode mode);
rocblas_status rocblas_get_math_mode(rocblas_handle handle, rocblas_math_mode* mode);
rocblas_status rocblas_set_performance_metric(rocblas_handle handle,
                                              rocblas_performance_metric metric);
rocblas_status rocblas_get_performance_metric(rocblas_handle handle,
                                              rocblas_performance_metric* metric);
/* Each later routine records these on its stream, before and after its work. */
rocblas_status rocblas_set_start_stop_events(rocblas_handle handle, hipEvent_t start,
                                             hipEvent_t stop);

/* Fixes the workspace of the next handle that this thread makes. */
void rocblas_device_malloc_set_default_memory_size(size_t size);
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
#define WAVELANE_TRANSFERS(verb, Int, ending)                                                      \
  rocblas_status rocblas_##verb##_vector##ending(Int n, Int element_size, const void* x, Int incx, \
                                                 void* y, Int incy);                               \
  rocblas_status rocblas_##verb##_matrix##ending(Int rows, Int columns, Int element_size,          \
                                                 const void* a, Int lda, void* b, Int ldb);        \
  rocblas_status rocblas_##verb##_vector_async##ending(                                            \
      Int n, Int element_size, const void* x, Int incx, void* y, Int incy, hipStream_t stream);    \
  rocblas_status rocblas_##verb##_matrix_async##ending(Int rows, Int columns, Int element_size,    \
                                                       const void* a, Int lda, void* b, Int ldb,   \
                                                       hipStream_t stream);
WAVELANE_TRANSFERS(set, rocblas_int, )
WAVELANE_TRANSFERS(get, rocblas_int, )
WAVELANE_TRANSFERS(set, int64_t, _64)
WAVELANE_TRANSFERS(get, int64_t, _64)
#undef WAVELANE_TRANSFERS

/* `cargo xtask capi` writes this from the table of routines. */
#include "rocblas-functions.h"

#ifdef __cplusplus
}
#endif

#endif
