//! Taking the two times of a row, and printing it.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use headstart::{
    Agent, AgentBuilder, BoxError,
    event::Outcome,
    policy::{Mode, Permissions},
};
use headstart_benches::{Samples, millis, scaling::instant, size};
use headstart_sim::Turn;
use headstart_tools::{Workspace, coding_tools};
use serde_json::Value;

/// A row is repeated for about this long.
const ROW_TIME: Duration = Duration::from_secs(1);

pub type Time = Result<Duration, BoxError>;

pub fn print_header() {
    println!("| what | headstart, ms | beside | its time, ms | ratio |\n|---|--:|---|--:|--:|");
}

/// Prints the medians of `ours` and `theirs`, which run in turn after one run each to warm up.
pub async fn compare(
    what: &str,
    mut ours: impl AsyncFnMut() -> Time,
    beside: &str,
    mut theirs: impl AsyncFnMut() -> Time,
) -> Result<(), BoxError> {
    let (start, mut pairs) = (Instant::now(), Vec::new());
    while pairs.len() <= size(3, 1) || pairs.len() <= size(50, 1) && start.elapsed() < ROW_TIME {
        let pair = async { Ok::<_, BoxError>([ours().await?, theirs().await?]) };
        pairs.push(pair.await.map_err(|error| format!("{what}: {error}"))?);
    }
    let [ours, theirs] = [0, 1]
        .map(|side| millis(pairs[1..].iter().map(|pair| pair[side]).collect::<Samples>().median()));
    println!("| {what} | {ours:.2} | {beside} | {theirs:.2} | {:.2} |", ours / theirs);
    Ok(())
}

/// Prints a row that cannot be measured on this machine.
pub fn skip(what: &str, why: &str) {
    println!("| {what} | | not measured: {why} | | |");
}

/// A small and a large size, or only a tiny one.
pub fn sizes(small: usize, large: usize, tiny: usize) -> Vec<usize> {
    size(vec![small, large], vec![tiny])
}

pub async fn timed<T>(work: impl Future<Output = Result<T, BoxError>>) -> Time {
    let start = Instant::now();
    let _output = work.await?;
    Ok(start.elapsed())
}

/// The time of a run, from its prompt to its outcome.
pub async fn time_run(agent: AgentBuilder) -> Time {
    let agent = agent.build()?;
    timed(async { check(agent.query("Go.").await?) }).await
}

/// Fails if a call has failed, which would be quick for the wrong reason.
pub fn check(outcome: Outcome) -> Result<Outcome, BoxError> {
    if let Some(failure) =
        outcome.messages.iter().flat_map(|it| it.results()).find(|it| it.is_error())
    {
        return Err(failure.text().into());
    }
    Ok(outcome)
}

/// An agent that works in `folder`, and whose model makes one call.
pub fn calling(folder: &Path, tool: &str, input: Value) -> Result<AgentBuilder, BoxError> {
    let model = instant([Turn::new().call(tool, input), Turn::new().text("Done.")]);
    Ok(Agent::builder(model).context(Workspace::new(folder)?))
}

/// The time of a run with one call of a coding tool, which the permission mode has to judge.
pub async fn time_call(folder: &Path, tool: &str, input: Value) -> Time {
    let permissions = Permissions::new(Mode::AcceptEdits).allow("bash".parse()?);
    time_run(calling(folder, tool, input)?.tools(coding_tools()).permissions(permissions)).await
}

/// The time of a program, until all its output has been read.
pub fn time_program(folder: &Path, program: &str, args: &[&str]) -> Time {
    let start = Instant::now();
    let mut command = Command::new(program);
    command.args(args).current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    std::io::copy(&mut child.stdout.take().ok_or("no output")?, &mut std::io::sink())?;
    // ripgrep exits with 1 if nothing matches.
    match child.wait()? {
        status if matches!(status.code(), Some(0 | 1)) => Ok(start.elapsed()),
        status => Err(format!("{program}: {status}").into()),
    }
}

/// The first of these names under which a program is installed.
pub fn installed(names: &[&'static str]) -> Option<&'static str> {
    names.iter().copied().find(|name| Command::new(name).arg("--version").output().is_ok())
}
