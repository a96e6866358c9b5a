//! Sending only what is new, in a thread and over a WebSocket, changes nothing but the upload.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use headstart::{
    Agent, AgentBuilder, Compaction, Effects, ErrorKind,
    event::Outcome,
    message::Message,
    model::{Anthropic, Model, Reply, Request},
    policy::Hooks,
    store::MemoryStore,
    tool::{ToolError, tool_fn},
};
use headstart_sim::{Conversation, Fault, Gate, Server, Sim, Turn};
use serde_json::{Value, json};

type Connect = fn(&Server) -> Arc<dyn Model>;

const PROTOCOLS: &[Connect] = &[
    threads,
    #[cfg(feature = "websocket")]
    websocket,
];

fn threads(server: &Server) -> Arc<dyn Model> {
    let builder = Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url());
    Arc::new(builder.threads(true).build().unwrap())
}

#[cfg(feature = "websocket")]
fn websocket(server: &Server) -> Arc<dyn Model> {
    let builder = headstart::model::Responses::builder("sim").api_key("dummy");
    Arc::new(builder.base_url(server.openai_url()).websocket(true).build().unwrap())
}

/// The keys of the writes that have run.
#[derive(Clone, Default)]
struct World(Arc<Mutex<Vec<String>>>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Key {
    #[serde(default)]
    key: String,
}

impl World {
    /// An agent with the tools `read` and `write`, both of which start early.
    fn agent(&self, model: &Arc<dyn Model>) -> AgentBuilder {
        let read = tool_fn("read", "Reads.", |_: Key, _| async { Ok::<_, ToolError>("ok") });
        let writes = self.0.clone();
        let write = tool_fn("write", "Writes.", move |input: Key, _| {
            writes.lock().unwrap().push(input.key);
            async { Ok::<_, ToolError>("ok") }
        });
        let write = write.effects(|input| Effects::writes(headstart::Resource::new(&input.key)));
        Agent::builder(model.clone())
            .tool(read.pure())
            .tool(write)
            .dispatch(headstart::Dispatch::Eager)
    }

    fn writes_to(&self, key: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|written| *written == key).count()
    }
}

trait Writes {
    fn write(self, key: &str) -> Self;
}

impl Writes for Turn {
    fn write(self, key: &str) -> Self {
        self.call("write", json!({"key": key}))
    }
}

async fn ask(agent: AgentBuilder) -> Outcome {
    agent.build().unwrap().query("Go.").await.unwrap()
}

async fn serve(turns: impl IntoIterator<Item = Turn>) -> Server {
    Server::start(Sim::new(turns.into_iter().chain(["Done.".into()]))).await.unwrap()
}

fn round() -> Turn {
    Turn::new().thinking("Hm.").text("Adding.").write("a")
}

fn body(request: &Conversation) -> Value {
    request.body().unwrap().parse().unwrap()
}

/// For each request that reached the script, `+` if it continued a reply and `W` if it was whole.
fn uploads(server: &Server) -> String {
    let mark = |request: &Conversation| {
        let body = body(request);
        let continues =
            body["thread"]["type"] == "continue" || body["previous_response_id"].is_string();
        if continues { '+' } else { 'W' }
    };
    server.sim().requests().iter().map(mark).collect()
}

/// Checks that the server's idea of the conversation was the session's, and was always valid.
#[track_caller]
fn assert_same_history(server: &Server, outcome: &Outcome) {
    assert_eq!(server.sim().rejections(), [""; 0]);
    let words = |messages: &[Message]| -> String {
        let lines = messages.iter().flat_map(|message| {
            let calls = message.calls().map(|call| format!("{} {}", call.id, call.input));
            let results =
                message.results().map(|result| format!("{} {}", result.id, result.text()));
            [message.text()].into_iter().chain(calls).chain(results)
        });
        lines.collect()
    };
    let last = server.sim().requests().pop().unwrap();
    assert_eq!(words(last.messages()), words(&outcome.messages[..outcome.messages.len() - 1]));
    assert_eq!(outcome.text, "Done.");
}

