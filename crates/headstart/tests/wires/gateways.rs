//! What gateways and compatible servers put in a reply, and what they want back.

use headstart::{
    Error, ErrorKind,
    message::{Block, CallStatus, Message, Role, Tokens, ToolResult},
    model::{Effort, Hermes, Model, OpenAi, Reply, Request, RequestKind, Responses, StopReason},
};
use serde_json::{Value, json};

use crate::{
    anthropic,
    openai::{self, delta, finish, outline},
    responses::{self, completed, done, event, go},
    support::{Response, Server},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wire {
    Chat,
    Messages,
    Responses,
}

const WIRES: [Wire; 3] = [Wire::Chat, Wire::Messages, Wire::Responses];

impl Wire {
    /// The reply that a response gives, and the body of the request.
    async fn exchange(self, request: Request, response: Response) -> (Result<Reply, Error>, Value) {
        let server = Server::start([response]).await;
        let stream = match self {
            Self::Chat => openai::builder(&server).build().unwrap().stream(request),
            Self::Messages => anthropic::builder(&server).build().unwrap().stream(request),
            Self::Responses => responses::builder(&server).build().unwrap().stream(request),
        };
        (Reply::read(stream).await, server.last().json())
    }

    async fn read(self, body: &str) -> Reply {
        self.exchange(go(), Response::ok(body)).await.0.unwrap()
    }

    /// The body that sends a history back.
    async fn send(self, history: &[Message]) -> Value {
        self.exchange(Request::new(history.to_vec()), Response::ok("")).await.1
    }

    /// A reply with text in these pieces, and then a call for each id.
    fn reply(self, pieces: &[&str], ids: &[&str]) -> String {
        let text = pieces.iter().map(|piece| match self {
            Self::Chat => delta(json!({ "content": piece })),
            Self::Messages => anthropic::delta(0, "text_delta", "text", piece),
            Self::Responses => event("output_text.delta", json!({ "delta": piece })),
        });
        let calls = (1..).zip(ids).map(|(index, id)| match self {
            Self::Chat => chat_call(json!({ "index": index, "id": id })),
            Self::Messages => {
                let block = json!({ "type": "tool_use", "id": id, "name": "get" });
                anthropic::start(index, block)
            }
            Self::Responses => done(index as u32, responses::call(id, "{}")),
        });
        let content: String = text.chain(calls).collect();
        match self {
            Self::Chat => content + &finish("stop"),
            Self::Messages => anthropic::message(&[content], "end_turn"),
            Self::Responses => content + &completed(),
        }
    }
}

fn chat_call(mut fragment: Value) -> String {
    fragment["function"] = json!({ "name": "get", "arguments": "{}" });
    delta(json!({ "tool_calls": [fragment] }))
}

/// A prompt, the reply, and a result for each of its calls.
fn answered(reply: &Reply) -> [Message; 3] {
    let results =
        reply.message.calls().map(|call| ToolResult::new(&call.id, CallStatus::Finished, "ok"));
    [
        Message::user("Go."),
        reply.message.clone(),
        Message::new(Role::User, results.map(Block::Result)),
    ]
}

fn count(body: &Value, id: &str) -> usize {
    body.to_string().matches(&json!(id).to_string()).count()
}

#[tokio::test]
async fn a_server_gets_its_own_ids_back_and_other_wires_get_legal_ones() {
    let long = |number| format!("functions.mcp__server__a_tool_with_a_long_name:{number}");
    let ids = ["functions.get:0", &long(1), &long(2)];
    for wire in WIRES {
        let history = answered(&wire.read(&wire.reply(&[], &ids)).await);
        for target in WIRES {
            let body = target.send(&history).await;
            for (id, call) in ids.iter().zip(history[1].calls()) {
                let counts = (count(&body, id), count(&body, &call.id));
                assert_eq!(counts, if target == wire { (2, 0) } else { (0, 2) }, "{body}");
            }
        }
    }
}

#[tokio::test]
async fn an_id_that_is_used_twice_goes_back_once() {
    let reply = Wire::Chat.read(&Wire::Chat.reply(&[], &["get:0", "get:0"])).await;
    assert_eq!(count(&Wire::Chat.send(&answered(&reply)).await, "get:0"), 2);
}

#[tokio::test]
async fn results_follow_their_calls_when_a_history_drops_vendor_data() {
    let mut history = answered(&Wire::Chat.read(&Wire::Chat.reply(&[], &["get:0"])).await);
    assert_eq!(count(&Wire::Chat.send(&history).await, "get:0"), 2);
    let bare = history[1].calls().map(|call| Block::Call(call.clone().with_vendor(None)));
    history[1] = Message::new(Role::Assistant, bare.collect::<Vec<_>>());
    assert_eq!(count(&Wire::Chat.send(&history).await, "get_0"), 2);
}

#[tokio::test]
async fn unknown_members_go_back_whole() {
    let block = |text: &str, signature: Option<&str>| {
        let block = json!({ "type": "thinking", "thinking": text, "signature": signature });
        delta(json!({ "thinking_blocks": [block], "token_id": 7 }))
    };
    let cited = |url: &str| delta(json!({ "annotations": [{ "type": "link", "url": url }] }));
    let body = [
        block("H", None),
        block("m.", None),
        block("Hm.", Some("s")),
        delta(json!({ "reasoning_opaque": "o" })),
        cited("a"),
        cited("b"),
        chat_call(json!({ "id": 7, "index": "0", "novelty": { "a": 1 } })),
        finish("tool_calls"),
    ];
    let history = answered(&Wire::Chat.read(&body.concat()).await);
    let function = json!({ "name": "get", "arguments": "{}" });
    let expected = json!({
        "role": "assistant",
        "content": null,
        "thinking_blocks": [{ "type": "thinking", "thinking": "Hm.", "signature": "s" }],
        "reasoning_opaque": "o",
        "annotations": [{ "type": "link", "url": "a" }, { "type": "link", "url": "b" }],
        "tool_calls": [{ "id": "7", "type": "function", "function": function, "novelty": { "a": 1 } }],
    });
    assert_eq!(Wire::Chat.send(&history).await["messages"][1], expected);
    assert_eq!(count(&Wire::Messages.send(&history).await, "link"), 0);
}

#[tokio::test]
async fn only_a_leading_think_block_is_reasoning() {
    for (text, expected) in [
        ("\n<think>a < b</think>\n\nSo <think>", &["thinking a < b", "text So <think>"][..]),
        ("<think>Never closed </th", &["thinking Never closed </th"]),
        ("<thinker>", &["text <thinker>"]),
        ("<thi", &["text <thi"]),
        ("Use <think>x</think>.", &["text Use <think>x</think>."]),
    ] {
        let letters: Vec<&str> = text.split_inclusive(|_| true).collect();
        for (wire, pieces) in
            WIRES.into_iter().flat_map(|it| [(it, letters.clone()), (it, vec![text])])
        {
            let reply = wire.read(&wire.reply(&pieces, &["c"])).await;
            assert_eq!(outline(&reply), [expected, &["get {}"]].concat(), "{wire:?}");
        }
    }
}

#[tokio::test]
async fn a_think_block_goes_back_with_its_calls() {
    for (ids, content) in [(&["c"][..], "<think>Hm.</think>\n\nSo."), (&[], "So.")] {
        let reply = Wire::Chat.read(&Wire::Chat.reply(&["<think>Hm.</think> So."], ids)).await;
        assert_eq!(Wire::Chat.send(&answered(&reply)).await["messages"][1]["content"], content);
    }
}

#[tokio::test]
async fn hermes_finds_the_answer_after_reasoning_that_the_wire_has_taken_out() {
    let body = Wire::Chat.reply(&["<think>Hm.</think>So."], &[]);
    let server = Server::start([Response::ok(body)]).await;
    let model = Hermes::new(openai::builder(&server).build().unwrap()).with_open_think(true);
    assert_eq!(Reply::read(model.stream(go())).await.unwrap().message.text(), "So.");
}

#[tokio::test]
async fn an_unknown_stop_reason_is_read_by_its_words() {
    for (reason, expected) in [
        ("abort", Err(ErrorKind::Server)),
        ("network_error", Err(ErrorKind::Server)),
        ("rate_limit", Err(ErrorKind::RateLimited)),
        ("sensitive", Ok(StopReason::Refusal)),
        ("PROHIBITED_CONTENT", Ok(StopReason::Refusal)),
        ("model_context_window_exceeded", Ok(StopReason::ContextFull)),
        ("repetition", Ok(StopReason::Other("repetition".into()))),
    ] {
        let response = json!({ "response": { "incomplete_details": { "reason": reason } } });
        let bodies =
            [finish(reason), anthropic::message(&[], reason), event("incomplete", response)];
        for (wire, body) in WIRES.into_iter().zip(bodies) {
            let reply = wire.exchange(go(), Response::ok(body)).await.0;
            assert!(reply.as_ref().err().is_none_or(Error::is_retryable), "{reply:?}");
            assert_eq!(reply.map(|it| it.stop).map_err(|it| it.kind()), expected, "{wire:?}");
        }
    }
}

#[tokio::test]
async fn a_reply_with_its_stop_reason_outlasts_its_connection() {
    for wire in [Wire::Chat, Wire::Messages] {
        let body = wire.reply(&["Hi."], &[]);
        let body = body.split("event: message_stop").next().unwrap();
        let reply = wire.exchange(go(), Response::ok(body).disconnect()).await.0.unwrap();
        assert_eq!((reply.message.text().as_str(), reply.stop), ("Hi.", StopReason::Done));
    }
}

#[tokio::test]
async fn usage_counts_wherever_it_stands() {
    let usage = json!({ "prompt_tokens": 50, "completion_tokens": 7, "cached_tokens": 20 });
    let in_choice = json!({ "choices": [{ "finish_reason": "stop", "usage": usage }] });
    let zeros = json!({ "usage": { "prompt_tokens": 0, "completion_tokens": 0 } });
    let reply = Wire::Chat.read(&format!("data: {in_choice}\n\ndata: {zeros}\n\n")).await;
    assert_eq!(reply.tokens[0].1, Tokens::new(30, 7).with_cache(20, 0));
}

#[tokio::test]
async fn a_whole_message_counts_only_in_place_of_deltas() {
    let whole =
        json!({ "choices": [{ "message": { "content": "Hi." }, "finish_reason": "stop" }] });
    for deltas in [String::new(), delta(json!({ "content": "Hi." }))] {
        let reply = Wire::Chat.read(&format!("{deltas}data: {whole}\n\n")).await;
        assert_eq!(outline(&reply), ["text Hi."]);
    }
}

#[tokio::test]
async fn two_whole_messages_are_no_answer() {
    let whole =
        |text| format!("data: {}\n\n", json!({ "choices": [{ "message": { "content": text } }] }));
    let body = whole("H") + &whole("i.") + &finish("stop");
    let error = Wire::Chat.exchange(go(), Response::ok(body)).await.0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
}

#[tokio::test]
async fn a_late_event_of_a_closed_call_is_not_the_next_call_s() {
    let (a, b) = (r#"{"key":1}"#, r#"{"key":2}"#);
    let body = [
        done(0, responses::call("a", a)),
        event("output_item.added", json!({ "output_index": 0, "item": responses::call("b", "") })),
        event(
            "function_call_arguments.done",
            json!({ "output_index": 0, "item_id": "fc_a", "arguments": a }),
        ),
        done(0, responses::call("b", b)),
        completed(),
    ];
    let reply = Wire::Responses.read(&body.concat()).await;
    assert_eq!(outline(&reply), [format!("get {a}"), format!("get {b}")]);
}

#[tokio::test]
async fn responses_items_are_known_by_their_ids() {
    let about = |step: &str, item| event(step, json!({ "output_index": 0, "item": item }));
    let shell = json!({ "type": "message", "id": "rs_1", "content": [] });
    let mut call = responses::call("a", "");
    call["arguments"] = json!({ "key": 1 });
    let body = [
        about("output_item.added", json!({ "type": "reasoning", "id": "rs_1" })),
        event("reasoning_summary_text.delta", json!({ "output_index": 0, "delta": "Hm." })),
        about("output_item.done", shell),
        about("output_item.added", responses::message("")),
        done(5, responses::message("So.")),
        event("completed", json!({ "response": { "output": [call, responses::message("So.")] } })),
    ];
    let reply = Wire::Responses.read(&body.concat()).await;
    assert_eq!(outline(&reply), ["thinking Hm.", "text So.", r#"get {"key":1}"#]);
}

#[tokio::test]
async fn a_result_names_the_caller_of_its_call() {
    let mut call = responses::call("a", "{}");
    call["caller"] = json!({ "type": "program", "caller_id": "p" });
    let reply = Wire::Responses.read(&(done(0, call.clone()) + &completed())).await;
    assert_eq!(Wire::Responses.send(&answered(&reply)).await["input"][2]["caller"], call["caller"]);
}

#[tokio::test]
async fn claude_behind_a_gateway_is_asked_to_cache() {
    let server = Server::start([Response::ok("")]).await;
    for (name, kind, is_marked) in [
        ("anthropic/claude-sonnet-5.5", RequestKind::Turn, true),
        ("anthropic/claude-sonnet-5.5", RequestKind::Side, false),
        ("openai/gpt-6-sol", RequestKind::Turn, false),
    ] {
        let chat = OpenAi::builder(name).base_url(&server.url).api_key("dummy").build().unwrap();
        let other =
            Responses::builder(name).base_url(&server.url).api_key("dummy").build().unwrap();
        for model in [&chat as &dyn Model, &other] {
            Reply::read(model.stream(go().with_kind(kind))).await.unwrap_err();
            assert_eq!(server.last().json()["cache_control"]["type"] == "ephemeral", is_marked);
        }
    }
}

#[tokio::test]
async fn only_openai_has_the_lowest_efforts() {
    let server = Server::start([Response::ok(completed())]).await;
    for (effort, name) in [(Effort::None, "none"), (Effort::Minimal, "minimal")] {
        let model = responses::builder(&server).effort(effort).reasoning_summary(true);
        Reply::read(model.build().unwrap().stream(go())).await.unwrap();
        assert_eq!(server.last().json()["reasoning"], json!({ "effort": name, "summary": "auto" }));
        let error = anthropic::builder(&server).effort(effort).build().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(name), "{error}");
    }
}
