//! The search for a request that the provider accepts.
//!
//! Each distinct error is a cause, with a list of changes to try. The same error again moves on to
//! the next change. A different error means that the change removed one cause and uncovered
//! another, so it stays while the new cause is worked on. Nothing is kept until a request has been
//! accepted.
//!
//! A server error is most often an outage, and a change that is accepted just as it ends would spoil
//! a reply for nothing. So guesses wait until the retries are used up and the run would fail.
//!
//! The error must also have come three times, and the server must accept a small test request. Only
//! the statuses 500 and 502 and errors inside a stream lead to guesses, and not if they speak of
//! overload or name a wait.
//!
//! A change can be accepted by chance. So a later round goes without a change that was a guess,
//! followed a server error, or left out a tool that an error named, and the change stays only if
//! that request is refused.

use std::{collections::VecDeque, time::Duration};

use super::{
    candidates::Refused,
    change::{Change, Draft, differ},
    clues::{Clues, Fingerprint, plausible_window},
    media,
    memory::{Adaptation, Learned},
    tools::{RefusedTools, test_request},
};
use crate::{
    Request,
    error::{Error, ErrorKind},
};

/// How many changed requests one search may send.
const MAX_STEPS: u32 = 64;

/// How often in a row a server error must come before the request is suspected.
const REPEATS_BEFORE_CHANGING: u32 = 3;

/// A number in an error is not the window if the history is this many times as large. It may be a
/// port or a year, and a window that is too small would lead to a summary in every round.
const MAX_OVERSHOOT: u64 = 4;

/// What to do about a refusal.
#[derive(Debug)]
pub enum Remedy {
    /// Ask again at once. The text says how the request will differ.
    Resend(String),
    /// Find out which tools of this request are refused, and call [`Search::tools_tested`].
    TestTools(Request),
    /// Send this small request, and call [`Search::advance`] if the server is up and accepts it.
    TestServer(Request),
    /// The history is too long.
    Compact(Error),
    /// No change is called for. Wait and ask again if the error allows it, and otherwise fail.
    Retry(Error),
}

/// What follows from a request that was accepted.
#[derive(Debug, Default)]
pub struct Accepted {
    /// One for each change that is new.
    pub warnings: Vec<String>,
    /// Whether the reasoning in the history has proved to be stale, and so useless for good.
    pub drops_reasoning: bool,
}

/// The state of a search, from a request's first attempt until one is accepted.
#[derive(Debug, Default)]
pub struct Search {
    /// The changes that are being tried, on top of those that were learned.
    trial: Vec<Adaptation>,
    /// The causes being worked on. Each was uncovered by a change for the one before it.
    causes: Vec<Cause>,
    /// The causes that no change removed.
    exhausted: Vec<Fingerprint>,
    /// The latest error, and how often in a row it has come.
    latest: Option<(Fingerprint, u32)>,
    /// The change that was left out to see whether it is needed, once it has been put back.
    restored: Option<Change>,
    /// The error that the search began with.
    first_error: Option<Error>,
    /// The window that a refusal has suggested. It counts once a shorter request is accepted.
    window: Option<u64>,
    is_reasoning_stale: bool,
    has_tested_tools: bool,
    is_out_of_retries: bool,
    steps: u32,
}

#[derive(Debug)]
struct Cause {
    fingerprint: Fingerprint,
    error: Error,
    is_too_long: bool,
    /// The trial that met this error.
    base: Vec<Adaptation>,
    untried: VecDeque<Vec<Adaptation>>,
    /// The request to test the tools with, when all else has failed.
    tool_test: Option<Request>,
}

/// The position of the change that the next request goes without, to see whether it is needed.
///
/// A change that makes no difference to this request cannot be tested by it. A limit on images, for
/// one, has no effect just after a summary, and is needed again later.
fn doubted(draft: &Draft, learned: &Learned) -> Option<usize> {
    let with_all_but = |skipped| draft.with(changes_but(learned, skipped));
    (0..learned.adaptations.len()).rev().find(|&at| {
        !learned.adaptations[at].is_proven && differ(&with_all_but(Some(at)), &with_all_but(None))
    })
}

