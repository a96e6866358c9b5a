//! A request, and the handle on the run that it becomes.

use std::{
    fmt,
    future::IntoFuture,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_core::Stream;
use futures_util::StreamExt;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tracing::Span;

use super::{
    driver,
    queue::{Ended, QueuedRun},
    settings::RunSettings,
};
use crate::{
    context::{ParentHold, Session},
    engine::{Opening, Options},
    error::{Error, ErrorKind},
    event::{Event, EventQueue, Outcome, RunError, RunId},
    message::{Block, Media},
    model::{Model, ToolChoice},
    scope::Budget,
    tool::ToolContext,
};

/// One prompt's work. Await it for the [`Outcome`], or first read its events.
///
/// It is lazy: set its options, and it starts when it is first awaited or read, which must be
/// within a tokio runtime. From then on it works whether or not anyone reads, and setting an option
/// has no effect.
///
/// Dropping a [query](crate::Agent::query)'s run cancels its stream and its reads; started writes
/// finish. Dropping a [session](Session::send)'s run only stops watching it.
///
/// ```
/// # async fn show(agent: headstart::Agent) -> Result<(), headstart::Error> {
/// use headstart::event::EventKind;
///
/// let mut run = agent.query("Tokyo or Osaka?");
/// while let Some(event) = run.next().await {
///     if let EventKind::TextDelta { text, .. } = event.kind {
///         print!("{text}");
///     }
/// }
/// let outcome = run.await?;
/// # Ok(()) }
/// ```
#[must_use = "a run does nothing until it is awaited, read or started"]
pub struct Run {
    id: RunId,
    session: Session,
    /// The run as it will be submitted, until it starts.
    queued: Option<Box<QueuedRun>>,
    outcome: oneshot::Receiver<Ended>,
    events: Option<Arc<EventQueue>>,
    cancel_on_drop: Option<DropGuard>,
}

impl Run {
    pub(super) fn new(session: Session, opening: Opening) -> Self {
        let (reply_to, outcome) = oneshot::channel();
        let queued = Box::new(QueuedRun {
            opening,
            options: Options::default(),
            settings: RunSettings::default(),
            span: Span::none(),
            reply_to: Some(reply_to),
        });
        let id = queued.settings.id;
        Self { id, session, queued: Some(queued), outcome, events: None, cancel_on_drop: None }
    }

    /// Sets typed data for this run's tools, classifiers, hooks and layers.
    ///
    /// Its sub-agents inherit it. If a type is set at several levels, the run's value wins over the
    /// session's, and the session's over the agent's.
    pub fn context<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.set(|queued| queued.settings.values.insert(value))
    }

    /// Says that this run acts for the same caller as the session's last one, so that it may take
    /// the [guesses](crate::read_ahead) that are left from before it.
    ///
    /// Without this, a guess is used only under the very [context](Self::context) that fetched it.
    pub fn same_caller(self) -> Self {
        self.set(|queued| queued.options.same_caller = true)
    }

    /// Adds an image to the prompt.
    pub fn image(self, image: Media) -> Self {
        self.attach(Block::Image(image))
    }

    /// Adds a document to the prompt.
    pub fn document(self, document: Media) -> Self {
        self.attach(Block::Document(document))
    }

    /// Uses this model in place of the agent's.
    pub fn model(self, model: impl Model) -> Self {
        self.set(|queued| queued.options.model = Some(Arc::new(model)))
    }

    /// Offers only the named tools. The run fails if one of them does not exist when it begins, and
    /// goes on without one that a toolset withdraws later.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|queued| queued.options.tools = Some(names.into_iter().map(Into::into).collect()))
    }

    /// Sets whether the model may or must call a tool. A forced call applies to the first round
    /// only, so that the model can then answer.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.set(|queued| queued.options.tool_choice = choice)
    }

    /// Asks for one call at most in each reply.
    pub fn single_call(self) -> Self {
        self.set(|queued| queued.options.single_call = true)
    }

    /// Sets the most tokens of each reply, in place of the model's own setting.
    pub fn max_tokens(self, tokens: u32) -> Self {
        self.set(|queued| queued.options.max_tokens = Some(tokens))
    }

    /// Adds a budget to those of the session and the agent.
    pub fn budget(self, budget: Budget) -> Self {
        self.set(|queued| queued.settings.budgets.push(budget))
    }

    /// Nests the run in a tool's call, which makes it a sub-agent.
    ///
    /// It is cancelled with the call, and keeps the call's place in line until its own tools have
    /// ended. Its calls must lie within that call's effects, and pass the guards and permissions of
    /// every run above it. It inherits their context and budgets, its usage rolls up, and its events
    /// reach their readers as [`Nested`](crate::event::EventKind::Nested). A deny-and-stop in it
    /// also stops the run above, if that is still waiting for the call.
    pub fn within(self, call: &ToolContext) -> Self {
        self.set(|queued| {
            queued.settings.parent = Some(call.clone());
            queued.options.self_contained = true;
        })
    }

    /// Starts the run now.
    pub fn start(mut self) -> Self {
        self.watch();
        self
    }

    /// Starts the run, and waits until its turn has come and its prompt or decision is stored. Its
    /// events stay unread.
    ///
    /// A service can choose its status code from this, before it streams.
    ///
    /// # Errors
    ///
    /// Whatever ended the run before it began: a prompt hook's refusal, the store's failure,
    /// [`ErrorKind::Limit`] for a spent budget, or [`ErrorKind::Closed`] for a cancelled run. After
    /// an [`ErrorKind::Conflict`] nothing was stored, so open the session again and retry.
    pub async fn accepted(mut self) -> Result<Self, RunError> {
        if std::future::poll_fn(|cx| self.watch().poll_started(cx)).await {
            return Ok(self);
        }
        let outcome = self.await?;
        let message = format!("the run stopped before it began: {}", outcome.stop);
        Err(RunError::new(Error::new(ErrorKind::Closed, message), outcome))
    }

    /// The run's id, known before it starts.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// The run's session. Through a query's, it can be interrupted or sent notices while it lasts.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The next event, or `None` after the last. Safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Makes this its session's last run, as a [query](crate::Agent::query) is: it waits a bounded
    /// time for its background work and cancels the rest, and dropping it cancels it. For a program
    /// that opens a stored session, does one task and exits.
    pub fn into_query(self) -> Self {
        self.set(|queued| (queued.options.last, queued.options.self_contained) = (true, true))
    }

    pub(super) fn set(mut self, change: impl FnOnce(&mut QueuedRun)) -> Self {
        match &mut self.queued {
            Some(queued) => change(queued),
            None => tracing::warn!("an option was set on a run that had already started"),
        }
        self
    }

    fn attach(self, block: Block) -> Self {
        self.set(|queued| match &mut queued.opening {
            // Providers read a prompt best with its text last.
            Opening::Prompt(blocks) => blocks.insert(blocks.len().saturating_sub(1), block),
            other @ Opening::Resume => *other = Opening::Prompt(vec![block, Block::text("")]),
            _ => tracing::warn!("media was attached to a run that has no prompt"),
        })
    }

    fn watch(&mut self) -> &EventQueue {
        let watcher = Arc::downgrade(self.events.get_or_insert_default());
        if let Some(queued) = &mut self.queued {
            queued.settings.watcher = watcher;
        }
        self.submit();
        self.events.get_or_insert_default()
    }

    fn submit(&mut self) {
        let Some(mut queued) = self.queued.take() else { return };
        let settings = &mut queued.settings;
        match &settings.parent {
            Some(parent) => {
                settings.cancel = parent.cancel.child();
                // Taken now, because the tool may return before the run's turn has come.
                settings.parent_hold =
                    Some(ParentHold::new(parent.call.run(), &parent.call.ticket));
            }
            None => settings.cancel = self.session.0.cancel.child(),
        }
        self.cancel_on_drop =
            queued.options.last.then(|| settings.cancel.wind_down.clone().drop_guard());
        queued.span = Span::current();
        driver::submit(&self.session, *queued);
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        match &self.events {
            Some(queue) => queue.poll_next(cx),
            None => self.watch().poll_next(cx),
        }
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, RunError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(mut self) -> Self::IntoFuture {
        self.events = None;
        Box::pin(async move {
            self.submit();
            (&mut self.outcome).await.unwrap_or_else(|_| {
                let error = Error::new(ErrorKind::Closed, "the runtime shut down during the run");
                Err(driver::failure(&self.session, self.id, error))
            })
        })
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.id)
            .field("started", &self.queued.is_none())
            .finish()
    }
}
