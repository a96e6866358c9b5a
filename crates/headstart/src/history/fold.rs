//! What a journal's entries add up to.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    Entry, InboxItem, InboxKind, Postponed,
    archive::Archive,
    blocks::{drop_rejected_blocks, estimate},
    entry::StoredOptions,
    legacy::withhold,
    round::OpenRound,
    said::HeldWords,
    speakers::Speaker,
    summary::is_summary,
    thinking::{drop_thinking, has_plain_reasoning, without_thinking},
    values::Values,
};
use crate::message::{Block, CallStatus, Message, Role, ToolResult};

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// How many entries have been applied.
    pub(crate) seq: u64,
    /// Settled rounds only, so every call here has its result.
    pub(crate) messages: Arc<Vec<Message>>,
    pub(crate) inbox: BTreeMap<u64, InboxItem>,
    /// The reply in progress.
    pub(crate) round: Option<OpenRound>,
    /// The tools of the background calls and approved postponed calls that have not ended, by call id.
    pub(crate) tasks: BTreeMap<String, String>,
    /// The calls that wait for approval while the conversation goes on, oldest first.
    pub(crate) postponed: Vec<Postponed>,
    /// The postponed call that was approved last.
    pub(super) approved: Option<Postponed>,
    pub(crate) values: Values,
    /// The deferred tools that searches have found, in that order.
    pub(crate) loaded: Vec<String>,
    /// The text of the latest prompt.
    pub(crate) task: Arc<str>,
    /// Roughly how many tokens the next request will hold.
    pub(crate) tokens: u64,
    /// How often the messages have been compacted, which gives them new indices.
    pub(crate) compactions: u64,
    /// The settled calls that started as writes or in the background, and those that the
    /// session began with, whose effects are not known.
    pub(super) writes: HashSet<String>,
    /// The ids of all calls that have been in the messages.
    pub(super) call_ids: HashSet<String>,
    /// The ids of other calls, such as those of a suspended reply that a rewind has removed.
    pub(super) abandoned_call_ids: HashSet<String>,
    server_calls: HashSet<String>,
    pub(super) paused: bool,
    /// How many messages there were when the provider last had no turn under way.
    pub(super) whole_turns: usize,
    /// Whether the messages end in the user's side, with something that the model has yet to answer.
    pub(super) unanswered: bool,
    /// Whether the first message is a summary.
    pub(super) summarised: bool,
    /// The agent that the summarised messages were last handed to.
    pub(super) summarised_hand_off: Option<String>,
    /// The agent that the session was last handed to. A hand-off is part of a call's result, so a
    /// rewind takes it back with the message.
    hand_off: Option<String>,
    /// The note of an [`Entry::Refused`] that is yet to be applied.
    pub(super) refused: Option<Block>,
    /// The options of the latest run.
    pub(crate) options: StoredOptions,
    pub(super) archive: Archive,
    /// The run that each of the assistant's messages is part of, by the message's index.
    pub(super) speakers: BTreeMap<usize, Speaker>,
    pub(super) held: HeldWords,
    /// Whether a write whose call was given up is still running.
    pub(super) lingering: bool,
}

