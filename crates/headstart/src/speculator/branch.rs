//! A history that may come about, and the replies that may follow it.

use std::sync::Arc;

use tracing::Instrument;

use crate::{
    context::RunContext,
    history::drop_rejected_blocks,
    message::{Block, Message, Role, ToolCall, ToolSpec},
    model::{Reader, Reply, RequestKind, StopReason},
    read_ahead::{
        GuessState, Prediction, ReadAhead,
        compare::{is_same_history, is_same_message, made_up_id},
        inbox::{self, Answer, Asked},
        key::Key,
        replies,
        reply::GuessedRequest,
    },
    request,
};

pub(super) struct Branch {
    pub(super) messages: Arc<Vec<Message>>,
    /// How many rounds the run has had by then.
    pub(super) rounds: u32,
    pub(super) request: Option<Asking>,
    /// The replies that may follow. `None` until they have been predicted.
    pub(super) paths: Option<Vec<Path>>,
    /// Whether the paths have been brought into line with the whole reply.
    is_answered: bool,
}

pub(super) enum Asking {
    Real(Arc<Asked>),
    Guessed(Guessed),
}

/// A guessed request, which is cancelled when this is dropped.
pub(super) struct Guessed {
    cx: RunContext,
    guess: Arc<GuessedRequest>,
    answer: Arc<Answer>,
}

/// One reply that is made of reads, and where it leads.
pub(super) struct Path {
    pub(super) reply: Message,
    /// How likely it is, if its branch comes about.
    pub(super) likelihood: f64,
    /// Whether the model has really given it.
    pub(super) is_known: bool,
    /// The key of each call, unless it is one that is never guessed.
    pub(super) keys: Vec<Option<Key>>,
    /// The read of each call, once it has been started.
    pub(super) reads: Vec<Option<Arc<GuessState>>>,
    /// The history with the reply and its results.
    pub(super) next: Option<Box<Branch>>,
}

impl Branch {
    pub(super) fn new(messages: Arc<Vec<Message>>, rounds: u32) -> Self {
        Self { messages, rounds, request: None, paths: None, is_answered: false }
    }

    /// This branch or one that has grown from it, if any has the `real` history.
    pub(super) fn find(self, real: &[Message]) -> Option<Self> {
        if self.messages.len() >= real.len() {
            return is_same_history(&self.messages, real).then_some(self);
        }
        self.paths.into_iter().flatten().find_map(|path| path.next?.find(real))
    }

    /// Notes that the loop has asked about this history. Its guess has been taken, or never will be.
    pub(super) fn become_real(&mut self, asked: Arc<Asked>) {
        let had_failed = self.answer().is_some_and(|it| matches!(it.ended.get(), Some(None)));
        if had_failed || self.is_real() {
            self.paths = None;
        }
        (self.messages, self.rounds) = (asked.messages.clone(), asked.rounds);
        (self.request, self.is_answered) = (Some(Asking::Real(asked)), false);
    }

    pub(super) fn is_real(&self) -> bool {
        matches!(self.request, Some(Asking::Real(_)))
    }

    /// The tools that its request offers, once that has been sent.
    pub(super) fn offered(&self) -> Option<Arc<[ToolSpec]>> {
        match self.request.as_ref()? {
            Asking::Real(asked) => Some(asked.offered.clone()),
            Asking::Guessed(guessed) => guessed.guess.offered.get().cloned(),
        }
    }

    fn answer(&self) -> Option<&Answer> {
        match self.request.as_ref()? {
            Asking::Real(asked) => Some(&asked.answer),
            Asking::Guessed(guessed) => Some(&guessed.answer),
        }
    }

    /// Whether the reply has shown that no prediction is right in every respect.
    pub(super) fn has_words(&self) -> bool {
        self.answer().is_some_and(|answer| answer.has_words.get().is_some())
    }

