use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use aws_credential_types::{
    Credentials, credential_fn::provide_credentials_fn, provider::error::CredentialsError,
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use aws_smithy_types::date_time::{DateTime, Format};
use headstart::{ErrorKind, model::Anthropic};
use headstart_cloud::Bedrock;

use crate::support::*;

fn bedrock(mock: &Mock) -> Bedrock {
    Bedrock::new("eu-west-1").endpoint(&mock.url)
}

fn sonnet(bedrock: Bedrock) -> Anthropic {
    like_the_sdk(bedrock.claude("anthropic.claude-sonnet-5-5").unwrap())
}

fn keys(token: &str, expiry: Option<SystemTime>) -> Credentials {
    Credentials::new("DUMMYACCESSKEY", "dummy-secret-key", Some(token.into()), expiry, "test")
}

/// A model whose provider gives a new session token each time.
fn rotating(mock: &Mock, lifetime: Duration) -> Anthropic {
    let count = AtomicUsize::new(0);
    sonnet(bedrock(mock).credentials(provide_credentials_fn(move || {
        let token = format!("dummy-session-{}", count.fetch_add(1, SeqCst));
        async move { Ok(keys(&token, Some(SystemTime::now() + lifetime))) }
    })))
}

fn session_tokens(mock: &Mock) -> Vec<String> {
    mock.seen().iter().map(|seen| seen.headers["x-amz-security-token"].clone()).collect()
}

/// Checks a signature as the server would: from the request as it arrived.
fn is_signed(seen: &Seen) -> bool {
    let authorization = &seen.headers["authorization"];
    let names = authorization.split("SignedHeaders=").nth(1).unwrap().split(',').next().unwrap();
    let headers = names.split(';').map(|name| (name, seen.headers[name].as_str()));
    let url = format!("http://{}{}", seen.headers["host"], seen.target);
    let body = SignableBody::Bytes(seen.body.as_bytes());
    let date = &seen.headers["x-amz-date"];
    let [y, mo, d, h, mi, s] = [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|part| &date[part]);
    let time =
        DateTime::from_str(&format!("{y}-{mo}-{d}T{h}:{mi}:{s}Z"), Format::DateTime).unwrap();
    let identity = keys(&seen.headers["x-amz-security-token"], None).into();
    let params = v4::SigningParams::builder()
        .identity(&identity)
        .region("eu-west-1")
        .name("bedrock-mantle")
        .time(time.try_into().unwrap())
        .settings(SigningSettings::default());
    let request = SignableRequest::new("POST", url, headers, body).unwrap();
    let (instructions, _) = sign(request, &params.build().unwrap().into()).unwrap().into_parts();
    instructions.headers().any(|header| header == ("authorization", authorization))
}

#[tokio::test]
async fn a_key_is_sent_as_the_sdk_sends_it() {
    let mock = Mock::start(&[]).await;
    assert_eq!(ask(&sonnet(bedrock(&mock).api_key(KEY))).await.unwrap(), "Hello");
    mock.last().assert_same_as_sdk("bedrock_api_key");
    assert_default_url(Bedrock::new("eu-west-1").api_key(KEY).claude("m").unwrap(), "bedrock");
}

#[tokio::test]
async fn a_request_passes_the_same_check_of_its_signature_as_the_sdks() {
    let mock = Mock::start(&[]).await;
    ask(&sonnet(bedrock(&mock).credentials(keys("dummy-session-token", None)))).await.unwrap();
    let (mut ours, sdk) = (mock.last(), Seen::from_sdk("bedrock_signed"));
    assert!(is_signed(&sdk) && is_signed(&ours));
    assert!(!is_signed(&Seen { body: "{}".into(), ..ours.clone() }));

    for varying in ["authorization", "x-amz-date"] {
        ours.headers.insert(varying.into(), sdk.headers[varying].clone());
    }
    ours.assert_same_as_sdk("bedrock_signed");
}

#[tokio::test]
async fn an_inference_profile_goes_to_the_runtime_endpoint() {
    let (mock, profile) = (Mock::start(&[]).await, "global.anthropic.claude-sonnet-5-5");
    let model = Bedrock::new("eu-west-1").api_key(KEY).claude(profile).unwrap().build().unwrap();
    let url = "https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1/messages";
    assert!(format!("{model:?}").contains(url), "{model:?}");

    let signed = bedrock(&mock).credentials(keys("dummy-session-token", None));
    ask(&like_the_sdk(signed.claude(profile).unwrap())).await.unwrap();
    assert!(mock.last().headers["authorization"].contains("/eu-west-1/bedrock/aws4_request"));
}

#[tokio::test]
async fn credentials_are_kept_until_they_are_rejected_or_about_to_expire() {
    let mock = Mock::start(&[(403, "The security token has expired")]).await;
    let model = rotating(&mock, Duration::from_secs(3_600));
    ask(&model).await.unwrap();
    ask(&model).await.unwrap();
    assert_eq!(session_tokens(&mock), ["dummy-session-0", "dummy-session-1", "dummy-session-1"]);
    assert!(mock.seen().iter().all(is_signed));

    let mock = Mock::start(&[]).await;
    let model = rotating(&mock, Duration::from_secs(30));
    ask(&model).await.unwrap();
    ask(&model).await.unwrap();
    assert_eq!(session_tokens(&mock), ["dummy-session-0", "dummy-session-1"]);
}

#[tokio::test]
async fn a_refusal_of_unchanged_credentials_is_final_and_does_not_show_them() {
    let body = r#"{"message": "expected x-amz-security-token:dummy-session-token"}"#;
    let mock = Mock::start(&[(403, body)]).await;
    let model = sonnet(bedrock(&mock).credentials(keys("dummy-session-token", None)));
    let error = ask(&model).await.unwrap_err();
    assert_eq!(format!("{error:?}"), "Auth: HTTP 403: expected x-amz-security-token:[hidden]");
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn missing_or_malformed_credentials_are_named() {
    let mock = Mock::start(&[]).await;
    assert_eq!(bedrock(&mock).claude("m").unwrap_err().kind(), ErrorKind::Config);
    assert!(Bedrock::new("us east").api_key(KEY).claude("m").is_err());

    let none = provide_credentials_fn(|| async { Err(CredentialsError::not_loaded("no profile")) });
    let error = ask(&sonnet(bedrock(&mock).credentials(none))).await.unwrap_err();
    assert!(error.to_string().ends_with("no profile") && !error.is_retryable(), "{error}");

    let error = ask(&sonnet(bedrock(&mock).credentials(keys("dummy\n", None)))).await.unwrap_err();
    assert!(error.to_string().contains("session token is malformed"), "{error}");
    assert!(mock.seen().is_empty());
}

#[tokio::test]
async fn requests_are_signed_wherever_the_transport_is_set() {
    let mock = Mock::start(&[]).await;
    let bedrock = bedrock(&mock).credentials(keys("dummy-session", None)).transport(via("cloud"));
    let builder = bedrock.claude("anthropic.claude-sonnet-5-5").unwrap();
    for (builder, name) in [(builder.clone(), "cloud"), (builder.transport(via("model")), "model")]
    {
        ask(&like_the_sdk(builder)).await.unwrap();
        assert_eq!(mock.last().headers["x-via"], name);
        assert!(is_signed(&mock.last()));
    }
}
