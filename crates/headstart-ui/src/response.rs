//! Follows a session's runs for one client, and decides what its screen gets.

use std::collections::HashSet;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use headstart::{
    Error,
    event::{Event, EventKind, PendingCall, Stop},
    message::{Block, Message, Role},
    session::{Run, Transcript},
};

use crate::{
    action::{Action, Events},
    screen::Screen,
    transcript::Exchange,
    update::Update,
    view::View,
};

/// How many events that are ready are taken in one go.
const BATCH: usize = 64;

/// Starts what a client asks for. Returns the updates for that client, which has all that came before.
///
/// `handed_out` lists the waiting calls that an earlier response has given to the client to run.
pub(crate) async fn answer(
    view: View,
    action: Action,
    handed_out: Vec<PendingCall>,
    configure: impl Fn(Run) -> Run,
) -> Result<BoxStream<'static, Update>, Error> {
    let mut response = Response::new(view.clone(), false);
    response.handed_out = handed_out.into_iter().map(|call| call.id).collect();
    response.expect_waiting_calls(&action);
    let mut events = action.start(&view, configure).await?;
    // The baseline is read at once, because a slow client could lose it.
    while response.start.is_none()
        && let Some(event) = events.next().await
    {
        response.take(event);
    }
    Ok(response.follow(events))
}

/// The updates that draw the last answer from its beginning, and follow it if it is under way.
pub(crate) fn replay(view: View) -> BoxStream<'static, Update> {
    let events = view.session.watch();
    let mut response = Response::new(view, true);
    if let Some(events) = events {
        return response.follow(events.map(Ok).boxed().fuse());
    }
    let is_waiting = !response.view.suspended_calls().is_empty();
    response.stop = if is_waiting { Stop::Suspended } else { Stop::Done };
    stream::iter(response.finish()).boxed()
}

struct Response {
    view: View,
    screen: Screen,
    /// Whether the client needs the part of the answer that came before the events.
    is_replay: bool,
    /// The calls that an earlier response has given to the client to run.
    handed_out: HashSet<String>,
    /// The position in the conversation from which the events go on. `None` until the response begins.
    start: Option<usize>,
    /// How many replies after `start` the client has whole.
    kept_replies: usize,
    /// Whether the screen's step belongs to an attempt that is not known to be kept.
    is_drafting: bool,
    /// Set once events have been lost. The rest of the answer is then drawn from the history, a
    /// round at a time.
    has_lost_events: bool,
    /// Whether the history may have rounds that the screen lacks.
    is_behind: bool,
    /// How the latest run ended. Events that end without saying so are a failure.
    stop: Stop,
    error: Option<String>,
}

impl Response {
    fn new(view: View, is_replay: bool) -> Self {
        Self {
            view,
            screen: Screen::default(),
            is_replay,
            handed_out: HashSet::new(),
            start: None,
            kept_replies: 0,
            is_drafting: false,
            has_lost_events: false,
            is_behind: false,
            stop: Stop::Failed,
            error: None,
        }
    }

    /// Notes the calls of a suspended reply that the client has, and for which it lacks a result.
    fn expect_waiting_calls(&mut self, action: &Action) {
        let suspended = self.view.session.pending_messages();
        for call in suspended.iter().flat_map(Message::calls) {
            if self.view.shows_tool(&call.name) {
                self.screen.expect(&call.id, &call.name);
            }
        }
        for call in self.view.pending() {
            self.screen.expect(&call.id, &call.name);
        }
        for result in suspended.iter().flat_map(Message::results) {
            self.screen.take_expected(&result.id);
        }
        for call in self.view.pending().iter().filter(|call| action.supplies(call)) {
            self.screen.take_expected(&call.id);
        }
    }

