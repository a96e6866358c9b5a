//! What the application tells a session ahead of a prompt, so that it can [guess](crate::read_ahead).

use super::settings::RunSettings;
use crate::{
    call,
    context::{Options, RunContext, Session},
    engine::Opening,
    error::{Error, ErrorKind},
    message::Block,
    read_ahead::{Guess, ReadAhead},
    request, speculator,
};

/// Longer words start no guess.
const MAX_DRAFT_BYTES: usize = 64 * 1024;

pub(super) fn hear(session: &Session, words: String, is_draft: bool) -> Result<(), Error> {
    let is_usable = !words.trim().is_empty() && words.len() <= MAX_DRAFT_BYTES;
    let cx = outside_run(session, &Opening::Prompt(vec![Block::text(words)]))?;
    if is_usable {
        speculator::hear(cx, is_draft);
    }
    Ok(())
}

pub(super) async fn read_ahead(session: &Session, guesses: Vec<Guess>) -> Result<(), Error> {
    let first = outside_run(session, &Opening::Resume)?;
    let cx = first.after_hand_off(&first)?.unwrap_or(first);
    let tools = request::tools(&cx).await;
    guesses.iter().try_for_each(|guess| guess.check(&tools))?;
    for guess in guesses {
        call::start_guess(&cx, &tools, guess);
    }
    Ok(())
}

/// The context of a run that began like this with the session's own settings, for guesses to run in.
fn outside_run(session: &Session, opening: &Opening) -> Result<RunContext, Error> {
    if !ReadAhead::is_in_team(&session.0.agent) {
        let message = "the agent does not read ahead: call `read_ahead` on its builder";
        return Err(Error::new(ErrorKind::Config, message));
    }
    session.check_open()?;
    let settings = RunSettings { cancel: session.0.cancel.child(), ..RunSettings::default() };
    settings.begin(session, opening, Options::default(), settings.emitter(session))
}
