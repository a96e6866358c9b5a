//! From a call's closing byte to its tool's first poll, against a bare spawn.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use headstart::{
    Agent, BoxError, Effects, Json, Resource,
    model::{CallStart, Model, ModelEvent, ModelInfo, ReplyStream, Request, StopReason},
    tool::tool_fn,
};
use headstart_benches::{Samples, size};
use jsonschema::Validator;
use tokio::sync::Notify;

const RUNS: usize = 2000;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Lookup {
    key: String,
    note: String,
}

/// The two instants of one measurement. The reply stays open until the second.
#[derive(Default)]
struct Stopwatch {
    closed: Mutex<Option<Instant>>,
    laps: Mutex<Vec<Duration>>,
    polled: Notify,
}

impl Stopwatch {
    fn start(&self) {
        *self.closed.lock().expect("not poisoned") = Some(Instant::now());
    }

    fn stop(&self) {
        let now = Instant::now();
        let closed = self.closed.lock().expect("not poisoned").take();
        self.laps.lock().expect("not poisoned").extend(closed.map(|closed| now - closed));
        self.polled.notify_one();
    }

    fn laps(&self) -> Samples {
        self.laps.lock().expect("not poisoned").drain(..).collect()
    }
}

/// Writes one call of 100 bytes, and its closing byte after `gap`.
struct Writer {
    stopwatch: Arc<Stopwatch>,
    gap: Duration,
}

impl Model for Writer {
    fn name(&self) -> &str {
        "scripted"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        if request.messages.len() > 1 {
            let answer =
                [ModelEvent::Text(0, "Done.".to_owned()), ModelEvent::End(StopReason::Done)];
            return Box::pin(stream::iter(answer).map(Ok));
        }
        let head = [
            ModelEvent::CallStart(0, CallStart::new("id", "lookup")),
            ModelEvent::CallInput(0, head()),
        ];
        let (closing, ending, gap) = (self.stopwatch.clone(), self.stopwatch.clone(), self.gap);
        let close = stream::once(async move {
            pause(gap).await;
            let event = ModelEvent::CallInput(0, "}".to_owned());
            closing.start();
            event
        });
        let end = stream::once(async move {
            ending.polled.notified().await;
            ModelEvent::End(StopReason::Done)
        });
        Box::pin(stream::iter(head).chain(close).chain(end).map(Ok))
    }
}

/// The input, less its closing byte.
fn head() -> String {
    format!(r#"{{"key":"a","note":"{}""#, "x".repeat(79))
}

async fn pause(gap: Duration) {
    if gap.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(gap).await }
}

/// The floor: only the checks of the input, a task for the call and a task for its tool.
async fn check_and_spawn(
    stopwatch: Arc<Stopwatch>,
    schema: Arc<Validator>,
) -> Result<(), BoxError> {
    let (text, in_task) = (head() + "}", stopwatch.clone());
    stopwatch.start();
    let input: Json = text.parse()?;
    let call = tokio::spawn(async move {
        let is_valid = schema.is_valid(&input.decode()?);
        let input: Lookup = input.decode()?;
        tokio::spawn(async move {
            in_task.stop();
            std::hint::black_box((is_valid, input));
        });
        Ok::<_, BoxError>(())
    });
    call.await??;
    stopwatch.polled.notified().await;
    Ok(())
}

pub async fn measure() -> Result<(), BoxError> {
    for (gap, case) in
        [(Duration::ZERO, "in a hot loop"), (Duration::from_millis(1), "after a 1 ms wait")]
    {
        let (ours, bare) = (Arc::new(Stopwatch::default()), Arc::new(Stopwatch::default()));
        let in_tool = ours.clone();
        let lookup = tool_fn("lookup", "Read a key.", move |input: Lookup, _| {
            in_tool.stop();
            async move { Ok(input.note) }
        });
        let lookup = lookup.effects(|input| Effects::reads(Resource::new(&input.key)));
        let agent = Agent::builder(Writer { stopwatch: ours.clone(), gap }).tool(lookup).build()?;
        let (floor, schema) = (Arc::new(Stopwatch::default()), schemars::schema_for!(Lookup));
        let schema = Arc::new(jsonschema::validator_for(schema.as_value())?);
        for _ in 0..size(RUNS, 2) {
            agent.query("Go.").await?;
            pause(gap).await;
            let in_task = bare.clone();
            bare.start();
            tokio::spawn(async move { in_task.stop() });
            bare.polled.notified().await;
            pause(gap).await;
            check_and_spawn(floor.clone(), schema.clone()).await?;
        }
        let (ours, bare) = (ours.laps().median(), bare.laps().median());
        let [ratio, floor] = [ours, floor.laps().median()].map(|time| time.div_duration_f64(bare));
        println!(
            "closing byte to first poll, {case}: {ours:.2?}; bare spawn {bare:.2?}; ratio {ratio:.1}; floor {floor:.1}"
        );
    }
    Ok(())
}
