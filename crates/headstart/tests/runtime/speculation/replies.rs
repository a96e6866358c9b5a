use headstart::{
    policy::Hooks,
    tool::{ToolContext, raw_tool},
};

use super::*;

#[tokio::test(start_paused = true)]
async fn foreseen_replies_are_asked_about_at_once_several_steps_deep() {
    let (world, sim) = (World::default(), lookups());
    let agent = agent(&world, &sim, in_turn(&["a", "b"], 0.9)).build().unwrap();
    let (events, outcome) = watch(agent.query(ASK)).await;
    let outcome = outcome.unwrap();
    assert_eq!((&*outcome.text, first_word(&outcome)), (ANSWER, 1200));
    assert_eq!((sim.request_count(), world.log().len(), taken(&outcome)), (3, 2, vec![true, true]));
    assert!(!format!("{:?}", outcome.messages).contains("call_guess"));
    let count = |kind: &str| kinds(&events).iter().filter(|it| *it == kind).count();
    assert_eq!([count("request_guessed"), count("guessed_reply_taken")], [2, 2]);
    assert_has(outcome.timeline.chart(60, outcome.timeline.ended).to_string(), "?model");
    assert_has(outcome.timeline.analysis().to_string(), "Guessed requests: 2 taken, with 1.80 s");
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_prediction_costs_requests_and_no_time() {
    let sim = lookups();
    let agent = agent(&World::default(), &sim, in_turn(&["x"], 0.9)).build().unwrap();
    let outcome = agent.query(ASK).await.unwrap();
    assert_eq!(
        (&*outcome.text, first_word(&outcome), taken(&outcome)),
        (ANSWER, 3200, vec![false])
    );
    assert_has(outcome.timeline.analysis().to_string(), "; 1 wasted, for ");
}

#[tokio::test(start_paused = true)]
async fn without_a_cap_only_reads_are_guessed() {
    let sim = lookups();
    let agent = agent(&World::default(), &sim, in_turn(&["a", "b"], 0.9).extra_requests(0.0));
    let outcome = agent.build().unwrap().query(ASK).await.unwrap();
    assert_eq!((first_word(&outcome), sim.request_count()), (3000, 3));
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_more_than_was_foreseen_takes_the_read_and_not_the_next_reply() {
    for first in [slow().text("One moment."), slow().thinking("Read a.")] {
        let sim = Sim::by_history([(ASK, vec![first.read("a", 100), slow().text(ANSWER)])]);
        let agent = agent(&World::default(), &sim, in_turn(&["a"], 0.9)).build().unwrap();
        let outcome = agent.query(ASK).await.unwrap();
        assert_eq!((outcome.timeline.ended, taken(&outcome)), (ms(2000), vec![false]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_signed_over_made_up_ids_is_not_taken() {
    // Its reasoning comes before the real request, after it, or after some text.
    let signed = |delay| Turn::new().first_token(ms(delay)).thinking("So.").text(ANSWER);
    for answer in [signed(10), signed(2000), slow().text("Well.").thinking("So.").text(ANSWER)] {
        let sim = Sim::by_history([
            (ASK, vec![slow().read("a", 100), answer]),
            ("And?", vec!["No.".into()]),
        ]);
        let session =
            agent(&World::default(), &sim, in_turn(&["a"], 0.9)).build().unwrap().session();
        assert_has(session.send(ASK).await.unwrap().text, ANSWER);
        assert_eq!(sim.request_count(), 3);
        session.send("And?").await.unwrap();
        assert_eq!(sim.rejections(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_guess_is_not_retried_or_taken() {
    for failure in [Turn::status(500), Turn::status(400), Turn::status(500).first_token(ms(950))] {
        let sim = Sim::new([slow().read("a", 100), failure, ANSWER.into()]);
        let agent = agent(&World::default(), &sim, in_turn(&["a"], 0.9)).build().unwrap();
        let outcome = agent.query(ASK).await.unwrap();
        assert_eq!((&*outcome.text, outcome.timeline.requests.len()), (ANSWER, 2));
        assert!(first_word(&outcome) <= 1050);
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_reaches_a_guessed_request_only_through_the_after_hooks() {
    let sim = lookups();
    let hooks = Hooks::new().after_call(async |_, result| {
        Ok(result.with_content([headstart::message::Block::text("hidden")]))
    });
    let agent = agent(&World::default(), &sim, in_turn(&["a", "b"], 0.9)).hooks(hooks);
    assert_eq!(taken(&agent.build().unwrap().query(ASK).await.unwrap()), [true, true]);
    assert!(sim.requests().iter().flat_map(|it| it.calls()).all(|(_, it)| it.text() == "hidden"));
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_the_model_is_not_offered_is_not_guessed() {
    let (world, sim) = (World::default(), Sim::by_history([(ASK, vec![slow().text(ANSWER)])]));
    let hooks = Hooks::new().before_request(async |mut request, _| {
        request.tools = [].into();
        Ok(request)
    });
    let agent = agent(&world, &sim, in_turn(&["a"], 0.9)).hooks(hooks).build().unwrap();
    agent.query(ASK).await.unwrap();
    assert_eq!((world.log().len(), sim.request_count()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_drafts_reply_cannot_call_a_tool_that_it_was_not_offered() {
    let (world, sim) = (World::default(), lookups());
    let hooks = Hooks::new().before_request(async |mut request, _| {
        request.tools = [].into();
        Ok(request)
    });
    let session = agent(&world, &sim, drafts_only()).hooks(hooks).build().unwrap().session();
    session.draft(ASK).unwrap();
    tokio::time::sleep(ms(5000)).await;
    assert_eq!((world.log().len(), sim.request_count()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_sub_agent_and_an_agent_that_was_handed_the_session_speculate_too() {
    let world = World::default();
    let expert =
        || agent(&world, &lookups(), in_turn(&["a", "b"], 0.9)).name("expert").build().unwrap();
    let child = expert();
    let delegate = raw_tool("go", "Delegates.", json!({"type": "object"}), move |_, cx| {
        let run = child.query(ASK).within(&cx);
        async { Ok(run.await?.text) }
    });
    let go = || Sim::new([Turn::new().call("go", json!({})), "Done.".into()]);
    let outcome = ask(Agent::builder(go()).tool(delegate)).await;
    assert_eq!((texts(&outcome), outcome.timeline.ended), (vec![ANSWER.to_owned()], ms(1200)));

    let transfer =
        raw_tool("go", "Hands over.", json!({"type": "object"}), async |_, cx: ToolContext| {
            cx.hand_off("expert")
        });
    let session =
        Agent::builder(go()).tool(transfer).hand_off_to(&expert()).build().unwrap().session();
    session.send("The expert, please.").await.unwrap();
    session.draft(ASK).unwrap();
    tokio::time::sleep(ms(1500)).await;
    let outcome = session.send(ASK).await.unwrap();
    assert_eq!((&*outcome.text, first_word(&outcome)), (ANSWER, 0));
}

#[tokio::test(start_paused = true)]
async fn a_predictor_that_panics_or_predicts_a_write_changes_nothing() {
    let world = World::default();
    let write =
        |_: &Conversation| vec![Prediction::new([Guess::new("write", json!({"key": "a"}))], 1.0)];
    let settings = drafts_only().predict(write).predict(|_: &Conversation| panic!("no idea"));
    let outcome = agent(&world, &lookups(), settings).build().unwrap().query(ASK).await.unwrap();
    assert_eq!((&*outcome.text, world.get("a")), (ANSWER, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_predicted_many_times_crowds_out_no_other() {
    let settings = ReadAhead::new().predict(|conversation: &Conversation| {
        let read =
            |key, p| Prediction::new([Guess::new("read", json!({"ms": 100, "key": key}))], p);
        let replies = [vec![read("wrong", 0.5); 20], vec![read("a", 0.4)]].concat();
        if conversation.messages().len() == 1 { replies } else { Vec::new() }
    });
    let agent = agent(&World::default(), &lookups(), settings).build().unwrap();
    assert_eq!(first_word(&agent.query(ASK).await.unwrap()), 3100);
}
