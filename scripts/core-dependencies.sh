#!/bin/sh
# Checks that each layer of the core, with its default features, compiles only what its job needs.
set -eu
cd "$(dirname "$0")/.."

fail() {
    echo "$0: $1" >&2
    exit 1
}

# The crates that a user of this one compiles, each with its features.
tree() {
    "${CARGO:-cargo}" tree --locked -p "$1" --edges normal,build --prefix none --format '{p} [{f}]'
}

forbid() {
    crates=$(tree "$1")
    if echo "$crates" | grep -E "$2"; then fail "$1 must not depend on the crates above"; fi
}

at_most() {
    crates=$(tree "$1")
    count=$(echo "$crates" | cut -d ' ' -f 1 | sort -u | grep -cvx "$1")
    [ "$count" -le "$2" ] || fail "$1 depends on $count crates, and may depend on $2"
}

forbid headstart '^(aws-(credential|sigv4|smithy)|gcp|google|(tokio-)?tungstenite|headstart-(cloud|replay|ui))|^tokio .*test-util'
forbid headstart-model '^(reqwest|hyper|h2|rustls|(tokio-)?tungstenite|headstart-providers)[ -]'
at_most headstart-schedule 13
