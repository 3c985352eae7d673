/* What a routine should give: Netlib's answer in double complex, or a plain loop where Netlib has
   no such routine. */
#include "trial.h"

static void* netlib;

/* Fortran takes every argument by its address. */
static void* fortran(const char* prefix, const char* stem) {
  char name[32];
  snprintf(name, sizeof name, "%s%s_", prefix, stem);
  void* found = dlsym(netlib, name);
  if (!found) printf("FAILED: the reference has no %s\n", name), exit(1);
  return found;
}
#define NETLIB(Result, name) ((Result (*)())fortran("", name))

static const char* letter(const Trial* trial, Kind kind) {
  const char* letters = kind == Hand ? "LR" : kind == Uplo ? "UL" : kind == Diag ? "NU" : "NTC";
  return letters + trial->value[kind] % 10 - 1;
}

static Number* at(const Trial* trial, Member member, Name name, int row, int column) {
  return member.array[name] + row + column * trial->leading[name];
}

static Number* element(const Trial* trial, Member member, Name name, int index, int length) {
  const int step = trial->leading[name];
  return member.array[name] + (step < 0 ? index - length + 1 : index) * step;
}

static Number operated(const Trial* trial, Member member, Name name, int row, int column) {
  const char operation = *letter(trial, name == A ? TransA : TransB);
  if (operation == 'N') return *at(trial, member, name, row, column);
  const Number value = *at(trial, member, name, column, row);
  return operation == 'C' ? conj(value) : value;
}

static bool is_in_half(const Trial* trial, int row, int column) {
  return *letter(trial, Uplo) == 'U' ? row <= column : row >= column;
}

#define EACH(row, rows, column, columns)             \
  for (int column = 0; column < (columns); ++column) \
    for (int row = 0; row < (rows); ++row)

/* A routine whose arguments are Netlib's, once a separate output holds the old one. */
static void as_netlib(Trial* trial, Member member) {
  static const char* real_twins[][2] = {{"symv", "hemv"}, {"sbmv", "hbmv"}, {"spmv", "hpmv"},
                                        {"syr", "her"},   {"spr", "hpr"},   {"syr2", "her2"},
                                        {"spr2", "hpr2"}, {"ger", "geru"}};
  const Case* of = trial->of;
  const char* stem = of->stem;
  for (size_t i = 0; i < sizeof real_twins / sizeof *real_twins; ++i) {
    if (!strcmp(of->stem, real_twins[i][0])) stem = real_twins[i][1];
  }
  const Name old = is(of, " trmm ") ? B : find(of, Array, D) ? C : ARRAYS;
  if (old != ARRAYS) {
    EACH(i, trial->value[M], j, trial->value[N]) * at(trial, member, old + 1, i, j) =
        *at(trial, member, old, i, j);
  }
  const void *list[16] = {0}, **next = list;
  for (const Parameter* it = of->parameters; it->kind != End; ++it) {
    if (it->kind <= Diag) *next++ = letter(trial, it->kind);
    if (it->kind >= M && it->kind <= Ku) *next++ = &trial->value[it->kind];
    if (it->kind == Alpha) *next++ = &trial->alpha;
    if (it->kind == Beta) *next++ = &trial->beta;
    if (it->kind == Array && it->name != old) *next++ = member.array[it->name];
    if (it->kind == Leading && it->name != old) *next++ = &trial->leading[it->name];
  }
  ((void (*)())fortran("z", stem))(list[0], list[1], list[2], list[3], list[4], list[5], list[6],
                                   list[7], list[8], list[9], list[10], list[11], list[12], 1L, 1L);
}

static void reduction(Trial* trial, Member member) {
  const Case* of = trial->of;
  int *n = &trial->value[N], *incx = &trial->leading[X], *incy = &trial->leading[Y];
  Number *x = member.array[X], *y = member.array[Y];
  if (is(of, " dot dotc ")) {
    *member.result = NETLIB(Number, is(of, " dot ") ? "zdotu" : "zdotc")(n, x, incx, y, incy);
  } else if (*incx < 0) {
    *member.result = 0;
  } else if (is(of, " asum nrm2 ")) {
    *member.result = NETLIB(double, is(of, " asum ") ? "dzasum" : "dznrm2")(n, x, incx);
  } else if (is(of, " iamax ")) {
    *member.result = NETLIB(int, "izamax")(n, x, incx);
  } else {
    double least = INFINITY;
    for (int i = 0; i < *n; ++i) {
      const double size = NETLIB(double, "dcabs1")(&x[i * *incx]);
      if (size < least) least = size, *member.result = i + 1;
    }
  }
}

