#!/usr/bin/env bash
# Runs what `cargo xtask pack` gathered: run.sh [demo] [tests] [memcheck] [peers]
# With no argument it runs them all. Tests that read real matrices need WAVELANE_TEST_DATA.
set -u
here=$(cd "$(dirname "$0")" && pwd)
export WAVELANE_TEST_BACKENDS=${WAVELANE_TEST_BACKENDS:-gpu}
[ $# -gt 0 ] || set -- demo tests memcheck peers

status=0
step() {
  echo "== ${*#"$here"/}"
  "$@" || status=1
}

for part in "$@"; do
  case $part in
    demo) step "$here/wavelane" demo ;;
    tests) for test in "$here"/test-*-*; do step "$test" --quiet; done ;;
    memcheck)
      # Some tests make the driver refuse a call on purpose, which is no memory error. The
      # largest sparse tests would take the sanitizer too long.
      for test in "$here"/test-*-conformance; do
        step compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1 "$test" --quiet \
          --skip two_billion --skip multigrid --skip keeps_up
      done
      ;;
    peers)
      step "$here/peers" gemm --type bf16,f32
      step "$here/peers" routines
      step "$here/peers" conv
      step "$here/peers" spmv
      step "$here/peers" cg
      step "$here/peers" overhead
      step "$here/peers" startup
      ;;
    *) echo "unknown part '$part'" >&2; exit 2 ;;
  esac
done
exit $status
