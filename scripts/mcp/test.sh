#!/bin/sh
# Tests headstart-mcp against real servers, a real browser and the MCP conformance suite.
#
# What is missing is installed under target/mcp: the npm packages of package-lock.json, and Node 22
# through micromamba if the system's is older. Chromium and `ip` come from apt, only when CI is set.
# Arguments go to `cargo test`, such as the feature flags of an earlier build.
set -eu

cd "$(dirname "$0")/../.."
tools=$PWD/target/mcp
PATH=$tools/node_modules/.bin:$tools/node/bin:$PATH

has() { command -v "$1" >/dev/null; }
fail() {
    echo "$0: $1" >&2
    exit 1
}

if ! node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null; then
    has micromamba || fail "install Node 22 or later, or micromamba"
    micromamba create --yes --quiet --prefix "$tools/node" --channel conda-forge nodejs=22.22
    hash -r
fi

if ! cmp -s scripts/mcp/package-lock.json "$tools/installed.json"; then
    mkdir -p "$tools"
    cp scripts/mcp/package.json scripts/mcp/package-lock.json "$tools"
    (cd "$tools" && npm ci --ignore-scripts --no-audit --no-fund)
    cp scripts/mcp/package-lock.json "$tools/installed.json"
fi

if [ -z "${CHROMIUM:-}" ] && ! has chromium; then
    [ -n "${CI:-}" ] || fail "install chromium, or set CHROMIUM to the path of Chromium or Chrome"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null
fi

# `--workspace` picks the features of a build of the whole workspace, whose dependencies are reused.
cargo=${CARGO:-cargo}
"$cargo" test --workspace --test mcp --example browser "$@" -- --ignored real:: in_a_real_browser

# The suite's servers listen on every interface, so they get a network that has only loopback.
# macOS has no such thing, and there loopback.cjs alone keeps them in.
set -- "$cargo" test --offline --workspace --test mcp "$@" -- --ignored --exact conformance::suite
if [ "$(uname)" = Linux ]; then
    if ! has ip && [ -n "${CI:-}" ]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends iproute2 >/dev/null
    fi
    set -- unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
"$@"