/// The changes that were learned, except the one at this position.
fn changes_but(learned: &Learned, skipped: Option<usize>) -> impl Iterator<Item = &Change> {
    let kept = learned.adaptations.iter().enumerate().filter(move |(at, _)| Some(*at) != skipped);
    kept.map(|(_, adaptation)| &adaptation.change)
}

impl Search {
    /// The request to send.
    pub fn adapt(&self, draft: &Draft, learned: &Learned) -> Request {
        if learned.adaptations.is_empty() && self.trial.is_empty() {
            return draft.request.clone();
        }
        let known = changes_but(learned, doubted(draft, learned));
        let changes = known.chain(self.trial.iter().map(|adaptation| &adaptation.change));
        draft.with(changes).adapted_from(draft.request.clone())
    }

    /// Takes note that no retry is left, so that guesses are the last chance after a server error.
    pub fn ran_out_of_retries(&mut self) {
        if !self.is_out_of_retries {
            self.is_out_of_retries = true;
            self.exhausted.clear();
        }
    }

    /// Takes note that the request was refused before any of a reply came.
    pub fn refused(&mut self, error: Error, draft: &Draft, learned: &Learned) -> Remedy {
        let request = self.adapt(draft, learned);
        let clues = Clues::read(&error, &request.tools);
        let step = self.choose(error, &clues, &request, draft, learned);
        if matches!(step, Remedy::Compact(_)) {
            let stated = clues.window().filter(|_| clues.kind == ErrorKind::ContextTooLong);
            let stated = stated.filter(|window| *window >= draft.tokens / MAX_OVERSHOOT);
            self.context_was_full(stated.into_iter().chain([draft.tokens]));
        }
        step
    }

