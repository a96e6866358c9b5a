//! Framing, chunking and limits of the event stream.

use headstart::{ErrorKind, model::ModelEvent};

use crate::{anthropic::*, support::Response};

#[tokio::test]
async fn framing_does_not_change_the_message() {
    let plain = says("東京 🦀");
    let bodies = [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace("data: ", "data:"),
        plain.replace("event: ", ": one\n\n: two\nevent: "),
        plain.replace("event: ", "ignored: "),
        plain.replace("data: {", "data: {\ndata: "),
        plain.trim_end().to_owned(),
        format!("{plain}data: [DONE]\n\n"),
        format!("event: ping\ndata: pong\n\ndata: {{\"type\":\"new\",\"delta\":1}}\n\n{plain}"),
    ];
    for body in bodies {
        for size in [1, usize::MAX] {
            let reply = read(Response::status(200).chunks(&body, size)).await;
            assert_eq!(reply.expect(&body).message.text(), "東京 🦀", "{body}");
        }
    }
}

#[tokio::test]
async fn a_large_event_in_small_chunks_is_whole() {
    let words = "x".repeat(8 << 20);
    let body = says("WORDS").replace("WORDS", &words);
    let reply = read(Response::status(200).chunks(body, 1024)).await.unwrap();
    assert!(reply.message.text() == words);
}

#[tokio::test]
async fn an_input_of_one_character_a_delta_is_whole() {
    let pieces = input(0, "x").repeat(200_000);
    let body = message(&[call(0), input(0, r#"{"a":""#), pieces, input(0, r#""}"#)], "tool_use");
    let reply = read(Response::ok(body)).await.unwrap();
    assert_eq!(reply.message.calls().next().unwrap().input.as_str().len(), 200_008);
}

#[tokio::test]
async fn an_event_that_never_ends_hits_a_limit() {
    let error = read(Response::ok(begin() + "data: ").forever([b'x'; 1 << 16])).await.unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Limit, "an event is over 32 MiB"));
}

#[tokio::test]
async fn deep_nesting_is_an_error_wherever_it_is() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(10_000), "]".repeat(10_000));
    let in_start = call(0).replace("{}", &deep) + &stop(0);
    for events in [call(0) + &input(0, &deep), in_start] {
        let error = read(Response::ok(message(&[events], "tool_use"))).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    }
}

#[tokio::test]
async fn events_before_a_bad_one_in_its_chunk_come_first() {
    let bad: [(&[u8], _); 2] = [
        (b"data: \xff\n\n", "not valid UTF-8"),
        (b"event: content_block_delta\ndata: {\"type\":\n\n", "malformed event"),
    ];
    for (bad, cause) in bad {
        let good = begin() + &call(0) + &input(0, r#"{"a":1}"#);
        let items =
            items(Response::ok([good.as_bytes(), bad, end("tool_use").as_bytes()].concat()));
        let [.., Ok(before), Err(error)] = &items.await[..] else { panic!("no error") };
        assert_eq!(*before, ModelEvent::CallInput(0, r#"{"a":1}"#.into()));
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_good_status_with_a_bad_body_names_the_cause() {
    let overloaded = r#"{"type":"error","error":{"type":"overloaded_error","message":"Busy"}}"#;
    let whole = says("Hello");
    let cases = [
        (Response::ok(overloaded), ErrorKind::Server, "overloaded_error: Busy"),
        (Response::ok("<html>\n\n<h1>Sign in</h1>"), ErrorKind::Protocol, "HTML page"),
        (Response::ok("<html>").forever("<p>More</p>\n\n".repeat(99)), ErrorKind::Protocol, "HTML"),
        (Response::ok(r#"{"type":"message"}"#), ErrorKind::Protocol, "not an event stream"),
        (Response::ok("It works"), ErrorKind::Protocol, "It works"),
        (Response::ok(""), ErrorKind::Connection, "no `message_start`"),
        (Response::ok(begin() + &text(0, "Hi")), ErrorKind::Connection, "no `message_stop`"),
        (
            Response::ok(&whole[..whole.find("end_turn").unwrap()]),
            ErrorKind::Connection,
            "no `message_stop`",
        ),
        (Response::ok(begin()).disconnect(), ErrorKind::Connection, "connection was lost"),
    ];
    for (response, kind, cause) in cases {
        let error = read(response).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{cause}: {error:?}");
    }
}
