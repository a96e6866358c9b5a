//! The scheduler's two layers, with no agent around them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    BoxError, Dispatch, Effects, ErrorKind, Resource,
    model::InputReader,
    schedule::{GateLayer, OrderLayer, Refused, Scheduler, Ticketed},
};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt, retry::Policy, service_fn, util::BoxCloneService};

use crate::support::{assert_has, ms};

/// What a call does, to which resource, and for how many milliseconds.
type Call = (&'static str, &'static str, u64);
type Log = Arc<Mutex<Vec<String>>>;

#[derive(Clone)]
struct OnceMore(bool);

impl<T> Policy<Ticketed<Call>, T, BoxError> for OnceMore {
    type Future = std::future::Ready<()>;

    fn retry(
        &mut self,
        _: &mut Ticketed<Call>,
        got: &mut Result<T, BoxError>,
    ) -> Option<Self::Future> {
        (got.is_err() && std::mem::take(&mut self.0)).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, call: &Ticketed<Call>) -> Option<Ticketed<Call>> {
        Some(call.clone())
    }
}

async fn classify((verb, key, _): Call) -> Result<Effects, BoxError> {
    match verb {
        "read" => Ok(Effects::reads(Resource::new(key))),
        "write" => Ok(Effects::writes(Resource::new(key))),
        "send" => Ok(Effects::writes(Resource::new(key)).irreversible()),
        _ => Err("no such tool".into()),
    }
}

/// Tools under a retry and a timeout of 100 ms, which log when they begin and end.
fn tools() -> (BoxCloneService<Ticketed<Call>, (), BoxError>, Log) {
    let (log, epoch) = (Log::default(), Instant::now());
    let in_tool = log.clone();
    let tools = ServiceBuilder::new()
        .layer(OrderLayer::new(service_fn(classify)))
        .retry(OnceMore(true))
        .timeout(ms(100))
        .layer(GateLayer::new())
        .service_fn(move |(verb, key, time): Call| {
            let log = in_tool.clone();
            async move {
                let note = |what| format!("{verb} {key} {what} {}", epoch.elapsed().as_millis());
                log.lock().unwrap().push(note("from"));
                sleep(ms(time)).await;
                log.lock().unwrap().push(note("to"));
                Ok::<_, BoxError>(())
            }
        });
    (BoxCloneService::new(tools), log)
}

