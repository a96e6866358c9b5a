//! The ways of playing a trace that a report compares.
//!
//! To compare one more, add it to [`ROWS`]. It then has its line in the table and its keys in the
//! JSON. A row may change the agent's settings, wrap the model or change the tools. It gets one
//! agent for each file, so whatever that agent learns lasts for the file's sessions and no longer.

use headstart::{
    AgentBuilder, Dispatch,
    model::Hedge,
    read_ahead::{Learner, ReadAhead},
};

use crate::{redrawn::Redrawn, script::Script};

pub(crate) struct Row {
    /// Its name in the table. In JSON, `_` replaces `-`.
    pub(crate) name: &'static str,
    pub(crate) agent: fn(&Script) -> AgentBuilder,
}

pub(crate) const ROWS: &[Row] = &[
    Row { name: DEFAULT, agent: plain },
    Row { name: "eager", agent: |script| plain(script).dispatch(Dispatch::Eager) },
    Row { name: AFTER_MESSAGE, agent: |script| plain(script).dispatch(Dispatch::AfterMessage) },
    Row { name: SEQUENTIAL, agent: |script| plain(script).dispatch(Dispatch::Sequential) },
    Row { name: READ_AHEAD, agent: |script| guessing(script, 0.0) },
    Row { name: ASK_AHEAD, agent: |script| guessing(script, EXTRA_REQUESTS) },
    Row { name: HEDGED, agent: hedged },
];

pub(crate) const SEQUENTIAL: &str = "sequential";
/// The row that savings are measured against.
pub(crate) const AFTER_MESSAGE: &str = "after-message";
/// The default mode, whose time the bar divides up.
pub(crate) const DEFAULT: &str = "eager-reads";
pub(crate) const READ_AHEAD: &str = "read-ahead";
/// Reading ahead with guessed replies, for at most [`EXTRA_REQUESTS`].
pub(crate) const ASK_AHEAD: &str = "ask-ahead";
const EXTRA_REQUESTS: f64 = 0.5;
/// The default mode with a default [`Hedge`]. It is an estimate.
pub(crate) const HEDGED: &str = "hedged";

fn hedged(script: &Script) -> AgentBuilder {
    script.agent(Hedge::new(script.clone()).with_second(Redrawn::new(script)), script.tools())
}

fn plain(script: &Script) -> AgentBuilder {
    script.agent(script.clone(), script.tools())
}

/// The default mode, with every read opted in and a learner that starts from nothing.
fn guessing(script: &Script, extra_requests: f64) -> AgentBuilder {
    let agent = script.agent(script.clone(), script.tools_that_read_ahead());
    if !script.has_inputs() {
        return agent;
    }
    agent.read_ahead(ReadAhead::new().learn(Learner::new()).extra_requests(extra_requests))
}
