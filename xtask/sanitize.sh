#!/usr/bin/env bash
# Runs each test of the packed conformance suites under compute-sanitizer: sanitize.sh TOOL
#   ONLY    a pattern for the tests to run, matched against lines like `blas gemm::any_shape`
#   JOBS    how many run at once (4); many more spend their time taking turns on the GPU
#   LIMIT   the seconds that one test may take (1800)
# Clean tests are added to TOOL.passed in the current folder, and are not run again. The output of
# each other test stays in TOOL-logs.
set -uo pipefail
export tool=${1:?name a tool, such as memcheck} WAVELANE_TEST_SANITIZED=$1
here=$(cd "$(dirname "$0")" && pwd)
export here
unset WAVELANE_BUNDLES

pending() {
  for program in "$here"/test-*-conformance; do
    local suite=${program##*/test-}
    "$program" --list --format terse | sed -n "s/^\(.*\): test$/${suite%-conformance} \1/p" || return
  done >"$tool-logs/all"
  grep -E -e "${ONLY:-}" "$tool-logs/all" >"$tool-logs/wanted" || return
  grep -vxFf "$tool.passed" "$tool-logs/wanted" || true
}

check() {
  local suite=$1 name=$2 log=$tool-logs/$1-${2//::/-}.log outcome
  # Some tests make the driver refuse a call on purpose, and some never reach it.
  timeout --kill-after 5 "${LIMIT:-1800}" compute-sanitizer --tool "$tool" --error-exitcode 1 \
    --report-api-errors no --require-cuda-init no --target-processes all \
    "$here/test-$suite-conformance" --exact "$name" >"$log" 2>&1
  case $? in
    0) outcome=clean ;;
    124) outcome=UNFINISHED ;;
    *) outcome=FAILED ;;
  esac
  if [ $outcome = clean ]; then
    # The sanitizer exits with 0 even if it lost track of a launch.
    if grep -q 'Internal Sanitizer Error' "$log"; then
      outcome=UNCHECKED
    elif grep -q SKIPPED "$log" || ! grep -q ' 1 passed' "$log"; then
      outcome=SKIPPED
    fi
  fi
  echo "$outcome $suite $name (${SECONDS}s)"
  case $outcome in
    clean) echo "$suite $name" >>"$tool.passed" && rm "$log" ;;
    SKIPPED) ;;
    *) return 1 ;;
  esac
}
export -f check

mkdir -p "$tool-logs"
touch "$tool.passed"
tests=$(pending) || { echo "cannot list the tests in $here, or none matches ONLY" >&2; exit 2; }
xargs -r -L 1 -P "${JOBS:-4}" bash -c 'check "$@"' check <<<"$tests"
status=$?
clean=$(grep -xFf "$tool.passed" "$tool-logs/all" | wc -l)
echo "$tool: $clean of $(wc -l <"$tool-logs/all") tests are clean"
[ $status = 0 ]
