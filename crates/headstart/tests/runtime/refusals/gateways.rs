//! Errors that must be read before anything is changed.

use headstart::ErrorKind;
use serde_json::{Value, json};

use super::server::*;
use crate::support::assert_has;

const ROUNDS: [Act; 4] = [Act::Dump(4_000); 4];

fn coded(status: u16, code: &str) -> Answer {
    (status, json!({"error": {"message": "No.", "code": code}}).to_string())
}

#[tokio::test(start_paused = true)]
async fn null_content_becomes_an_empty_text() {
    let has_null = |body: &Value| messages(body).iter().any(|it| it["content"].is_null());
    for words in ["/messages/2/content is not a string", "No."] {
        let server = Server::default();
        finishes(go(server.agent(&ROUNDS, when(has_null, refuse(400, words)))), words).await;
        assert_eq!(messages(&server.last())[1]["content"], "");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_about_one_message_is_no_full_context() {
    for answer in [
        refuse(400, "input[1].content: this array is too long; its maximum length is 0"),
        refuse(400, "messages.1.extra exceeds what is allowed"),
        refuse(404, "There is no item with id 'rs_1'."),
    ] {
        let server = Server::default();
        let rule = when(|body| has(body, "Thought"), answer.clone());
        finishes(go(server.agent(&ROUNDS, rule)), &answer).await;
        assert_eq!((server.side_requests(), messages(&server.last()).len()), (0, 9), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_limited_to_what_the_balance_covers_while_it_is_low() {
    let words = "Add credits or lower max_tokens: you asked for 65536, and can afford 30000.";
    let server = Server::default();
    let rule = when(|body| body["max_tokens"].is_null(), refuse(402, words));
    finishes(go(server.agent(&ROUNDS, rule)), words).await;
    assert_eq!(server.last()["max_tokens"], 30_000);
    assert_eq!(server.refused_rounds(), [0, 1, 2, 3, 4], "the balance may have been topped up");
}

#[tokio::test(start_paused = true)]
async fn a_safety_block_is_never_worked_around() {
    for answer in [
        refuse(400, "Invalid prompt: access to this content is limited for safety reasons."),
        refuse(400, "The image was flagged by the content filter."),
        refuse(403, "Your input was flagged by moderation: the prompt is too long a threat."),
        coded(500, "content_policy_violation"),
        refuse(400, "Violated guardrail policy"),
        refuse(400, "Prompt injection detected in the request."),
        refuse(400, "输入可能包含敏感内容。"),
        refuse(403, "The image violates our usage guidelines."),
        refuse(424, "Prompt blocked due to security configurations"),
        refuse(446, "The guardrail checks defined in the config failed."),
    ] {
        let server = Server::default();
        let rule = when(|body| images(body) > 0, answer.clone());
        let failure = go(server.agent(&[Act::Dump(9_000), Act::Photo(4)], rule)).await.unwrap_err();
        assert_eq!(
            (failure.kind(), server.refusals()),
            (ErrorKind::InvalidRequest, 1),
            "{answer:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_that_looks_like_an_outage_is_not_worked_around() {
    for answer in [
        refuse(502, "Upstream error: the image was flagged by the content filter."),
        refuse(500, "The answer is unavailable because of our content policy."),
    ] {
        let server = Server::default();
        let rule = when(|body| images(body) > 0, answer.clone());
        let failure = go(server.agent(&[Act::Dump(9_000), Act::Photo(4)], rule)).await.unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::Server, "{answer:?}");
        assert_eq!(server.side_requests(), 0, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_cannot_pass_fails_at_once() {
    for code in ["billing_not_active", "data_residency_mismatch", "organization_on_hold"] {
        let in_stream = stream(&[json!({"error": {"message": "No.", "code": code}})]);
        for answer in [coded(429, code), coded(400, code), coded(500, code), in_stream] {
            let server = Server::default();
            let failure = go(server.agent(&[], when(|_| true, answer.clone()))).await.unwrap_err();
            assert_eq!((failure.kind(), server.refusals()), (ErrorKind::Auth, 1), "{answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_promised_and_never_comes_is_asked_for_again() {
    let promise = stream(&[chunk(json!({"content": "I will run the tests."}), "tool_calls")]);
    let server = Server::default();
    let rule = when(|body| !has(body, "could not parse"), promise);
    finishes(go(server.agent(&[], rule)), "a promise").await;
    assert_eq!(server.refusals(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_needs_no_structured_outputs() {
    for words in ["This response_format type is unavailable now", "No."] {
        let rule = move |body: &Value| {
            if !body["response_format"].is_null() {
                return Some(refuse(400, words));
            }
            assert_has(messages(body)[0].to_string(), "integer");
            // The first answer does not match the schema.
            let value = if messages(body).len() > 2 { json!(7) } else { json!("seven") };
            let content = json!({"value": value}).to_string();
            Some(stream(&[chunk(json!({"content": content}), "stop")]))
        };
        assert_eq!(go(Server::default().agent(&[], rule)).answer::<u8>().await.unwrap().0, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_one_long_prompt_needed_stays_in_its_session() {
    let words = "`inputs` tokens + `max_new_tokens` must be at most 4096.";
    let server = Server::default();
    let rule = when(|it| has(it, "Long.") && it["max_tokens"] == 8_000, refuse(400, words));
    let agent = agent_on(server.model(&[], rule).max_tokens(8_000)).build().unwrap();
    finishes(agent.query("Long."), words).await;
    assert_eq!(server.last()["max_tokens"], 4_096);
    finishes(agent.query("Short."), words).await;
    assert_eq!(server.last()["max_tokens"], 8_000);
}

#[tokio::test(start_paused = true)]
async fn a_history_that_plainly_fits_is_not_clipped_for_an_error_in_unknown_words() {
    let server = Server::default();
    let model = server.model(&ROUNDS, when(|body| size(body) > 9_000, refuse(400, "No.")));
    let failure = go(agent_on(model.context_window(200_000))).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::InvalidRequest);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_quotes_a_schema_is_no_safety_block() {
    let words = "Invalid schema for function 'camera': 'safety' is not allowed.";
    let server = Server::default();
    finishes(go(server.agent(&[], when(|it| has(it, "camera"), refuse(400, words)))), words).await;
}
