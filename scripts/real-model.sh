#!/usr/bin/env bash
# Serves a GGUF model with llama.cpp on loopback, and measures a three-call task on it.
set -euo pipefail
model=$(realpath "${1:?usage: real-model.sh MODEL.gguf [FLAGS...]}")
shift
cd "$(dirname "$0")/.."
port=${PORT:-38080}

command -v llama-server >/dev/null || { echo "llama-server is not on PATH: install llama.cpp" >&2; exit 1; }
cargo build --release -p headstart-benches --bin real_model

llama-server -m "$model" --host 127.0.0.1 --port "$port" -c 4096 -np 1 --jinja --offline --no-ui \
    >target/llama-server.log 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null' EXIT

for _ in $(seq 300); do
    kill -0 "$server" 2>/dev/null || break
    if curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/health" >/dev/null; then
        target/release/real_model "http://127.0.0.1:$port/v1" "$@"
        exit
    fi
    sleep 1
done
echo "llama-server did not start: see target/llama-server.log" >&2
exit 1
