#!/usr/bin/env bash
# Checks that no AMD kernel reads its dispatch packet, which is in the host's memory.
# usage: dispatch-packet.sh OBJECT_FOLDER, as `cargo xtask kernels --hiprtc --objects` fills it
set -euo pipefail
for object in "$1"/*.gfx*.o; do
  descriptor=$(llvm-objdump-22 -D -j .rodata "$object")
  grep -q 'amdhsa_user_sgpr_dispatch_ptr 0' <<<"$descriptor" || { echo "$object reads it"; exit 1; }
done
