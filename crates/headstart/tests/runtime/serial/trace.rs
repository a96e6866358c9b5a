//! Plays a case, and writes down what happened.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent, Effects,
    event::{EventKind, Outcome},
    message::{CallStatus, ToolResult},
};
use headstart_sim::{Conversation, Gate, Schedule, Sim};
use tokio::time::{Instant, sleep};

use super::{
    case::Case,
    world::{Cells, Op, World},
};
use crate::support::{ms, results, watch};

pub(super) struct Trace {
    /// The complete calls, in the order that the model wrote them.
    pub(super) calls: Vec<Traced>,
    pub(super) values: Cells,
    pub(super) outcome: Outcome,
    pub(super) sim: Sim,
}

/// Times come from the script and the tool, and not from the runtime, except `closed`.
#[derive(Debug)]
pub(super) struct Traced {
    pub(super) op: Op,
    pub(super) attempt: u32,
    pub(super) complete: Duration,
    /// When its message was to end.
    pub(super) message_end: Duration,
    /// When its attempt did end, cleanly or not.
    pub(super) closed: Duration,
    /// Each time that the tool began it.
    pub(super) starts: Vec<Duration>,
    /// Its result in the history, unless its attempt was void.
    pub(super) result: Option<ToolResult>,
}

/// Like a real model, it asks again for whatever the history does not show to have run.
pub(super) fn wanted<'a>(case: &'a Case, asked: &Conversation) -> Vec<&'a Op> {
    let ran = asked.calls().into_iter().filter(|(_, result)| result.status != CallStatus::NotRun);
    let ran: Vec<_> = ran.map(|(call, _)| call.input.decode::<Op>().unwrap().number).collect();
    case.ops.iter().filter(|op| !ran.contains(&op.number)).collect()
}

pub(super) async fn play(case: &Case, declare: fn(&Op) -> Effects) -> Trace {
    let (epoch, interrupt, world) = (Instant::now(), Gate::new(), World::default());
    let schedules: Arc<Mutex<Vec<(Duration, Schedule)>>> = Arc::default();
    let sim = Sim::from_fn({
        let (case, interrupt, schedules) = (case.clone(), interrupt.clone(), schedules.clone());
        move |asked| {
            let mut schedules = schedules.lock().unwrap();
            let turn = case.turn(schedules.len(), &wanted(&case, asked), &interrupt);
            schedules.push((epoch.elapsed(), turn.schedule()));
            turn
        }
    });
    let agent = case.configure(Agent::builder(sim.clone()).tool(world.tool().effects(declare)));
    let agent = agent.silence_timeout(ms(90)).progress_timeout(ms(150)).build().unwrap();
    let run = agent.session().send("Go.");
    let session = run.session().clone();
    let interrupter = async {
        interrupt.reached().await;
        session.interrupt();
        std::future::pending().await
    };
    let (events, ended) = tokio::select! {
        watched = watch(run) => watched,
        never = interrupter => never,
    };
    let outcome = crate::support::outcome_of(ended);
    // Interrupted writes go on to their end.
    sleep(ms(1000)).await;

    let (schedules, begun) = (schedules.lock().unwrap(), world.begun.lock().unwrap());
    let mut calls: Vec<Traced> = Vec::new();
    for event in events {
        let EventKind::CallQueued { call, .. } = event.kind else { continue };
        let op: Op = call.input.decode().unwrap();
        let (sent, schedule) = &schedules[op.request];
        let nth = calls.iter().filter(|earlier| earlier.op.request == op.request).count();
        let starts = begun.iter().filter(|(id, _)| *id == call.id);
        calls.push(Traced {
            op,
            attempt: event.attempt,
            complete: *sent + schedule.calls()[nth],
            message_end: *sent + schedule.end(),
            closed: outcome.timeline.requests[event.attempt as usize - 1].ended,
            starts: starts.map(|(_, at)| *at - epoch).collect(),
            result: results(&outcome).into_iter().find(|result| result.id == call.id).cloned(),
        });
    }
    let values = *world.values.lock().unwrap();
    Trace { calls, values, outcome, sim }
}
