/* Calls every routine of the table: with drawn arguments beside the reference BLAS, and with each
   bad argument. usage: every_routine REFERENCE_BLAS THREADS [sample] */
#include <pthread.h>
#include <unistd.h>

#include "reference.h"
/* clang-format off */
#include "numbers.h"
#include "cases.h"
/* clang-format on */

enum { CASES = sizeof cases / sizeof *cases, ROUNDS = 4 };
/* The large sizes pass one tile of each kernel. Every array has room for the largest. */
enum { SMALL = 6, LARGE = 75, MOST_ELEMENTS = (LARGE + 3) * LARGE + 8 };
/* Besides the arrays, a routine may have these in memory. */
enum { ROTATIONS = ARRAYS, RESULTS, ALPHA, BETA, PLACES };

/* All that one thread needs. */
typedef struct {
  rocblas_handle handle;
  unsigned seed;
  Trial trial;
  int stride;
  bool is_on_device;
  Number model[PLACES][MOST_ELEMENTS], host[PLACES][MOST_ELEMENTS];
  void *host_lists[PLACES][MOST_MEMBERS], *device[PLACES], *device_lists[PLACES];
  int64_t words[MOST_PARAMETERS];
} Bench;

static bool is_sample;

static int below(Bench* bench, int limit) { return rand_r(&bench->seed) / 8 % limit; }

/* Quarters, whose sums are exact. */
static Number draw(Bench* bench, rocblas_datatype type) {
  const int re = below(bench, 9) - 4, im = is_complex(type) ? below(bench, 9) - 4 : 0;
  return CMPLX(re, im) / (tolerance(type) ? 4 : 1);
}

static bool is_rotation_maker(const Case* of) { return is(of, " rotg rotmg "); }
static bool is_level_one(const Case* of) { return !find(of, Array, A) || is_rotation_maker(of); }

/* The operation that a routine has no use for, if any. */
static int refused_operation(const Case* of) {
  if (is(of, " herk her2k herkx ")) return rocblas_operation_transpose;
  const bool is_plain = is(of, " syrk syr2k syrkx ") || has(of, Semiring);
  return is_plain ? rocblas_operation_conjugate_transpose : 0;
}

static void draw_arguments(Bench* bench, const Case* of, int most) {
  Trial* trial = &bench->trial;
  int* value = trial->value;
  *trial = (Trial){of};
  for (Kind kind = TransA; kind <= TransB; ++kind) {
    do value[kind] = rocblas_operation_none + below(bench, is_sample ? 1 : 3);
    while (value[kind] == refused_operation(of));
  }
  value[Hand] = rocblas_side_left + below(bench, 2);
  value[Uplo] = rocblas_fill_upper + below(bench, 2);
  value[Diag] = rocblas_diagonal_non_unit + below(bench, 2);
  for (Kind kind = M; kind <= K; ++kind) value[kind] = most - below(bench, 5);
  value[Kl] = below(bench, most / 2), value[Ku] = below(bench, most / 2);
  value[Semiring] = below(bench, 2);
  value[Count] = of->batching == Single ? 1 : 2 + below(bench, MOST_MEMBERS - 1);
  for (Name name = A; name < X; ++name) trial->leading[name] = most + 1 + below(bench, 3);
  for (Name name = X; name <= Y; ++name)
    trial->leading[name] = (int[]){1, 1, 2, -3}[below(bench, 4)];
  value[Stride] = value[RotationStride] = bench->stride = (most + 3) * most + 5;
  /* rocBLAS has no batch of modified rotations on the host. */
  bench->is_on_device = below(bench, 2) || (has(of, Rotation) && of->batching != Single);
}

static int place_of(const Parameter* it) {
  const int places[KINDS] = {
      [Rotation] = ROTATIONS, [Results] = RESULTS, [Alpha] = ALPHA, [Beta] = BETA};
  return it->kind == Array ? (int)it->name : places[it->kind] ? places[it->kind] : -1;
}

static bool is_index(const Bench* bench, int place) {
  return place == RESULTS && is(bench->trial.of, " iamax iamin ");
}

static size_t element_size(const Bench* bench, const Parameter* it) {
  return !is_index(bench, place_of(it)) ? size_of(it->type) : bench->trial.of->has_64_bits ? 8 : 4;
}

static int length(const Bench* bench, int place) {
  return place < RESULTS ? bench->stride * bench->trial.value[Count] : MOST_MEMBERS + 1;
}

static bool is_on_host(const Bench* bench, int place) {
  return !bench->is_on_device && (place >= ARRAYS || is_rotation_maker(bench->trial.of));
}

