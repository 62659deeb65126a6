#!/usr/bin/env bash
# Fuzzes each target of src/fuzz.rs, or those named, for $FUZZ_SECONDS. What it learns stays in
# target/fuzz/TARGET, and so does an input that fails.
set -euo pipefail
cd "$(dirname "$0")/.."

# These flags reach only our crate, so the dependencies are not built again.
mkdir -p target/fuzz
program=$(cargo rustc --locked --lib --profile test --features fuzz --message-format json-render-diagnostics -- \
  --cfg fuzzing -C opt-level=1 -C debug-assertions -C passes=sancov-module \
  -C llvm-args=-sanitizer-coverage-level=4 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
  -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares |
  sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
ln -sf "$program" target/fuzz/run

targets=("$@")
(($#)) || mapfile -t targets < <(sed -n 's/^    ("\([a-z]*\)", .*),$/\1/p' src/fuzz.rs)
for target in "${targets[@]}"; do
  folder=target/fuzz/$target
  mkdir -p "$folder"
  if ! "$program" -max_total_time="${FUZZ_SECONDS:-60}" -timeout=10 -rss_limit_mb=1024 \
    -artifact_prefix="$folder/" "$folder" 2>"$folder.log"; then
    tail -n 30 "$folder.log"
    exit 1
  fi
  echo "$target: $(tail -n 1 "$folder.log")"
done
