#!/bin/sh
# Runs the demo and the examples that need no key. `scripts/mcp/test.sh` runs the browser, and
# `just referee` runs `http_tools`.
set -eu
cd "$(dirname "$0")/.."
built=${CARGO_TARGET_DIR:-target}/debug

# `cargo test` picks the features of the test build, whose examples and programs are reused.
"${CARGO:-cargo}" test --quiet --workspace --no-run
"${CARGO:-cargo}" build --quiet --workspace --examples

"$built/headstart" demo
"$built/examples/research_team"
"$built/examples/notices"
env -u TWILIO_AUTH_TOKEN "$built/examples/phone"
"$built/examples/own_loop"
SCRIPT_PACE_MS=2000 "$built/examples/support_load" 20 1

# A collector on loopback, which must receive the tool's span.
python3 - "$built/examples/otel" <<'END'
import http.server, os, subprocess, sys, threading

received = bytearray()

class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        received.extend(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

server = http.server.HTTPServer(("127.0.0.1", 0), Collector)
threading.Thread(target=server.serve_forever, daemon=True).start()
endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
subprocess.run([sys.argv[1]], env=os.environ | endpoint, check=True, timeout=60)
sys.exit(0 if b"execute_tool weather" in received else "the collector got no span of the tool")
END
