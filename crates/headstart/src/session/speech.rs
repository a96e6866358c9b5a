//! What the application tells a session ahead of a prompt, so that it can [guess](crate::read_ahead).

use tokio::time::Instant;

use super::settings::RunSettings;
use crate::{
    call,
    context::{Options, RunContext, Session},
    engine::Opening,
    error::{Error, ErrorKind},
    message::Block,
    read_ahead::{Guess, ReadAhead},
    request, speculator,
    util::lock,
};

/// Longer words start no guess.
const MAX_DRAFT_BYTES: usize = 64 * 1024;

/// What the user has said so far in their turn.
pub(super) struct UsersWords {
    text: String,
    is_draft: bool,
    at: Instant,
}

pub(super) fn hear(session: &Session, words: String, is_draft: bool) -> Result<(), Error> {
    let is_usable = !words.trim().is_empty() && words.len() <= MAX_DRAFT_BYTES;
    let cx = outside_run(session, &Opening::Prompt(vec![Block::text(&words)]))?;
    if !is_usable {
        return Ok(());
    }
    let mut queue = lock(&session.0.queue);
    let was_draft = queue.words.as_ref().is_some_and(|it| it.is_draft && it.text == words);
    queue.words =
        Some(UsersWords { text: words, is_draft: is_draft || was_draft, at: Instant::now() });
    // A guess about a history that is about to change, as on a barge-in, would be wasted.
    let must_wait = queue.is_about_to_edit();
    drop(queue);
    if !must_wait {
        speculator::hear(cx, is_draft);
    }
    Ok(())
}

/// Guesses from the user's latest words again, for the history as an edit has left it.
pub(super) fn after_edit(session: &Session) {
    let mut queue = lock(&session.0.queue);
    queue.is_editing = false;
    let is_due = |words: &&UsersWords| words.at.elapsed() < speculator::SILENCE;
    let Some(words) = queue.words.as_ref().filter(is_due) else { return };
    if queue.is_about_to_edit() {
        return;
    }
    let (prompt, is_draft) = (Opening::Prompt(vec![Block::text(&words.text)]), words.is_draft);
    drop(queue);
    // It fails only if the session has closed.
    if let Ok(cx) = outside_run(session, &prompt) {
        speculator::hear(cx, is_draft);
    }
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