/* Makes a triangle whose inverse is small, in full, band or packed storage. */
static void favour_diagonal(Bench* bench, Number* a) {
  const Trial* trial = &bench->trial;
  const bool is_upper = *letter(trial, Uplo) == 'U';
  const int side = trial->value[has(trial->of, Hand) && *letter(trial, Hand) == 'L' ? M : N];
  for (int i = 0; i < bench->stride; ++i) a[i] /= side > SMALL ? 64 : 4;
  for (int j = 0; j < side; ++j) {
    const int column = j * trial->leading[A];
    const int band = column + (is_upper ? trial->value[K] : 0);
    const int packed = is_upper ? j * (j + 3) / 2 : j * (2 * side - j + 1) / 2;
    a[is(trial->of, " tbsv ") ? band : is(trial->of, " tpsv ") ? packed : column + j] += 2;
  }
}

static void draw_contents(Bench* bench, const Parameter* it, int place) {
  const Case* of = bench->trial.of;
  Number* model = bench->model[place];
  for (int i = 0; i < length(bench, place); ++i) model[i] = draw(bench, it->type);
  for (int member = 0; member < bench->trial.value[Count] && place < RESULTS; ++member) {
    Number* own = model + member * bench->stride;
    if (place == A && is(of, " trsv tbsv tpsv trsm trtri ")) favour_diagonal(bench, own);
    if (place == ROTATIONS) own[0] = below(bench, 4) - 2;
    if (is(of, " rotmg ")) own[0] += 1.25;
  }
  if (place == ALPHA) bench->trial.alpha = model[0];
  if (place == BETA) bench->trial.beta = model[0];
  for (int i = 0; i < length(bench, place); ++i) encode(it->type, bench->host[place], i, model[i]);
}

/* Fills a parameter's memory, and returns its address. A list names the members backwards. */
static void* lay_out(Bench* bench, const Parameter* it, int place) {
  draw_contents(bench, it, place);
  const size_t size = element_size(bench, it);
  const int count = bench->trial.value[Count];
  char* first = is_on_host(bench, place) ? bench->host[place] : bench->device[place];
  if (!is_on_host(bench, place))
    rocblas_set_vector(length(bench, place), size, bench->host[place], 1, first, 1);
  if (bench->trial.of->batching != Listed || place >= RESULTS) return first;
  void** list = bench->host_lists[place];
  for (int i = 0; i < count; ++i) list[i] = first + (count - 1 - i) * bench->stride * size;
  if (is_on_host(bench, place)) return list;
  rocblas_set_vector(count, sizeof *list, list, 1, bench->device_lists[place], 1);
  return bench->device_lists[place];
}

static void prepare(Bench* bench) {
  const Trial* trial = &bench->trial;
  int64_t* word = bench->words;
  for (const Parameter* it = trial->of->parameters; it->kind != End; ++it) {
    const int place = place_of(it);
    *word++ = place >= 0            ? (int64_t)lay_out(bench, it, place)
              : it->kind == Leading ? trial->leading[it->name]
              : it->kind == Type    ? (int)it->type
                                    : trial->value[it->kind];
  }
  rocblas_set_pointer_mode(bench->handle, bench->is_on_device);
}

static void fail(const Bench* bench, const char* what) {
  ++failures;
  printf("FAILED %s in type %d, mode %d: %s; arguments", bench->trial.of->symbol,
         bench->trial.of->input, bench->is_on_device, what);
  for (int i = 0; bench->trial.of->parameters[i].kind != End; ++i) printf(" %ld", bench->words[i]);
  printf("\n");
}

/* All of a parameter's memory counts, so a stray write is found too. */
static void compare(Bench* bench, const Parameter* it, int place) {
  void* host = bench->host[place];
  const size_t size = element_size(bench, it);
  if (!is_on_host(bench, place))
    rocblas_get_vector(length(bench, place), size, bench->device[place], 1, host, 1);
  const bool are_indices = is_index(bench, place);
  ++checks;
  for (int i = 0; i < (are_indices ? bench->trial.value[Count] : length(bench, place)); ++i) {
    const Number right = bench->model[place][i];
    const Number found = !are_indices ? decode(it->type, host, i)
                         : size == 8  ? ((int64_t*)host)[i]
                                      : ((int32_t*)host)[i];
    if (found == right || isnan(creal(right))) continue;
    if (cabs(found - right) <= tolerance(it->type) * (1 + cabs(right))) continue;
    char what[160];
    snprintf(what, sizeof what, "element %d of array %d is %g%+gi, not %g%+gi", i, place,
             creal(found), cimag(found), creal(right), cimag(right));
    return fail(bench, what);
  }
}

static void try_beside_reference(Bench* bench, const Case* of, int most) {
  draw_arguments(bench, of, most);
  prepare(bench);
  const rocblas_status status = of->call(bench->handle, bench->words);
  if (status != rocblas_status_success) return fail(bench, rocblas_status_to_string(status));
  for (int index = 0, count = bench->trial.value[Count]; index < count; ++index) {
    const int start = (of->batching == Listed ? count - 1 - index : index) * bench->stride;
    Member member = {.rotation = bench->model[ROTATIONS] + start,
                     .result = bench->model[RESULTS] + index};
    for (Name name = A; name < ARRAYS; ++name) member.array[name] = bench->model[name] + start;
    apply_reference(&bench->trial, member);
  }
  for (const Parameter* it = of->parameters; it->kind != End; ++it) {
    if (place_of(it) >= 0 && place_of(it) < ALPHA) compare(bench, it, place_of(it));
  }
}

