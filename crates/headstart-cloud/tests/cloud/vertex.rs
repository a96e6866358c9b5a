use headstart::{
    ErrorKind,
    message::{Message, Tokens},
    model::{Model, Request},
};
use headstart_cloud::Vertex;
use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::json;

use crate::support::*;

const HAIKU: &str = "claude-haiku-4-5@20251001";

fn vertex(mock: &Mock) -> Vertex {
    Vertex::new("my-project", "us-east5").endpoint(&mock.url)
}

/// The key file of a made-up account whose tokens come from `issuer`.
fn key_file(issuer: &Mock) -> String {
    let key = json!({
        "type": "service_account",
        "client_email": "dummy@example.invalid",
        "private_key": KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap().serialize_pem(),
        "token_uri": format!("{}/token", issuer.url),
    });
    format!("\u{feff}{key:#}")
}

#[tokio::test]
async fn vertex_gets_what_the_sdk_sends() {
    let mock = Mock::start(&[]).await;
    let builder = vertex(&mock).claude(HAIKU).unwrap().auth_token(TOKEN);
    assert_eq!(ask(&like_the_sdk(builder.clone())).await.unwrap(), "Hello");
    mock.last().assert_same_as_sdk("vertex");

    builder.build().unwrap().warm_up(Some(Request::new([Message::user("Hi")]))).await.unwrap();
    assert_eq!(mock.last().target, Seen::from_sdk("vertex_unstreamed").target);
}

#[test]
fn the_region_decides_the_host_and_the_price() {
    for (region, cents) in [("global", 100.0), ("us", 110.0), ("eu", 110.0), ("us-east5", 110.0)] {
        let builder = Vertex::new("my-project", region).claude(HAIKU).unwrap().auth_token(TOKEN);
        assert_default_url(builder.clone(), &format!("vertex_{region}"));
        let price = builder.build().unwrap().info().price("claude-haiku-4-5-20251001").unwrap();
        assert_eq!((price.cost(&Tokens::new(1_000_000, 0)) * 100.0).round(), cents);
    }
}

#[tokio::test]
async fn a_service_accounts_token_is_kept_until_it_is_rejected() {
    let token = |number| json!({ "access_token": format!("dummy-{number}"), "expires_in": 3600 });
    let issuer = Mock::start(&[(200, &token(0).to_string()), (200, &token(1).to_string())]).await;
    let mock = Mock::start(&[(401, "expired")]).await;
    let vertex = vertex(&mock).service_account(key_file(&issuer));
    assert!(!format!("{vertex:?}").contains("PRIVATE"));
    let model = like_the_sdk(vertex.claude(HAIKU).unwrap());
    ask(&model).await.unwrap();
    ask(&model).await.unwrap();
    let sent: Vec<_> =
        mock.seen().iter().map(|seen| seen.headers["authorization"].clone()).collect();
    assert_eq!(sent, ["Bearer dummy-0", "Bearer dummy-1", "Bearer dummy-1"]);
    assert_eq!(issuer.seen().len(), 2);
    assert!(issuer.last().body.contains("jwt-bearer&assertion="));
}

#[tokio::test]
async fn names_stay_in_their_place_and_bad_ones_are_refused() {
    let mock = Mock::start(&[]).await;
    let odd = Vertex::new("a/b", "global").endpoint(&mock.url).claude("m?x#y").unwrap();
    ask(&like_the_sdk(odd.auth_token(TOKEN))).await.unwrap();
    let target = mock.last().target;
    assert!(target.contains("/projects/a%2Fb/") && target.ends_with("/m%3Fx%23y:streamRawPredict"));

    for (vertex, cause) in [
        (Vertex::new(" ", "global"), "project"),
        (Vertex::new("p", "127.0.0.1/"), "region"),
        (vertex(&mock).service_account("key.json"), "key file"),
    ] {
        let error = vertex.claude(HAIKU).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn requests_are_addressed_wherever_the_transport_is_set() {
    let mock = Mock::start(&[]).await;
    let builder = vertex(&mock).transport(via("cloud")).claude(HAIKU).unwrap().auth_token(TOKEN);
    for (builder, name) in [(builder.clone(), "cloud"), (builder.transport(via("model")), "model")]
    {
        ask(&like_the_sdk(builder)).await.unwrap();
        assert_eq!(mock.last().headers["x-via"], name);
        assert_eq!(mock.last().target, Seen::from_sdk("vertex").target);
    }
}
