//! Runs scripts through the real runtime, on a paused clock.

use std::{panic::resume_unwind, thread, time::Duration};

use headstart::{
    Agent, Error, ErrorKind,
    event::{GuessFate, Outcome, Stop},
    message::CallStatus,
};
use tokio::runtime;

use crate::{
    rows::{ROWS, Row},
    script::{Script, SessionStart},
};

/// What one row took.
#[derive(Debug, Default)]
pub(crate) struct Played {
    /// The time of each session, in the order of the files.
    pub(crate) sessions: Vec<Duration>,
    pub(crate) first_tokens: Duration,
    pub(crate) writing: Duration,
    pub(crate) guards: Duration,
    pub(crate) tools: Duration,
    pub(crate) guesses: usize,
    pub(crate) guesses_taken: usize,
    /// The guessed requests whose replies were not taken.
    pub(crate) extra_requests: usize,
    /// The wait for the answer's first word, in all runs together.
    pub(crate) first_words: Duration,
}

/// Plays the scripts in each of [`ROWS`], and gives the results by the row's name. Each row has a
/// thread, since a paused clock belongs to a runtime with only one.
pub(crate) fn every_row(scripts: &[Script]) -> Result<Vec<(&'static str, Played)>, Error> {
    thread::scope(|scope| {
        let threads: Vec<_> =
            ROWS.iter().map(|row| (row.name, scope.spawn(|| one_row(row, scripts)))).collect();
        threads
            .into_iter()
            .map(|(name, thread)| Ok((name, thread.join().unwrap_or_else(|it| resume_unwind(it))?)))
            .collect()
    })
}

fn one_row(row: &Row, scripts: &[Script]) -> Result<Played, Error> {
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|error| failure(format!("cannot start a runtime: {error}")))?;
    runtime.block_on(async {
        let mut played = Played::default();
        for script in scripts {
            let script = script.another_copy();
            let agent = (row.agent)(&script).build()?;
            for session in script.sessions() {
                one_session(&agent, &script, session, &mut played).await.map_err(|error| {
                    failure(format!("{}: cannot be played: {error}", script.locate(session)))
                })?;
            }
        }
        Ok(played)
    })
}

async fn one_session(
    agent: &Agent,
    script: &Script,
    start: &SessionStart,
    played: &mut Played,
) -> Result<(), Error> {
    let session = agent.session();
    let mut took = Duration::ZERO;
    let mut guesses_kept = 0;
    for &round in &start.runs {
        let outcome = session.send(script.begin_run(round, &session)).await?;
        check(&outcome)?;
        let breakdown = outcome.timeline.analysis().breakdown;
        took += outcome.timeline.ended;
        played.first_tokens += breakdown.first_tokens;
        played.writing += breakdown.writing;
        played.guards += breakdown.guards;
        played.tools += breakdown.tools;
        played.first_words += outcome.timeline.first_word.unwrap_or(outcome.timeline.ended);
        let requests = outcome.timeline.guessed_requests.iter();
        played.extra_requests += requests.filter(|request| request.head_start.is_none()).count();
        guesses_kept = 0;
        for guess in &outcome.timeline.guesses {
            match guess.fate {
                // The session's next run lists it again.
                GuessFate::Kept => guesses_kept += 1,
                _ => played.guesses += 1,
            }
            played.guesses_taken += usize::from(matches!(guess.fate, GuessFate::Taken(_)));
        }
    }
    played.guesses += guesses_kept;
    played.sessions.push(took);
    Ok(())
}

/// A run that left anything out would look faster than it was.
fn check(outcome: &Outcome) -> Result<(), Error> {
    if outcome.stop != Stop::Done {
        return Err(failure(format!("a run stopped with {}", outcome.stop)));
    }
    match outcome.timeline.calls.iter().find(|call| call.status != Some(CallStatus::Finished)) {
        Some(call) => Err(failure(format!("call {} did not finish", call.id))),
        None => Ok(()),
    }
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