    fn choose(
        &mut self,
        error: Error,
        clues: &Clues,
        request: &Request,
        draft: &Draft,
        learned: &Learned,
    ) -> Remedy {
        // A restored change is proven only if the very next request is accepted.
        if let Some(restored) = self.trial.first_mut().filter(|_| self.restored.is_some()) {
            restored.is_proven = false;
        }
        // Providers count blocked requests against an account, and a block is not to be evaded.
        if clues.is_blocked {
            let message = format!(
                "{error} (if the session keeps being refused, rewind it or start a new one)"
            );
            return Remedy::Retry(error.with_message(message));
        }
        if !clues.can_blame_request() {
            return Remedy::Retry(error);
        }
        let fingerprint = clues.fingerprint();
        let repeats = match &self.latest {
            Some((latest, count)) if *latest == fingerprint => count + 1,
            _ => 1,
        };
        self.latest = Some((fingerprint.clone(), repeats));
        self.is_reasoning_stale |= clues.kind == ErrorKind::StaleThinking;

        if let Some(at) = self.causes.iter().position(|cause| cause.fingerprint == fingerprint) {
            self.causes.truncate(at + 1);
            return self.advance(error, draft);
        }
        let is_too_long = clues.kind == ErrorKind::ContextTooLong;
        if self.exhausted.contains(&fingerprint) {
            return match (is_too_long, error.is_retryable()) {
                (true, _) => Remedy::Compact(error),
                (false, true) => Remedy::Retry(error),
                (false, false) => self.advance(error, draft),
            };
        }
        let omissions = learned.adaptations.iter();
        let omissions = omissions.filter(|it| matches!(it.change, Change::OmitMedia(_))).count();
        let seems_blind = !learned.sees_media && omissions >= 2;
        let refused = Refused { clues, draft, request, seems_blind };
        let named = refused.named();
        let may_pass = error.is_retryable();
        let is_searching = self.steps > 0 || self.restored.is_some();
        let is_persistent = is_searching || repeats >= REPEATS_BEFORE_CHANGING;
        let is_suspected = if named.is_empty() {
            is_persistent && clues.allows_guessing()
        } else {
            is_persistent || self.is_out_of_retries
        };
        if may_pass && !is_suspected {
            return Remedy::Retry(error);
        }
        if let Some(at) = doubted(draft, learned)
            && self.restored.is_none()
            && self.trial.is_empty()
        {
            let doubted = learned.adaptations[at].clone();
            let how = doubted.change.describe(&draft.request);
            self.restored = Some(doubted.change.clone());
            // A balance changes, so the limit that it allows is never taken for granted.
            self.trial.push(Adaptation { is_proven: clues.status != Some(402), ..doubted });
            return Remedy::Resend(how);
        }

        let asks_to_wait = error.retry_after() > Some(Duration::ZERO);
        let is_last_chance = is_persistent && self.is_out_of_retries && !asks_to_wait;
        let may_guess = clues.allows_guessing() && (!may_pass || is_last_chance);
        if may_pass && named.is_empty() && !may_guess {
            return Remedy::Retry(error);
        }

        let is_trusted = !may_pass && clues.kind != ErrorKind::Auth;
        let adaptation = |change, is_proven| Adaptation {
            is_for_all_sessions: refused.holds_for_all_sessions(&change),
            change,
            is_proven,
        };
        let alone = |change| {
            // All sessions would lose the tool, so one refusal is not proof enough.
            let is_proven = is_trusted && !matches!(change, Change::OmitTool(_));
            vec![adaptation(change, is_proven)]
        };
        let mut untried: VecDeque<Vec<Adaptation>> = named.iter().cloned().map(alone).collect();
        if may_guess {
            for set in refused.guesses() {
                if !matches!(&set[..], [only] if named.contains(only)) {
                    let guess = |change| adaptation(change, false);
                    untried.push_back(set.into_iter().map(guess).collect());
                }
            }
        }
        let mut plain = request.clone();
        plain.adjustments.omitted.extend(refused.optional_fields());
        let tests_server = may_pass && may_guess && self.causes.is_empty();
        let server_test = tests_server.then(|| test_request(&plain, &[]));
        if tests_server {
            // If the test is accepted because the outage has just ended, no change is needed.
            untried.push_front(Vec::new());
        }
        let tool_test = (may_guess && refused.suspects_tools()).then_some(plain);
        let error = with_advice(error, clues, draft);
        self.first_error.get_or_insert_with(|| error.clone());
        let base = self.trial.clone();
        let cause =
            Cause { fingerprint, error: error.clone(), is_too_long, base, untried, tool_test };
        self.causes.push(cause);
        match server_test {
            Some(test) => Remedy::TestServer(test),
            None => self.advance(error, draft),
        }
    }

    /// Takes note that the context was full at one of these sizes, in tokens.
    pub fn context_was_full(&mut self, sizes: impl IntoIterator<Item = u64>) {
        self.window = sizes.into_iter().filter_map(plausible_window).chain(self.window).min();
    }

    /// Goes on after [`Remedy::TestTools`].
    pub fn tools_tested(
        &mut self,
        found: Option<RefusedTools>,
        error: Error,
        draft: &Draft,
    ) -> Remedy {
        let RefusedTools { too_complex, refused, limit } = found.unwrap_or_default();
        let changes: Vec<Change> = (too_complex.into_iter().map(Change::SimplifySchema))
            .chain(refused.into_iter().map(Change::OmitTool))
            .chain(limit.map(Change::LimitTools))
            .collect();
        if changes.is_empty() {
            return self.advance(error, draft);
        }
        // The tools may not have been the only fault, so the same error starts a new list.
        if let Some(cause) = self.causes.pop() {
            self.trial = cause.base;
        }
        let how = describe(&changes, draft);
        let is_proven = !error.is_retryable();
        // The tests had no history.
        let found = |change| Adaptation { change, is_proven, is_for_all_sessions: true };
        self.trial.extend(changes.into_iter().map(found));
        Remedy::Resend(how)
    }

