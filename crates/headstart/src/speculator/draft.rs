//! What a person has said before their turn is confirmed.

use std::sync::{Arc, Mutex};

use tracing::Span;

use super::{run::start_declared, start_and_tell};
use crate::{
    context::{Profile, RunContext},
    message::{Block, Message},
    read_ahead::{ReadAhead, has_same_words, inbox::Heard, replies},
    request,
    scope::Meter,
    util::lock,
};

/// What a session keeps from a person's words until its next run.
#[derive(Default)]
pub(super) struct Drafts {
    /// The text of the latest draft.
    text: Mutex<Option<String>>,
    /// What guesses have used since the last run. Budgets are charged at once, and the next run reports
    /// it.
    pub(super) meter: Mutex<Option<Arc<Meter>>>,
}

/// Takes in the words that are the prompt of `cx`, a context that belongs to no run.
pub(crate) fn hear(cx: RunContext, is_draft: bool) {
    let (session, span) = (cx.state().session.clone(), Span::current());
    if is_draft {
        *lock(&session.0.slots.get::<Drafts>().text) = Some(cx.prompt().to_owned());
    }
    // Words that the speculator has not come to yet stay a draft if they are said again.
    let _earlier = start_and_tell(&session, |news| {
        let was_draft =
            news.heard.as_ref().is_some_and(|it| it.is_draft && it.cx.prompt() == cx.prompt());
        news.heard.replace(Heard { cx, span, is_draft: is_draft || was_draft })
    });
}

/// The context and the history that a run would have if the words were its prompt. There are none if
/// a hook refuses them, or the session could not take a prompt.
pub(super) async fn prepare(first: RunContext) -> Option<(RunContext, Arc<Vec<Message>>)> {
    let cx = first.after_hand_off(&first).ok()?.unwrap_or(first);
    let run = cx.state();
    ReadAhead::of(run)?;
    let meter =
        lock(&run.session().slots.get::<Drafts>().meter).get_or_insert(run.meter.clone()).clone();
    let cx = cx.changed(|profile| profile.meter = meter);

    let (words, guessing) = (vec![Block::text(cx.prompt())], cx.for_guess());
    let prompt = cx.state().session().agent.policy.hooks.vet_prompt(words, &guessing).await.ok()?;
    _ = cx.state().vetted_prompt.set(Block::join_text(&prompt).into());
    let messages = cx.state().session().journal.read(|history| history.with_prompt(prompt))?;
    start_declared(&cx, &request::tools(&cx).await);
    Some((cx, Arc::new(messages)))
}

/// The prompt, or the draft in its place if the model has been asked about that, and the agent takes
/// the two for the same.
pub(crate) fn as_drafted(run: &Profile, prompt: Vec<Block>) -> Vec<Block> {
    let draft = run.session().slots.find::<Drafts>().and_then(|drafts| lock(&drafts.text).take());
    let is_lenient = ReadAhead::of(run).is_some_and(|it| it.ignores_case_and_punctuation);
    match (draft, &prompt[..]) {
        (Some(draft), [Block::Text(said)])
            if is_lenient
                && has_same_words(&draft, &said.text)
                && !replies::held(run).is_empty() =>
        {
            vec![Block::text(draft)]
        }
        _ => prompt,
    }
}