    /// Once the reply is whole, it becomes the only path.
    pub(super) fn follow_reply(&mut self) {
        let Some(ended) = self.answer().and_then(|it| it.ended.get().cloned()) else { return };
        if std::mem::replace(&mut self.is_answered, true) {
            return;
        }
        let predicted = self.paths.replace(Vec::new()).unwrap_or_default();
        let Some(reply) = ended.filter(|reply| reply.calls().next().is_some()) else { return };
        let real = Path::new(&reply, 1.0);
        let mut path = predicted.into_iter().find(|it| it.has_same_calls(&real)).unwrap_or(real);
        // The reads are right even if the model has said more than was foreseen.
        if path.next.is_none() || !is_same_message(&path.reply, &reply) {
            (path.reply, path.next) = (reply, None);
        }
        (path.likelihood, path.is_known) = (1.0, true);
        self.paths = Some(vec![path]);
    }

    /// Sends the request of this history, as a guess.
    pub(super) fn ask(&mut self, cx: &RunContext, guess: Arc<GuessedRequest>) {
        let answer = Arc::<Answer>::default();
        self.request = Some(Asking::Guessed(Guessed {
            cx: cx.clone(),
            guess: guess.clone(),
            answer: answer.clone(),
        }));
        let Some(give_way) = ReadAhead::of(cx.state()).map(|it| it.give_way_signal()) else {
            return;
        };
        let (cx, span) = (cx.clone(), guess.span.clone());
        let guessing = cx.for_guess().changed(|profile| {
            profile.values.insert(guess.clone());
            profile.meter = guess.meter.clone();
        });
        let reading = read(guessing, self.rounds, self.messages.clone());
        let task = async move {
            match guess.over.run_until_cancelled(give_way.run_until_cancelled(reading)).await {
                // A reply that has been taken only seems to have broken off.
                _ if guess.over.is_cancelled() => {}
                Some(Some(reply)) => _ = answer.ended.set(reply),
                _ => replies::settle(cx.state(), &guess),
            }
            inbox::wake(cx.state().session());
        };
        tokio::spawn(task.instrument(span));
    }
}

/// Builds a guessed request and reads its reply. Returns the message that the loop would record for
/// it, if it ends cleanly.
async fn read(cx: RunContext, rounds: u32, messages: Arc<Vec<Message>>) -> Option<Message> {
    let journal = &cx.state().session().journal;
    let loaded = journal.read(|history| history.loaded.clone());
    let (mut call, _) = request::build(&cx, rounds, messages.clone(), loaded).await.ok()?;
    call.request.kind = RequestKind::Guess;
    let reply = Reply::read_from(Reader::new(call.send().await.ok()?)).await.ok()?;
    if reply.stop != StopReason::Done || !reply.invalid.is_empty() || !reply.cut.is_empty() {
        return None;
    }
    let mut blocks = drop_rejected_blocks(reply.message.blocks().to_vec(), false);
    for block in &mut blocks {
        // The loop replaces an id that is in use with a random one, which cannot be foreseen.
        if let Block::Call(call) = block
            && messages.iter().flat_map(Message::calls).any(|earlier| earlier.id == call.id)
        {
            call.id = made_up_id();
        }
    }
    Some(Message::new(Role::Assistant, blocks))
}

impl Drop for Guessed {
    fn drop(&mut self) {
        replies::settle(self.cx.state(), &self.guess);
    }
}

impl Path {
    fn new(reply: &Message, likelihood: f64) -> Self {
        let keys: Vec<_> = reply.calls().map(|call| Key::new(&call.name, &call.input)).collect();
        let reads = vec![None; keys.len()];
        Self { reply: reply.clone(), likelihood, is_known: false, keys, reads, next: None }
    }

    pub(super) fn has_same_calls(&self, other: &Self) -> bool {
        self.keys == other.keys && self.keys.iter().all(Option::is_some)
    }

    pub(super) fn predicted(prediction: Prediction) -> Self {
        let calls = prediction.calls.into_iter();
        let calls = calls.map(|it| Block::Call(ToolCall::new(made_up_id(), &*it.tool, it.input)));
        Self::new(&Message::new(Role::Assistant, calls), prediction.likelihood)
    }
}
