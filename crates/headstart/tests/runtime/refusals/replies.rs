//! Replies that are no answer, and models in a loop.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use headstart::{ErrorKind, LoopGuard, event::Stop, message::Notice, model::Hermes};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use super::server::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_no_answer_is_asked_for_again() {
    let cases = [
        (Turn::new(), "was empty"),
        (Turn::from(" \n"), "was empty"),
        (Turn::new().thinking("I should write."), "had only reasoning"),
        (
            Turn::from(r#"Sure. <tool_call>{"name": "write", "arguments": {"key": "a"}}"#),
            "in its text",
        ),
        (Turn::from("<function=write>\n<parameter=key>a</parameter>"), "in its text"),
        (Turn::from(r#"<invoke name="write"><parameter name="key">a"#), "in its text"),
        (
            Turn::from(r#"<｜DSML｜invoke name="write"><｜DSML｜parameter name="key">a"#),
            "in its text",
        ),
        (Turn::from(r#"<minimax:tool_call>{"name": "write", "arguments": {}}"#), "in its text"),
        (Turn::from(r#"[TOOL_CALLS]write[ARGS]{"key": "a"}"#), "in its text"),
        (Turn::from(r#"{"name": "write", "parameters": {"key": "a"}}"#), "in its text"),
    ];
    for (turn, fault) in cases {
        let (world, sim) = (World::default(), one_turn(turn.clone()));
        let outcome = ask(world.agent(&sim)).await;
        assert_eq!((outcome.text.as_str(), world.log().len()), ("Done.", 0));
        assert_has(sim.requests()[1].last_user_text(), fault);
        assert_valid(&sim);

        let always = Sim::from_fn(move |_| turn.clone());
        let failure = go(world.agent(&always).max_retries(2)).await.unwrap_err();
        assert_eq!((failure.kind(), always.request_count()), (ErrorKind::Limit, 3));
        assert_has(failure.to_string(), fault);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_speaks_of_calls_is_an_answer() {
    for text in [
        "It looks like this:\n```\n<tool_call>{\"name\": \"write\"}</tool_call>\n```",
        r#"The model wrote `<function=write><parameter=key>` there."#,
        "A <tool_call> tag is how such models write a call.",
        r#"<tool_call>{"name": "some_other_agents_tool"}</tool_call>"#,
    ] {
        assert_eq!(ask(World::default().agent(&Sim::new([text]))).await.text, text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_server_could_not_parse_is_asked_for_again() {
    for answer in [
        (
            400,
            json!({"error": {"message": "Adjust your prompt.", "code": "tool_use_failed"}})
                .to_string(),
        ),
        refuse(500, "error parsing tool call: invalid character ']'"),
        stream(&[chunk(json!({}), "MALFORMED_FUNCTION_CALL")]),
    ] {
        let (server, count) = (Server::default(), AtomicUsize::new(0));
        let first = when(move |_| count.fetch_add(1, Relaxed) == 0, answer.clone());
        finishes(go(server.agent(&[], first)), &answer).await;
        assert!(has(&server.last(), "could not parse"), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hermes_tells_a_model_that_writes_xml_what_form_it_wants() {
    let xml =
        "<tool_call>\n<function=write>\n<parameter=key>a</parameter>\n</function>\n</tool_call>";
    let (world, sim) = (World::default(), Sim::new([xml, "Done."]));
    ask(world.agent(&Hermes::new(sim.clone()))).await;
    assert_has(sim.requests()[1].last_user_text(), r#"{"name": "tool_name", "arguments""#);
    assert!(world.log().is_empty());
}

/// A model that reads these counters in turn, for ever.
fn cycling(keys: &'static [&'static str]) -> Sim {
    Sim::from_fn(move |asked| Turn::new().read(keys[asked.turns() % keys.len()], 0))
}

#[tokio::test(start_paused = true)]
async fn a_model_in_a_loop_is_told_and_then_stopped() {
    for keys in [&["a"][..], &["a", "b"], &["a", "a", "b"]] {
        let sim = cycling(keys);
        let agent = World::default().agent(&sim).loop_guard(LoopGuard::new());
        let (events, ended) = watch(go(agent)).await;
        assert_has(ended.unwrap_err().to_string(), "in a loop");
        assert_eq!((sim.request_count(), warnings(&events).len()), (8 * keys.len(), 1));
        assert_has(sim.requests()[4 * keys.len()].last_user_text(), "same results");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn polling_and_changing_results_are_no_loop_and_the_guard_is_opt_in() {
    let polling = LoopGuard::new().allow_polling(|call| call.input.as_str().contains("\"b\""));
    let counting = Sim::from_fn(|_| Turn::new().write("a", 0));
    for agent in [
        World::default().agent(&cycling(&["a", "b"])).loop_guard(polling),
        World::default().agent(&counting).loop_guard(LoopGuard::new()),
        World::default().agent(&cycling(&["a"])),
    ] {
        assert_eq!(crate::support::ask_in_vain(agent.max_rounds(30)).await.stop, Stop::MaxRounds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_may_have_nothing_to_say_after_a_write_but_not_after_a_read() {
    let then_silent = |first: Turn| {
        Sim::from_fn(move |asked| if asked.turns() == 0 { first.clone() } else { Turn::new() })
    };
    for (retries, requests) in [(5, 3), (0, 2)] {
        let (world, sim) = (World::default(), then_silent(Turn::new().write("a", 0)));
        let outcome = ask(world.agent(&sim).max_retries(retries)).await;
        assert_eq!((outcome.stop, outcome.text.as_str()), (Stop::Done, ""));
        assert_eq!((sim.request_count(), world.get("a")), (requests, 1));
    }
    let sim = then_silent(Turn::new().read("a", 0));
    assert_eq!(go(World::default().agent(&sim)).await.unwrap_err().kind(), ErrorKind::Limit);
}

#[tokio::test(start_paused = true)]
async fn a_model_may_have_nothing_to_say_about_a_notice() {
    let sim = Sim::from_fn(|_| Turn::new());
    let session = World::default().agent(&sim).build().unwrap().session();
    session.post(Notice::new("clock", json!("Noon."))).await.unwrap();
    // The paused clock moves on only once the run has ended.
    tokio::time::sleep(ms(600_000)).await;
    assert_eq!(sim.request_count(), 2);
}
