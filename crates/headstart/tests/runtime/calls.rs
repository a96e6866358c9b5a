//! Which calls run, and what the model is told of each.

use headstart::{
    Agent, Effects, ErrorKind, Json, Resource,
    event::Stop,
    message::{Block, CallStatus::*, Media},
    model::{CallStart, ModelEvent, ModelEvent::*, StopReason, ToolChoice},
    tool::{DynTool, ToolError, raw_tool},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::*;

fn tool<Fut, O>(name: &str, call: impl Fn(Json) -> Fut + Send + Sync + 'static) -> DynTool
where
    Fut: Future<Output = Result<O, ToolError>> + Send,
    O: Into<headstart::tool::ToolOutput>,
{
    raw_tool(name, "A tool.", json!({"type": "object"}), move |input, _| call(input))
}

/// A write that logs its input and answers with it.
fn echo(world: &World) -> DynTool {
    let world = world.clone();
    tool("echo", move |input| {
        world.note(input.as_str());
        async { Ok(input) }
    })
}

/// A reply of one call to `echo`, with its input in these pieces.
fn pieces<'a>(input: impl IntoIterator<Item = &'a str>) -> Vec<ModelEvent> {
    let input = input.into_iter().map(|piece| CallInput(0, piece.into()));
    let opening = [ModelEvent::CallStart(0, CallStart::new("first", "echo"))];
    opening.into_iter().chain(input).chain([CallEnd(0), End(StopReason::Done)]).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_arguments_runs_once_with_an_empty_object() {
    for input in [&[][..], &[""], &["null"], &[" ", "nu", "ll "], &["{", "}"]] {
        let (world, sim) = (World::default(), Sim::new(["Done."]));
        let model = Raw::new(pieces(input.iter().copied()), &sim);
        let outcome = ask(Agent::builder(model).tool(echo(&world))).await;
        assert_eq!((world.log(), statuses(&outcome)), (vec!["{}".into()], vec![Finished]));
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_object_holds_up_nobody_once_the_model_moves_on() {
    for input in ["", "[1]"] {
        let world = World::default();
        let turn = Turn::new().raw_call("echo", input).wait(ms(10)).read("a", 0).wait(ms(90));
        let outcome = ask(world.agent(&one_turn(turn)).tool(echo(&world).pure())).await;
        assert_eq!(outcome.timeline.calls[0].complete, ms(10));
        assert_eq!(starts(&outcome)[1], Some(10));
    }
}

#[tokio::test(start_paused = true)]
async fn bad_input_gets_an_error_that_names_the_cause() {
    let cases = [
        ("write", r#"{"key": a}"#, "not valid JSON"),
        ("write", r#"{"key": "a",}"#, "not valid JSON"),
        ("write", r#"{"key": "\ud83d"}"#, "not valid JSON"),
        ("write", r#"["a"]"#, "must be a JSON object"),
        ("write", "key=a", "not valid JSON"),
        ("write", r#"{"key": true}"#, "/key"),
        ("write", "{}", r#""key" is a required"#),
        ("wirte", r#"{"key": "a"}"#, r#"no tool named "wirte". The tools are: read, write, send."#),
    ];
    for (name, input, cause) in cases {
        let (world, sim) = (World::default(), one_turn(Turn::new().raw_call(name, input)));
        let outcome = ask(world.agent(&sim)).await;
        assert_eq!((statuses(&outcome), world.log()), (vec![Failed], vec![]), "{input}");
        assert_has(&texts(&outcome)[0], cause);
        let kept = &outcome.messages[1].calls().next().unwrap().input;
        assert!(kept.decode::<serde_json::Value>().unwrap().is_object());
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn the_list_of_tools_in_an_error_is_bounded_and_hides_deferred_ones() {
    let named = |name: String| tool(&name, |_| async { Ok(()) });
    let agent = Agent::builder(one_turn(Turn::new().call("nothing", json!({}))))
        .tool(named("hidden".into()).deferred())
        .tools((0..500).map(|n| named(format!("tool_{n}"))));
    let text = texts(&ask(agent).await).remove(0);
    assert!(text.ends_with("tool_39, and 460 more.") && !text.contains("hidden"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn blank_deltas_and_a_second_stop_after_a_whole_object_change_nothing() {
    let (world, sim) = (World::default(), Sim::new(["Done."]));
    let mut events = pieces([r#"{"n":1} "#, "", "\n"]);
    events.insert(2, CallEnd(0));
    let outcome = ask(Agent::builder(Raw::new(events, &sim)).tool(echo(&world))).await;
    assert_eq!((world.log(), statuses(&outcome)), (vec![r#"{"n":1}"#.into()], vec![Finished]));
}

#[tokio::test(start_paused = true)]
async fn text_after_a_whole_object_is_one_fault_wherever_the_pieces_divide() {
    let object = r#"{"n":1}"#;
    for input in [r#"{"n":1}{"n":2}"#, r#"{"n":1} x"#, r#"{"n":1}}"#] {
        for cut in 0..=input.len() {
            let (world, sim) = (World::default(), Sim::new(["Done."]));
            let (head, tail) = input.split_at(cut);
            let model = Raw::new(pieces([head, tail]), &sim);
            let echo = echo(&world).fixed_effects(Effects::writes(Resource::new("a")));
            let agent = world.agent(&model).tool(echo).build().unwrap();
            let (events, outcome) = watch(agent.query("Go.")).await;

            // It runs only if the object arrived before anything was known to be wrong with it.
            let runs = usize::from(head.trim_end() == object);
            assert_eq!(world.log(), [object].repeat(runs), "{head} | {tail}");
            assert_eq!(statuses(&outcome.unwrap()), [Finished].repeat(runs));
            assert_has(json!(events).to_string(), "goes on after its object has closed");
            assert_has(sim.requests()[0].last_user_text(), "echo went on after its JSON object");
            assert_valid(&sim);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_after_an_invalid_object_is_ignored_wherever_the_pieces_divide() {
    let input = r#"{n}{"n":2}"#;
    for cut in 0..=input.len() {
        let (world, sim) = (World::default(), Sim::new(["Done."]));
        let model = Raw::new(pieces([&input[..cut], &input[cut..]]), &sim);
        let outcome = ask(Agent::builder(model).tool(echo(&world))).await;
        assert_eq!((statuses(&outcome), world.log()), (vec![Failed], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_share_an_id_all_run_under_ids_that_stay_put() {
    let world = World::default();
    let sim = Sim::new([
        Turn::new().write("a", 0).id("same").write("a", 0).id("same").write("a", 0).id(""),
        Turn::new().write("a", 0).id("same").write("a", 0).id("functions.write:0"),
        "Done.".into(),
    ]);
    let outcome = ask(world.agent(&sim)).await;
    assert_eq!(texts(&outcome), ["1", "2", "3", "4", "5"]);
    assert_eq!(results(&outcome)[0].id, "same");
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn results_go_back_in_one_message_in_call_order() {
    let sim =
        one_turn(Turn::new().read("a", 30).id("z").read("b", 20).id("a").read("c", 0).id("m"));
    let outcome = ask(World::default().agent(&sim)).await;
    let ids: Vec<_> = outcome.messages[2].results().map(|result| &result.id).collect();
    assert_eq!(ids, ["z", "a", "m"]);
    assert_eq!((outcome.messages.len(), outcome.timeline.ended), (4, ms(30)));
}

#[tokio::test]
async fn a_stop_reason_that_is_at_odds_with_the_calls_does_not_end_the_run() {
    let says = |reason: &str| StopReason::Other(reason.into());
    let turns = [
        Turn::new().write("a", 0).stop(says("end_turn")),
        Turn::new().text("I will write again.").stop(says("tool_use")),
        "Done.".into(),
    ];
    let server = headstart_sim::Server::start(Sim::new(turns)).await.unwrap();
    let outcome = ask(World::default().agent(&anthropic(&server))).await;
    assert_eq!((texts(&outcome), outcome.stop), (vec!["1".into()], Stop::Done));
    assert_eq!((outcome.text.as_str(), server.sim().request_count()), ("Done.", 3));
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_goes_wrong_gets_its_own_result_and_its_siblings_go_on() {
    let panics = |name| tool(name, |_| async { None::<()>.map(Ok).expect("out of range") });
    let tools = [
        panics("read_panics").pure(),
        panics("write_panics"),
        tool("fails", |_| async { Err::<(), _>("no such order".into()) }),
        tool("fails_mutely", |_| async { Err::<(), _>("".into()) }),
        tool("loses_touch", |_| async { Err::<(), _>(ToolError::uncertain("connection reset")) }),
        tool("is_silent", |_| async { Ok(()) }),
        tool("is_blank", |_| async { Ok(" \n") }),
    ];
    // Each write has a resource of its own, so that none stops the next.
    let tools = tools.map(|tool| {
        let own = Effects::writes(Resource::new(tool.spec().name()));
        if tool.max_effects().is_write() { tool.fixed_effects(own) } else { tool }
    });
    let call = |turn: Turn, tool: &DynTool| turn.call(tool.spec().name(), json!({}));
    let sim = one_turn(tools.iter().fold(Turn::new(), call).write("a", 10));
    let outcome = ask(World::default().agent(&sim).tools(tools)).await;

    let expected = [
        (Failed, "panicked: out of range"),
        (MayHaveTakenEffect, "may have taken effect"),
        (Failed, "no such order"),
        (Failed, "The tool failed."),
        (MayHaveTakenEffect, "connection reset"),
        (Finished, "(no output)"),
        (Finished, "(no output)"),
        (Finished, "1"),
    ];
    assert_eq!(statuses(&outcome), expected.map(|(status, _)| status));
    texts(&outcome).iter().zip(expected).for_each(|(text, (_, part))| assert_has(text, part));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_long_result_keeps_its_head_its_tail_and_its_picture() {
    let picture = || Block::Image(Media::from_bytes("image/png", [1, 2, 3]));
    let long = tool("long", move |_| async move {
        Ok(vec![Block::text(format!("head{}tail", "é".repeat(5000))), picture()])
    });
    let agent = Agent::builder(one_turn(Turn::new().call("long", json!({})))).tool(long);
    let outcome = ask(agent.max_result_bytes(101)).await;
    let (text, content) = (&texts(&outcome)[0], &results(&outcome)[0].content);
    assert!(text.starts_with("head") && text.ends_with("tail") && text.len() < 140, "{text}");
    assert_has(text, "bytes left out");
    assert_eq!(content[1], picture());
}

#[tokio::test(start_paused = true)]
async fn thinking_goes_back_unchanged_and_blank_text_does_not() {
    let turn = Turn::new().thinking("First a.").text(" \n").read("a", 0).thinking("").read("b", 0);
    let sim = one_turn(turn.thinking("Left hanging."));
    let outcome = ask(World::default().agent(&sim)).await;
    let [Block::Thinking(first), Block::Call(_), Block::Thinking(second), Block::Call(_)] =
        outcome.messages[1].blocks()
    else {
        panic!("{:?}", outcome.messages[1]);
    };
    assert_eq!([&first.text, &second.text], ["First a.", ""]);
    assert_valid(&sim);
}

#[tokio::test]
async fn input_goes_back_with_its_key_order_and_its_digits() {
    let input = r#"{"z":12345678901234567890123,"a":1.50,"m":"\u00e9\ud83d\ude00"}"#;
    let (world, sim) = (World::default(), one_turn(Turn::new().raw_call("echo", input)));
    let server = headstart_sim::Server::start(sim).await.unwrap();
    ask(Agent::builder(anthropic(&server)).tool(echo(&world))).await;
    assert_eq!(world.log(), [input]);
    assert_has(server.sim().requests()[1].body().unwrap(), &format!(r#""input":{input}"#));
}

#[tokio::test(start_paused = true)]
async fn a_forced_call_is_forced_only_until_it_has_been_made() {
    let forced = ToolChoice::Tool("write".into());
    let call = || Turn::new().write("a", 0).wait(ms(1));
    for first in [call(), call().fail(headstart_sim::Fault::Disconnect)] {
        let sim = Sim::new([Turn::status(529), first, "Done.".into()]);
        let agent = World::default().agent(&sim).build().unwrap();
        agent.query("Go.").tool_choice(forced.clone()).single_call().await.unwrap();
        let requests = sim.requests();
        let choices: Vec<_> = requests.iter().map(|asked| &asked.request().tool_choice).collect();
        assert_eq!(choices, [&forced, &forced, &ToolChoice::Auto]);
        assert!(requests.iter().all(|asked| asked.request().single_call));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_outside_the_subset_is_neither_offered_nor_run() {
    let (world, sim) = (World::default(), one_turn(Turn::new().write("a", 0).read("a", 0)));
    let agent = world.agent(&sim).build().unwrap();
    let outcome = agent.query("Go.").tools(["send", "read"]).await.unwrap();
    assert_eq!(sim.requests()[0].tool_names(), ["read", "send"]);
    assert_eq!((statuses(&outcome), world.log()), (vec![Failed, Finished], vec!["read a".into()]));

    let write = ToolChoice::Tool("write".into());
    for run in
        [agent.query("Go.").tools(["x"]), agent.query("Go.").tools(["read"]).tool_choice(write)]
    {
        assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Config);
    }
    assert_eq!(sim.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_model_that_never_stops_calling_runs_out_of_rounds() {
    let (world, sim) = (World::default(), Sim::from_fn(|_| Turn::new().write("a", 0)));
    let outcome = ask_in_vain(world.agent(&sim).max_rounds(3)).await;
    assert_eq!((texts(&outcome).len(), world.get("a"), outcome.stop), (3, 3, Stop::MaxRounds));
}

#[tokio::test(start_paused = true)]
async fn a_tool_gets_typed_data_and_a_key_of_its_own() {
    struct Tenant(&'static str);
    let who = raw_tool("who", "A tool.", json!({"type": "object"}), |_, cx| async move {
        Ok(format!("{} {}", cx.get::<Tenant>().ok_or("no tenant")?.0, cx.idempotency_key()))
    });
    let sim = one_turn(Turn::new().call("who", json!({})).id("c1"));
    let agent = Agent::builder(sim).tool(who).context(Tenant("default")).build().unwrap();
    let outcome = agent.query("Go.").context(Tenant("acme")).await.unwrap();
    assert_eq!(texts(&outcome), [format!("acme {}:c1", outcome.session)]);
}

#[tokio::test(start_paused = true)]
async fn input_is_converted_and_hooks_see_the_result() {
    /// Adds numbers.
    #[headstart::tool(pure)]
    async fn sum(numbers: Vec<u32>) -> String {
        numbers.iter().sum::<u32>().to_string()
    }

    let world = World::default();
    let seen = world.clone();
    let hooks = headstart::policy::Hooks::new().rewrite(move |call| {
        seen.note(call.input().as_str());
        async { Ok(None) }
    });
    let written = json!({"numbers": "[1, \"2\", 3.0]"});
    let turn = Turn::new()
        .call("sum", written.clone())
        .call("sum", json!({"numbers": "[1, 2"}))
        .call("sum", json!({"numbers": ["-1"]}));
    let sim = one_turn(turn);
    let outcome = ask(Agent::builder(sim.clone()).tool(sum()).hooks(hooks)).await;

    assert_eq!(statuses(&outcome), [Finished, Failed, Failed]);
    assert_eq!(texts(&outcome)[0], "6");
    assert_has(&texts(&outcome)[2], "less than the minimum");
    assert_eq!(world.log(), [r#"{"numbers":[1,2,3]}"#]);
    let first = outcome.messages.iter().flat_map(|message| message.calls()).next().unwrap();
    assert_eq!(first.input, written.into());
}
