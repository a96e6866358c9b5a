//! Servers that need a sign-in.

use std::{fs, future::pending, path::Path, time::Duration};

use futures_util::future::join_all;
use headstart::{ErrorKind, message::CallStatus};
use headstart_mcp::{Config, FileTokenStore, Mcp, OAuth, OAuthClient, Server, SignIn};
use serde_json::json;
use tempfile::TempDir;
use tokio::{sync::mpsc, time};

use crate::{
    authority::{Authority, consent},
    support::*,
};

const REDIRECT: &str = "http://127.0.0.1:1/callback";

fn consenting() -> OAuth {
    OAuth::new().on_sign_in(REDIRECT, consent)
}

fn kept(folder: &Path, user: &str) -> OAuth {
    consenting().store(FileTokenStore::new(folder), user)
}

async fn start_as(server: Server, oauth: OAuth) -> Mcp {
    Mcp::builder().server("s", server).oauth(oauth).start().await
}

fn failure(mcp: &Mcp) -> String {
    let [failure] = mcp.failures().try_into().unwrap();
    assert_eq!(failure.cause().kind(), ErrorKind::Auth, "{failure}");
    failure.to_string()
}

#[tokio::test]
async fn a_sign_in_is_kept_privately_for_its_server_and_its_user() {
    let (one, other) = (Authority::start().await, Authority::start().await);
    let dir = TempDir::new().unwrap();
    let folder = dir.path().join("tokens");
    for (authority, user) in [(&one, "ann"), (&one, "bob"), (&other, "ann"), (&one, "ann")] {
        let mcp = start_as(authority.server(), kept(&folder, user)).await;
        assert_eq!(call(&mcp, "put").await.text(), "put {}", "{mcp:?}");
    }
    assert_eq!(one.ledger().calls, ["access-1", "access-2", "access-1"]);
    assert_eq!(one.ledger().sign_ins.len(), 2);
    assert_eq!(other.ledger().turned_away, [""]);

    #[cfg(unix)]
    for file in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        use std::os::unix::fs::MetadataExt;
        let is_private = |path: &Path| path.metadata().unwrap().mode() & 0o077 == 0;
        assert!(is_private(&folder) && (is_private(&file) || fs::read(&file).unwrap().is_empty()));
    }
}

#[tokio::test]
async fn clients_of_one_server_do_not_use_each_others_tokens() {
    let (authority, oauth) = (Authority::start().await, consenting());
    let start = |client| start_as(authority.server().oauth_client(client), oauth.clone());
    let service = OAuthClient::service("c", "hush");
    let registered = OAuthClient::registered("c", Some("hush".into()));
    for client in [service.clone(), registered, OAuthClient::new(), service] {
        let mcp = start(client).await;
        assert!(!call(&mcp, "put").await.is_error(), "{mcp:?}");
    }
    assert_eq!(authority.ledger().calls, ["access-1", "access-2", "access-3", "access-1"]);
    let stranger = start(OAuthClient::service("stranger", "guess")).await;
    assert!(failure(&stranger).contains("invalid_client"), "{stranger:?}");
}

#[tokio::test]
async fn a_given_secret_goes_to_a_new_authorization_server_only_once_that_is_named() {
    let registered = OAuthClient::registered("c", Some("hush".into()));
    for client in [registered, OAuthClient::service("c", "hush")] {
        let (authority, oauth) = (Authority::start().await, consenting());
        let mcp = start_as(authority.server().oauth_client(client.clone()), oauth.clone()).await;
        authority.ledger().access_tokens.clear();
        authority.ledger().refresh_tokens.clear();
        assert!(!call(&mcp, "put").await.is_error(), "{client:?}");

        authority.ledger().access_tokens.clear();
        authority.ledger().tenant = "/other";
        let result = call(&mcp, "put").await;
        assert!(result.text().contains("has changed to"), "{result:?}");
        assert!(authority.ledger().access_tokens.is_empty());

        let named = client.issuer(authority.url().replace("/mcp", "/other"));
        let mcp = start_as(authority.server().oauth_client(named), oauth).await;
        assert!(!call(&mcp, "put").await.is_error(), "{mcp:?}");
    }
}

