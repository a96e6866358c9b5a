#!/bin/sh
# Runs each benchmark once, at a tiny size and in the debug build, to show that it still works. The
# figures mean nothing. `scripts/examples.sh` runs the load test.
set -eu
cd "$(dirname "$0")/.."
built=${CARGO_TARGET_DIR:-target}/debug
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export BENCH_TINY=1

"${CARGO:-cargo}" build --quiet --workspace --bins --examples

"$built/features"
"$built/overhead"
"$built/memory"
"$built/compaction"
"$built/latency" --repeat 1 --tasks 5 --tokens-per-second 10000 --first-token-ms 5 --tool-ms 5 --out "$scratch"
"$built/real_model" --help >/dev/null # It needs a model to do more.

call='{"tool": "read", "complete_ms": 2, "run_ms": 5}'
echo '{"rounds": [{"first_token_ms": 1, "end_ms": 3, "calls": ['"$call"']}, {"first_token_ms": 1, "end_ms": 3, "calls": []}]}' >"$scratch/trace.jsonl"
"$built/fit_shape" "$scratch/trace.jsonl" >/dev/null

python3 -B benches/referee/referee.py --only one-call -- "$built/examples/http_tools"
