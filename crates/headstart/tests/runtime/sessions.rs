//! Many prompts on one history, and a session's life in memory.

use std::sync::Arc;

use futures_util::{StreamExt, future::join_all, stream};
use headstart::{
    Agent, Error, ErrorKind,
    event::{EventKind, Stop},
    message::{Block, CallStatus, Media, Notice},
    model::{Model, ModelInfo, ReplyStream, Request, ToolChoice},
    policy::Hooks,
    store::MemoryStore,
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use tokio::time::{Instant, sleep};

use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_second_send_waits_its_turn_and_sees_the_first() {
    let sim = Sim::new([Turn::new().write("a", 100), "One.".into(), "Two.".into()]);
    let session = World::default().agent(&sim).build().unwrap().session();
    let first = session.send("First.").start();
    let second = session.send("Second.").start();

    assert_eq!(second.await.unwrap().text, "Two.");
    assert_eq!(first.await.unwrap().text, "One.");
    assert_eq!(heard(sim.requests()[1].messages()), ["First."]);
    assert_eq!(heard(sim.requests()[2].messages()), ["First.", "Second."]);
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn only_so_many_runs_may_wait() {
    let session = Agent::builder(echo()).inbox_capacity(2).build().unwrap().session();
    let runs = ["a", "b", "c"].map(|prompt| session.send(prompt)).map(IntoFuture::into_future);
    let ends: Vec<_> =
        join_all(runs).await.into_iter().map(|end| end.err().map(|e| e.kind())).collect();
    assert_eq!(ends, [None, None, Some(ErrorKind::Full)]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_prompts_is_answered_in_order() {
    let session = Agent::builder(echo()).build().unwrap().session();
    let ends = session.send_each(stream::iter(["a", " ", "b"]));
    let ends = ends.map(|end| end.map(|outcome| outcome.text).map_err(|error| error.kind()));
    let expected = [Ok("re: a".into()), Err(ErrorKind::InvalidRequest), Ok("re: b".into())];
    assert_eq!(ends.collect::<Vec<_>>().await, expected);
    assert_eq!(heard(&session.messages()), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn options_last_for_one_run() {
    let (own, other) = (echo(), one_turn(Turn::new().read("a", 0)));
    let session = World::default().agent(&own).build().unwrap().session();
    let image = Media::from_bytes("image/png", b"png");
    let run = session.send("Look.").model(other.clone()).image(image.clone()).tools(["read"]);
    run.tool_choice(ToolChoice::Any).max_tokens(7).await.unwrap();
    session.send("Again.").await.unwrap();

    let (first, later) = (&other.requests()[0], &own.requests()[0]);
    assert_eq!(first.messages()[0].blocks(), [Block::Image(image), Block::text("Look.")]);
    assert_eq!((first.tool_names(), first.request().max_tokens), (vec!["read"], Some(7)));
    assert_eq!(first.request().tool_choice, ToolChoice::Any);
    assert_eq!(other.requests()[1].request().tool_choice, ToolChoice::Auto);
    assert_eq!((later.tool_names().len(), later.request().max_tokens), (3, None));
}

#[tokio::test(start_paused = true)]
async fn options_that_cannot_work_leave_the_history_alone() {
    let session = World::default().agent(&echo()).build().unwrap().session();
    let forced = session.send("Go.").tool_choice(ToolChoice::Tool("fly".into()));
    for run in [session.send("Go.").tools(["fly"]), forced] {
        assert_has(run.await.unwrap_err().to_string(), "fly");
    }
    assert!(session.messages().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_can_be_resumed_and_a_finished_one_asks_nothing() {
    let sim = Sim::new([Turn::status(401), "Hello.".into()]);
    let session = Agent::builder(sim.clone()).build().unwrap().session();
    assert_eq!(session.resume().await.unwrap().stop, Stop::Done);
    assert_eq!(session.send("Hi.").await.unwrap_err().kind(), ErrorKind::Auth);
    assert_eq!(session.resume().await.unwrap().text, "Hello.");
    assert_eq!(session.resume().await.unwrap().stop, Stop::Done);
    assert_eq!(sim.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_image_that_the_provider_rejects_does_not_ruin_the_session() {
    let bad = || Media::from_bytes("image/png", b"bad");
    let sim = Sim::from_fn(|asked| match asked.last_user_text() {
        _ if format!("{asked:?}").contains("image/png") => Turn::status(400),
        "Take one." if asked.calls().is_empty() => Turn::new().op("camera", "a", 0),
        _ => "Done.".into(),
    });
    let camera =
        tool_fn(
            "camera",
            "Takes a picture.",
            move |_: Op, _| async move { Ok(Block::Image(bad())) },
        );
    let agent = Agent::builder(sim.clone()).tool(camera).store(MemoryStore::new()).build().unwrap();
    let session = agent.session();

    let failure = session.send("Look.").image(bad()).await.unwrap_err();
    assert_eq!((failure.kind(), sim.request_count()), (ErrorKind::InvalidRequest, 1));
    let outcome = session.send("Take one.").await.unwrap();
    let last = sim.requests().pop().unwrap();
    assert_eq!(times_heard(last.messages(), "left out"), 1);
    assert_has(last.last_results()[0].text(), "left out");
    assert_eq!(times_heard(&outcome.messages, "left out"), 0);
    session.close().await;
    assert_eq!(agent.open(session.id()).await.unwrap().messages(), outcome.messages);
}

/// Rejects the requests that `rejects` picks, as it would for a signature that no longer fits.
struct Binding {
    sim: Sim,
    rejects: fn(&Request) -> bool,
}

impl Model for Binding {
    fn name(&self) -> &str {
        "binding"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        match (self.rejects)(&request) {
            true => stream::iter([Err(Error::new(ErrorKind::StaleThinking, "stale"))]).boxed(),
            false => self.sim.stream(request),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_the_provider_rejects_does_not_ruin_the_session() {
    let sim = Sim::from_fn(|asked| Turn::new().thinking(asked.last_user_text()).text("Done."));
    let rejects = |request: &Request| {
        let mut blocks = request.messages.iter().flat_map(|message| message.blocks());
        blocks.any(|block| matches!(block, Block::Thinking(it) if it.text == "First."))
    };
    let model = Binding { sim: sim.clone(), rejects };
    let agent = Agent::builder(model).store(MemoryStore::new()).build().unwrap();
    let session = agent.session();
    session.send("First.").await.unwrap();
    let outcome = session.send("Second.").await.unwrap();

    let sizes: Vec<_> = outcome.messages.iter().map(|message| message.blocks().len()).collect();
    assert_eq!(sizes, [1, 1, 1, 2]);
    session.close().await;
    assert_eq!(agent.open(session.id()).await.unwrap().messages(), outcome.messages);

    let never_content = Binding { sim, rejects: |request| request.messages.len() > 1 };
    let session = Agent::builder(never_content).build().unwrap().session();
    session.send("First.").await.unwrap();
    assert_eq!(session.send("Second.").await.unwrap_err().kind(), ErrorKind::StaleThinking);
}

#[tokio::test(start_paused = true)]
async fn a_fork_has_the_settled_rounds_and_then_goes_its_own_way() {
    let sim = Sim::new([
        Turn::new().thinking("Hm.").text("One."),
        Turn::new().write("a", 100),
        "Aside.".into(),
        "Two.".into(),
    ]);
    let store = MemoryStore::new();
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    let session = agent.session();
    session.send("First.").await.unwrap();
    let second = session.send("Second.").start();
    sleep(ms(50)).await;

    let fork = session.fork().await.unwrap();
    fork.send("Instead.").await.unwrap();
    second.await.unwrap();
    let messages = fork.messages();
    let ["First.", "Second.", reminder, "Instead."] = heard(&messages)[..] else { panic!() };
    assert_has(reminder, "may_have_taken_effect");
    assert_eq!(statuses_in(&fork), []);
    assert_eq!(heard(&session.messages()), ["First.", "Second."]);
    assert!(sim.rejections().is_empty());

    let elsewhere = Agent::builder(sim).store(store).build().unwrap();
    assert_eq!(elsewhere.open(fork.id()).await.unwrap().messages(), fork.messages());
}

#[tokio::test(start_paused = true)]
async fn closing_ends_the_runs_and_the_subscriptions() {
    let agent = World::default().agent(&one_turn(Turn::new().write("a", 500))).build().unwrap();
    let (session, start) = (agent.session(), Instant::now());
    let events = session.subscribe();
    let runs = ["Go.", "Next."].map(|prompt| session.send(prompt).start());
    sleep(ms(10)).await;
    session.close().await;

    assert_eq!(start.elapsed(), ms(500), "the write gets its grace period");
    for run in runs {
        assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
    }
    assert_eq!(statuses_in(&session), [CallStatus::MayHaveTakenEffect]);
    assert_eq!(kinds(&events.collect::<Vec<_>>().await).last().unwrap(), "run_finished");
    assert_eq!(session.send("More.").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(session.post(alert("red")).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(session.fork().await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(session.subscribe().next().await.is_none());
    assert!(agent.directory().get(session.id()).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_sees_every_run_even_one_that_nobody_watches() {
    let session = Agent::builder(echo()).build().unwrap().session();
    let mut subscribers = [session.subscribe(), session.subscribe()];
    drop(session.send("Hi.").start());
    quiet().await;
    session.post(Notice::user("Psst.")).await.unwrap();
    for events in &mut subscribers {
        assert_eq!(next_end(events).await.1, "re: Hi.");
        assert_eq!(next_end(events).await.1, "re: Psst.");
    }
}

#[tokio::test(start_paused = true)]
async fn the_subscription_to_a_query_ends_with_it() {
    let run = Agent::builder(echo()).build().unwrap().query("Hi.");
    let events = run.session().subscribe();
    run.await.unwrap();
    let last = events.collect::<Vec<_>>().await.pop().unwrap();
    assert!(matches!(last.kind, EventKind::RunFinished { stop: Stop::Done, .. }));
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_leaves_memory_and_loads_again() {
    let (sim, marker) = (diligent(1), Arc::new(()));
    let hooks = Hooks::new().triage(|_, _| async { Ok(Default::default()) });
    let agent =
        World::default().agent(&sim).hooks(hooks).store(MemoryStore::new()).build().unwrap();
    let session = agent.open("ada").await.unwrap();
    session.set_context(marker.clone());
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    session.post_every(ms(86_400_000), alert("tick"));
    let outcome = session.send("Go.").await.unwrap();
    session.post(alert("red")).await.unwrap();
    session.post(alert("why?").independent()).await.unwrap();
    quiet().await;
    let before = session.messages();
    drop(session);
    quiet().await;

    assert!(agent.directory().sessions().is_empty());
    assert_eq!((Arc::strong_count(&marker), tasks()), (1, 0));
    assert!(before.starts_with(&outcome.messages));
    assert_eq!(agent.open("ada").await.unwrap().messages(), before);
}

#[tokio::test(start_paused = true)]
async fn a_working_session_stays_in_memory_without_a_handle() {
    let world = World::default();
    let agent = world.agent(&one_turn(Turn::new().write("a", 100))).build().unwrap();
    drop(agent.open("ada").await.unwrap().send("Go.").start());
    sleep(ms(50)).await;
    let mut events = agent.open("ada").await.unwrap().subscribe();
    assert_eq!(next_end(&mut events).await, (Stop::Done, "Done.".into()));
    assert_eq!(world.get("a"), 1);
}

#[tokio::test(start_paused = true)]
async fn one_id_opened_many_times_at_once_is_one_session() {
    let agent = Agent::builder(echo()).store(Shaky { delay: ms(5), ..Shaky::default() });
    let agent = agent.build().unwrap();
    let chat = async |n: u32| agent.open("ada").await.unwrap().send(n.to_string()).await.unwrap();
    join_all((0..5).map(chat)).await;
    assert_eq!(agent.open("ada").await.unwrap().messages().len(), 10);
    for id in ["", "a\nb", &"x".repeat(257)] {
        assert_eq!(agent.open(id).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
}

/// Real threads, to reach the races that one thread cannot.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_is_lost_when_everything_happens_at_once() {
    let sim = Sim::from_fn(|asked| match asked.last_results().is_empty() {
        true => Turn::new().thinking("Hm.").text("On it.").write("a", 0).read("b", 0),
        false => "Done.".into(),
    });
    let store = MemoryStore::new();
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    let session = agent.session();
    let meddle = async |session: headstart::session::Session, who: u64| {
        for n in 0..12 {
            let text = format!("({who}.{n})");
            match (who + n) % 4 {
                0 => _ = session.post(alert(&text).independent()).await.unwrap().answer().await,
                1 => _ = session.post(alert(&text).urgent()).await.unwrap(),
                _ => _ = session.post(alert(&text)).await.unwrap(),
            }
            match n % 4 {
                0 => _ = session.send("Go.").await.unwrap(),
                1 => _ = session.interrupt(),
                _ => tokio::task::yield_now().await,
            }
        }
    };
    for task in (0..4).map(|who| tokio::spawn(meddle(session.clone(), who))).collect::<Vec<_>>() {
        task.await.unwrap();
    }
    assert_eq!(session.resume().await.unwrap().stop, Stop::Done);
    session.close().await;

    assert_eq!(sim.rejections(), [""; 0]);
    for (who, n) in (0..4).flat_map(|who| (0..12).map(move |n| (who, n))) {
        assert_eq!(times_heard(&session.messages(), &format!("({who}.{n})")), 1);
    }
    assert_eq!(agent.open(session.id()).await.unwrap().messages(), session.messages());
}

#[tokio::test(start_paused = true)]
async fn an_unknown_model_costs_the_history_no_image() {
    let sim = Sim::from_fn(|_| Turn::status(404));
    let session = Agent::builder(sim.clone()).build().unwrap().session();
    session.send("Look.").image(Media::from_bytes("image/png", b"png")).await.unwrap_err();
    session.send("Again.").await.unwrap_err();
    assert_eq!((times_heard(&session.messages(), "left out"), sim.request_count()), (0, 2));
}