#[tokio::test]
async fn writes_that_meet_an_expired_token_share_one_refresh_and_run_once() {
    let (authority, dir) = (Authority::start().await, TempDir::new().unwrap());
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(start_as(authority.server(), kept(dir.path(), "ann")).await);
    }
    for refreshes in [1, 2] {
        authority.ledger().access_tokens.clear();
        let results = join_all(clients.iter().chain(&clients).map(|mcp| call(mcp, "put"))).await;
        assert!(results.iter().all(|result| !result.is_error()), "{results:?}");
        let ledger = authority.ledger();
        assert_eq!((ledger.refreshes, ledger.sign_ins.len()), (refreshes, 1));
        assert_eq!(ledger.calls.len(), 6 * refreshes as usize);
    }
}

#[tokio::test]
async fn a_token_is_refreshed_before_it_expires() {
    let authority = Authority::start().await;
    authority.ledger().lifetime = Some(0);
    let mcp = start_as(authority.server(), consenting()).await;
    assert!(!call(&mcp, "put").await.is_error());
    let ledger = authority.ledger();
    assert!(ledger.refreshes > 0 && ledger.calls != ["access-1"]);
    assert!(ledger.turned_away.iter().all(String::is_empty));
}

#[tokio::test]
async fn calls_that_meet_a_revoked_grant_share_one_sign_in() {
    let authority = Authority::start().await;
    let mcp = start_as(authority.server(), consenting()).await;
    authority.ledger().access_tokens.clear();
    authority.ledger().refresh_tokens.clear();
    join_all([(); 3].map(|()| call(&mcp, "put"))).await;
    let ledger = authority.ledger();
    assert_eq!((ledger.sign_ins.len(), ledger.refreshes), (2, 1));
    assert_eq!(ledger.calls, ["access-2"; 3]);
}

#[tokio::test]
async fn an_outage_of_the_authorization_server_costs_no_sign_in() {
    let authority = Authority::start().await;
    let mcp = start_as(authority.server(), consenting()).await;
    authority.ledger().access_tokens.clear();
    authority.ledger().token_error = Some("temporarily_unavailable");
    let result = call(&mcp, "put").await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(result.text().contains("temporarily_unavailable"), "{result:?}");
    authority.ledger().token_error = None;
    assert!(!call(&mcp, "put").await.is_error());
    assert_eq!(authority.ledger().sign_ins.len(), 1);

    // A client that the authorization server has forgotten must sign in again.
    authority.ledger().access_tokens.clear();
    authority.ledger().token_error = Some("invalid_client");
    call(&mcp, "put").await;
    assert_eq!(authority.ledger().sign_ins.len(), 2);
}

#[tokio::test]
async fn a_refresh_token_goes_only_to_the_authorization_server_that_gave_it() {
    let authority = Authority::start().await;
    let mcp = start_as(authority.server(), consenting()).await;
    authority.ledger().access_tokens.clear();
    authority.ledger().tenant = "/other";
    assert!(!call(&mcp, "put").await.is_error());
    let (refreshes, sign_ins) = {
        let it = authority.ledger();
        (it.refreshes, it.sign_ins.len())
    };
    assert_eq!((refreshes, sign_ins), (0, 2));

    let client = OAuthClient::new().issuer(authority.url().replace("/mcp", ""));
    let mcp = start_as(authority.server().oauth_client(client), consenting()).await;
    assert!(failure(&mcp).contains("issuer mismatch"), "{mcp:?}");
}

#[tokio::test]
async fn a_call_that_needs_a_further_scope_asks_for_it_beside_the_earlier_ones() {
    let authority = Authority::start().await;
    let mcp = start_as(authority.server(), consenting()).await;
    assert_eq!(call(&mcp, "wipe").await.text(), "wipe {}");
    let ledger = authority.ledger();
    assert!(ledger.sign_ins.iter().map(|query| &query["scope"]).eq(["read", "admin read"]));
    assert_eq!(ledger.calls, ["access-2"]);
}