#[tokio::test]
async fn round_1000_uploads_no_more_than_round_10() {
    for connect in PROTOCOLS {
        // Real call ids have a fixed length, and the script's own grow with the request's number.
        let turns = (1000..2000)
            .map(|number| Turn::new().call("read", json!({})).id(format!("call_{number}")));
        let sim = Sim::new(turns.chain(["Done.".into()])).with_checks(false).with_log_size(2000);
        let server = Server::start(sim).await.unwrap();
        let agent = World::default().agent(&connect(&server)).system("Be brief.").max_rounds(2000);
        let outcome = ask(agent).await;

        assert_same_history(&server, &outcome);
        assert_eq!(uploads(&server), format!("W{}", "+".repeat(1000)));
        let requests = server.sim().requests();
        let size = |round: usize| requests[round - 1].body().unwrap().len();
        assert_eq!(size(1000), size(10));
        assert_eq!(requests[999].system(), "Be brief.");
        assert_eq!(requests[999].tool_names(), ["read", "write"]);
    }
}

#[tokio::test]
async fn a_session_goes_on_across_prompts_and_calls_still_start_early() {
    for connect in PROTOCOLS {
        let gate = Gate::new();
        let server = serve([round().gate(&gate).raw_call("read", ""), "One.".into()]).await;
        let opens_gate = Hooks::new().on_event(move |event| {
            if json!(event)["type"] == "call_finished" {
                gate.open();
            }
        });
        let agent = World::default().agent(&connect(&server)).hooks(opens_gate).build().unwrap();
        agent.warm_up().await.unwrap();
        let session = agent.session();
        session.send("Go.").await.unwrap();
        assert_same_history(&server, &session.send("Again.").await.unwrap());
        assert_eq!(uploads(&server), "W++");
    }
}

#[tokio::test]
async fn lost_state_costs_one_whole_upload_and_no_retry() {
    for connect in PROTOCOLS {
        let server = Arc::new(serve([round(), round(), round()]).await);
        let forgetful = server.clone();
        let hooks = Hooks::new().before_request(move |request, _| {
            if request.messages.len() == 5 {
                forgetful.forget_conversations();
            }
            async { Ok(request) }
        });
        let world = World::default();
        let outcome = ask(world.agent(&connect(&server)).hooks(hooks).max_retries(0)).await;
        assert_same_history(&server, &outcome);
        assert_eq!((uploads(&server).as_str(), world.writes_to("a")), ("W+W+", 3));
    }
}

#[tokio::test]
async fn a_server_that_keeps_losing_threads_gets_no_more() {
    let server = Arc::new(serve([round(), round(), round()]).await);
    let forgetful = server.clone();
    let hooks = Hooks::new().before_request(move |request, _| {
        forgetful.forget_conversations();
        async { Ok(request) }
    });
    ask(World::default().agent(&threads(&server)).hooks(hooks)).await;
    let requests = server.sim().requests();
    let has_thread: Vec<_> = requests.iter().map(|it| body(it)["thread"].is_object()).collect();
    assert_eq!(has_thread, [true, true, false, false]);
}

#[tokio::test]
async fn a_new_tool_choice_begins_a_new_thread() {
    let server = serve([round(), round()]).await;
    let hooks = Hooks::new().before_request(|mut request, _| async {
        request.single_call = request.messages.len() > 1;
        Ok(request)
    });
    ask(World::default().agent(&threads(&server)).hooks(hooks)).await;
    assert_eq!(uploads(&server), "WW+");
}

