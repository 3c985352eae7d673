#!/usr/bin/env bash
# Compares the symbols of what `cargo xtask capi --out` wrote with the header, and with what other
# programs import, if WAVELANE_TEST_DATA has their lists. usage: symbols.sh FOLDER
set -euo pipefail
folder=$(cd "$1" && pwd)
exported() { nm -D --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort -u; }

for major in 4 5; do
  objdump -p "$folder/librocblas.so.$major" | grep -c "SONAME *librocblas.so.$major$" >/dev/null
  diff <(cc -E "$folder/rocblas.h" | grep -oP 'rocblas_\w+(?=\()' | sort) \
    <(exported "$folder/librocblas.so.$major")
done
flags=$(PKG_CONFIG_PATH=$folder/pkgconfig pkg-config --cflags rocblas)
# shellcheck disable=SC2086
compile() { echo "#include <rocblas/rocblas.h>"$'\n'"$1" | c++ -fsyntax-only -Wall -Werror $flags "${@:2}" -; }
compile 'rocblas_float_complex z = {1, 2};' -x c -std=c99 -pedantic
compile 'rocblas_float_complex z = {1, 2};' -x c++
compile 'constexpr rocblas_float_complex z(1, 3);
  static_assert(z * z / z == z && sizeof z == 8 && float(rocblas_bfloat16(1.01f)) == 1.0078125f);' \
  -x c++ -D__HIPCC__

if [ -z "${WAVELANE_TEST_DATA:-}" ]; then
  echo "SKIPPED: WAVELANE_TEST_DATA has the lists of imports"
  exit
fi
imported=$(cat "$WAVELANE_TEST_DATA"/blas/*_imports.txt <(tail -n +2 "$WAVELANE_TEST_DATA/blas/libblas3_symbols.csv" |
  awk -F, '/,1/ { print $1 }') | sort -u)
for pair in 4:2 5:3; do
  missing=$(comm -23 - <(exported "$folder"/{libblas.so.3,"librocblas.so.${pair%:*}","hipblas/libhipblas.so.${pair#*:}"}) <<<"$imported")
  [ -z "$missing" ] || { echo "missing: $missing" && exit 1; }
done
echo "all $(wc -l <<<"$imported") imported symbols are there"