impl History {
    /// Applies one entry. An error says why it cannot follow those before it.
    pub(super) fn apply(&mut self, entry: Entry) -> Result<(), &'static str> {
        let seq = self.seq;
        self.seq += 1;
        match entry {
            Entry::Forked { messages, task, hand_off, archive } => {
                self.task = task.into();
                self.summarised = messages.first().is_some_and(is_summary);
                (self.hand_off, self.summarised_hand_off) = (hand_off.clone(), hand_off);
                let calls = archive.messages.iter().chain(&messages).flat_map(Message::calls);
                self.writes.extend(calls.map(|call| call.id.clone()));
                self.abandoned_call_ids.clone_from(&self.writes);
                self.archive = archive;
                messages.into_iter().for_each(|message| self.push(message));
            }
            Entry::Queued(item) => {
                if item.kind == InboxKind::Prompt {
                    self.task = Block::join_text(&item.blocks).into();
                }
                self.inbox.insert(seq, item);
            }
            Entry::Released { seq, item } => {
                *self.inbox.get_mut(&seq).ok_or("names no mail")? = item
            }
            Entry::Delivered {} => {
                self.task = self.next_task();
                let items = self.inbox.extract_if(.., |_, item| item.kind != InboxKind::Held);
                let items: Vec<InboxItem> = items.map(|(_, item)| item).collect();
                self.withhold_refused(&items);
                let asks = self.unanswered || items.iter().any(|it| it.kind != InboxKind::Answered);
                self.push(Message::new(
                    Role::User,
                    items.into_iter().flat_map(InboxItem::into_blocks),
                ));
                self.unanswered = asks;
            }
            Entry::Drafted { index, block } => {
                let round = self.round();
                round.drafted_calls.extend(block.as_call().map(|call| (call.id.clone(), index)));
                round.draft.insert(index, block);
            }
            Entry::Started { id, tool, background } => {
                self.tasks.extend(background.then(|| (id.clone(), tool)));
                self.round().running.insert(id.clone());
                self.round().started.insert(id);
            }
            Entry::Finished(result) => {
                if result.status != CallStatus::Finished {
                    self.tasks.remove(&result.id);
                }
                self.round().answer(result);
            }
            Entry::Replied { blocks, paused, tokens, run } => {
                self.tokens = tokens;
                let round = self.round();
                (round.draft, round.reply, round.paused) = (BTreeMap::new(), Some(blocks), paused);
                round.run = run;
            }
            Entry::Voided {} => {
                let started = self.round.take().unwrap_or_default().started;
                self.tasks.retain(|id, _| !started.contains(id));
            }
            Entry::Options(options) => self.options = options,
            Entry::Suspended { calls, options } => {
                self.options = options;
                self.round().suspend(calls);
            }
            Entry::AlsoSuspended { calls } => self.round().also_suspend(calls),
            Entry::Resolved { id } => self.round().resume(&id),
            Entry::Supplied(result) => {
                let round = self.round();
                round.resume(&result.id);
                round.answer(result);
            }
            Entry::Postponed { call, result } => {
                self.postponed.push(Postponed { seq, ..call });
                self.round().answer(result);
            }
            Entry::Approved { id } => self.approve(id)?,
            Entry::Stored { key, call, value } => self.values.set(seq, key, call, value),
            Entry::Settled {} => self.close_round()?,
            Entry::TaskEnded { id, item } | Entry::Concluded { id, item, .. } => {
                self.take_postponed(&id);
                self.tasks.remove(&id);
                self.inbox.insert(seq, item);
            }
            Entry::Compacted { dropped, summary, keeps_reasoning } => {
                self.compact(dropped, summary, keeps_reasoning)?
            }
            Entry::Withheld { from, to, note } => {
                let messages = Arc::make_mut(&mut self.messages).get_mut(from..to);
                withhold(messages.ok_or("names messages that are not there")?, &note);
            }
            Entry::Refused { note } => self.refused = Some(note),
            Entry::ThinkingDropped {} => {
                drop_thinking(Arc::make_mut(&mut self.messages).as_mut_slice())
            }
            Entry::Rewound { kept, task, item, replaces } => {
                self.rewind(kept, task)?;
                self.inbox.retain(|seq, _| !replaces.contains(seq));
                self.inbox.extend(item.map(|item| (seq, item)));
            }
            Entry::Truncated { from, bytes } => self.truncate(from, bytes)?,
            Entry::Said { words, note } => self.say(words, note),
            Entry::Heard { kept } => self.cut(&kept)?,
            Entry::Heartbeat { lingering } => self.lingering = lingering,
        }
        Ok(())
    }

    /// Whether a call of this session has had this id, even one that is gone.
    pub(crate) fn knows_call(&self, id: &str) -> bool {
        self.call_ids.contains(id) || self.abandoned_call_ids.contains(id)
    }

    pub(crate) fn handed_to(&self) -> Option<&str> {
        self.hand_off.as_deref()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    /// Roughly how many tokens there are with these blocks added.
    pub(crate) fn tokens_with(&self, blocks: &[Block]) -> u64 {
        blocks.iter().map(estimate).fold(self.tokens, u64::saturating_add)
    }

    /// Whether the provider is in the middle of a turn, and accepts nothing but results.
    pub(crate) fn is_mid_turn(&self) -> bool {
        self.paused || !self.server_calls.is_empty()
    }

    /// The inbox items that could enter the history now.
    pub(crate) fn deliverable(&self) -> impl Iterator<Item = &InboxItem> {
        let open = !self.is_mid_turn() && self.round.is_none();
        self.inbox.values().filter(move |item| open && item.kind != InboxKind::Held)
    }

    pub(crate) fn has_items_to_answer(&self) -> bool {
        self.inbox.values().any(InboxItem::needs_answer)
    }

    /// Whether a fork is answering a notice.
    pub(crate) fn has_held_items(&self) -> bool {
        self.inbox.values().any(|item| item.kind == InboxKind::Held)
    }

    /// Whether a request made now would ask the model anything.
    pub(crate) fn awaits_reply(&self) -> bool {
        self.is_mid_turn() || self.unanswered
    }

    /// Whether the latest run has left work for another.
    pub(crate) fn is_unfinished(&self) -> bool {
        let has_prompt = self.inbox.values().any(|item| item.kind == InboxKind::Prompt);
        has_prompt || self.round.is_some() || self.awaits_reply()
    }

    pub(crate) fn begins_with_summary(&self) -> bool {
        self.summarised
    }

    /// How much of the inbox's capacity is taken. Prompts and system notes take none: they wake
    /// nobody, so they could keep an idle session's inbox full.
    pub(crate) fn waiting_notices(&self) -> usize {
        let is_notice =
            |item: &&InboxItem| !matches!(item.kind, InboxKind::Prompt | InboxKind::Quiet);
        self.inbox.values().filter(is_notice).count()
    }

    fn round(&mut self) -> &mut OpenRound {
        self.round.get_or_insert_default()
    }

    fn close_round(&mut self) -> Result<(), &'static str> {
        let Some(OpenRound { reply: Some(reply), mut results, started, paused, run, .. }) =
            self.round.take()
        else {
            return Err("settles a reply that is not there");
        };
        let calls = reply.iter().filter_map(Block::as_call);
        let results = calls.map(|call| results.remove(&call.id).map(Block::Result));
        let results: Vec<Block> =
            results.collect::<Option<_>>().ok_or("leaves a call unanswered")?;
        self.writes.extend(started);
        self.refused = None;
        let reported = self.tokens;
        self.paused = paused;
        let speaker = run.map(|run| Speaker { run, is_early: false });
        self.push_from(speaker, Message::new(Role::Assistant, reply));
        self.tokens = reported;
        if !paused && results.is_empty() && !self.server_calls.is_empty() {
            self.drop_server_calls();
        }
        self.push(Message::new(Role::User, results));
        self.release_held_words();
        Ok(())
    }

    /// Removes the server calls that a turn has left open at its end, as when another wire has
    /// finished it. They will never be answered, and their own wire would reject them for ever.
    fn drop_server_calls(&mut self) {
        let open = std::mem::take(&mut self.server_calls);
        let messages = Arc::make_mut(&mut self.messages);
        for message in &mut messages[self.whole_turns..] {
            if message.blocks().iter().any(|block| block.is_among(&open)) {
                let kept = message.blocks().iter().filter(|block| !block.is_among(&open));
                *message = Message::new(
                    message.role(),
                    drop_rejected_blocks(kept.cloned().collect(), true),
                );
            }
        }
        self.drop_empty_messages();
    }

    fn compact(
        &mut self,
        dropped: usize,
        summary: Vec<Block>,
        keeps_reasoning: bool,
    ) -> Result<(), &'static str> {
        let (older, kept) =
            self.messages.split_at_checked(dropped).ok_or("drops more messages than there are")?;
        if let Some(agent) = older.iter().flat_map(Message::results).filter_map(hand_off).last() {
            self.summarised_hand_off = Some(agent.to_owned());
        }
        self.values.compact(older);
        self.archive.extend(older.get(self.summarised.into()..).unwrap_or_default(), &self.writes);
        let kept = kept.iter().map(|message| {
            if keeps_reasoning && has_plain_reasoning(message) {
                message.clone()
            } else {
                without_thinking(message)
            }
        });
        let messages: Vec<_> =
            [Message::new(Role::User, summary)].into_iter().chain(kept).collect();
        self.replace_messages(messages, self.paused);
        self.renumber_speakers(|index| Some(index.checked_sub(dropped)? + 1));
        self.summarised = true;
        self.compactions += 1;
        Ok(())
    }

    /// Replaces the messages, and works out again all that follows from them. `paused` says whether
    /// the provider will go on from the last.
    pub(super) fn replace_messages(&mut self, messages: Vec<Message>, paused: bool) {
        self.hand_off = self.summarised_hand_off.clone();
        self.messages = Arc::default();
        self.tokens = 0;
        self.server_calls.clear();
        self.whole_turns = 0;
        self.paused = false;
        self.unanswered = false;
        let count = messages.len();
        for (at, message) in messages.into_iter().enumerate() {
            self.paused = paused && at + 1 == count;
            self.push(message);
        }
    }

    pub(super) fn push(&mut self, message: Message) {
        for block in message.blocks() {
            self.tokens = self.tokens.saturating_add(estimate(block));
            block.track_server_calls(&mut self.server_calls);
            match block {
                Block::Call(call) => _ = self.call_ids.insert(call.id.clone()),
                Block::Result(result) => {
                    if let Some(agent) = hand_off(result) {
                        self.hand_off = Some(agent.to_owned());
                    }
                    for tool in &result.loads {
                        if !self.loaded.contains(tool) {
                            self.loaded.push(tool.clone());
                        }
                    }
                }
                _ => {}
            }
        }
        if !message.blocks().is_empty() {
            self.unanswered = message.role() == Role::User;
            Arc::make_mut(&mut self.messages).push(message);
        }
        if !self.is_mid_turn() {
            self.whole_turns = self.messages.len();
        }
    }
}

fn hand_off(result: &ToolResult) -> Option<&str> {
    result.hand_off.as_deref().filter(|_| !result.is_error())
}
