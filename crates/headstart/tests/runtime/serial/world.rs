//! Cells whose values show any change in the order of the calls that touch them.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use headstart::{
    Effects, Resource,
    tool::{DynTool, tool_fn},
};
use tokio::time::{Instant, sleep};

use crate::support::ms;

const CELLS: [&str; 5] = ["a/1", "a/2", "b/1", "b/2", "c"];
/// A path stands for the cells that begin with it.
pub(super) const PATHS: [&str; 13] =
    ["", "a", "b", "a/1", "a/2", "b/1", "b/2", "c", "a/1", "a/2", "b/1", "b/2", "c"];

/// One call. A new kind of call needs a field here, and a part in [`World::tool`], which runs it,
/// and in [`Op::run_alone`], which says what it should come to.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
pub(super) struct Op {
    /// The same however often the model asks for it.
    pub(super) number: usize,
    /// The request that this asking answers.
    pub(super) request: usize,
    pub(super) reads: Vec<String>,
    pub(super) writes: Vec<String>,
    pub(super) irreversible: bool,
    pub(super) fails: bool,
    pub(super) ms: u64,
}

pub(super) type Cells = [u64; CELLS.len()];

fn cells<'a>(paths: impl IntoIterator<Item = &'a String> + Clone) -> Vec<usize> {
    let is_named = |cell: &str| paths.clone().into_iter().any(|path| cell.starts_with(path));
    (0..CELLS.len()).filter(|&at| is_named(CELLS[at])).collect()
}

impl Op {
    /// What the call truly does.
    pub(super) fn effects(&self) -> Effects {
        let resource = |path: &String| {
            path.split_terminator('/').fold(Resource::everything(), |above, name| above.child(name))
        };
        let reads = self.reads.iter().map(resource).map(Effects::reads);
        let writes = self.writes.iter().map(resource).map(Effects::writes);
        let effects = reads.chain(writes).fold(Effects::pure(), Effects::and);
        if self.irreversible { effects.irreversible() } else { effects }
    }

    pub(super) fn is_write(&self) -> bool {
        self.irreversible || !self.writes.is_empty()
    }

    /// Worked out from the cells, with no help from the runtime.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        let disturbs = |one: &Self, other: &Self| {
            cells(&one.writes).iter().any(|cell| other.touched().contains(cell))
        };
        disturbs(self, other) || disturbs(other, self)
    }

    /// The call's answer when nothing runs beside it.
    pub(super) fn run_alone(&self, values: &mut Cells) -> String {
        let seen = self.touch(values, 0);
        self.touch(values, seen).to_string()
    }

    fn touched(&self) -> Vec<usize> {
        cells(self.reads.iter().chain(&self.writes))
    }

    /// Mixes what the call reads into what it has `seen`, and that into what it writes.
    pub(super) fn touch(&self, values: &mut Cells, seen: u64) -> u64 {
        let read: Vec<_> = self.touched().into_iter().map(|cell| values[cell]).collect();
        let seen = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.number, seen, read));
        cells(&self.writes).into_iter().for_each(|cell| values[cell] = seen);
        seen
    }
}

#[derive(Clone, Default)]
pub(super) struct World {
    pub(super) values: Arc<Mutex<Cells>>,
    /// The id of each call that the tool began, and when.
    pub(super) begun: Arc<Mutex<Vec<(String, Instant)>>>,
}

impl World {
    /// Touches its cells as it begins and again as it ends, so that any overlap shows.
    pub(super) fn tool(&self) -> DynTool<Op> {
        let world = self.clone();
        tool_fn("op", "Acts on cells.", move |op: Op, cx| {
            let Self { values, begun } = world.clone();
            async move {
                begun.lock().unwrap().push((cx.call_id().to_owned(), Instant::now()));
                let seen = op.touch(&mut values.lock().unwrap(), 0);
                sleep(ms(op.ms)).await;
                let answer = op.touch(&mut values.lock().unwrap(), seen).to_string();
                if op.fails { Err(answer.into()) } else { Ok(answer) }
            }
        })
    }
}
