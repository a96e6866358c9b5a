//! Work that grows along one axis, for the benchmarks of time and of memory.

use headstart::{
    Agent, BoxError, Effects, Resource,
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Update {
    key: String,
    note: String,
}

/// A tool that writes its key and takes no time.
pub fn update(name: &str) -> DynTool<Update> {
    tool_fn(
        name,
        "Change a key.",
        |input: Update, _| async move { Ok(input.note.len().to_string()) },
    )
    .effects(|input| Effects::writes(Resource::new("keys").child(&input.key)))
}

/// A model that takes no time, and neither checks nor keeps its requests.
pub fn instant(turns: impl IntoIterator<Item = Turn>) -> Sim {
    Sim::new(turns).with_checks(false).with_log_size(0)
}

#[derive(Clone, Copy, Debug)]
pub enum Axis {
    IndependentCalls,
    ConflictingCalls,
    InputBytes,
    Tools,
}

impl Axis {
    pub const ALL: [Self; 4] =
        [Self::IndependentCalls, Self::ConflictingCalls, Self::InputBytes, Self::Tools];

    /// What grows, and the smaller of the two sizes that are compared.
    pub fn describe(self) -> (&'static str, usize) {
        match self {
            Self::IndependentCalls => ("independent calls in a reply", 100),
            Self::ConflictingCalls => ("conflicting calls in a reply", 100),
            Self::InputBytes => ("bytes in an input", 200_000),
            Self::Tools => ("tools registered", 100),
        }
    }

    /// Writes the script. The future then builds an agent and runs it.
    pub fn prepare(self, size: usize) -> impl Future<Output = Result<(), BoxError>> {
        let (calls, keys, bytes, tools) = match self {
            Self::IndependentCalls => (size, size, 10, 1),
            Self::ConflictingCalls => (size, 1, 10, 1),
            Self::InputBytes => (1, 1, size, 1),
            Self::Tools => (1, 1, 10, size),
        };
        let turn = (0..calls).fold(Turn::new(), |turn, call| {
            turn.call(
                "update_0",
                json!({"key": (call % keys).to_string(), "note": "x".repeat(bytes)}),
            )
        });
        let model = instant([turn, Turn::new().text("Done.")]);
        async move {
            let tools = (0..tools).map(|number| update(&format!("update_{number}")));
            let outcome = Agent::builder(model).tools(tools).build()?.query("Go.").await?;
            let finished = outcome.messages.iter().flat_map(|message| message.results());
            match finished.filter(|result| !result.is_error()).count() {
                count if count == calls => Ok(()),
                count => Err(format!("{count} of {calls} calls finished").into()),
            }
        }
    }
}
