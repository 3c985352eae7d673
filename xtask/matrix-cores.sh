#!/usr/bin/env bash
# Checks that AMD's matrix-core kernels hold MFMA or WMMA, and spill nothing.
# usage: matrix-cores.sh OBJECT_FOLDER, as `cargo xtask kernels --objects` fills it
set -uo pipefail
checked=0 faults=0
for object in "$1"/*Matrix*.gfx*.o; do
  checked=$((checked + 1))
  products=$(llvm-objdump-22 -d "$object" | grep -cE 'v_(mfma|wmma)_')
  spills=$(llvm-readelf-22 --notes "$object" | grep -E '(spill_count|private_segment_fixed_size): +[1-9]')
  if [ "$products" = 0 ] || [ -n "$spills" ]; then
    echo "$object: $products matrix instructions" $spills
    faults=$((faults + 1))
  fi
done
for object in "$1"/*.gfx90a*.o; do
  if llvm-objdump-22 -d "$object" | grep -q v_dot2; then
    echo "$object: v_dot2 flushes subnormal inputs on this card"
    faults=$((faults + 1))
  fi
done
echo "matrix cores: $((checked - faults)) of $checked kernels are as they should be"
[ "$faults" = 0 ]
