//! The histories that are rejected, and their near neighbours that are not.

use headstart::{
    ErrorKind,
    message::{
        Block, CallStatus, Media, Message, Role, Thinking, ToolCall, ToolResult, ToolSpec, Vendor,
        VendorRole,
    },
    model::{Model, Reply, Request, StopReason, ToolChoice},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::{EVERY_WAY, FULL, Via, answers, go, request, result};

fn user(blocks: impl IntoIterator<Item = Block>) -> Message {
    Message::new(Role::User, blocks)
}

fn assistant(blocks: impl IntoIterator<Item = Block>) -> Message {
    Message::new(Role::Assistant, blocks)
}

fn call(id: &str) -> Block {
    Block::Call(ToolCall::new(id, "get", json!({})))
}

fn server_call() -> Block {
    Block::Vendor(Vendor::new("anthropic", json!({})).with_role(VendorRole::ServerCall("s".into())))
}

fn server_result() -> Block {
    let role = VendorRole::ServerResult("s".into());
    Block::Vendor(Vendor::new("anthropic", json!({})).with_role(role))
}

async fn assert_rejected(request: Request, says: &str) {
    let sim = Sim::new(["Fine."]);
    let error = Reply::read(sim.stream(request)).await.expect_err(says);
    assert!(error.to_string().contains(says), "`{error}` should say `{says}`");
    assert_eq!((error.kind(), error.status()), (ErrorKind::InvalidRequest, Some(400)));
    assert!(!error.is_retryable());
    assert_eq!(sim.rejections(), [error.to_string()]);
}

#[tokio::test]
async fn invalid_histories_are_rejected() {
    let text = || Block::text("Hm.");
    let ok = |id| result(id, "ok");
    let mut picture = ToolResult::new("a", CallStatus::Failed, "");
    picture.content = [Block::Image(Media::from_bytes("image/png", [0]))].into();
    let listed = Block::Call(ToolCall::new("a", "get", json!([])));
    let round = || [assistant([call("a")]), user([ok("a")])];
    let cases = [
        ("call `a` has no result", vec![assistant([call("a")]), user([text()])]),
        ("call `a` has no result", vec![assistant([call("a")])]),
        ("call `b` has no result", vec![assistant([call("a"), call("b")]), user([ok("a")])]),
        ("answers no open call", vec![assistant([text()]), user([ok("a")])]),
        ("answers no open call", vec![assistant([call("a")]), user([ok("a"), ok("a")])]),
        ("comes before result", vec![assistant([call("a")]), user([text()]), user([ok("a")])]),
        ("used twice", [round(), round()].concat()),
        ("not made of", vec![assistant([call("a.b")]), user([ok("a.b")])]),
        ("not an object", vec![assistant([listed]), user([ok("a")])]),
        ("text alone", vec![assistant([call("a")]), user([Block::Result(picture)])]),
        ("blank", vec![assistant([call("a")]), user([result("a", "")])]),
        ("blank", vec![assistant([Block::text(" \n")]), go()]),
        ("empty", vec![user([])]),
        ("holds a call", vec![user([call("a")])]),
        ("no signature", vec![assistant([Block::Thinking(Thinking::new("Hm.")), text()]), go()]),
        ("not paused", vec![assistant([text()])]),
        ("only results", vec![assistant([server_call(), call("a")]), user([ok("a"), text()])]),
        ("only results", vec![assistant([server_call()]), go()]),
        ("no open server call", vec![assistant([server_result()]), go()]),
    ];
    for (says, rest) in cases {
        assert_rejected(request(&[vec![go()], rest].concat()), says).await;
    }
    assert_rejected(request(&[]), "there must be 1").await;
}

#[tokio::test]
async fn valid_histories_pass() {
    let ok = |id| result(id, "ok");
    let pending = || vec![go(), assistant([server_call(), call("a")]), user([ok("a")])];
    let cases = [
        vec![go(), go(), assistant([call("a")]), assistant([call("b")]), user([ok("b"), ok("a")])],
        vec![go(), assistant([call("a")]), user([ok("a")]), go()],
        vec![go(), assistant([server_call()])],
        pending(),
        [pending(), vec![assistant([server_result()]), go()]].concat(),
    ];
    let client = Via::Process.connect(&Sim::from_fn(|_| "Fine.".into())).await;
    for history in cases {
        client.ask(&history).await.unwrap();
    }
}

#[tokio::test]
async fn invalid_tools_are_rejected() {
    let tool = |name: &str| ToolSpec::new(name, "", json!({"type": "object"}));
    let cases = [
        ("two are named", vec![tool("a"), tool("a")]),
        ("is not 1 to 64", vec![tool("a.b")]),
        ("is not 1 to 64", vec![tool(&"a".repeat(65))]),
        ("at its root", vec![tool("a").with_schema(json!({"anyOf": []}))]),
        ("not an object", vec![tool("a").with_schema(json!(true))]),
    ];
    for (says, tools) in cases {
        let mut request = request(&[go()]);
        request.tools = tools.into();
        assert_rejected(request, says).await;
    }
    let mut request = request(&[go()]);
    request.tool_choice = ToolChoice::Tool("other".into());
    assert_rejected(request, "no tool is named").await;
}

#[tokio::test]
async fn thinking_must_come_back_as_and_where_it_was() {
    let sim = Sim::new([Turn::new().thinking("One.").thinking("Two.").call("get", json!({}))]);
    let reply = Via::Process.connect(&sim).await.go().await.unwrap();
    let [one, two, call] = <[Block; 3]>::try_from(reply.message.blocks().to_vec()).unwrap();
    let mut altered = one.clone();
    if let Block::Thinking(thinking) = &mut altered {
        thinking.text.push('!');
    }
    let cases = [
        ("altered", go(), vec![altered, call.clone()]),
        ("reordered", go(), vec![two, one.clone(), call.clone()]),
        ("ends with thinking", go(), vec![call.clone(), one.clone()]),
        ("has been edited", Message::user("Stop."), vec![one, call]),
    ];
    for (says, prompt, blocks) in cases {
        assert_rejected(request(&[prompt, assistant(blocks), answers(&reply)]), says).await;
    }
}

#[tokio::test]
async fn a_paused_turn_may_end_the_history() {
    for via in FULL {
        let paused = Turn::new().thinking("One.").text("So").stop(StopReason::Paused);
        let sim = Sim::new([paused, Turn::new().thinking("Two.").text("on."), "Bye.".into()]);
        let client = via.connect(&sim).await;
        let mut history = vec![go(), client.go().await.unwrap().message];
        history.extend([client.ask(&history).await.unwrap().message, go()]);
        assert_eq!(client.ask(&history).await.unwrap().message.text(), "Bye.");
    }
}

#[tokio::test]
async fn every_wire_rejects_and_a_rejection_uses_up_no_turn() {
    for via in EVERY_WAY {
        let sim = Sim::new(["First."]);
        let client = via.connect(&sim).await;
        let error = client.ask(&[go(), assistant([call("a")]), go()]).await.unwrap_err();
        assert_eq!((error.kind(), error.status()), (ErrorKind::InvalidRequest, Some(400)));
        assert!(sim.rejections()[0].contains("has no result"), "{via:?}");
        assert_eq!(client.go().await.unwrap().message.text(), "First.");
    }
}

#[tokio::test]
async fn checks_can_be_switched_off() {
    let client = Via::Process.connect(&Sim::new(["Fine."]).with_checks(false)).await;
    assert_eq!(client.ask(&[]).await.unwrap().message.text(), "Fine.");
}
