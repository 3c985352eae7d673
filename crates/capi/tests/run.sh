#!/usr/bin/env bash
# Runs the programs of `cargo xtask capi --checks` on the device that WAVELANE_DEVICE names, or on
# the CPU. usage: run.sh [sample]; HIPBLAS may name one more libhipblas, such as AMD's.
set -u
here=$(cd "$(dirname "$0")" && pwd)
export LD_LIBRARY_PATH=$here/..${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
messages=$(mktemp)
trap 'rm -f "$messages"' EXIT

status=0
# The programs pass bad arguments too, so what the library prints matters only on a failure.
check() { "$here/$1" "${@:2}" 2>"$messages" || { status=1 && tail -n 20 "$messages"; }; }
check every_routine "$here/reference-blas.so" "$(nproc)" "$@"
check rocblas
for library in "$here"/../hipblas/libhipblas.so.* ${HIPBLAS:+"$HIPBLAS"}; do
  check hipblas "$library"
done
exit $status
