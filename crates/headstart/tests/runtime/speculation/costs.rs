use headstart::{Budget, ErrorKind, message::Tokens};
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn every_guess_is_charged_once_to_the_run_and_to_each_budget() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER).usage(Tokens::new(100, 0)));
    let (of_agent, of_run) = (Budget::new(), Budget::new());
    let agent = agent(&World::default(), &sim, drafts_only()).budget(of_agent.clone());
    let session = agent.build().unwrap().session();
    for words in ["What are", ASK] {
        session.draft(words).unwrap();
        sleep(ms(1500)).await;
    }
    assert_eq!(of_agent.usage().tokens().total(), 200);
    let outcome = session.send(ASK).budget(of_run.clone()).await.unwrap();
    let totals = [&outcome.usage, &of_agent.usage(), &of_run.usage()].map(|it| it.tokens().total());
    assert_eq!(totals, [200; 3]);
    let guesses = outcome.timeline.guessed_requests.iter();
    assert_eq!(Vec::from_iter(guesses.map(|it| it.usage.tokens().total())), [100, 100]);
    assert_eq!(session.send("Again.").await.unwrap().usage.tokens().total(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_guess_that_is_cancelled_before_its_reply_is_not_free_and_a_spent_budget_stops_guessing()
{
    let (sim, budget) = (lookups(), Budget::new().tokens(1));
    let session = agent(&World::default(), &sim, drafts_only())
        .budget(budget.clone())
        .build()
        .unwrap()
        .session();
    for words in ["What", "What are", ASK] {
        session.draft(words).unwrap();
        sleep(ms(100)).await;
    }
    assert!(budget.usage().tokens().total() > 0);
    assert_eq!(sim.request_count(), 1);
}

/// How many requests 200 turns take, each of which needs one, if a read is always predicted.
async fn requests_for_200_turns(settings: ReadAhead) -> usize {
    let sim = Sim::from_fn(|_| slow().text(ANSWER));
    let agent = agent(&World::default(), &sim, settings).build().unwrap();
    for _ in 0..200 {
        agent.query(ASK).await.unwrap();
    }
    sim.request_count()
}

#[tokio::test(start_paused = true)]
async fn extra_requests_keep_to_their_cap_and_stop_if_they_do_not_pay() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER));
    let agent = agent(&World::default(), &sim, drafts_only().extra_requests(0.1)).build().unwrap();
    for _ in 0..200 {
        let session = agent.session();
        for words in ["What", ASK] {
            session.draft(words).unwrap();
            sleep(ms(100)).await;
        }
        session.send(ASK).await.unwrap();
    }
    assert!((210..=236).contains(&sim.request_count()), "{}", sim.request_count());

    let requests = requests_for_200_turns(in_turn(&["a"], 0.9).extra_requests(5.0)).await;
    assert!((201..230).contains(&requests), "{requests}");
}

#[tokio::test(start_paused = true)]
async fn a_drafts_reply_counts_against_the_runs_budget_before_the_next_round() {
    let session = agent(&World::default(), &lookups(), drafts_only()).build().unwrap().session();
    session.draft(ASK).unwrap();
    sleep(ms(300)).await;
    let failure = session.send(ASK).budget(Budget::new().tokens(1)).await.unwrap_err();
    assert_eq!((failure.kind(), failure.outcome().timeline.requests.len()), (ErrorKind::Limit, 1));
}

#[tokio::test(start_paused = true)]
async fn a_draft_is_under_the_budget_that_the_session_has_by_then() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER).usage(Tokens::new(100, 0)));
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    let budgets = [Budget::new().tokens(100), Budget::new().tokens(100)];
    for budget in &budgets {
        session.set_budget(budget.clone());
        session.draft(ASK).unwrap();
        sleep(ms(300)).await;
        assert_eq!(taken(&session.send(ASK).await.unwrap()), [true]);
    }
    assert_eq!(budgets.map(|it| it.usage().tokens().total()), [100, 100]);
}

#[tokio::test(start_paused = true)]
async fn settings_that_can_have_no_effect_are_errors() {
    let world = World::default();
    for (settings, cause) in [
        (drafts_only().extra_requests(f64::NAN), "extra_requests"),
        (drafts_only().extra_requests(-1.0), "extra_requests"),
        (ReadAhead::new().ignore_case_and_punctuation(true), "extra_requests"),
        (ReadAhead::new().after("raed", |_, _| Ok(Vec::new())), "raed"),
    ] {
        let error = agent(&world, &lookups(), settings).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_has(error.to_string(), cause);
    }
    let none_opted_in = world.agent(&lookups()).read_ahead(in_turn(&["a"], 1.0)).build();
    assert_has(none_opted_in.unwrap_err().to_string(), "no tool has opted in");
}

#[tokio::test(start_paused = true)]
async fn a_declared_guess_that_cannot_run_is_reported() {
    for (tool, input, cause) in [
        ("raed", json!({"key": "a"}), "no tool of that name"),
        ("write", json!({"key": "a"}), "has not opted in"),
        ("read", json!({"kye": "a"}), "key"),
    ] {
        let guess = Guess::new(tool, input);
        let declared = guess.clone();
        let settings = ReadAhead::new().on_prompt(move |_| Ok(vec![declared.clone()]));
        let session = agent(&World::default(), &lookups(), settings).build().unwrap().session();
        assert_has(session.read_ahead([guess]).await.unwrap_err().to_string(), cause);
        let (events, _) = watch(session.send(ASK)).await;
        let warning =
            events.iter().find(|it| matches!(it.kind, headstart::event::EventKind::Warning { .. }));
        assert_has(format!("{warning:?}"), cause);
    }
}