/* A refusal also writes one line, which names the function, to standard error. */
static void expect(Bench* bench, int index, int64_t word, rocblas_status right) {
  const Case* of = bench->trial.of;
  const int64_t good = bench->words[index];
  const off_t start = lseek(STDERR_FILENO, 0, SEEK_CUR);
  char message[200] = {0};
  bench->words[index] = word;
  const rocblas_status found = of->call(bench->handle, bench->words);
  const bool has_message = pread(STDERR_FILENO, message, sizeof message - 1, start) > 0;
  ++checks;
  if (found != right) fail(bench, rocblas_status_to_string(found));
  if (right == rocblas_status_success ? has_message : !strstr(message, of->symbol))
    fail(bench, message);
  bench->words[index] = good;
}

static void try_bad_arguments(Bench* bench, const Case* of) {
  const rocblas_status value = rocblas_status_invalid_value, size = rocblas_status_invalid_size;
  do {
    draw_arguments(bench, of, SMALL);
    bench->is_on_device = has(of, Rotation) && of->batching != Single;
    prepare(bench);
  } while ((has(of, Alpha) && bench->trial.alpha == 0) ||
           (has(of, Beta) && bench->trial.beta == 0) || bench->trial.leading[X] < 0 ||
           (has(of, Rotation) && bench->model[ROTATIONS][0] == -2));
  GIVES(invalid_handle, of->call(NULL, bench->words));
  for (int i = 0; of->parameters[i].kind != End; ++i) {
    const Parameter* it = &of->parameters[i];
    const bool is_extent = it->kind == M || it->kind == N || it->kind == Count;
    if (it->kind <= Diag)
      expect(bench, i, it->kind <= TransB ? 114 : bench->words[i] / 10 * 10 + 3, value);
    if (it->kind == TransA && refused_operation(of) && (is_complex(of->input) || has(of, Semiring)))
      expect(bench, i, refused_operation(of), value);
    if (is_extent || it->kind == K || it->kind == Kl || it->kind == Ku)
      expect(bench, i, -1, is_level_one(of) ? rocblas_status_success : size);
    if (is_extent) expect(bench, i, 0, rocblas_status_success);
    if (it->kind == Leading && !is_level_one(of) && (it->name < X || !is(of, " dgmm ")))
      expect(bench, i, 0, size);
    if (place_of(it) >= 0) expect(bench, i, 0, rocblas_status_invalid_pointer);
    if (it->kind == Type) expect(bench, i, rocblas_datatype_u32_c, rocblas_status_not_implemented);
  }
}

/* Each kernel costs the simulator a compilation, so its sample has one type of most routines. */
static bool is_taken(const Case* of) {
  return !is_sample || of->input == (is_level_one(of) && has(of, Type) ? rocblas_datatype_bf16_r
                                                                       : rocblas_datatype_f32_r);
}

static void* work(void* own) {
  static _Atomic int next;
  Bench* bench = own;
  for (int turn; (turn = next++) < CASES;) {
    /* Neighbours share their kernels, so threads that compile them should be far apart. */
    const int index = turn * 7919L % CASES;
    const Case* of = &cases[index];
    if (!is_taken(of)) continue;
    bench->seed = index;
    for (int round = 0; round < (is_sample ? 1 : ROUNDS); ++round)
      try_beside_reference(bench, of, SMALL);
    if (of->batching == Single && !is_sample) try_beside_reference(bench, of, LARGE);
  }
  return NULL;
}

static Bench* new_bench(void) {
  Bench* bench = calloc(1, sizeof *bench);
  if (rocblas_create_handle(&bench->handle) != rocblas_status_success) exit(2);
  for (int place = 0; place < PLACES; ++place) {
    bench->device[place] = device_memory(sizeof *bench->host);
    bench->device_lists[place] = device_memory(sizeof *bench->host_lists);
  }
  return bench;
}

int main(int count, char** arguments) {
  open_runtime();
  if (count < 3 || !(netlib = dlopen(arguments[1], RTLD_NOW))) {
    printf("FAILED: %s\n", count < 3 ? "name the reference BLAS and the threads" : dlerror());
    return 2;
  }
  is_sample = count > 3;
  const int thread_count = atoi(arguments[2]);
  pthread_t threads[thread_count];
  for (int i = 0; i < thread_count; ++i) pthread_create(&threads[i], NULL, work, new_bench());
  for (int i = 0; i < thread_count; ++i) pthread_join(threads[i], NULL);

  Bench* bench = new_bench();
  int taken = 0;
  dup2(fileno(tmpfile()), STDERR_FILENO);
  for (const Case* of = cases; of < cases + CASES; ++of) {
    if (is_taken(of)) try_bad_arguments(bench, of);
    taken += is_taken(of);
  }
  printf("%d of %d routines and types; ", taken, (int)CASES);
  return verdict("every routine");
}
