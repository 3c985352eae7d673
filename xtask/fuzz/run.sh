#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer, on stable Rust. What fails is left in target/fuzz/TARGET-*.
# Usage: run.sh market|find-db|log|bundle [SECONDS] [FOLDER OF MORE SEEDS]...
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
target=$1 seconds=${2:-600} folder=$root/target/fuzz
host=$(rustc --print host-tuple)

coverage=(level=4 inline-8bit-counters pc-table trace-compares)
# Naming the target keeps the instrumentation out of build scripts.
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  CARGO_INCREMENTAL=0 cargo build --manifest-path "$root/Cargo.toml" --package fuzz \
  --features engine --target "$host" --target-dir "$folder"

mkdir -p "$folder/corpus/$target"
FUZZ_TARGET=$target RAYON_NUM_THREADS=1 exec "$folder/$host/debug/fuzz" \
  -max_total_time="$seconds" -max_len=4096 -timeout=60 -rss_limit_mb=2048 -print_final_stats=1 \
  -artifact_prefix="$folder/$target-" "$folder/corpus/$target" "$root/xtask/fuzz/seeds/$target" "${@:3}"