    /// Moves on to the next change for the latest cause that has one left.
    pub fn advance(&mut self, mut error: Error, draft: &Draft) -> Remedy {
        while let Some(cause) = self.causes.last_mut() {
            self.trial.clone_from(&cause.base);
            if self.steps < MAX_STEPS {
                if let Some(set) = cause.untried.pop_front() {
                    self.steps += 1;
                    let how = describe(set.iter().map(|it| &it.change), draft);
                    self.trial.extend(set);
                    return Remedy::Resend(how);
                }
                if let Some(test) = cause.tool_test.take().filter(|_| !self.has_tested_tools) {
                    self.has_tested_tools = true;
                    return Remedy::TestTools(test);
                }
            }
            let Some(cause) = self.causes.pop() else { break };
            self.exhausted.push(cause.fingerprint);
            if cause.is_too_long {
                return Remedy::Compact(cause.error);
            }
            // An error that may pass has its retries. One that names the user's own setting was
            // not caused by a change.
            if cause.error.is_retryable() || names_users_field(&cause.error) {
                return Remedy::Retry(cause.error);
            }
            error = cause.error;
        }
        Remedy::Retry(error)
    }

    /// Ends the search, and adds what it has shown to `learned`.
    pub fn accepted(self, draft: &Draft, request: &Request, learned: &mut Learned) -> Accepted {
        let mut accepted = Accepted::default();
        if request.was_rerouted() {
            return accepted;
        }
        if let Some(at) = doubted(draft, learned) {
            learned.adaptations.remove(at);
        }
        for adaptation in self.trial {
            let Adaptation { change, is_proven, .. } = &adaptation;
            if let Some(error) = &self.first_error
                && self.restored.as_ref() != Some(change)
            {
                let how = change.describe(&draft.request);
                accepted.warnings.push(format!("the request was sent {how}, after: {error}"));
            }
            if let Change::Shorten { window, .. } = change
                && *is_proven
            {
                learned.lower_window(*window);
                learned.doubt_omissions();
            }
            if *change == Change::OmitReasoning && self.is_reasoning_stale {
                accepted.drops_reasoning = true;
            } else {
                learned.keep(adaptation);
            }
        }
        if let Some(window) = self.window {
            learned.lower_window(window);
        }
        if !media::unanswered(&request.messages).is_empty() {
            learned.accepted_media();
        }
        accepted
    }
}

fn describe<'a>(changes: impl IntoIterator<Item = &'a Change>, draft: &Draft) -> String {
    let parts: Vec<String> = changes.into_iter().map(|it| it.describe(&draft.request)).collect();
    if parts.is_empty() { "as it was".to_owned() } else { parts.join(", and ") }
}

fn names_users_field(error: &Error) -> bool {
    Clues::read(error, &[]).users_field().is_some()
}

/// Adds what the user can do, for the case that no change helps.
fn with_advice(error: Error, clues: &Clues, draft: &Draft) -> Error {
    let takes_no_tools = clues.words.says(&["not support tool", "tools are not supported"])
        || clues.words.says(&["enable auto tool choice", "support tool use", "jinja flag"]);
    let advice = if let Some(field) = clues.users_field() {
        format!("`{field}` was set with `body_field` or `--body-field`: remove it there")
    } else if clues.status == Some(402) {
        "or set a lower `max_tokens` or `--max-tokens`".into()
    } else if takes_no_tools {
        "for a model with no tool calls of its own, use `Hermes`, or `--provider hermes`".into()
    } else if clues.kind == ErrorKind::ContextTooLong && !draft.may_shorten {
        "the agent's `compaction` is off".into()
    } else if clues.words.speak_of_media() && !media::in_blocks(draft.prompt()).is_empty() {
        "send the prompt without its images and documents, or use another model".into()
    } else {
        return error;
    };
    let message = format!("{error} ({advice})");
    error.with_message(message)
}