    fn follow(self, events: Events) -> BoxStream<'static, Update> {
        let batches =
            stream::unfold(Some((self, events.ready_chunks(BATCH))), |state| async move {
                let (mut response, mut batches) = state?;
                if !response.screen.has_updates() {
                    let Some(batch) = batches.next().await else {
                        return Some((response.finish(), None));
                    };
                    batch.into_iter().for_each(|event| response.take(event));
                    if response.is_behind && response.start.is_some() {
                        response.catch_up();
                    }
                }
                Some((response.screen.take_updates(), Some((response, batches))))
            });
        batches.flat_map(stream::iter).boxed()
    }

    fn take(&mut self, event: Result<Event, Error>) {
        let event = match event {
            Ok(event) => event,
            Err(error) => {
                (self.stop, self.error) = (Stop::Failed, Some(error.to_string()));
                return;
            }
        };
        match event.kind {
            EventKind::RunStarted { .. } => self.stop = Stop::Failed,
            EventKind::RunFinished { stop, error, .. } => (self.stop, self.error) = (stop, error),
            // What was lost before the first baseline is part of it.
            EventKind::Baseline { messages, summarised, .. } if self.start.is_none() => {
                (self.has_lost_events, self.is_behind) = (false, false);
                self.begin_at_baseline(messages, summarised);
            }
            EventKind::Lost { .. } => (self.has_lost_events, self.is_behind) = (true, true),
            EventKind::AttemptStarted { .. } if self.has_lost_events => {
                self.begin_if_needed();
                self.is_behind = true;
            }
            _ if self.has_lost_events => {}
            _ => self.draw_event(event),
        }
    }

    fn draw_event(&mut self, event: Event) {
        let Self { view, screen, .. } = self;
        match event.kind {
            EventKind::AttemptStarted { .. } => {
                self.begin_if_needed();
                self.screen.start_step(format!("{}-{}", event.run, event.attempt));
                self.is_drafting = true;
            }
            EventKind::TextDelta { index, text, .. } => screen.add_text(index, false, text),
            EventKind::ThinkingDelta { index, text, .. } if view.shows_reasoning => {
                screen.add_text(index, true, text);
            }
            EventKind::BlockComplete { index, block, .. } if view.shows(&block) => {
                screen.complete_block(index, &block);
            }
            EventKind::CallOpened { index, id, name, .. } if view.shows_tool(&name) => {
                screen.open_call(index, id, name);
            }
            EventKind::InputDelta { index, text, .. } => screen.add_input(index, text),
            EventKind::CallQueued { index, call, .. } if view.shows_tool(&call.name) => {
                screen.complete_block(index, &Block::Call(call));
            }
            EventKind::CallFinished { result, .. } => screen.add_result(view, &result),
            EventKind::AttemptVoid { .. } => {
                screen.take_back();
                self.is_drafting = false;
            }
            EventKind::ReplyKept { reply, .. } => self.keep(&reply),
            _ => {}
        }
    }

    /// Begins with a baseline, in which the transcript's messages take the place of a summary.
    fn begin_at_baseline(&mut self, baseline: Vec<Message>, summarised: Option<usize>) {
        let Some(summarised) = summarised else { return self.begin(&baseline, 0) };
        let Transcript { mut messages, omitted, .. } = self.view.session.transcript();
        messages.truncate(summarised.saturating_sub(omitted));
        let first = summarised - messages.len();
        messages.extend(baseline.into_iter().skip(1));
        self.begin(&messages, first);
    }

    /// Begins the response, which goes on from these messages. `first` is the position of the first.
    fn begin(&mut self, messages: &[Message], first: usize) {
        self.start = Some(first + messages.len());
        let exchanges = Exchange::split(&self.view, messages, first);
        let last = exchanges.last().filter(|_| self.is_replay).cloned();
        self.screen.push(Update::Started(exchanges));
        let Some(last) = last else { return };
        for (number, reply) in last.replies.iter().enumerate() {
            self.screen.start_step(format!("{}-{number}", last.id()));
            self.screen.show_only(reply);
            for result in reply.calls().filter_map(|call| last.results.get(&call.id)) {
                self.screen.add_result(&self.view, result);
            }
        }
    }

    /// Begins without a baseline: no run is under way, or its baseline was lost or never came.
    fn begin_if_needed(&mut self) {
        if self.start.is_some() {
            return;
        }
        let transcript = self.view.session.transcript();
        if self.is_replay {
            self.begin(&transcript.messages, transcript.omitted);
        } else {
            self.begin(&[], transcript.omitted + transcript.messages.len());
        }
    }

    /// Makes the step show a reply that the history keeps.
    fn keep(&mut self, reply: &Message) {
        self.screen.show_only(&self.view.reply(reply));
        self.kept_replies += 1;
        self.is_drafting = false;
    }

    /// Draws the replies and results that the history has, and the client does not.
    fn catch_up(&mut self) {
        self.is_behind = false;
        let Some(start) = self.start else { return };
        let transcript = self.view.session.transcript();
        let mut number = 0;
        for (position, message) in (transcript.omitted..).zip(&transcript.messages) {
            if position >= start && message.role() == Role::Assistant && !message.is_said() {
                number += 1;
                if number > self.kept_replies {
                    if !self.is_drafting {
                        self.screen.start_step(format!("reply-{position}"));
                    }
                    self.keep(message);
                }
            } else if position + 1 >= start && number == self.kept_replies {
                // The baseline may end in a message that has gained results since.
                message.results().for_each(|result| self.screen.add_result(&self.view, result));
            }
        }
    }

    fn finish(mut self) -> Vec<Update> {
        self.begin_if_needed();
        if self.has_lost_events {
            self.catch_up();
            if self.is_drafting {
                self.screen.take_back();
            }
        }
        let mut pending = Vec::new();
        if self.stop == Stop::Suspended {
            pending = self.view.pending();
        }
        pending.iter().for_each(|call| self.screen.reveal(call));
        // The client may have run such a call already, and must not be asked to run it again.
        let was_handed_out = |id: &String| self.is_replay || self.handed_out.contains(id);
        pending.retain(|call| !(call.is_external && was_handed_out(&call.id)));

        self.screen.finish_step();
        self.screen.push(match self.stop {
            Stop::Failed => Update::Failed(self.view.failure(self.error)),
            stop => Update::Finished { stop, pending },
        });
        self.screen.take_updates()
    }
}
