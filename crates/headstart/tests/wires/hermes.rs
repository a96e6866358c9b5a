//! Hermes text, as it streams.

use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use headstart::{
    Error, ErrorKind,
    message::{Block, Thinking},
    model::{
        CallStart, Hermes, Model, ModelEvent, ModelInfo, Reply, ReplyStream, Request, StopReason,
        ToolChoice,
    },
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::openai::outline;

/// A text model that plays the same events each time, and keeps its last request.
#[derive(Clone, Default)]
pub(crate) struct Writer {
    events: Vec<ModelEvent>,
    pub(crate) asked: Arc<Mutex<Option<Request>>>,
}

impl Writer {
    /// Writes `text` in pieces of `size` characters, and ends if there is a `stop`.
    pub(crate) fn new(text: &str, size: usize, stop: Option<StopReason>) -> Self {
        let chars: Vec<char> = text.chars().collect();
        let pieces = chars.chunks(size).map(|piece| ModelEvent::Text(0, piece.iter().collect()));
        Self { events: pieces.chain(stop.map(ModelEvent::End)).collect(), ..Self::default() }
    }
}

impl Model for Writer {
    fn name(&self) -> &str {
        "writer"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        *self.asked.lock().unwrap() = Some(request);
        Box::pin(stream::iter(self.events.clone()).map(Ok))
    }
}

async fn read(writer: Writer, request: Request) -> Result<Vec<String>, Error> {
    Ok(outline(&Reply::read(Hermes::new(writer).stream(request)).await?))
}

async fn check_ending(text: &str, stop: StopReason, expected: &[&str]) {
    for size in [1, 2, 3, 7, usize::MAX] {
        let found = read(Writer::new(text, size, Some(stop.clone())), Request::default()).await;
        assert_eq!(found.unwrap(), expected, "{text:?} in pieces of {size}");
    }
}

async fn check(text: &str, expected: &[&str]) {
    check_ending(text, StopReason::Done, expected).await;
}

fn tag(body: &str) -> String {
    format!("<tool_call>\n{body}\n</tool_call>\n")
}

const A: &str = r#"{"name": "a", "arguments": {"x":1}}"#;
const B: &str = r#"{"name": "b", "arguments": {}}"#;

#[tokio::test]
async fn calls_follow_prose_and_each_other() {
    let text = format!("晴れ 🌞\n{}{}Done.", tag(A), tag(B));
    check(&text, &["text 晴れ 🌞\n", r#"a {"x":1}"#, "b {}", "text Done."]).await;
}

#[tokio::test]
async fn arguments_come_in_any_of_their_forms() {
    for (object, call) in [
        (r#"{"arguments": {"name":"z","a":2}, "name": "a"}"#, r#"a {"name":"z","a":2}"#),
        (r#"{"name": "a", "arguments": "{\"x\":\"é\"}"}"#, r#"a {"x":"é"}"#),
        (r#"{"name": "a", "parameters": {"x":1}}"#, r#"a {"x":1}"#),
        (
            r#"{"name":"a","arguments":{"n":12345678901234567890}}"#,
            r#"a {"n":12345678901234567890}"#,
        ),
        (r#"{"name": "a"}"#, "a {}"),
        (r#"{"name": "a", "arguments": null}"#, "a {}"),
        (r#"{"name": "a", "arguments": ""}"#, "a {}"),
    ] {
        check(&tag(object), &[call]).await;
    }
}

#[tokio::test]
async fn a_call_is_whole_at_its_last_brace_and_not_before() {
    let text = format!("<tool_call>\n{A}");
    for (written, expected) in [(&text[..], r#"{"x":1}"#), (&text[..text.len() - 1], "")] {
        let events = Hermes::new(Writer::new(written, 1, None)).stream(Request::default());
        let (mut names, mut input) = (Vec::new(), String::new());
        for event in events.collect::<Vec<_>>().await {
            match event.unwrap() {
                ModelEvent::CallStart(_, start) => names.push(start.name),
                ModelEvent::CallInput(_, piece) => input.push_str(&piece),
                _ => {}
            }
        }
        assert_eq!((names, input.as_str()), (vec!["a".to_owned()], expected));
    }
}

#[tokio::test]
async fn a_tag_inside_a_string_closes_nothing() {
    let input = r#"{"x":"\"</tool_call>\n<tool_call>{\"name\":\"b\"}</tool_call><think>\\"}"#;
    check(&tag(&format!(r#"{{"name":"a","arguments":{input}}}"#)), &[&format!("a {input}")]).await;
}

#[tokio::test]
async fn a_call_inside_think_is_ignored() {
    let thought = format!("Maybe <tool_call>{A}</tool_call>?");
    let text = format!("<think>\n{thought}</think>\n\n{}", tag(B));
    check(&text, &[&format!("thinking {thought}"), "b {}"]).await;
    check("<think>\n\n</think>\n\nHi", &["text Hi"]).await;
    check_ending(&format!("<think>{}", tag(A)), StopReason::MaxTokens, &[]).await;
}

#[tokio::test]
async fn each_element_of_an_array_is_a_call() {
    check(&tag(&format!("[{A}, {B}]")), &[r#"a {"x":1}"#, "b {}"]).await;
    check(&tag(&format!("{A}\n{B}")), &[r#"a {"x":1}"#, "b {}"]).await;
    check(&tag(&format!(r#"[{{"name":"a",}}, {B}]"#)), &["invalid a", "b {}"]).await;
    check(&(tag("[]") + "No need."), &["text No need."]).await;
}

#[tokio::test]
async fn a_whole_object_needs_no_closing_tag() {
    check(&format!("<tool_call>{B}"), &["b {}"]).await;
    check(&format!("<tool_call>{B}\n</tool_"), &["b {}"]).await;
    check(&format!("<tool_call>{B}<tool_call>{B}\nSo."), &["b {}", "b {}", "text So."]).await;
    check(&tag(&format!("{B}}}")), &["b {}"]).await;
}

#[tokio::test]
async fn an_object_that_never_closes_is_cut() {
    for stop in [StopReason::Done, StopReason::MaxTokens] {
        for end in 13..A.len() {
            check_ending(&format!("<tool_call>{}", &A[..end]), stop.clone(), &["cut a"]).await;
        }
        let nameless = r#"<tool_call>{"arguments": {}"#;
        check_ending(nameless, stop, &["cut tool_name_missing"]).await;
    }
    check_ending("<tool_call>\n", StopReason::MaxTokens, &["cut tool_name_missing"]).await;
}

#[tokio::test]
async fn a_malformed_call_is_invalid_and_spares_the_next() {
    for (object, name) in [
        (r#"{"name": "a", "arguments": {"x": 1}"#, "a"),
        (r#"{"name": "a", "arguments": {"x": 1,}}"#, "a"),
        (r#"{"name": "a", "arguments": {"x": "no end}}"#, "a"),
        (r#"{"name": "a", "arguments": {"x": "ends in \"}}"#, "a"),
        (r#"{"name": "a", "arguments": {"x": "say "hi"}}"#, "a"),
        (r#"{"name": "a", "arguments": {"x": [1}} and so on"#, "a"),
        (r#"{"name": "a", "arguments": {}]"#, "a"),
        (r#"{"name": "a", "arguments": [1]}"#, "a"),
        (r#"{"name": "a", "arguments": "{\"x\": 1"}"#, "a"),
        (r#"{"name": "a", "arguments": "{}{}"}"#, "a"),
        (r#"{"name": "a", "arguments": {}, "arguments": {}}"#, "a"),
        (r#"{"name": "a", "x": 1}"#, "a"),
        ("{'name': 'a'}", "tool_name_missing"),
        ("a(x=1)", "tool_name_missing"),
        ("<function=a></function>", "tool_name_missing"),
    ] {
        let invalid = format!("invalid {name}");
        for gap in ["", "\n"] {
            let first = format!("<tool_call>{gap}{object}{gap}</tool_call>");
            check(&first, &[&invalid]).await;
            check(&format!("{first}{gap}<tool_call>{B}</tool_call>"), &[&invalid, "b {}"]).await;
        }
    }
    check(&format!(r#"<tool_call>{{"name": "a",{}"#, tag(B)), &["invalid a", "b {}"]).await;
}

#[tokio::test]
async fn what_only_looks_like_a_tag_is_text() {
    let text = "a < b, <tool_cal>, <<thin, <tool_calls> and <tool_";
    check(text, &[&format!("text {text}")]).await;
    check("Use <tool_call> tags.", &["text Use ", "text tags."]).await;
    check("One</tool_call> two </think>", &["text One two "]).await;
}

#[tokio::test]
async fn a_result_that_the_model_makes_up_ends_the_reply() {
    let text = format!("{}<tool_response>sunny</tool_response>It is sunny.{}", tag(B), tag(A));
    check_ending(&text, StopReason::MaxTokens, &["b {}"]).await;

    let endless = Hermes::new(Writer::new(&text, 3, None));
    let reply = Reply::read(endless.stream(Request::default())).await.unwrap();
    assert_eq!(reply.stop, StopReason::Done);
}

#[tokio::test]
async fn a_made_up_result_does_not_end_a_reply_that_has_more_to_give() {
    let mut late_input = Writer::new("<tool_response>sunny", 3, None);
    late_input.events.insert(0, ModelEvent::CallStart(1, CallStart::new("id", "a")));
    let input = ModelEvent::CallInput(1, r#"{"x":1}"#.into());
    late_input.events.extend([input, ModelEvent::End(StopReason::Done)]);
    assert_eq!(read(late_input, Request::default()).await.unwrap(), [r#"a {"x":1}"#]);

    let text = tag(B) + "<tool_response>sunny</tool_response>Hi";
    let mut no_calls = Request::default();
    no_calls.tool_choice = ToolChoice::None;
    let found = read(Writer::new(&text, 3, Some(StopReason::Done)), no_calls).await;
    assert_eq!(found.unwrap(), ["text Hi"]);
}

#[tokio::test]
async fn calls_beyond_what_the_request_allows_are_dropped() {
    let writer = Writer::new(&format!("Hi{}{}", tag(B), tag(A)), 3, Some(StopReason::Done));
    let (mut single, mut none) = (Request::default(), Request::default());
    single.single_call = true;
    none.tool_choice = ToolChoice::None;
    assert_eq!(read(writer.clone(), single).await.unwrap(), ["text Hi", "b {}"]);
    assert_eq!(read(writer, none).await.unwrap(), ["text Hi"]);
}

#[tokio::test]
async fn the_inner_models_own_blocks_keep_their_order() {
    let events = vec![
        ModelEvent::Thinking(0, "Hm".into()),
        ModelEvent::Block(0, Block::Thinking(Thinking::new("Hm"))),
        ModelEvent::Text(1, tag(B)),
        ModelEvent::Block(1, Block::text(tag(B))),
        ModelEvent::Block(2, Block::text(format!("Then{}", tag(A)))),
        ModelEvent::End(StopReason::Done),
    ];
    let found = read(Writer { events, ..Writer::default() }, Request::default()).await.unwrap();
    assert_eq!(found, ["thinking Hm", "b {}", "text Then", r#"a {"x":1}"#]);
}

#[tokio::test]
async fn long_input_is_read_and_endless_input_is_refused() {
    let input = format!(r#"{{"x":"{}"}}"#, "</tool_call><".repeat(16_000));
    let text = tag(&format!(r#"{{"name":"a","arguments":{input}}}"#));
    let found = read(Writer::new(&text, 1, Some(StopReason::Done)), Request::default()).await;
    assert_eq!(found.unwrap(), [format!("a {input}")]);

    for body in ["x".repeat(17 << 20), format!(r#"{{"a":{}"#, "[".repeat(10_000))] {
        let events = vec![ModelEvent::Text(0, format!("<tool_call>{body}"))];
        let found = read(Writer { events, ..Writer::default() }, Request::default()).await;
        assert_eq!(found.unwrap_err().kind(), ErrorKind::Limit);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2_000)
    })]

    #[test]
    fn any_text_reads_the_same_in_any_pieces_and_leaks_no_tag(
        parts in prop::collection::vec(prop::sample::select(&[
            "<tool_call>", "<tool_call>{", "</tool_call>", "<think>", "</think>", "<tool_response>",
            A, "{", "}", "[", "]", "\"", "\\", ",", ":", "\n", "é", "<", "<tool", "\"name\":\"n\",",
        ][..]), 0..24),
        size in 1..9_usize,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let [whole, cut] = [usize::MAX, size].map(|size| {
            let writer = Writer::new(&parts.concat(), size, Some(StopReason::Done));
            runtime.block_on(read(writer, Request::default())).unwrap()
        });
        prop_assert!(!whole.iter().any(|b| b.starts_with("text") && b.contains("tool_call>")));
        prop_assert_eq!(whole, cut);
    }
}

#[tokio::test]
async fn a_reply_can_begin_inside_its_reasoning() {
    let read = async |writer| {
        let model = Hermes::new(writer).with_open_think(true);
        outline(&Reply::read(model.stream(Request::default())).await.unwrap())
    };
    for opening in ["", "\n<think>\n"] {
        let text = format!("{opening}Or {}</think>{}", tag(A), tag(B));
        let found = read(Writer::new(&text, 1, Some(StopReason::Done))).await;
        assert_eq!(found, [format!("thinking Or {}", tag(A)), "b {}".into()]);
    }
    let mut split_by_server = Writer::new(&tag(B), 1, Some(StopReason::Done));
    split_by_server.events.insert(0, ModelEvent::Thinking(1, "Hm.".into()));
    assert_eq!(read(split_by_server).await, ["b {}"]);
}

#[tokio::test]
async fn a_call_in_reasoning_with_no_opening_tag_is_never_part_of_a_clean_reply() {
    let text = format!("Or {}No.\n</think>\n{}", tag(A), tag(B));
    for size in [1, 5, usize::MAX] {
        let model = Hermes::new(Writer::new(&text, size, Some(StopReason::Done)));
        let first = Reply::read(model.stream(Request::default())).await.unwrap();
        assert_eq!(first.stop, StopReason::Withdrawn);
        let second = Reply::read(model.stream(Request::default())).await.unwrap();
        assert_eq!(outline(&second), [format!("thinking Or {}No.\n", tag(A)), "b {}".into()]);
    }
    check("Hm.\n</think>\nYes.", &["thinking Hm.\n", "text Yes."]).await;
    let quoted = tag(r#"{"name": "a", "arguments": {"x":"</think>"}}"#);
    check(&format!("{}{quoted}", tag(B)), &["b {}", r#"a {"x":"</think>"}"#]).await;
}

#[tokio::test]
async fn arguments_before_the_name_are_progress() {
    let writer = Writer::new(r#"<tool_call>{"arguments": {"x": 1"#, 16, None);
    let events: Vec<_> = Hermes::new(writer).stream(Request::default()).collect().await;
    assert!(matches!(events[..], [Ok(ModelEvent::Working), Ok(ModelEvent::Working)]), "{events:?}");
}

#[tokio::test]
async fn text_that_is_left_out_counts_towards_the_limit() {
    let mut writer = Writer::new(&(tag(A) + "<tool_call>{bad} debris"), 99, None);
    writer.events.push(ModelEvent::Text(0, "x".repeat(64 << 20)));
    assert_eq!(read(writer, Request::default()).await.unwrap_err().kind(), ErrorKind::Limit);
}

#[tokio::test]
async fn a_misshapen_call_is_over_when_the_next_begins() {
    let text = tag(r#"{"name": "a", "arguments": [1]}"#) + &tag(B);
    check_ending(&text, StopReason::MaxTokens, &["invalid a", "b {}"]).await;
}