static void rotation(Trial* trial, Member member) {
  const Case* of = trial->of;
  Number** array = member.array;
  const int n = trial->value[N];
  double numbers[5];
  if (is(of, " rot ")) {
    for (int i = 0; i < n; ++i) {
      Number *x = element(trial, member, X, i, n), *y = element(trial, member, Y, i, n), old = *x;
      *x = trial->alpha * old + trial->beta * *y;
      *y = trial->alpha * *y - conj(trial->beta) * old;
    }
  } else if (is(of, " rotm ")) {
    /* The real parts lie twice as far apart. */
    const int incx = 2 * trial->leading[X], incy = 2 * trial->leading[Y];
    for (int i = 0; i < 5; ++i) numbers[i] = creal(member.rotation[i]);
    NETLIB(void, "drotm")(&n, array[X], &incx, array[Y], &incy, numbers);
  } else if (is(of, " rotg ")) {
    NETLIB(void, is_complex(of->input) ? "zrotg" : "drotg")(array[A], array[B], array[C], array[D]);
  } else {
    /* NaN stands for an implied number, which may be left or written. */
    for (int i = 0; i < 5; ++i) numbers[i] = NAN;
    NETLIB(void, "drotmg")(array[A], array[B], array[X], array[Y], numbers);
    for (int i = 0; i < 5; ++i) array[C][i] = numbers[i];
  }
}

/* symv, syr, spr and syr2 of complex numbers. */
static void complex_symmetric(Trial* trial, Member member) {
  const int n = trial->value[N];
  const bool is_product = is(trial->of, " symv "), is_rank_two = is(trial->of, " syr2 ");
  Number* packed = member.array[A];
  for (int i = 0; i < n && is_product; ++i) *element(trial, member, Y, i, n) *= trial->beta;
  EACH(i, n, j, n) {
    const Number xi = *element(trial, member, X, i, n), xj = *element(trial, member, X, j, n);
    const bool is_stored = is_in_half(trial, i, j);
    if (is_product) {
      *element(trial, member, Y, i, n) +=
          trial->alpha * *at(trial, member, A, is_stored ? i : j, is_stored ? j : i) * xj;
    } else if (is_stored) {
      const Number term = is_rank_two ? xi * *element(trial, member, Y, j, n) +
                                            *element(trial, member, Y, i, n) * xj
                                      : xi * xj;
      *(is(trial->of, " spr ") ? packed++ : at(trial, member, A, i, j)) += trial->alpha * term;
    }
  }
}

/* gemmt, syrkx and herkx are one triangle of a GEMM. */
static void half_product(Trial* trial, Member member) {
  const int n = trial->value[N];
  const bool is_hermitian = is(trial->of, " herkx "), is_plain = *letter(trial, TransA) == 'N';
  const char* trans_b = has(trial->of, TransB) ? letter(trial, TransB)
                        : !is_plain            ? "N"
                        : is_hermitian         ? "C"
                                               : "T";
  if (trial->alpha == 0 && trial->beta == 1) return;
  Number whole[n * n], zero = 0;
  NETLIB(void, "zgemm")(letter(trial, TransA), trans_b, &n, &n, &trial->value[K], &trial->alpha,
                        member.array[A], &trial->leading[A], member.array[B], &trial->leading[B],
                        &zero, whole, &n, 1L, 1L);
  EACH(i, n, j, n) {
    Number* c = at(trial, member, C, i, j);
    if (is_in_half(trial, i, j)) *c = whole[i + j * n] + trial->beta * *c;
    if (is_hermitian && i == j) *c = creal(*c);
  }
}

static void by_element(Trial* trial, Member member) {
  const int m = trial->value[M], n = trial->value[N];
  EACH(i, m, j, n) {
    Number* c = at(trial, member, C, i, j);
    if (is(trial->of, " dgmm ")) {
      const bool is_left = *letter(trial, Hand) == 'L';
      *c = *at(trial, member, A, i, j) *
           *element(trial, member, X, is_left ? i : j, is_left ? m : n);
    } else if (!has(trial->of, Semiring)) {
      *c = trial->alpha * operated(trial, member, A, i, j) +
           trial->beta * operated(trial, member, B, i, j);
    } else {
      double total = trial->beta * *c;
      for (int l = 0; l < trial->value[K]; ++l) {
        const double a = trial->alpha * operated(trial, member, A, i, l),
                     b = trial->alpha * operated(trial, member, B, l, j);
        total = trial->value[Semiring] ? total + fmin(a, b) : fmin(total, a + b);
      }
      *at(trial, member, D, i, j) = total;
    }
  }
}

static void apply_reference(Trial* trial, Member member) {
  const Case* of = trial->of;
  const int n = trial->value[N];
  if (has(of, Results)) {
    reduction(trial, member);
  } else if (is(of, " rot rotm rotg rotmg ")) {
    rotation(trial, member);
  } else if (is(of, " symv syr spr syr2 ") && is_complex(of->input)) {
    complex_symmetric(trial, member);
  } else if (is(of, " gemmt syrkx herkx ")) {
    half_product(trial, member);
  } else if (is(of, " geam dgmm ")) {
    by_element(trial, member);
  } else if (is(of, " trtri ")) {
    EACH(i, n, j, n) * at(trial, member, B, i, j) = i == j;
    NETLIB(void, "ztrsm")("L", letter(trial, Uplo), "N", letter(trial, Diag), &n, &n, &(Number){1},
                          member.array[A], &trial->leading[A], member.array[B], &trial->leading[B],
                          1L, 1L, 1L, 1L);
  } else {
    as_netlib(trial, member);
  }
}
