//! A full context, however the server shows it.

use headstart::{ErrorKind, event::Stop};
use serde_json::{Value, json};

use super::server::*;
use crate::support::{assert_has, kinds, watch};

const ROUNDS: [Act; 24] = [Act::Dump(2_000); 24];

fn is_long(body: &Value) -> bool {
    size(body) > 20_000
}

#[tokio::test(start_paused = true)]
async fn a_stated_window_is_learned_from_one_refusal() {
    let nested =
        json!({"error": {"message": "Input of 7100 tokens is over the context size 6500"}});
    let gateway =
        json!({"error": {"message": "Upstream failed", "metadata": {"raw": nested.to_string()}}});
    let answers = [
        refuse(400, "Range of input length should be [1, 6500]"),
        refuse(400, "Prompt has 7,100 tokens, but the configured context size is 6,500 tokens"),
        refuse(400, "Input length 7100 exceeds the maximum allowed input length of 6500 tokens."),
        refuse(422, "Prompt token count of 7100 exceeds max token count of 6500."),
        refuse(500, "the conversation is too long for this deployment"),
        refuse(400, "Input of 7100 tokens exceeds the limit of 6500 (request id: 20260105abc)"),
        refuse(400, "The context length is 6500 tokens. Fallbacks: none, timeout: none"),
        refuse(429, "Request too large on tokens per min (TPM): Limit 6500, Requested 7100."),
        (413, String::new()),
        (502, gateway.to_string()),
        stream(&[nested]),
        stream(&[chunk(json!({"reasoning_content": "I"}), "length"), usage(6_499, 1)]),
    ];
    for answer in answers {
        let server = Server::default();
        let run = go(server.agent(&ROUNDS, when(is_long, answer.clone())));
        let (outcome, _) = finishes(run, &answer).await;
        assert_has(outcome.messages[0].text(), "The gist.");
        assert_eq!(server.refusals(), 1, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_context_in_unknown_words_is_found_by_trial() {
    let answers = [
        (400, String::new()),
        (
            400,
            json!({"error": "Error from inference backend: 400 status code (no body)"}).to_string(),
        ),
        refuse(400, "请求内容过长"),
        refuse(500, "no user query found"),
    ];
    for answer in answers {
        let server = Server::default();
        let run = go(server.agent(&ROUNDS, when(is_long, answer.clone())));
        let (outcome, warnings) = finishes(run, &answer).await;
        assert_has(outcome.messages[0].text(), "The gist.");
        assert_has(&warnings[0], "oldest text clipped");
        assert!(server.refusals() <= 15, "{answer:?}: {}", server.refusals());
        assert!(!has(&server.last(), "left out"), "summaries have taken over from clipping");
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_only_sound_like_a_full_context_cause_no_summary() {
    for answer in [
        refuse(500, "context deadline exceeded"),
        refuse(429, "Too many tokens, please wait before trying again."),
        refuse(400, "Current token count exceeds your organization quota"),
        refuse(503, "Input queue size exceeded."),
        refuse(500, "The concurrency limit of this token is exceeded."),
        refuse(403, "This token has exceeded its lifetime."),
        refuse(400, "Daily token limit exceeded."),
        refuse(400, "temperature exceeds maximum allowed value"),
    ] {
        let server = Server::default();
        let is_late = |body: &Value| has(body, "call_number_1") || messages(body).len() > 4;
        let (events, ended) = watch(go(server.agent(&ROUNDS, when(is_late, answer.clone())))).await;
        assert_ne!(ended.unwrap_err().kind(), ErrorKind::ContextTooLong, "{answer:?}");
        assert!(!kinds(&events).contains(&"compacted".to_owned()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_meets_its_own_low_limit_is_no_full_context() {
    let cut = stream(&[chunk(json!({"content": "Half"}), "length"), usage(9_000, 5)]);
    let model = Server::default().model(&[], when(|_| true, cut)).max_tokens(5);
    assert_eq!(go(agent_on(model)).await.unwrap_err().outcome().stop, Stop::MaxTokens);
}

#[tokio::test(start_paused = true)]
async fn with_compaction_off_nothing_is_shortened_and_the_error_says_so() {
    for (words, part) in [("The prompt is too long.", "`compaction` is off"), ("No.", "No.")] {
        let agent = Server::default().agent(&ROUNDS, when(is_long, refuse(400, words)));
        assert_has(go(agent.compaction(None)).await.unwrap_err().to_string(), part);
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_count_that_falls_short_is_one_warning() {
    for (counted, expected) in [(4_096, 1), (9_500, 0)] {
        let reply = stream(&[chunk(json!({"content": "Done."}), "stop"), usage(counted, 2)]);
        let session =
            Server::default().agent(&[], when(|_| true, reply)).build().unwrap().session();
        let (_, mut warnings) = finishes(session.send("word ".repeat(9_000)), counted).await;
        warnings.extend(finishes(session.send("More."), counted).await.1);
        assert_eq!(warnings.len(), expected);
        warnings.iter().for_each(|warning| assert_has(warning, "OLLAMA_CONTEXT_LENGTH"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_reply_that_was_not_counted_is_no_full_context() {
    let cut = stream(&[chunk(json!({"content": "word ".repeat(500)}), "length"), usage(9_000, 0)]);
    let agent = Server::default().agent(&[], when(|_| true, cut));
    assert_eq!(go(agent).await.unwrap_err().outcome().stop, Stop::MaxTokens);
}

#[tokio::test(start_paused = true)]
async fn a_number_that_is_not_the_window_causes_no_more_summaries() {
    let summaries = async |words: &str| {
        let server = Server::default();
        let rule = when(|body| size(body) > 60_000, refuse(400, words));
        let model = server.model(&[Act::Dump(2_000); 60], rule).max_tokens(4_096);
        finishes(go(agent_on(model)), words).await;
        server.side_requests()
    };
    let expected = summaries("The context length is exceeded.").await;
    for words in [
        "The context length of 20000 has no room for 4096 more tokens.",
        "The context length is exceeded on localhost:3000",
    ] {
        assert_eq!(summaries(words).await, expected, "{words}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_is_over_the_rate_limit_too_is_written_in_parts() {
    let words = "Request too large on tokens per min (TPM): Limit 5000, Requested 15000.";
    let is_over = |body: &Value| size(body) > if tools(body).is_empty() { 6_000 } else { 20_000 };
    let run = go(Server::default().agent(&ROUNDS[..12], when(is_over, refuse(429, words))));
    let (outcome, _) = finishes(run, words).await;
    assert_has(outcome.messages[0].text(), "The gist.");
    assert!(outcome.timeline.ended.is_zero(), "no wait can help");
}
