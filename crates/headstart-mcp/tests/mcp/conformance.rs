//! The official conformance suite. `scripts/mcp/test.sh` installs it, and runs this with no network
//! but loopback.

use std::env;

use headstart_mcp::{Mcp, OAuth, OAuthClient, Server};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{authority::consent, real::LOOPBACK, support::*};

/// Every client scenario but these, for what the client lacks: `auth/client-credentials-jwt`,
/// `auth/cross-app-access-complete-flow` and `elicitation-sep1034-client-defaults`. `sse-retry`
/// is left out because it measures time.
const SCENARIOS: [&str; 22] = [
    "initialize",
    "tools_call",
    "auth/metadata-default",
    "auth/metadata-var1",
    "auth/metadata-var2",
    "auth/metadata-var3",
    "auth/basic-cimd",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    "auth/token-endpoint-auth-basic",
    "auth/token-endpoint-auth-post",
    "auth/token-endpoint-auth-none",
    "auth/pre-registration",
    "auth/2025-03-26-oauth-metadata-backcompat",
    "auth/2025-03-26-oauth-endpoint-fallback",
    "auth/resource-mismatch",
    "auth/offline-access-scope",
    "auth/offline-access-not-supported",
    "auth/client-credentials-basic",
];

#[tokio::test]
#[ignore = "needs the conformance suite"]
async fn suite() {
    let client = env::current_exe().unwrap();
    let client = format!("{} --ignored --exact conformance::client", client.display());
    let mut failures = String::new();
    for scenario in SCENARIOS {
        let dir = tempfile::tempdir().unwrap();
        let suite = Command::new("conformance")
            .args(["client", "--command", &client, "--scenario", scenario])
            .env("NODE_OPTIONS", format!("--require {LOOPBACK:?}"))
            .current_dir(&dir)
            .output();
        let output = suite.await.unwrap();
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !output.status.success() || !report.contains("OVERALL: PASSED") {
            failures += &format!("== {scenario}\n{report}\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

/// The suite adds its server's URL to the command line.
#[tokio::test]
#[ignore = "the client that the conformance suite runs"]
async fn client() {
    let url = env::args().find(|arg| arg.starts_with("http://"));
    let mut server = Server::http(url.expect("only the conformance suite can start this client"));
    let scenario = env::var("MCP_CONFORMANCE_SCENARIO").unwrap();
    if let Ok(given) = env::var("MCP_CONFORMANCE_CONTEXT") {
        let given: Value = serde_json::from_str(&given).unwrap();
        let [id, secret] = ["client_id", "client_secret"].map(|key| given[key].as_str().unwrap());
        server = server.oauth_client(if scenario.contains("client-credentials") {
            OAuthClient::service(id, secret)
        } else {
            OAuthClient::registered(id, Some(secret.to_owned()))
        });
    }
    let oauth = OAuth::new()
        .client_metadata_url("https://conformance-test.local/client-metadata.json")
        .on_sign_in("http://127.0.0.1:3000/callback", consent);
    let mcp = Mcp::builder().server("s", server).oauth(oauth).start().await;

    let must_fail = matches!(&*scenario, "auth/resource-mismatch" | "auth/scope-retry-limit");
    assert_eq!(!mcp.failures().is_empty(), must_fail, "{mcp:?}");
    if scenario == "tools_call" {
        let sum = call_with(&mcp, "add_numbers", json!({"a": 2, "b": 3})).await;
        assert!(sum.text().ends_with('5'), "{sum:?}");
    } else if scenario.starts_with("auth/") && !must_fail {
        assert_eq!(call(&mcp, "test-tool").await.text(), "test");
    }
    mcp.shutdown().await;
}
