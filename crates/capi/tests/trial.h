/* One call of one routine: what the table says of it, and the arguments that were drawn for it. */
#include <complex.h>
#include <math.h>

#include "harness.h"

typedef double complex Number;

/* These are `Parameter`, `Name` and `Batching` of wavelane-blas. */
/* clang-format off */
typedef enum {
  End, TransA, TransB, Hand, Uplo, Diag, M, N, K, Kl, Ku, Alpha, Beta, Array, Leading, Stride, Count,
  Type, Results, Rotation, RotationStride, Semiring, Algo, Solution, Flags, Inverse, InverseSize,
  InverseStride, KINDS
} Kind;
/* clang-format on */
typedef enum { A, B, C, D, X, Y, ARRAYS } Name;
typedef enum { Single, Listed, Strided } Batching;

typedef struct {
  Kind kind;
  Name name;
  rocblas_datatype type;
} Parameter;

enum { MOST_PARAMETERS = 32, MOST_MEMBERS = 3 };

typedef struct {
  const char *symbol, *stem;
  rocblas_status (*call)(rocblas_handle, const int64_t*);
  Batching batching;
  bool has_64_bits;
  rocblas_datatype input;
  Parameter parameters[MOST_PARAMETERS];
} Case;

typedef struct {
  const Case* of;
  /* Letters, sizes and the like, as rocBLAS numbers them. */
  int value[KINDS], leading[ARRAYS];
  Number alpha, beta;
} Trial;

/* What one member of a batch holds, in the widest type. */
typedef struct {
  Number *array[ARRAYS], *rotation, *result;
} Member;

static const Parameter* find(const Case* of, Kind kind, Name name) {
  for (const Parameter* it = of->parameters; it->kind != End; ++it) {
    if (it->kind == kind && it->name == name) return it;
  }
  return NULL;
}

static bool has(const Case* of, Kind kind) { return find(of, kind, 0); }

/* Whether the routine is among these, which spaces surround. */
static bool is(const Case* of, const char* stems) {
  char word[16];
  snprintf(word, sizeof word, " %s ", of->stem);
  return strstr(stems, word);
}

static bool is_complex(rocblas_datatype type) {
  return type == rocblas_datatype_f32_c || type == rocblas_datatype_f64_c;
}
