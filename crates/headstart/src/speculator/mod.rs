//! Runs ahead of the loop, along histories that may come about.
//!
//! The loop is serial and knows no guess. The speculator only fills two caches, of
//! [reads](crate::read_ahead::table) and of [replies](crate::read_ahead::replies), and the loop asks
//! each for exactly what it was about to do. So nothing here can change a run's result.
//!
//! A session has one task for this while it runs or its person speaks. The task keeps a tree of
//! [`Branch`]es, whose root is the latest real request or draft. Whenever anything changes, it walks
//! the tree, and starts what has become likely enough.

mod branch;
mod draft;
mod run;
mod walk;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use tracing::{Instrument, Span};

use self::branch::Branch;
pub(crate) use self::{
    draft::{as_drafted, hear},
    run::{after_run, before_round, begin_run, end_run, on_prompt},
};
use crate::{
    context::{RunContext, Session},
    read_ahead::{
        Conversation, ReadAhead,
        inbox::{Address, Asked, Heard, Inbox, News},
        table::Caller,
    },
    request,
    tool::Registry,
    util::{lock, within},
};

/// How long the guesses on a person's words are kept if no more words come, and no prompt.
pub(crate) const SILENCE: Duration = Duration::from_secs(30);

/// How long a closed session's last lessons may wait for the agent's list of tools.
const LAST_LESSONS: Duration = Duration::from_secs(1);

/// Changes the news for the session's speculator, which is started if there is none.
fn start_and_tell<T>(session: &Session, change: impl FnOnce(&mut News) -> T) -> T {
    let address = session.0.slots.get::<Address>();
    let mut address = lock(&address.0);
    let inbox = address.upgrade().unwrap_or_else(|| {
        let inbox = Arc::<Inbox>::default();
        *address = Arc::downgrade(&inbox);
        let (session, lessons) = (session.clone(), VecDeque::new());
        let speculator = Speculator { session, inbox: inbox.clone(), tree: None, lessons };
        tokio::spawn(speculator.work());
        inbox
    });
    inbox.changed.notify_one();
    change(&mut lock(&inbox.news))
}

struct Speculator {
    session: Session,
    inbox: Arc<Inbox>,
    tree: Option<Tree>,
    /// The lessons that have been taken from the inbox, until they are learned.
    lessons: VecDeque<Arc<Asked>>,
}

struct Tree {
    /// The context and the span that new guesses are made in.
    cx: RunContext,
    span: Span,
    tools: Arc<Registry>,
    root: Branch,
    /// Whether requests may be guessed. They may not for words that are only part of a turn.
    may_ask: bool,
}

impl Speculator {
    async fn work(mut self) {
        let closed = self.session.0.cancel.wind_down.clone();
        closed.run_until_cancelled(self.follow_news()).await;
        // A query's session closes as soon as its last reply has ended.
        self.tree = None;
        self.lessons.extend(self.take_news().lessons);
        within(LAST_LESSONS, self.learn_lessons()).await;
    }

    async fn follow_news(&mut self) {
        loop {
            let is_silent = within(SILENCE, self.inbox.changed.notified()).await.is_none();
            let News { is_running, starts_afresh, heard, asked, lessons } = self.take_news();
            self.lessons = lessons;
            if starts_afresh || (is_silent && !is_running) {
                self.tree = None;
            }
            if let Some(asked) = asked {
                self.move_to_request(asked).await;
            }
            if let Some(heard) = heard {
                self.move_to_words(heard).await;
            }
            if let Some(tree) = &mut self.tree {
                walk::walk(tree);
            }
            self.learn_lessons().await;
            if self.tree.is_none() && self.leave() {
                return;
            }
        }
    }

    async fn learn_lessons(&mut self) {
        while let Some(lesson) = self.lessons.front() {
            learn(lesson).await;
            self.lessons.pop_front();
        }
    }

    fn take_news(&self) -> News {
        let mut news = lock(&self.inbox.news);
        let is_running = news.is_running;
        let later =
            News { is_running, heard: news.heard.take_if(|_| is_running), ..News::default() };
        std::mem::replace(&mut news, later)
    }

    /// Takes the session's way to the inbox away, unless a run is under way or more has come.
    fn leave(&self) -> bool {
        let address = self.session.0.slots.get::<Address>();
        let mut address = lock(&address.0);
        let news = lock(&self.inbox.news);
        let is_done = !news.is_running && news.heard.is_none() && news.lessons.is_empty();
        if is_done {
            *address = Weak::new();
        }
        is_done
    }

    async fn move_to_request(&mut self, asked: Arc<Asked>) {
        let (cx, span) = (asked.cx.clone(), asked.span.clone());
        let mut root = self.branch_for(&cx, Branch::new(asked.messages.clone(), asked.rounds));
        root.become_real(asked);
        self.tree = Some(Tree { tools: request::tools(&cx).await, cx, span, root, may_ask: true });
    }

    async fn move_to_words(&mut self, Heard { cx, span, is_draft }: Heard) {
        if self.tree.as_ref().is_some_and(|tree| tree.cx.state().prompt != cx.state().prompt) {
            self.tree = None;
        }
        // The hooks may be slow, and must not keep the speculator from later words or a real request.
        let (cx, messages) = tokio::select! {
            biased;
            prepared = draft::prepare(cx).instrument(span.clone()) => match prepared {
                Some(prepared) => prepared,
                None => return,
            },
            () = overtaken(&self.inbox) => return,
        };
        let may_ask = is_draft || self.tree.as_ref().is_some_and(|tree| tree.may_ask);
        let root = self.branch_for(&cx, Branch::new(messages, 0));
        self.tree = Some(Tree { tools: request::tools(&cx).await, cx, span, root, may_ask });
    }

    /// The branch that has the history of `fresh`, with all that has grown from it, or else `fresh`.
    /// The rest of the tree is dropped, which cancels its requests.
    fn branch_for(&mut self, cx: &RunContext, fresh: Branch) -> Branch {
        let tree =
            self.tree.take().filter(|tree| Caller::of(tree.cx.state()).is_served_by(cx.state()));
        tree.and_then(|tree| tree.root.find(&fresh.messages)).unwrap_or(fresh)
    }
}

/// Completes when there are later words or a real request, and leaves the news unread.
async fn overtaken(inbox: &Inbox) {
    loop {
        inbox.changed.notified().await;
        let news = lock(&inbox.news);
        if news.heard.is_some() || news.asked.is_some() || news.starts_afresh {
            return inbox.changed.notify_one();
        }
    }
}

async fn learn(asked: &Asked) {
    let (Some(settings), Some(Some(reply))) =
        (ReadAhead::of(asked.cx.state()), asked.answer.ended.get())
    else {
        return;
    };
    let tools = request::tools(&asked.cx).await;
    settings.observe(&Conversation::new(&asked.cx, &asked.messages, &tools), reply);
}