#[tokio::test(start_paused = true)]
async fn a_write_that_times_out_keeps_its_place_and_is_not_retried() {
    let ((tools, log), scheduler) = (tools(), Scheduler::new());
    let batch = scheduler.batch(Dispatch::Eager);
    let [write, read] = [("write", "a", 150), ("read", "a", 0)]
        .map(|call| tokio::spawn(tools.clone().oneshot(batch.reserve().with(call))));
    let error = write.await.unwrap().unwrap_err();
    assert_has(error.downcast_ref::<Refused>().unwrap().to_string(), "never run twice");
    read.await.unwrap().unwrap();
    let expected = ["write a from 0", "write a to 150", "read a from 150", "read a to 150"];
    assert_eq!(*log.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_times_out_is_dropped_and_retried() {
    let ((tools, log), batch) = (tools(), Scheduler::new().batch(Dispatch::Eager));
    assert!(tools.oneshot(batch.reserve().with(("read", "a", 150))).await.is_err());
    sleep(ms(1000)).await;
    assert_eq!(*log.lock().unwrap(), ["read a from 0", "read a from 100"]);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_an_overdue_write_ends_with_the_grace_period_even_in_a_later_batch() {
    let ((tools, _), scheduler) = (tools(), Scheduler::new());
    let start = Instant::now();
    for call in [("write", "a", 90_000), ("read", "a", 0)] {
        let batch = scheduler.batch(Dispatch::Eager);
        let error = tools.clone().oneshot(batch.reserve().with(call)).await.unwrap_err();
        assert!(error.is::<Refused>());
    }
    assert_eq!(start.elapsed(), ms(30_100));
}

#[tokio::test(start_paused = true)]
async fn an_abort_or_a_drop_refuses_the_waiting_calls_and_says_whether_a_write_has_started() {
    for (first, drops) in [("read", false), ("write", false), ("write", true)] {
        let ((tools, log), batch) = (tools(), Scheduler::new().batch(Dispatch::Eager));
        let [running, in_line, held] = [(first, "a", 50), ("write", "a", 0), ("send", "b", 0)]
            .map(|call| tokio::spawn(tools.clone().oneshot(batch.reserve().with(call))));
        sleep(ms(10)).await;
        if drops {
            drop(batch);
        } else {
            assert_eq!(batch.abort().write_started(), first == "write");
        }
        for waiting in [in_line, held] {
            assert_has(waiting.await.unwrap().unwrap_err().to_string(), "broken off");
        }
        running.await.unwrap().unwrap();
        assert_eq!(log.lock().unwrap().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_call_or_a_failed_classifier_gives_its_place_up() {
    let ((tools, log), batch) = (tools(), Scheduler::new().batch(Dispatch::Eager));
    let cut = batch.reserve();
    let unknown = tools.clone().oneshot(batch.reserve().with(("nonsense", "a", 0)));
    let read = tokio::spawn(tools.oneshot(batch.reserve().with(("read", "a", 0))));
    sleep(ms(10)).await;
    drop(cut);
    sleep(ms(10)).await;
    assert_eq!(unknown.await.unwrap_err().to_string(), "no such tool");
    read.await.unwrap().unwrap();
    assert_eq!(log.lock().unwrap()[0], "read a from 20");
}

#[tokio::test(start_paused = true)]
async fn the_gate_admits_nothing_that_has_not_had_its_turn() {
    let gate = ServiceBuilder::new().layer(GateLayer::new());
    let gate = gate.service_fn(|()| async { Ok::<_, BoxError>(()) });
    let batch = Scheduler::new().batch(Dispatch::Eager);
    let error = gate.oneshot(batch.reserve().with(())).await.unwrap_err();
    assert_has(error.to_string(), "has not had its turn");
}

#[tokio::test(start_paused = true)]
async fn a_read_is_current_until_a_conflicting_write_runs() {
    let ((tools, _), scheduler) = (tools(), Scheduler::new());
    let batch = scheduler.batch(Dispatch::Eager);
    let write = |key, time| tools.clone().oneshot(batch.reserve().with(("write", key, time)));
    let is_current = |since, key| scheduler.is_current(since, &Effects::reads(Resource::new(key)));

    let before = scheduler.version();
    assert!(write("a", 500).await.is_err(), "it times out, and goes on");
    let during = scheduler.version();
    assert!(!is_current(before, "a") && !is_current(during, "a") && is_current(before, "b"));
    sleep(Duration::from_secs(1)).await;
    assert!(!is_current(during, "a") && is_current(scheduler.version(), "a"));

    for _ in 0..1024 {
        write("c", 0).await.unwrap();
    }
    assert!(!is_current(before, "b"), "writes that are forgotten count as conflicts");
}

#[test]
fn the_input_reader_gives_a_whole_object_once_and_repairs_nothing() {
    let text = r#" {"a": "}\"", "b": [{}]}"#;
    for cut in 0..text.len() {
        let mut reader = InputReader::new();
        assert_eq!(reader.push(&text[..cut]).unwrap(), None);
        assert_eq!(reader.push(&text[cut..]).unwrap().unwrap().as_str(), text.trim());
        assert_eq!(reader.push("\n").unwrap(), None);
        assert_eq!(reader.push("{}").unwrap_err().kind(), ErrorKind::Json);
    }
    for bad in [r#"{"a": 1,}"#, "{}{}"] {
        assert_eq!(InputReader::new().push(bad).unwrap_err().kind(), ErrorKind::Json, "{bad}");
    }
    for (unclosed, input) in [("", Some("{}")), (r#"{"a": 1"#, None), ("[]", None)] {
        let mut reader = InputReader::new();
        assert_eq!(reader.push(unclosed).unwrap(), None);
        assert_eq!(reader.finish().ok().as_ref().map(|json| json.as_str()), input);
    }
}
