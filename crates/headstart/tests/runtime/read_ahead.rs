//! Declared guesses, and the rules that keep a guess invisible.

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder, Effects, ErrorKind, Json, Resource,
    event::{GuessFate, Outcome},
    message::{CallStatus::*, ToolResult, ToolSpec},
    policy::{Hooks, Permissions, Verdict},
    read_ahead::{Guess, ReadAhead},
    schedule::SharedResources,
    store::MemoryStore,
    tool::{DynTool, external_tool, raw_tool, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;
use tower::limit::ConcurrencyLimitLayer;

use crate::{conversing::*, support::*};

const MAX_AGE: Duration = Duration::from_secs(10);

fn guess(key: &str, ms: u64) -> Guess {
    Guess::new("read", json!({"ms": ms, "key": key}))
}

fn on_prompt<const N: usize>(guesses: [Guess; N]) -> ReadAhead {
    ReadAhead::new().on_prompt(move |_| Ok(guesses.to_vec()))
}

/// An agent whose `read` may be guessed.
fn agent(world: &World, sim: &Sim, guesses: ReadAhead) -> AgentBuilder {
    let tools = [world.read().read_ahead(MAX_AGE), world.write().read_ahead(MAX_AGE), world.send()];
    Agent::builder(sim.clone()).tools(tools).read_ahead(guesses)
}

fn after(delay: u64) -> Turn {
    Turn::new().first_token(ms(delay))
}

fn fates(outcome: &Outcome) -> Vec<&'static str> {
    let name = |fate: &GuessFate| match fate {
        GuessFate::Taken(_) => "taken",
        GuessFate::Wasted => "wasted",
        GuessFate::Shown => "shown",
        _ => "kept",
    };
    outcome.timeline.guesses.iter().map(|guess| name(&guess.fate)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_a_guess_finished_or_not_and_a_guess_serves_one_call() {
    for (asked_at, ends) in [(30, [100, 130]), (500, [500, 600])] {
        let (world, store) = (World::default(), MemoryStore::new());
        let sim = one_turn(after(asked_at).read("a", 100).read("a", 100));
        let agent = agent(&world, &sim, on_prompt([guess("a", 100), guess("b", 0)]));
        let run = agent.store(store.clone()).build().unwrap().session().send("Go.").into_query();
        let (events, outcome) = watch(run).await;
        let outcome = outcome.unwrap();

        assert_eq!(
            outcome.timeline.calls.iter().map(|call| call.ended).collect::<Vec<_>>(),
            ends.map(ms)
        );
        assert_eq!(world.log(), ["read a", "read b", "read a"]);
        assert_eq!(fates(&outcome), ["taken", "wasted"]);
        let count = |kind| kinds(&events).iter().filter(|it| *it == kind).count();
        let counts =
            ["guess_started", "guess_taken", "guess_wasted", "call_started", "call_finished"];
        assert_eq!(counts.map(count), [2, 1, 1, 2, 2]);
        assert_has(outcome.timeline.analysis().to_string(), "Guesses: 1 taken");
        assert_has(outcome.timeline.chart(60, ms(600)).to_string(), "?read");
        let journal = crate::conversing::stored(&store, &outcome.session).await;
        assert!(journal.iter().all(|record| !record.as_str().contains("guess")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guess_is_not_taken_after_a_conflicting_write_or_its_maximum_age() {
    let turns = [
        (after(50).write("b", 0), "taken", "0"),
        (after(50).write("a", 0), "wasted", "1"),
        (after(10_001), "wasted", "0"),
    ];
    for (turn, fate, read) in turns {
        let sim = one_turn(turn.read("a", 10));
        let outcome = ask(agent(&World::default(), &sim, on_prompt([guess("a", 10)]))).await;
        assert_eq!((fates(&outcome), texts(&outcome).pop()), (vec![fate], Some(read.into())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_in_another_session_makes_a_guess_on_a_shared_resource_stale() {
    let (world, shared) = (World::default(), SharedResources::new([Resource::new("a")]));
    let reader = agent(&world, &one_turn(after(100).read("a", 0)), on_prompt([guess("a", 0)]));
    let writer = world.agent(&one_turn(after(50).write("a", 0)));
    let (reader, writer) =
        (reader.shared_resources(shared.clone()), writer.shared_resources(shared));
    let (outcome, _) = tokio::join!(ask(reader), ask(writer));
    assert_eq!((fates(&outcome), texts(&outcome)), (vec!["wasted"], vec!["1".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn only_a_read_of_a_tool_that_has_opted_in_is_guessed() {
    let (world, input) = (World::default(), json!({"key": "a"}));
    let guesses =
        ["write", "send", "plain", "nonsense"].map(|tool| Guess::new(tool, input.clone()));
    let plain = world.read().map_spec(|spec| spec.with_name("plain"));
    let guesses = on_prompt(guesses).on_prompt(|_| panic!("oops")).on_prompt(|_| Err("no".into()));
    let outcome = ask(agent(&world, &one_turn(after(50).text("Hi.")), guesses).tool(plain)).await;
    assert_eq!((world.log().len(), fates(&outcome).len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_guess_is_never_taken() {
    for asked_at in [50, 500] {
        let tool = tool_fn("read", "Fails as a guess.", |op: Op, cx| async move {
            sleep(ms(op.ms)).await;
            if cx.is_guess() { Err("flaky".into()) } else { Ok("fine") }
        });
        let agent = Agent::builder(one_turn(after(asked_at).read("a", 100)));
        let agent = agent.tool(tool.pure().read_ahead(MAX_AGE)).max_concurrent_calls(1);
        let outcome = ask(agent.read_ahead(on_prompt([guess("a", 100)]))).await;
        assert_eq!((fates(&outcome), texts(&outcome)), (vec!["wasted"], vec!["fine".to_owned()]));
    }
}

#[tokio::test(start_paused = true)]
async fn inputs_are_compared_as_canonical_json_with_their_digits() {
    let guessed: Json = r#"{"id": 100000000000000000001, "name": "\u00e9"}"#.parse().unwrap();
    for (digit, fate) in [(1, "taken"), (2, "wasted")] {
        let tool = raw_tool("get", "Gets.", json!({"type": "object"}), |_, _| async { Ok(()) });
        let input = format!(r#"{{"name":"é","id":10000000000000000000{digit}}}"#);
        let agent = Agent::builder(one_turn(after(50).raw_call("get", input)));
        let guesses = on_prompt([Guess::new("get", guessed.clone())]);
        assert_eq!(
            fates(&ask(agent.tool(tool.pure().read_ahead(MAX_AGE)).read_ahead(guesses)).await),
            [fate]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_read_is_never_fetched_and_nobody_is_asked_about_a_guess() {
    let world = World::default();
    let asked = world.clone();
    let approving = Permissions::default().approver(move |approval| {
        asked.note(format!("asked about {}", approval.call().id()));
        async { Ok(Verdict::Allow) }
    });
    let guard = |verdict: Verdict| {
        Hooks::new().guard(move |call| {
            std::future::ready(Ok(if call.context().is_guess() {
                verdict.clone()
            } else {
                Verdict::Allow
            }))
        })
    };
    let sim = Sim::from_fn(|asked| match asked.turns() {
        0 => after(50).read("b", 0).id("real"),
        _ => "Done.".into(),
    });
    let agent = || agent(&world, &sim, on_prompt([guess("a", 0)]));
    let rule = || "read".parse().unwrap();

    ask(agent().permissions(approving.clone().deny(rule()))).await;
    assert_eq!(world.log(), [""; 0]);
    ask(agent().permissions(approving.ask(rule()))).await;
    assert_eq!(world.log(), ["asked about real", "read b"]);
    for verdict in [Verdict::deny("No."), Verdict::deny_and_stop("No."), Verdict::Defer] {
        let outcome = ask(agent().hooks(guard(verdict))).await;
        assert_eq!((outcome.text.as_str(), statuses(&outcome)), ("Done.", vec![Finished]));
    }
    assert!(!world.log().contains(&"read a".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn the_real_call_still_passes_its_guards_and_its_after_hooks() {
    let hooks = Hooks::new()
        .guard(async |call| {
            Ok(if call.id() == "late" { Verdict::deny("No.") } else { Verdict::Allow })
        })
        .after_call(async |call, result| {
            Ok(ToolResult::new(call.id(), result.status, format!("{}!", result.text())))
        });
    let sim = one_turn(after(50).read("a", 0).read("b", 0).id("late"));
    let guesses = on_prompt([guess("a", 0), guess("b", 0)]);
    let outcome = ask(agent(&World::default(), &sim, guesses).hooks(hooks)).await;
    assert_eq!(
        (fates(&outcome), texts(&outcome)),
        (vec!["taken", "wasted"], vec!["0!".into(), "Denied. No.".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_guess_cannot_start_a_sub_agent() {
    let sim = echo();
    let child = Agent::builder(sim.clone()).build().unwrap();
    let tool: DynTool<Op> = tool_fn("read", "Asks a sub-agent.", move |_: Op, cx| {
        let run = child.query("Go.").within(&cx);
        async move { Ok(run.await.map_or("It failed.".to_owned(), |outcome| outcome.text)) }
    });
    let agent =
        Agent::builder(one_turn(after(50).read("a", 0))).tool(tool.pure().read_ahead(MAX_AGE));
    let outcome = ask(agent.read_ahead(on_prompt([guess("a", 0)]))).await;
    assert_eq!((texts(&outcome), sim.request_count()), (vec!["re: Go.".to_owned()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_guess_gives_way_at_every_kind_of_limit() {
    let limits: [fn(AgentBuilder) -> AgentBuilder; 3] = [
        |agent| agent.max_concurrent_calls(1),
        |agent| agent.layer(ConcurrencyLimitLayer::new(1)),
        |agent| agent.inner_layer(ConcurrencyLimitLayer::new(1)),
    ];
    for limit in limits {
        for (key, time, end, fate) in [("b", 10, 60, "wasted"), ("a", 900, 900, "taken")] {
            let sim = one_turn(after(50).read(key, time));
            let outcome =
                ask(limit(agent(&World::default(), &sim, on_prompt([guess("a", 900)])))).await;
            assert_eq!((outcome.timeline.ended, fates(&outcome)), (ms(end), vec![fate]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn guesses_in_flight_and_wasted_guesses_have_bounds() {
    let many =
        |from: usize| (from..from + 100_000).map(|key| guess(&key.to_string(), 10)).collect();
    let guesses = ReadAhead::new().max_in_flight(3).max_wasted(5).on_prompt(move |_| Ok(many(0)));
    let guesses =
        guesses.after("write", move |_, result| Ok(many(100 * result.text().parse::<usize>()?)));
    let writes = std::iter::repeat_n(after(50).write("w", 0), 3);
    let (world, sim) = (World::default(), Sim::new(writes.chain(["Done.".into()])));
    let outcome = ask(agent(&world, &sim, guesses)).await;
    let started: Vec<_> = outcome.timeline.guesses.iter().map(|guess| guess.started).collect();
    assert_eq!(started, [0, 0, 0, 50, 50].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_result_stays_in_its_session_and_under_the_context_that_fetched_it() {
    struct Caller(&'static str);
    let whoami = tool_fn("read", "Names the caller.", |_: Op, cx| async move {
        Ok(format!("{} in {}", cx.get::<Caller>().map_or("nobody", |it| it.0), cx.session_id()))
    });
    let sim = Sim::from_fn(|asked| match asked.last_results().first() {
        Some(result) => result.text().as_str().into(),
        None => after(50).read("me", 0),
    });
    let agent = Agent::builder(sim).tool(whoami.pure().read_ahead(MAX_AGE));
    let agent = agent.read_ahead(ReadAhead::new()).build().unwrap();
    let open = async |id| {
        let session = agent.open(id).await.unwrap();
        session.set_context(Caller("ada"));
        session.read_ahead([guess("me", 0)]).await.unwrap();
        sleep(ms(1)).await;
        session
    };
    let seen = |outcome: Outcome| (fates(&outcome), outcome.text);

    let (first, other) = (open("1").await, agent.open("2").await.unwrap());
    assert_eq!(seen(other.send("Go.").await.unwrap()), (vec![], "nobody in 2".into()));
    assert_eq!(seen(first.send("Go.").await.unwrap()), (vec!["taken"], "ada in 1".into()));
    let run = open("3").await.send("Go.").context(Caller("bob"));
    assert_eq!(seen(run.await.unwrap()), (vec!["wasted"], "bob in 3".into()));
    let run = open("4").await.send("Go.").context(Caller("ada")).same_caller();
    assert_eq!(seen(run.await.unwrap()), (vec!["taken"], "ada in 4".into()));
    let changed = open("5").await;
    changed.set_context(Caller("bob"));
    assert_eq!(seen(changed.send("Go.").await.unwrap()), (vec!["wasted"], "bob in 5".into()));

    drop((first, other, changed));
    quiet().await;
    assert!(agent.directory().sessions().is_empty(), "a guess keeps no session alive");
    let plain = Agent::builder(echo()).build().unwrap().session();
    assert_eq!(plain.read_ahead([guess("a", 0)]).await.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn a_write_to_what_the_classifier_looked_at_makes_a_guess_stale() {
    let world = World::default();
    let through_link = world.read().classify(async |op: Op, cx| {
        cx.settled(Resource::new("link")).await?;
        Ok(Effects::reads(Resource::new(op.key)))
    });
    let agent = Agent::builder(one_turn(after(50).write("link", 0).read("a", 0)));
    let agent = agent.tools([through_link.read_ahead(MAX_AGE), world.write()]);
    assert_eq!(fates(&ask(agent.read_ahead(on_prompt([guess("a", 0)]))).await), ["wasted"]);
}

#[tokio::test(start_paused = true)]
async fn a_shown_result_goes_with_the_first_request_that_it_is_ready_and_current_for() {
    let cases = [(200, "b", Some(0), 100), (30, "b", Some(1), 30), (30, "a", None, 30)];
    for (wait, written, shown_in, first_request) in cases {
        let sim = one_turn(after(200).write(written, 0));
        let hooks = Hooks::new().after_call(async |call, result| {
            Ok(ToolResult::new(call.id(), result.status, format!("{} hooked", call.name())))
        });
        let guesses = on_prompt([guess("a", 100).shown(ms(wait))]);
        let outcome = ask(agent(&World::default(), &sim, guesses).hooks(hooks)).await;
        let is_shown =
            |asked: &headstart_sim::Conversation| times_heard(asked.messages(), "read hooked") == 1;
        assert_eq!(sim.requests().iter().position(is_shown), shown_in);
        assert_eq!(
            times_heard(&outcome.messages, r#"<notice source="read_ahead">"#),
            usize::from(shown_in.is_some())
        );
        assert_eq!(outcome.timeline.requests[0].sent, ms(first_request));
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_behind_the_guesses_that_are_queued_before_its_own() {
    let guesses = on_prompt(["a", "b", "c"].map(|key| guess(key, 1000)));
    let agent = agent(&World::default(), &one_turn(after(50).read("c", 1000)), guesses);
    assert_eq!(ask(agent.layer(ConcurrencyLimitLayer::new(1))).await.timeline.ended, ms(1050));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_handed_out_to_run_elsewhere_makes_guesses_stale() {
    let world = World::default();
    let turns = [after(50).op("browser", "a", 0).id("out"), after(50).read("a", 0), "Done.".into()];
    let browser = external_tool(ToolSpec::of::<Op>("browser", "Writes elsewhere."));
    let agent = agent(&world, &Sim::new(turns), on_prompt([guess("a", 0)])).tool(browser);
    let session = agent.build().unwrap().session();
    session.send("Go.").await.unwrap();
    session.read_ahead([guess("a", 0)]).await.unwrap();
    let outcome = session.resolve("out", Verdict::deny("It never answered.")).await.unwrap();
    assert_eq!((fates(&outcome).len(), world.log().len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn guesses_that_were_turned_away_do_not_count_as_wasted() {
    let guesses = on_prompt([Guess::new("write", json!({"key": "a"}))]).max_wasted(1);
    let guesses = guesses.after("send", |_, _| Ok(vec![guess("b", 0)]));
    let sim = Sim::new([after(50).send("a", 0), after(50).read("b", 0), "Done.".into()]);
    assert_eq!(fates(&ask(agent(&World::default(), &sim, guesses)).await), ["taken"]);
}
