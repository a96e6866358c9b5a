//! What keeps the provider's prompt cache, as the simulator models it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent, AgentBuilder, Compaction,
    event::Outcome,
    message::Message,
    model::{Anthropic, AnthropicBuilder, RequestKind, Responses, ResponsesBuilder},
    policy::Hooks,
    store::MemoryStore,
    tool::{DynTool, ToolOutput, Toolset, raw_tool},
};
use headstart_sim::{Conversation, Server, Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{conversing::*, support::*};

const LIFETIME: Duration = Duration::from_secs(300);

fn client(server: &Server) -> AnthropicBuilder {
    Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url())
}

fn tool(name: &str, description: &str) -> DynTool {
    raw_tool(name, description, json!({"type": "object"}), async |_, _| Ok("word ".repeat(200)))
}

fn calling(name: &str) -> Turn {
    Turn::new().thinking("Hm.").call(name, json!({}))
}

fn body(asked: &Conversation) -> Value {
    serde_json::from_str(asked.body().unwrap()).unwrap()
}

/// Checks that `tools` never changes, and that each request's messages extend the last one's.
#[track_caller]
fn assert_one_prefix(sim: &Sim) {
    assert_eq!(sim.rejections(), [""; 0]);
    let bodies: Vec<Value> = sim.requests().iter().map(body).collect();
    for pair in bodies.windows(2) {
        let [earlier, later] = [0, 1].map(|at| pair[at]["messages"].as_array().unwrap());
        assert!(pair[0]["tools"] == pair[1]["tools"] && later.starts_with(earlier), "{pair:#?}");
    }
}

fn searching(model: Anthropic) -> AgentBuilder {
    let search = raw_tool("search", "Finds tools.", json!({"type": "object"}), async |_, _| {
        Ok(ToolOutput::from("Found.").loading(["rare"]))
    });
    Agent::builder(model).tool(search).tool(tool("rare", "Is rare.").deferred())
}

#[tokio::test]
async fn a_search_leaves_the_tools_and_the_cache_as_they_were_even_after_a_restart() {
    let turns = [calling("search"), calling("rare"), "Done.".into(), "Again.".into()];
    let (sim, store) = (Sim::new(turns).with_cache(LIFETIME), MemoryStore::new());
    let server = Server::start(sim.clone()).await.unwrap();
    let agent = |store| {
        searching(client(&server).inline_tool_changes(true).build().unwrap()).store(store).build()
    };
    let first = agent(store.clone()).unwrap().session().send("Go.").into_query().await.unwrap();
    let restarted = agent(snapshot(&store, &first.session).await).unwrap();
    let second = restarted.open(&first.session).await.unwrap().send("More.").await.unwrap();

    assert_one_prefix(&sim);
    let requests = sim.requests();
    assert_eq!(requests[0].tool_names(), ["search"]);
    assert_eq!(requests[1].tool_names(), ["search", "rare"]);
    assert_eq!(requests[1].header("anthropic-beta"), Some("inline-tools-2026-09-15"));
    assert_eq!(first.usage.tokens().cache_read, requests[0].tokens() + requests[1].tokens());
    assert_eq!(second.usage.tokens().cache_read, requests[2].tokens());
}

#[tokio::test]
async fn without_the_option_a_search_costs_the_cache() {
    let sim = Sim::new([calling("search"), "Done.".into()]).with_cache(LIFETIME);
    let server = Server::start(sim.clone()).await.unwrap();
    let outcome = ask(searching(client(&server).build().unwrap())).await;
    assert_eq!(body(&sim.requests()[1])["tools"].as_array().unwrap().len(), 2);
    assert!(outcome.usage.tokens().cache_read < sim.requests()[0].tokens());
}

#[derive(Clone)]
struct Changing(Arc<Mutex<Arc<[DynTool]>>>);

