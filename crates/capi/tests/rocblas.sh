#!/usr/bin/env bash
# Builds and runs rocblas.c against what `cargo xtask capi` wrote, and compares the header with the
# library's symbols. usage: rocblas.sh LIBRARY_FOLDER
set -euo pipefail
library=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

diff <(cc -E "$library/rocblas.h" | grep -oP 'rocblas_\w+(?=\()' | sort) \
  <(nm -D --defined-only "$library/librocblas.so" | awk '{ print $3 }' | sort)
c++ -fsyntax-only -Wall -Werror -x c++ "$library/rocblas.h"
cc -Wall -Werror -I"$library" "$(dirname "$0")/rocblas.c" -L"$library" -lrocblas -ldl -o "$work/test"
LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$work/test"