#[tokio::test]
async fn a_reply_that_breaks_anywhere_loses_nothing_and_repeats_nothing() {
    let faults = [Fault::Disconnect, Fault::Eof, Fault::Error, Fault::MaxTokens];
    let breaking = || Turn::new().delta_size(64).write("b").text("And more.");
    for connect in PROTOCOLS {
        let cases =
            faults.map(|fault| (0..breaking().schedule().events()).map(move |n| (fault, n)));
        let runs = cases.into_iter().flatten().map(async |(fault, events)| {
            // Like a real model, the script asks again for a write whose result it has not seen.
            let sim = Sim::from_fn({
                let has_broken = std::sync::Once::new();
                move |conversation| {
                    let done = conversation.calls().iter().filter(|(_, it)| !it.is_error()).count();
                    match done {
                        0 => round(),
                        1 if has_broken.is_completed() => breaking(),
                        1 => {
                            has_broken.call_once(|| {});
                            breaking().fail_after(events, fault)
                        }
                        _ => "Done.".into(),
                    }
                }
            });
            let server = Server::start(sim).await.unwrap();
            let world = World::default();
            let session = world.agent(&connect(&server)).build().unwrap().session();
            let mut outcome = session.send("Go.").await.unwrap_or_else(|cut| {
                assert_eq!(cut.kind(), ErrorKind::Limit);
                cut.outcome().clone()
            });
            if outcome.text != "Done." {
                outcome = session.send("Go on.").await.unwrap();
            }
            assert_same_history(&server, &outcome);
            assert_eq!(
                (world.writes_to("a"), world.writes_to("b")),
                (1, 1),
                "{fault:?} after {events}"
            );
            assert!(uploads(&server).starts_with("W+W"), "{fault:?} after {events}");
        });
        join_all(runs).await;
    }
}

#[tokio::test]
async fn an_interrupted_reply_is_not_continued() {
    for connect in PROTOCOLS {
        let gate = Gate::new();
        let server = serve([round(), Turn::new().text("Half").gate(&gate)]).await;
        let session = World::default().agent(&connect(&server)).build().unwrap().session();
        let run = tokio::spawn(session.send("Go.").into_future());
        gate.reached().await;
        session.interrupt();
        run.await.unwrap().unwrap();
        assert_same_history(&server, &session.send("Go on.").await.unwrap());
        assert_eq!(uploads(&server), "W+W");
    }
}

#[tokio::test]
async fn a_compaction_starts_afresh() {
    for connect in PROTOCOLS {
        let server = serve([round(), round(), Turn::too_long(), round()]).await;
        let compaction = Compaction::new().keep_rounds(1).model(Sim::new(["The gist."]));
        let world = World::default();
        let outcome = ask(world.agent(&connect(&server)).compaction(compaction)).await;
        assert_same_history(&server, &outcome);
        assert!(server.sim().requests()[4].first_user_text().contains("The gist."));
        assert_eq!((uploads(&server).as_str(), world.writes_to("a")), ("W++W+", 3));
    }
}

#[tokio::test]
async fn a_session_that_is_resumed_elsewhere_sends_everything() {
    for connect in PROTOCOLS {
        let server = serve([round(), "One.".into(), round()]).await;
        let (world, store) = (World::default(), MemoryStore::new());
        let agent = || world.agent(&connect(&server)).store(store.clone()).build().unwrap();
        let first = agent().session();
        first.send("Go.").await.unwrap();
        first.close().await;
        let outcome = agent().open(first.id()).await.unwrap().send("Again.").await.unwrap();
        assert_same_history(&server, &outcome);
        assert_eq!((uploads(&server).as_str(), world.writes_to("a")), ("W+W+", 2));
    }
}

#[tokio::test]
async fn a_reply_that_the_runtime_repaired_is_not_continued() {
    for connect in PROTOCOLS {
        let write = || Turn::new().write("a").id("same");
        let server = serve([write(), write(), Turn::new().raw_call("read", "{oops}")]).await;
        let outcome = ask(World::default().agent(&connect(&server))).await;
        assert_same_history(&server, &outcome);
        assert_eq!(uploads(&server), "W+WW");
    }
}

#[tokio::test]
async fn an_edit_of_an_early_message_reaches_the_server() {
    for connect in PROTOCOLS {
        let write = || Turn::new().write("a");
        let server = serve([write(), write(), write()]).await;
        let hooks = Hooks::new().before_request(|mut request, _| async {
            if request.messages.len() >= 5 {
                Arc::make_mut(&mut request.messages)[0] = Message::user("Edited.");
            }
            Ok(request)
        });
        ask(World::default().agent(&connect(&server)).hooks(hooks)).await;
        assert_eq!(uploads(&server), "W+W+");
        assert_eq!(server.sim().requests()[3].first_user_text(), "Edited.");
    }
}