#[tokio::test]
async fn a_sign_in_that_cannot_happen_says_why() {
    let authority = Authority::start().await;
    let answering = |query: &'static str| {
        OAuth::new().on_sign_in(REDIRECT, move |it: SignIn| async move {
            Ok(format!("/callback?{}", query.replace("STATE", it.state())))
        })
    };
    for (oauth, why) in [
        (OAuth::new(), "no user to ask"),
        (answering("state=STATE&error=access_denied"), "access_denied"),
        (answering("state=forged&code=read"), "another sign-in"),
        (answering("state=STATE&code=read&iss=other"), "issuer mismatch"),
    ] {
        let failure = failure(&start_as(authority.server(), oauth).await);
        assert!(failure.contains("it needs a sign-in") && failure.contains(why), "{failure}");
    }
    let mcp = Mcp::builder().server("s", authority.server()).start().await;
    assert!(failure(&mcp).contains("needs a sign-in with OAuth; see `McpBuilder::oauth`"));
    let mcp = start_as(authority.server().header("Authorization", "Bearer x"), consenting()).await;
    assert!(failure(&mcp).contains("refused the credentials"));
    assert!(authority.ledger().access_tokens.is_empty());
}

#[tokio::test]
async fn the_user_may_take_longer_than_a_server_may_but_not_for_ever() {
    let (authority, (asked, mut questions)) = (Authority::start().await, mpsc::channel(1));
    let oauth = OAuth::new().on_sign_in(REDIRECT, move |_| {
        asked.try_send(()).unwrap();
        pending()
    });
    let wait = async {
        questions.recv().await;
        time::pause();
    };
    let server = authority.server().startup_timeout(Duration::from_secs(60));
    let (mcp, ()) = tokio::join!(start_as(server, oauth), wait);
    assert!(failure(&mcp).ends_with("which failed: it took more than 300s"), "{mcp:?}");
}

#[tokio::test]
async fn damaged_tokens_are_replaced_and_a_store_that_fails_is_named() {
    let (authority, dir) = (Authority::start().await, TempDir::new().unwrap());
    start_as(authority.server(), kept(dir.path(), "ann")).await;
    for file in fs::read_dir(&dir).unwrap() {
        fs::write(file.unwrap().path(), b"\xff{").unwrap();
    }
    assert!(start_as(authority.server(), kept(dir.path(), "ann")).await.failures().is_empty());
    assert_eq!(authority.ledger().sign_ins.len(), 2);

    fs::write(dir.path().join("taken"), "").unwrap();
    let mcp = start_as(authority.server(), kept(&dir.path().join("taken"), "ann")).await;
    assert!(failure(&mcp).contains("taken"), "{mcp:?}");
}

#[tokio::test]
async fn a_file_describes_the_client_or_turns_the_sign_in_off() {
    let authority = Authority::start().await;
    let client = json!({
        "clientId": "c", "client_secret": "hush", "scope": "read admin", "callbackPort": 8, "theme": 1,
    });
    let entry = |oauth| json!({"url": authority.url(), "oauth": oauth});
    let file = json!({"mcpServers": {"s": entry(client), "off": entry(json!(false))}});
    let config: Config = file.to_string().parse().unwrap();
    assert_eq!(config.warnings(), [r#"server "s": headstart ignores "theme""#]);
    assert!(!format!("{config:?}").contains("hush"));
    let mcp = Mcp::builder().config(config).oauth(consenting()).start().await;
    assert!(failure(&mcp).contains(r#""off""#));
    assert!(!call(&mcp, "wipe").await.is_error());
    let [query] = authority.ledger().sign_ins.clone().try_into().unwrap();
    assert_eq!(query["redirect_uri"], "http://localhost:8/callback");
}
