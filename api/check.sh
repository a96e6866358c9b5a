#!/bin/sh
# Checks that the public API exposes no private dependency, and that the listings beside this script
# are up to date. `--record` writes the listings again.
set -eu
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"

RUSTDOC=$PWD/api/rustdoc RUSTDOCFLAGS='-Zunstable-options --output-format=json' \
    "${CARGO:-cargo}" doc --quiet --locked --workspace --no-deps --lib
cargo run --quiet --locked --manifest-path api/Cargo.toml -- "$CARGO_TARGET_DIR/doc" api "$@"
