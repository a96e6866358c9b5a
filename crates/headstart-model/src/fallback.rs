//! A second model that answers when the first cannot.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Model, ModelInfo, ReplyStream, Request, RequestKind, WarmUp,
    error::Error,
    race::{Entrants, Lane, Rules, race},
    refusal::is_blocked,
    reroute::is_about_the_request,
    util::{deadline, lock},
};

/// A model with a spare, which answers when it is overloaded, fails or is late. The two may be on
/// different wires, and the spare may be another `Fallback`.
///
/// The spare is asked at once, with no backoff. An error that is about the request, such as a prompt
/// that is too long, is passed on instead, so that the runtime can repair it. If a reply breaks
/// or stalls after it has begun, the runtime retries or continues it as usual, and
/// that request goes to the spare.
///
/// It has the primary's name and the smaller context window, and each reply is charged at the prices
/// of the model that wrote it. Clones share what they know of the primary's failures.
///
/// ```
/// use headstart::{Agent, model::Fallback};
/// use headstart_sim::{Sim, Turn};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), headstart::Error> {
/// let (primary, spare) = (Sim::new([Turn::status(529)]), Sim::new(["Hello."]));
/// let agent = Agent::builder(Fallback::new(primary, spare)).build()?;
/// assert_eq!(agent.query("Hi.").await?.text, "Hello.");
/// # Ok(()) }
/// ```
///
/// If a request was changed because the primary refused it, the spare gets it unchanged, and with
/// the changes only if it refuses that. A request that only the spare refuses is not repaired.
#[derive(Clone, Debug)]
pub struct Fallback {
    /// The primary, then the spare.
    models: [Arc<dyn Model>; 2],
    first_token_timeout: Duration,
    cooldown: Duration,
    /// Until when the primary is left alone.
    avoided_until: Arc<Mutex<Option<Instant>>>,
}

impl Fallback {
    /// Asks `primary`, and `spare` if that fails.
    pub fn new(primary: impl Model, spare: impl Model) -> Self {
        Self {
            models: [Arc::new(primary), Arc::new(spare)],
            first_token_timeout: Duration::from_secs(30),
            cooldown: Duration::from_secs(60),
            avoided_until: Arc::default(),
        }
    }

    /// Also asks the spare if the primary has written nothing after this long. The first to write
    /// answers. A primary that pauses for twice as long in the middle of a text or a call is given up.
    ///
    /// The default is 30 seconds. Raise it for a primary that reasons in silence for longer.
    #[must_use]
    pub fn first_token_timeout(self, timeout: Duration) -> Self {
        Self { first_token_timeout: timeout, ..self }
    }

    /// Sets how long the spare is asked first after the primary has failed or been overtaken. The
    /// default is a minute. If the primary's server asked for a longer wait, that holds, up to an
    /// hour. Meanwhile the primary is asked only if the spare fails or is late.
    #[must_use]
    pub fn cooldown(self, cooldown: Duration) -> Self {
        Self { cooldown, ..self }
    }
}

/// The longest that a server can have its model left alone.
const MAX_ASKED_WAIT: Duration = Duration::from_secs(3600);

impl Model for Fallback {
    fn name(&self) -> &str {
        self.models[0].name()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let is_avoided = lock(&self.avoided_until).is_some_and(|until| Instant::now() < until);
        let [primary, spare] = self.models.clone();
        let (first, second, primary_lane) = match is_avoided {
            true => (spare, primary, Lane::Second),
            false => (primary, spare, Lane::First),
        };
        let asked = self.models[0].clone();
        let entrants =
            Entrants { first, second, late_after: Some(self.first_token_timeout), asked };
        let is_open_guess = request.kind == RequestKind::Guess;
        race(entrants, request, Attempt { fallback: self.clone(), primary_lane, is_open_guess })
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::of_group(&*self.models[0], &self.models[1..])
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        self.models[0].warm_up(prefix)
    }
}

/// One request's part in a [`Fallback`].
struct Attempt {
    fallback: Fallback,
    primary_lane: Lane,
    /// Whether the request is a guess whose reply has not begun.
    is_open_guess: bool,
}

impl Attempt {
    fn avoid_primary(&self, asked_wait: Option<Duration>) {
        let wait = self.fallback.cooldown.max(asked_wait.unwrap_or_default().min(MAX_ASKED_WAIT));
        *lock(&self.fallback.avoided_until) = Some(deadline(Instant::now(), wait));
    }
}

impl Rules for Attempt {
    fn on_late(&mut self) -> bool {
        true
    }

    fn on_failure(&mut self, lane: Lane, error: &Error) -> bool {
        // A guess is not retried, and must not cost the real requests their primary.
        if self.is_open_guess {
            return false;
        }
        if lane != self.primary_lane {
            return !is_blocked(error);
        }
        if is_about_the_request(error) {
            return false;
        }
        tracing::warn!(model = self.fallback.name(), %error, "falling back to the spare model");
        self.avoid_primary(error.retry_after());
        true
    }

    fn longest_pause(&self, winner: Lane) -> Option<Duration> {
        (winner == self.primary_lane).then(|| self.fallback.first_token_timeout.saturating_mul(2))
    }

    fn on_win(&mut self, lane: Lane, _: Duration, overtook: bool) {
        self.is_open_guess = false;
        match (self.primary_lane, lane) {
            (Lane::First, Lane::Second) if overtook => self.avoid_primary(None),
            (Lane::Second, Lane::Second) => *lock(&self.fallback.avoided_until) = None,
            _ => {}
        }
    }

    /// The primary's error, unless the spare's allows an earlier retry. So a request that only the
    /// spare rejects is not repaired, and an outage costs no history.
    fn both_failed(&self, first: Error, second: Error) -> Error {
        let (of_primary, of_spare) = match self.primary_lane {
            Lane::First => (first, second),
            Lane::Second => (second, first),
        };
        if is_about_the_request(&of_primary) {
            return of_primary;
        }
        if is_blocked(&of_spare) {
            return of_spare;
        }
        let [primary, spare] = &self.fallback.models;
        let message = format!(
            "{}: {of_primary}; and its fallback, {}: {of_spare}",
            primary.name(),
            spare.name()
        );
        let spare_is_sooner =
            !of_primary.is_retryable() || of_spare.retry_after() < of_primary.retry_after();
        let cause = if of_spare.is_retryable() && spare_is_sooner { of_spare } else { of_primary };
        // Two failures at once are an outage, and no reason to guess at what one wire sent.
        cause.clone().with_message(message).with_sent(None).with_source(cause)
    }
}
