//! The tools with which a model manages its background work.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use headstart::{
    Effects, Resource,
    session::{Session, Task},
    tool::{DynTool, IntoTool, ToolContext, ToolError, tool_fn},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{output::HeadTail, process::Cleaning};

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const MAX_WAIT: Duration = Duration::from_secs(600);
/// How long a cancelled task gets to end before the model is told that it has not.
const CANCEL_WAIT: Duration = Duration::from_secs(10);
const MAX_INPUT_BYTES: usize = 200;
/// How much of a running command's output the model reads, half from each end.
const SHOWN_OUTPUT_BYTES: usize = 4000;
/// How much of it is kept for that, with its colour codes and redrawn lines.
const KEPT_OUTPUT_BYTES: usize = 64 * 1024;

/// `list_tasks`, `wait_for_tasks` and `cancel_task`, for an agent that has background tools.
///
/// Each is a [barrier](DynTool::barrier): it sees the tasks that the earlier calls of its reply
/// start, and later calls wait for it, but it never queues behind a task. They see only their own
/// session's tasks, and add nothing to the agent's effects.
///
/// | tool | input | what it does |
/// |---|---|---|
/// | `list_tasks` | none | Lists the running tasks. |
/// | `wait_for_tasks` | up to 100 `ids`, or none for all; a `timeout` of up to 600 seconds, 60 by default | Waits, and says which tasks have ended. |
/// | `cancel_task` | `id` | Tells one task to stop, and waits up to 10 seconds for it. |
///
/// None of them returns a task's result. That comes as a notice, so the model reads it once.
///
/// ```
/// # fn with(model: impl headstart::model::Model) -> Result<(), headstart::Error> {
/// use headstart_tools::{Bash, task_tools};
///
/// let builder = headstart::Agent::builder(model);
/// let agent = builder.tool(Bash::new().allow_background()).tools(task_tools()).build()?;
/// # Ok(()) }
/// ```
///
/// The model is shown 200 bytes of a task's input, and the first and the last 2 kB of a running
/// command's output.
pub fn task_tools() -> Vec<DynTool> {
    let list = tool_fn(
        "list_tasks",
        "List your background tasks that are still running, with what each command has printed so far.",
        list,
    );
    let wait = tool_fn(
        "wait_for_tasks",
        "Wait until background tasks have ended. Their results come as notices whether or not you \
         wait, so use this only when your next step needs them.",
        wait,
    );
    let cancel = tool_fn("cancel_task", "Stop a background task.", cancel)
        .fixed_effects(Effects::writes(Resource::local("tasks")));
    [list.pure().into_tool(), wait.pure().into_tool(), cancel.into_tool()]
        .map(|tool| tool.barrier().runs_in_plan())
        .into()
}

/// What the session's background commands have printed, by the ids of their calls.
#[derive(Default)]
struct LiveOutputs(Mutex<HashMap<String, HeadTail>>);

impl LiveOutputs {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, HeadTail>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where a background command puts its output for the task tools, until this is dropped.
pub(crate) struct LiveOutput {
    outputs: Arc<LiveOutputs>,
    id: String,
}

impl LiveOutput {
    pub(crate) fn begin(cx: &ToolContext) -> Self {
        let (outputs, id) = (Session::of(cx).state::<LiveOutputs>(), cx.call_id().to_owned());
        outputs.lock().insert(id.clone(), HeadTail::new(KEPT_OUTPUT_BYTES));
        Self { outputs, id }
    }

    pub(crate) fn push(&self, text: &str) {
        if let Some(output) = self.outputs.lock().get_mut(&self.id) {
            output.push(text.as_bytes());
        }
    }
}

impl Drop for LiveOutput {
    fn drop(&mut self) {
        self.outputs.lock().remove(&self.id);
    }
}

/// The lines that show what a task has printed, if it is a command that has printed anything.
fn output_so_far(task: &Task, cx: &ToolContext) -> String {
    let output = Session::of(cx).state::<LiveOutputs>().lock().get(task.id()).cloned();
    match output
        .map(|it| it.finish_cleaned(SHOWN_OUTPUT_BYTES, |text| Cleaning::Redraws.apply(text)))
    {
        Some(text) if !text.is_empty() => format!("\nIts output so far:\n{}", text.trim_end()),
        _ => String::new(),
    }
}

#[derive(Deserialize, JsonSchema)]
struct List {}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// The tasks' ids. Leave it out to wait for all.
    #[schemars(length(max = 100))]
    ids: Option<Vec<String>>,
    /// Seconds after which to stop waiting. The default is 60 and the most is 600.
    #[schemars(range(min = 0))]
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct Cancel {
    /// The task's id.
    id: String,
}

async fn list(_: List, cx: ToolContext) -> Result<String, ToolError> {
    let line = |task: &Task| {
        let input = task.input().as_str();
        let head = &input[..input.floor_char_boundary(MAX_INPUT_BYTES)];
        let more = if head.len() < input.len() { "…" } else { "" };
        format!("{}: {} {head}{more}{}", task.id(), task.tool(), output_so_far(task, &cx))
    };
    Ok(join_lines(Session::of(&cx).tasks().iter().map(line)))
}

async fn wait(input: Wait, cx: ToolContext) -> Result<String, ToolError> {
    let asked =
        input.timeout.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(MAX_WAIT));
    let limit = asked.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT);
    let ids = input.ids.unwrap_or_default();
    let mut tasks = Session::of(&cx).tasks();
    tasks.retain(|task| ids.is_empty() || ids.iter().any(|id| id == task.id()));
    _ = timeout(limit, join_all(tasks.iter().map(Task::ended))).await;

    let known = tasks.iter().map(|task| match task.ended().now_or_never() {
        Some(()) => ended(task),
        None => format!(
            "Task {} is still running after {limit:?}.{}",
            task.id(),
            output_so_far(task, &cx)
        ),
    });
    let unknown = ids.iter().filter(|&id| tasks.iter().all(|task| task.id() != id));
    Ok(join_lines(known.chain(unknown.map(|id| not_running(id)))))
}

async fn cancel(Cancel { id }: Cancel, cx: ToolContext) -> Result<String, ToolError> {
    let task = Session::of(&cx).tasks().into_iter().find(|task| task.id() == id);
    let task = task.ok_or_else(|| not_running(&id))?;
    task.cancel();
    let has_ended = tokio::select! {
        biased;
        waited = timeout(CANCEL_WAIT, task.ended()) => waited.is_ok(),
        () = cx.cancelled() => false,
    };
    Ok(if has_ended {
        ended(&task)
    } else {
        format!("Task {id} was told to stop, and has not yet.")
    })
}

fn ended(task: &Task) -> String {
    format!("Task {} has ended. Its result follows as a notice.", task.id())
}

fn not_running(id: &str) -> String {
    format!("No task {id:?} is running. If it has ended, its result is in a notice.")
}

fn join_lines(lines: impl Iterator<Item = String>) -> String {
    let lines: Vec<String> = lines.collect();
    if lines.is_empty() { "No task is running.".into() } else { lines.join("\n") }
}
