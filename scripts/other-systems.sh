#!/usr/bin/env bash
# Runs `cargo check` for macOS on every crate, and for Windows on those that do not need Unix.
# Nothing is linked or run. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
macos=aarch64-apple-darwin windows=x86_64-pc-windows-msvc
home=$PWD/target/ci/other-systems

# A standard library fits only the compiler that built it, so both come from conda-forge.
if [ ! -d "$home/rust" ]; then
    micromamba create --yes --quiet --prefix "$home/rust" --channel conda-forge \
        rust=1.96.0 "rust-std-$macos" "rust-std-$windows"
fi
export RUSTC=$home/rust/bin/rustc RUSTFLAGS=-Dwarnings CARGO_INCREMENTAL=0
export CARGO_TARGET_DIR=$home/build CARGO_BUILD_BUILD_DIR=$home/build

# A check needs no compiled C, and there is no C compiler for these systems. So `true` stands in for
# it, and the build script of aws-lc-sys is replaced by the values that Rust code takes from it.
export TARGET_CC=true TARGET_AR=true
aws_lc=aws_lc_$(cargo pkgid aws-lc-sys | cut -d @ -f 2 | tr . _)

check() {
    local target=$1
    shift
    cargo check --locked --target "$target" --keep-going --message-format short \
        --config "target.$target.$aws_lc.rustc-cfg=['universal', 'aws_lc_has_native_private_seed']" \
        --config "target.$target.$aws_lc.include=''" "$@"
}

crates=(--workspace --all-features --exclude headstart-examples --exclude headstart-benches)
check $macos "${crates[@]}"
check $windows "${crates[@]}" --exclude headstart-tools --exclude headstart-cli

if errors=$(check $windows -p headstart-cli 2>&1) || [[ $errors != *"needs a Unix system"* ]]; then
    printf '%s\n' "$errors" "$0: on Windows, the tools and the program must say that they need Unix" >&2
    exit 1
fi
