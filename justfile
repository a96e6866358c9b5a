# List the recipes.
default:
    @just --list

# Draw one task under three dispatch modes. No key, no network.
demo:
    cargo run -p headstart-cli -- demo

# Run the tests that need nothing but Rust.
test:
    cargo test --workspace

# Check formatting, lints and docs.
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings
    RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps

# Record the listing of the public API.
api:
    api/check.sh --record

# Check that the crates compile for macOS and Windows. Needs micromamba.
check-other-systems:
    scripts/other-systems.sh

# Run the Rust blocks of the last release's manual on today's source.
test-released-manual:
    scripts/released-manual/test.py

# Test against real MCP servers, Chromium and the conformance suite.
test-mcp:
    scripts/mcp/test.sh

# Read the support service with the real AI SDK and AG-UI clients.
test-ui:
    scripts/ui/test.sh

# Test against a throwaway PostgreSQL.
test-postgres:
    scripts/postgres/test.sh

# Test the shell's sandbox. Needs Linux, bubblewrap and pytest.
test-sandbox:
    scripts/sandbox/test.sh

# Fuzz one parser; fuzz/README.md lists them. Needs cargo-fuzz.
fuzz target seconds="120":
    cargo fuzz run --release --debug-assertions --sanitizer none --no-trace-compares --features headstart-tools {{target}} -- -max_total_time={{seconds}}

# Measure latency in all four modes. Try `just bench --help`.
[positional-arguments]
bench *flags:
    cargo run --release -p headstart-benches --bin latency -- "$@"

# Measure the runtime's own time and memory.
bench-overhead:
    cargo run --release -p headstart-benches --bin overhead
    cargo run --release -p headstart-benches --bin memory

# Time each feature beside a peer or a plain baseline. Try `just bench-features --help`.
[positional-arguments]
bench-features *flags:
    cargo run --release -p headstart-benches --bin features -- "$@"

# Hold 5,000 conversations at once in the support service, and watch its memory. Linux only.
[positional-arguments]
load *sizes:
    cargo build --release --features jemalloc --example support_service --example support_load
    ulimit -n "$(ulimit -H -n)" && target/release/examples/support_load "$@"

# Judge the runtime from outside. Try `just referee --wire hermes`.
[positional-arguments]
referee *flags:
    cargo build --release --example http_tools
    python3 -B benches/referee/referee.py "$@" -- target/release/examples/http_tools

# Run headstart, rig-agent, rig-ecs and Anthropic's TypeScript runner in turn. Needs Node 22.
[positional-arguments]
compare *flags:
    python3 -B benches/referee/compare.py "$@"

# Measure Eager against AfterMessage on a GGUF model. Needs llama.cpp.
[positional-arguments]
real-model model *flags:
    scripts/real-model.sh "$@"
