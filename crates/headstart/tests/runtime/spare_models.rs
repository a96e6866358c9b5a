//! Falling back to another model, and hedging a slow request.

use std::sync::atomic::{AtomicUsize, Ordering};

use headstart::{
    Agent, Compaction, ErrorKind,
    event::{Event, EventKind, Outcome},
    message::{Price, Tokens},
    model::{Fallback, Hedge, Model, OpenAi},
};
use headstart_sim::{Fault, Server, Sim, Turn};
use tokio::time::sleep;

use crate::support::*;

fn always(name: &str, turn: impl Into<Turn>) -> Sim {
    let turn = turn.into();
    Sim::from_fn(move |_| turn.clone()).with_name(name)
}

fn answered_by(events: &[Event]) -> Vec<&str> {
    let names = events.iter().filter_map(|event| match &event.kind {
        EventKind::AnsweredBy { model, .. } => Some(model.as_str()),
        _ => None,
    });
    names.collect()
}

fn spent(outcome: &Outcome) -> Vec<(&str, u64, u64)> {
    let models = outcome.usage.models();
    models.map(|(name, spent)| (name, spent.tokens.prompt(), spent.tokens.output)).collect()
}

#[tokio::test(start_paused = true)]
async fn the_spare_answers_at_once_and_the_primary_is_left_alone_for_a_while() {
    for status in [401, 404, 429, 500, 529] {
        let primary = Sim::new([Turn::status(status), "From the primary.".into()]);
        let model = Fallback::new(primary.clone(), always("spare", "From the spare."));
        let agent = Agent::builder(model.cooldown(ms(5000))).build().unwrap();

        let (events, outcome) = watch(agent.query("One.")).await;
        assert_eq!((answered_by(&events), outcome.unwrap().timeline.ended), (vec!["spare"], ms(0)));
        sleep(ms(4999)).await;
        assert_eq!(agent.query("Two.").await.unwrap().text, "From the spare.");
        sleep(ms(1)).await;
        let (events, outcome) = watch(agent.query("Three.")).await;
        assert_eq!(outcome.unwrap().text, "From the primary.");
        assert_eq!((answered_by(&events).len(), primary.request_count()), (0, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_about_the_request_is_left_to_the_runtime() {
    let read = Turn::new().read("a", 0);
    let primary = Sim::new([read, Turn::too_long(), "Gist.".into(), "Done.".into()]);
    let spare = always("spare", "No.");
    let outcome = ask(World::default().agent(&Fallback::new(primary, spare.clone()))).await;
    assert_eq!((outcome.text.as_str(), spare.request_count()), ("Done.", 0));
}

#[tokio::test(start_paused = true)]
async fn a_broken_spare_does_not_hide_a_primary_that_recovers() {
    for failure in [Turn::status(401), Turn::status(400), Turn::too_long()] {
        let primary = Sim::new([Turn::status(529), "Back.".into()]);
        let outcome = ask(Agent::builder(Fallback::new(primary, always("spare", failure)))).await;
        assert_eq!((outcome.text.as_str(), outcome.messages.len()), ("Back.", 2));
    }
}

#[tokio::test(start_paused = true)]
async fn when_both_fail_the_error_names_both() {
    let model = Fallback::new(always("big", Turn::status(401)), always("small", Turn::status(403)));
    let failure = Agent::builder(model).build().unwrap().query("Go.").await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Auth);
    assert_has(failure.to_string(), "big: ");
    assert_has(failure.to_string(), "its fallback, small: ");
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_breaks_is_continued_by_the_spare_and_its_write_is_not_repeated() {
    let broken = Turn::new().write("a", 0).wait(ms(10)).fail(Fault::Disconnect);
    let (world, spare) = (World::default(), always("spare", "Done."));
    ask(world.agent(&Fallback::new(always("primary", broken), spare.clone()))).await;
    assert_eq!((world.get("a"), spare.requests()[0].calls().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_stalls_is_not_asked_again_once_the_runtime_has_given_up() {
    let says = || Turn::new().text("From the primary.");
    for stalled in [
        says().first_token(ms(60_000)),
        says().fail_after(1, Fault::Stall),
        says().fail(Fault::Stall),
        says().fail_after(1, Fault::Pings(ms(100))),
    ] {
        let primary = always("primary", stalled);
        let model = Fallback::new(primary.clone(), always("spare", "From the spare."));
        let agent = Agent::builder(model).silence_timeout(ms(1000)).progress_timeout(ms(3000));
        assert_eq!(
            (ask(agent).await.text.as_str(), primary.request_count()),
            ("From the spare.", 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_person_waits_about_a_minute_at_most_for_a_primary_that_stalls() {
    let says = || Turn::new().text("From the primary. ".repeat(50));
    for (stalled, seconds) in [
        (says().first_token(ms(600_000)), 30),
        (says().fail_after(1, Fault::Pings(ms(1000))), 30),
        (says().fail_after(3, Fault::Stall), 60),
        (says().fail_after(3, Fault::Pings(ms(1000))), 60),
    ] {
        let model = Fallback::new(always("primary", stalled), always("spare", "From the spare."));
        let outcome = ask(Agent::builder(model)).await;
        assert_has(&outcome.text, "From the spare.");
        assert_eq!(outcome.timeline.ended.as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_is_not_held_against_the_primary() {
    let primary = Sim::new([Turn::new().first_token(ms(500)).text("One."), "Two.".into()]);
    let model = Fallback::new(primary, always("spare", "From the spare."));
    let session = Agent::builder(model).build().unwrap().session();
    let run = session.send("Go.").start();
    sleep(ms(400)).await;
    session.interrupt();
    run.await.unwrap();
    assert_eq!(session.send("Again.").await.unwrap().text, "Two.");
}

#[tokio::test(start_paused = true)]
async fn both_requests_are_charged_if_the_run_is_interrupted_before_either_has_won() {
    let stalled = Turn::new().text("Hi.").usage(Tokens::new(500, 5)).fail_after(1, Fault::Stall);
    let sim = always("same", stalled);
    let model = Fallback::new(sim.clone(), sim).first_token_timeout(ms(100));
    let session = Agent::builder(model).build().unwrap().session();
    let run = session.send("Go.").start();
    sleep(ms(200)).await;
    session.interrupt();
    assert_eq!(spent(&run.await.unwrap()), [("same", 1000, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_late_primary_can_still_win_and_each_model_is_charged_at_its_own_price() {
    let says = |text, millis| Turn::new().first_token(ms(millis)).text(text);
    // A loser that has reported nothing is charged for the winner's prompt.
    for (primary, text, charged, cost) in [
        (says("Primary.", 1050), "Primary.", [("primary", 1000, 10), ("spare", 1000, 0)], 1.25),
        (says("Primary.", 9000), "Spare.", [("primary", 2000, 0), ("spare", 2000, 20)], 2.5),
        (
            says("Primary.", 0).fail_after(1, Fault::Stall),
            "Spare.",
            [("primary", 1000, 0), ("spare", 2000, 20)],
            1.5,
        ),
    ] {
        let primary = always("primary", primary.usage(Tokens::new(1000, 10)));
        let spare = always("spare", says("Spare.", 100).usage(Tokens::new(2000, 20)));
        let primary = primary.with_price(Price::new(1000.0, 0.0));
        let spare = spare.with_price(Price::new(250.0, 0.0));
        let model = Fallback::new(primary, spare).first_token_timeout(ms(1000));
        let outcome = ask(Agent::builder(model)).await;
        assert_eq!((outcome.text.as_str(), spent(&outcome)), (text, charged.to_vec()));
        assert_eq!(outcome.usage.cost(), Some(cost));
    }
}

#[tokio::test(start_paused = true)]
async fn wrappers_nest_and_keep_the_smallest_window() {
    let down = |name| always(name, Turn::status(529));
    let last = always("c", "Hello.").with_context_window(500);
    let model = Fallback::new(down("a").with_context_window(900), Fallback::new(down("b"), last));
    let model = Hedge::new(model);
    assert_eq!((model.name(), model.info().context_window()), ("a", Some(500)));
    let (events, outcome) = watch(Agent::builder(model).build().unwrap().query("Go.")).await;
    assert_eq!((answered_by(&events), outcome.unwrap().text.as_str()), (vec!["c"], "Hello."));
}

#[tokio::test]
async fn a_conversation_moves_to_another_wire_and_back() {
    let thinking = Turn::new().thinking("Hm.").write("a", 0);
    let primary = Sim::new([thinking, Turn::status(529), "Done.".into()]);
    let spare = Sim::new([Turn::new().thinking("So.").write("b", 0)]);
    let (one, other) = (Server::start(primary.clone()).await, Server::start(spare.clone()).await);
    let (one, other) = (one.unwrap(), other.unwrap());
    let chat = OpenAi::builder("spare").api_key("dummy").base_url(other.openai_url());
    let model = Fallback::new(anthropic(&one), chat.build().unwrap()).cooldown(ms(0));
    let world = World::default();
    assert_eq!(ask(world.agent(&model)).await.text, "Done.");
    assert_eq!(world.log(), ["write a", "write b"]);
    assert_eq!([primary.rejections(), spare.rejections()].concat(), [""; 0]);
}

/// A model whose nth request has its first token after `first_token(n)` milliseconds.
fn paced(first_token: fn(usize) -> u64) -> Sim {
    let requests = AtomicUsize::new(0);
    Sim::from_fn(move |_| {
        let wait = ms(first_token(requests.fetch_add(1, Ordering::Relaxed)));
        Turn::new().first_token(wait).text("Hi.").usage(Tokens::new(500, 5))
    })
}

#[tokio::test(start_paused = true)]
async fn a_stalled_request_is_hedged_at_the_usual_time_and_both_are_charged() {
    let sim = paced(|nth| if nth == 20 { 60_000 } else { 100 }).with_context_window(1000);
    let small = always("small", "The gist.");
    let compaction = Compaction::new().model(small.clone());
    let agent = Agent::builder(Hedge::new(sim.clone())).compaction(compaction).build().unwrap();
    let session = agent.session();
    for _ in 0..20 {
        assert_eq!(session.send("Go.").await.unwrap().timeline.ended, ms(100));
    }
    let hedged = session.send("Go.").await.unwrap();
    assert_eq!((hedged.timeline.ended, spent(&hedged)), (ms(200), vec![("sim", 1000, 5)]));

    // The loser's tokens are not taken for a part of the history.
    session.send("Go.").await.unwrap();
    assert_eq!((sim.request_count(), small.request_count()), (23, 0));
}

#[tokio::test(start_paused = true)]
async fn the_second_request_can_go_to_another_model() {
    let first = paced(|nth| if nth == 20 { 60_000 } else { 100 });
    let model = Hedge::new(first).with_second(always("other", "From the other."));
    let agent = Agent::builder(model).build().unwrap();
    for _ in 0..20 {
        assert_eq!(agent.query("Go.").await.unwrap().text, "Hi.");
    }
    let (events, outcome) = watch(agent.query("Go.")).await;
    assert_eq!((answered_by(&events), outcome.unwrap().timeline.ended), (vec!["other"], ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_model_that_keeps_slowing_down_gets_no_more_than_the_cap() {
    let sim = paced(|nth| 100 + 10 * nth as u64);
    let agent = Agent::builder(Hedge::new(sim.clone()).max_extra(0.125)).build().unwrap();
    for _ in 0..200 {
        agent.query("Go.").await.unwrap();
    }
    assert_eq!(sim.request_count(), 225);
}
