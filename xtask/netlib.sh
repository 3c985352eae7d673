#!/usr/bin/env bash
# Runs Netlib's BLAS and CBLAS test programs on a libblas.so.3.
# usage: netlib.sh LIBRARY_FOLDER [PRECISIONS]; NETLIB names the folder of Debian's libblas-test.
set -u
programs=${NETLIB:-/usr/lib/x86_64-linux-gnu/blas}
library=$(cd "$1" && pwd)
export LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
if ! ldd "$programs/xblat3d" | grep -q "$library/libblas.so.3"; then
  echo "the programs in $programs do not load $library/libblas.so.3" >&2
  exit 2
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2

# One at a time, since programs that share a GPU take far longer in all.
run() { "$programs/$1" <"$2" >"$1.log" 2>&1 || echo "FAILED: $1 exited with $?" >>"$1.log"; }
expected=0
for p in ${2:-s d c z}; do
  run "xblat1$p" /dev/null
  run "x${p}cblat1" /dev/null
  for level in 2 3; do
    run "xblat$level$p" "$programs/${p}blat$level.in"
    run "x${p}cblat$level" "$programs/${p}in$level"
  done
  case $p in s | d) expected=$((expected + 133)) ;; *) expected=$((expected + 150)) ;; esac
done

# The programs exit with zero whatever they find, and pass a NaN with only a note.
faults=$(grep -E 'FAIL|FATAL|SUSPECT|ABANDONED|NOT DETECTED|INSTEAD OF|IEEE_INVALID|wavelane:' ./*.log ./*.out)
passes=$(cat ./*.log ./*.out | grep -cE 'PASSED|- PASS -')
[ -z "$faults" ] || head -n 40 <<<"$faults"
echo "Netlib: $passes of $expected pass lines"
[ -z "$faults" ] && [ "$passes" = "$expected" ]
