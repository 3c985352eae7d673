/* All that differs between librocblas.so.4 and librocblas.so.5. VERSION is given to the compiler.
 */
#include <rocblas.h>
#include <string.h>

static const char version[] = VERSION ".wavelane";

rocblas_status rocblas_get_version_string(char* text, size_t size) {
  if (!text) return rocblas_status_invalid_pointer;
  if (size < sizeof version) return rocblas_status_invalid_size;
  memcpy(text, version, sizeof version);
  return rocblas_status_success;
}

rocblas_status rocblas_get_version_string_size(size_t* size) {
  if (!size) return rocblas_status_invalid_pointer;
  *size = sizeof version;
  return rocblas_status_success;
}
