//! `headstart run`: one prompt, to its end.

use std::path::Path;

use headstart::{event::Stop, message::Role};

use crate::{
    app::App,
    console::{Accept, Console, Style},
    exit::{Failure, Status},
    piped::Piped,
};

/// The prompt with any piped text, or none if the work of `session` is to go on.
pub(crate) fn prompt(
    argument: Option<String>,
    waits_for_stdin: bool,
    session: Option<&Path>,
) -> Result<(Option<String>, Piped), Failure> {
    let is_dash = argument.as_deref() == Some("-");
    let (text, piped) = Piped::read(waits_for_stdin || is_dash)?;
    let text = Some(text).filter(|text| !text.trim().is_empty());
    let prompt = match (argument, text) {
        (_, text) if is_dash => Some(text.unwrap_or_default()),
        (Some(argument), Some(text)) => Some(format!("{argument}\n\n{text}")),
        (argument, text) => argument.or(text),
    };
    match (&prompt, session) {
        (Some(prompt), _) if prompt.trim().is_empty() => {
            Err(Failure::misuse("the prompt is empty"))
        }
        (None, Some(file)) if !file.exists() => Err(Failure::misuse(format!(
            "there is no {} to go on with; give a prompt to begin that session",
            file.display()
        ))),
        _ => Ok((prompt, piped)),
    }
}

/// Answers `prompt`, or without one goes on with the session's unfinished work.
pub(crate) async fn run(
    app: &App,
    console: &mut Console,
    prompt: Option<String>,
) -> Result<Status, Failure> {
    let session = &app.session;
    if !session.messages().is_empty() {
        console.note(Style::Dim, &format!("Resuming with {}.", app.description));
    }
    let is_unfinished = || session.messages().last().is_some_and(|it| it.role() == Role::User);
    let run = match prompt {
        Some(prompt) => {
            app.check_command(&prompt).map_err(Failure::misuse)?;
            session.send(prompt)
        }
        None if app.has_news() && is_unfinished() => session.send("Go on."),
        None => session.resume(),
    };
    let mut run = run.into_query();
    loop {
        tokio::select! {
            biased;
            event = run.next() => match event {
                Some(event) => console.show(&event).map_err(Failure::of_output)?,
                None => break,
            },
            _ = console.next_input(Accept::Answers) => {}
        }
    }
    let ended = run.await;
    if ended.as_ref().is_ok_and(|it| it.stop == Stop::Done && it.timeline.requests.is_empty()) {
        console.note(Style::Plain, "The session has no unfinished work. Give it a prompt.");
    }
    Ok(app.report.give(&ended, console))
}