#[tokio::test]
async fn a_new_system_prompt_or_tool_reaches_the_server() {
    for connect in PROTOCOLS {
        let write = || Turn::new().write("a");
        let server = serve([write(), write()]).await;
        let hooks = Hooks::new().before_request(|mut request, _| async {
            if request.messages.len() >= 3 {
                request.system = Some("Be brief.".into());
            }
            if request.messages.len() >= 5 {
                request.tools = request.tools[..1].into();
            }
            Ok(request)
        });
        ask(World::default().agent(&connect(&server)).hooks(hooks)).await;
        let requests = server.sim().requests();
        assert_eq!((requests[1].system(), requests[2].tool_names().len()), ("Be brief.", 1));
    }
}

#[tokio::test]
async fn sessions_and_forks_on_one_model_keep_apart() {
    for connect in PROTOCOLS {
        let sim = Sim::from_fn(|conversation| match conversation.turns() {
            0..3 => Turn::new().write(conversation.first_user_text()),
            _ => format!("{} {}", conversation.first_user_text(), conversation.last_user_text())
                .into(),
        });
        let server = Server::start(sim).await.unwrap();
        let agent = World::default().agent(&connect(&server)).build().unwrap();
        let runs = (0..20).map(async |number| {
            let session = agent.session();
            session.send(format!("{number}")).await.unwrap();
            let fork = session.fork().await.unwrap();
            let (left, right) = tokio::join!(session.send("left"), fork.send("right"));
            assert_eq!(left.unwrap().text, format!("{number} left"));
            assert_eq!(right.unwrap().text, format!("{number} right"));
        });
        join_all(runs).await;
        assert_eq!(server.sim().rejections(), [""; 0]);
        // Each session's first request is whole, and so is one side of each fork.
        assert_eq!(uploads(&server).matches('W').count(), 40);
    }
}

#[tokio::test]
async fn other_errors_reach_the_runtime_as_they_are() {
    for connect in PROTOCOLS {
        for (status, kind) in [(429, ErrorKind::RateLimited), (401, ErrorKind::Auth)] {
            let server = serve(["One.".into(), Turn::status(status)]).await;
            let model = connect(&server);
            let mut messages = vec![Message::user("Go.")];
            let reply = Reply::read(model.stream(Request::new(messages.clone()))).await.unwrap();
            messages.extend([reply.message, Message::user("Again.")]);
            let error = Reply::read(model.stream(Request::new(messages))).await.unwrap_err();
            assert_eq!((error.kind(), error.status()), (kind, Some(status)));
            assert_eq!(uploads(&server), "W+");
        }
    }
}

#[tokio::test]
async fn a_conversation_that_cannot_be_a_thread_goes_on_without() {
    let server = serve([Turn::status(400), round(), round()]).await;
    let outcome = ask(World::default().agent(&threads(&server)).max_retries(0)).await;
    assert_same_history(&server, &outcome);
    let requests = server.sim().requests();
    let has_thread: Vec<_> = requests.iter().map(|it| body(it)["thread"].is_object()).collect();
    assert_eq!(has_thread, [true, false, false, false]);
}

#[tokio::test]
async fn a_fallback_model_ends_a_thread() {
    let server = serve([round(), Turn::new().text("First.").fallback().write("a")]).await;
    assert_same_history(&server, &ask(World::default().agent(&threads(&server))).await);
    assert_eq!(uploads(&server), "W+W");
}

#[tokio::test]
async fn threads_are_off_by_default() {
    let server = serve([round()]).await;
    let model = Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url());
    let model: Arc<dyn Model> = Arc::new(model.build().unwrap());
    ask(World::default().agent(&model)).await;
    for request in server.sim().requests() {
        assert_eq!((body(&request).get("thread"), request.header("anthropic-beta")), (None, None));
    }
}
