/* Numbers in each of rocBLAS's types. Those of the tests fit every type exactly. */

static size_t size_of(rocblas_datatype type) {
  switch (type) {
    case rocblas_datatype_i8_r:
      return 1;
    case rocblas_datatype_f16_r:
    case rocblas_datatype_bf16_r:
      return 2;
    case rocblas_datatype_f32_r:
    case rocblas_datatype_i32_r:
      return 4;
    case rocblas_datatype_f64_c:
      return 16;
    default:
      return 8;
  }
}

/* The error that a result may have, as a part of its size or of one. */
static double tolerance(rocblas_datatype type) {
  switch (type) {
    case rocblas_datatype_f16_r:
      return 0x1p-10;
    case rocblas_datatype_bf16_r:
      return 0x1p-7;
    case rocblas_datatype_f32_r:
    case rocblas_datatype_f32_c:
      return 0x1p-18;
    case rocblas_datatype_f64_r:
    case rocblas_datatype_f64_c:
      return 0x1p-47;
    default:
      return 0;
  }
}

typedef union {
  float value;
  uint32_t bits;
} Single32;

/* Scaled by this, a float has a half's exponent and mantissa, 13 bits up. */
static const float HALF_SCALE = 0x1p-112f;

static void encode(rocblas_datatype type, void* array, size_t index, Number value) {
  const uint32_t bits =
      (Single32){creal(value) * (type == rocblas_datatype_f16_r ? HALF_SCALE : 1)}.bits;
  switch (type) {
    case rocblas_datatype_i8_r:
      ((int8_t*)array)[index] = value;
      break;
    case rocblas_datatype_i32_r:
      ((int32_t*)array)[index] = value;
      break;
    case rocblas_datatype_f16_r:
      ((uint16_t*)array)[index] = (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
      break;
    case rocblas_datatype_bf16_r:
      ((uint16_t*)array)[index] = bits >> 16;
      break;
    case rocblas_datatype_f32_r:
      ((float*)array)[index] = value;
      break;
    case rocblas_datatype_f64_r:
      ((double*)array)[index] = value;
      break;
    case rocblas_datatype_f32_c:
      ((float complex*)array)[index] = value;
      break;
    default:
      ((Number*)array)[index] = value;
  }
}

static Number decode(rocblas_datatype type, const void* array, size_t index) {
  const uint32_t bits = size_of(type) == 2 ? ((const uint16_t*)array)[index] : 0;
  switch (type) {
    case rocblas_datatype_i8_r:
      return ((const int8_t*)array)[index];
    case rocblas_datatype_i32_r:
      return ((const int32_t*)array)[index];
    case rocblas_datatype_f16_r:
      return (Single32){.bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13}.value / HALF_SCALE;
    case rocblas_datatype_bf16_r:
      return (Single32){.bits = bits << 16}.value;
    case rocblas_datatype_f32_r:
      return ((const float*)array)[index];
    case rocblas_datatype_f64_r:
      return ((const double*)array)[index];
    case rocblas_datatype_f32_c:
      return ((const float complex*)array)[index];
    default:
      return ((const Number*)array)[index];
  }
}