impl Toolset for Changing {
    fn tools(&self) -> Arc<[DynTool]> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn a_toolset_can_add_redefine_and_remove_tools_until_a_compaction_starts_afresh() {
    let thinks = || Turn::new().thinking("Hm.").text("Yes.");
    let turns = [thinks(), thinks(), Turn::status(401), thinks(), thinks()];
    let sim = Sim::new(turns.into_iter().chain([Turn::too_long(), thinks()]));
    let server = Server::start(sim.clone()).await.unwrap();
    let set = Changing(Arc::new(Mutex::new(Arc::new([]))));
    let model = client(&server).inline_tool_changes(true).build().unwrap();
    let compaction = Compaction::new().model(Sim::new(["The gist."]));
    let agent = Agent::builder(model).toolset(set.clone()).compaction(compaction);
    let session = agent.build().unwrap().session();

    let lists: [&[(&str, &str)]; 5] = [
        &[("a", "One."), ("b", "One.")],
        &[("a", "One."), ("c", "One.")],
        &[("a", "One."), ("c", "One."), ("d", "One.")],
        &[("a", "One."), ("c", "Two.")],
        &[("a", "One."), ("c", "Two.")],
    ];
    for list in lists {
        *set.0.lock().unwrap() = list.iter().map(|(name, text)| tool(name, text)).collect();
        // The third fails, so that two prompts follow each other with a change between them.
        _ = session.send("Go.").await;
        let offered = sim.requests().pop().unwrap().request().tools.clone();
        let offered: Vec<_> = offered.iter().map(|it| (it.name(), it.description())).collect();
        assert_eq!(offered, list);
    }
    let first = body(&sim.requests()[0])["tools"].clone();
    assert!(sim.requests().iter().all(|asked| body(asked)["tools"] == first));

    session.send("Go.").await.unwrap();
    let compacted = body(&sim.requests().pop().unwrap());
    assert_eq!(compacted["tools"][1]["description"], "Two.");
    assert!(!compacted.to_string().contains("tool_addition"));
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test]
async fn a_side_request_has_no_mark_and_no_server_tools() {
    let sim = Sim::new([calling("dump"), "Short.".into(), "Done.".into()]);
    let server = Server::start(sim.clone()).await.unwrap();
    let web = json!({"type": "web_search_20260209", "name": "web_search"});
    let model = client(&server).server_tool(web).build().unwrap();
    let hooks = Hooks::new().condense_with(model.clone(), 100);
    ask(Agent::builder(model).tool(tool("dump", "Dumps.")).hooks(hooks)).await;
    let has = |at: usize, part| sim.requests()[at].body().unwrap().contains(part);
    assert_eq!([has(0, "cache_control"), has(0, "web_search")], [true, true]);
    assert_eq!([has(1, "cache_control"), has(1, "web_search")], [false, false]);
}

fn responses(server: &Server) -> ResponsesBuilder {
    Responses::builder("sim").api_key("dummy").base_url(server.openai_url())
}

#[tokio::test]
async fn a_side_request_has_no_server_tools_on_responses_either() {
    let sim = Sim::new([calling("dump"), "Short.".into(), "Done.".into()]);
    let server = Server::start(sim.clone()).await.unwrap();
    let model = responses(&server).server_tool(json!({"type": "web_search"})).build().unwrap();
    let hooks = Hooks::new().condense_with(model.clone(), 100);
    ask(Agent::builder(model).tool(tool("dump", "Dumps.")).hooks(hooks)).await;
    let searches = |asked: &Conversation| asked.body().unwrap().contains("web_search");
    assert_eq!(Vec::from_iter(sim.requests().iter().map(searches)), [true, false, true]);
}

#[cfg(feature = "websocket")]
#[tokio::test]
async fn a_follow_up_leaves_the_conversation_its_websocket() {
    use headstart::model::{Model, Reply, Request};

    let sim = Sim::new(["One.", "The gist.", "Two."]);
    let server = Server::start(sim.clone()).await.unwrap();
    let model = responses(&server).websocket(true).build().unwrap();
    let session = Agent::builder(model.clone()).build().unwrap().session();
    let messages = session.send("First.").await.unwrap().messages;
    let follow_up = Request::new(messages.iter().cloned().chain([Message::user("Sum it up.")]));
    Reply::read(model.stream(follow_up.with_kind(RequestKind::FollowUp))).await.unwrap();
    session.send("Second.").await.unwrap();
    let continues = |asked: &Conversation| body(asked)["previous_response_id"].is_string();
    assert_eq!(Vec::from_iter(sim.requests().iter().map(continues)), [false, false, true]);
}

#[tokio::test]
async fn a_summary_in_the_background_reads_the_cache_and_does_not_mark_its_question() {
    let is_summary = |asked: &Conversation| asked.last_user_text().contains("summary will replace");
    let sim = Sim::from_fn(move |asked| match is_summary(asked) {
        true => "The gist.".into(),
        false => "word ".repeat(400).into(),
    });
    let sim = sim.with_cache(LIFETIME);
    let server = Server::start(sim.clone()).await.unwrap();
    let model = client(&server).context_window(5000).build().unwrap();
    let budget = headstart::Budget::new();
    let agent = Agent::builder(model).compaction(Compaction::new().in_background(true));
    let session = agent.budget(budget.clone()).build().unwrap().session();
    let mut events = session.subscribe();
    for _ in 0..7 {
        session.send("More.").await.unwrap();
    }
    for _charge in 0..7 + 1 {
        while kinds(&[events.next().await.unwrap()]) != ["request_charged"] {}
    }

    let summary = sim.requests().into_iter().find(is_summary).unwrap();
    let (sent, tokens) = (body(&summary), budget.usage().tokens());
    let [.., shared, question] = &sent["messages"].as_array().unwrap()[..] else { panic!() };
    assert!(shared["content"][0]["cache_control"].is_object());
    assert!(sent["cache_control"].is_null() && !question.to_string().contains("cache_control"));
    // The conversation is written once, and only the question is paid for in full.
    assert!(tokens.cache_write + tokens.input < summary.tokens() + 50, "{tokens:?}");
    assert!(tokens.input > 0);
}

/// A run with one call of `minutes`, and how many requests refreshed the cache.
async fn long_call(minutes: u64, interval: Option<Duration>) -> (Outcome, Sim, usize) {
    let sim = Sim::from_fn(move |asked| match asked.turns() {
        0 => Turn::new().write("a", minutes * 60_000),
        _ => "Done.".into(),
    });
    let (sim, world) = (sim.with_cache(LIFETIME), World::default());
    let mut agent = world.agent(&sim).tool_timeout(Duration::MAX);
    if let Some(interval) = interval {
        agent = agent.keep_cache_warm(interval);
    }
    let outcome = ask(agent).await;
    sleep(LIFETIME).await;
    assert_eq!(world.log(), ["write a"], "the call in a refresh's reply is not run");
    let refreshes =
        sim.requests().iter().filter(|it| it.request().kind == RequestKind::Refresh).count();
    (outcome, sim, refreshes)
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_kept_warm_through_a_long_call_on_request_and_within_a_bound() {
    let interval = Some(Duration::from_secs(270));
    for (minutes, interval, refreshes, reads) in
        [(4, interval, 0, 1), (10, None, 0, 0), (10, interval, 2, 3), (90, interval, 12, 12)]
    {
        let (outcome, sim, sent) = long_call(minutes, interval).await;
        let read = outcome.usage.tokens().cache_read;
        assert_eq!((sent, read), (refreshes, reads * sim.requests()[0].tokens()), "{minutes} min");
        assert_eq!(outcome.messages.last(), Some(&Message::assistant("Done.")));
    }
}

#[tokio::test]
async fn a_warm_up_fills_the_simulated_cache() {
    let sim = Sim::new(["Hello."]).with_cache(LIFETIME);
    let server = Server::start(sim).await.unwrap();
    let agent = Agent::builder(anthropic(&server)).system("word ".repeat(400)).build().unwrap();
    agent.warm_up_cache().await.unwrap();
    assert!(agent.query("Hi.").await.unwrap().usage.tokens().cache_read > 450);
}
