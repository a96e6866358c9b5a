//! Turns a session's events into the answer on standard output, and notes on standard error.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    time::Instant,
};

use headstart::{
    event::{Event, EventKind, RunId, Stop},
    message::{Block, Thinking, Usage},
};

use super::{
    calls::{Calls, duration, elapsed_suffix},
    escape, layout,
    reply_text::ReplyText,
    screen::{Screen, Style},
    terminal,
    word_wrap::fill,
};

#[derive(Debug, Default)]
pub(super) struct View {
    /// Whether a footer shows the calls that are under way.
    live: bool,
    json: bool,
    /// Whether the answer is printed as it arrives. A pipe or a file could not take it back.
    streams: bool,
    /// The session that the user talks to: that of the first run.
    session: Option<String>,
    /// The session's run that is under way.
    main: Option<(RunId, Instant)>,
    asides: HashSet<RunId>,
    calls: Calls,
    reply_text: ReplyText,
    /// Whether the server has been seen to drop part of a prompt.
    pub(super) has_cut_prompt: bool,
}

impl View {
    pub(super) fn new(live: bool, json: bool) -> Self {
        let streams = !json && io::stdout().is_terminal();
        Self { live, json, streams, ..Self::default() }
    }

    /// Whether a reply's text is printed only once the history has kept it.
    fn waits_for_kept_reply(&self) -> bool {
        !self.json && !self.streams
    }

    pub(super) fn show(&mut self, event: &Event, screen: &mut Screen) -> io::Result<()> {
        if self.json {
            screen.print_line(&escape::json(&serde_json::to_string(event)?))?;
        }
        if let EventKind::RunStarted { .. } = &event.kind {
            if **self.session.get_or_insert_with(|| event.session.to_string()) == *event.session {
                self.main = Some((event.run, Instant::now()));
            } else {
                self.asides.insert(event.run);
            }
        }
        if self.asides.contains(&event.run) {
            self.update_calls(event, 1, screen);
            self.show_aside(event, screen);
        } else {
            self.show_answer(event, screen)?;
            self.update_calls(event, 0, screen);
        }
        Ok(())
    }

    /// Whether the session has a run under way.
    pub(super) fn is_working(&self) -> bool {
        self.main.is_some()
    }

    /// Whether the rows change as time passes.
    pub(super) fn is_animated(&self) -> bool {
        self.is_working() || !self.calls.is_empty()
    }

    /// The footer's rows for the work in progress. The call whose id is `asked` is left out.
    pub(super) fn rows(
        &self,
        asked: Option<&str>,
        width: usize,
        height: usize,
    ) -> Vec<(Style, String)> {
        let mut rows = self.calls.rows(asked, width, height);
        let mut add = |text: &str| rows.push((Style::Dim, layout::clip(text, width)));
        if !self.asides.is_empty() {
            add("· answering the aside");
        }
        if let Some((_, since)) = self.main.filter(|_| self.calls.all_in_background()) {
            add(&format!("· working{} (Ctrl-C interrupts)", elapsed_suffix(since)));
        }
        rows
    }

    fn show_answer(&mut self, event: &Event, screen: &mut Screen) -> io::Result<()> {
        match &event.kind {
            EventKind::AttemptStarted { .. } => {
                self.reply_text = ReplyText::default();
                screen.end_line()?;
            }
            EventKind::TextDelta { index, text, .. } if self.streams => {
                screen.answer(&self.reply_text.delta(*index, text))?;
            }
            EventKind::BlockComplete { index, block: Block::Text(whole), .. } if self.streams => {
                screen.answer(&self.reply_text.rest(*index, &whole.text))?;
            }
            EventKind::BlockComplete { block: Block::Thinking(thinking), .. }
                if !self.json && is_progress_update(thinking) =>
            {
                screen.end_line()?;
                note(screen, Style::Dim, thinking.text.trim());
            }
            EventKind::ReplyKept { reply, .. } if self.waits_for_kept_reply() => {
                for block in reply.blocks() {
                    match block {
                        Block::Text(text) => screen.answer(&escape::prose(&text.text))?,
                        _ => screen.end_line()?,
                    }
                }
                screen.end_line()?;
            }
            EventKind::CallQueued { .. } => screen.end_line()?,
            EventKind::AttemptVoid { reason, .. } if self.reply_text.has_begun() => {
                screen.end_line()?;
                note(screen, Style::Dim, &format!("The reply above is void: {reason}"));
            }
            EventKind::Retrying { reason, delay, .. } => {
                screen.end_line()?;
                note(screen, Style::Bad, &format!("Retrying in {}: {reason}", duration(*delay)));
            }
            EventKind::AnsweredBy { model, .. } => {
                screen.end_line()?;
                note(screen, Style::Dim, &format!("The fallback model answers: {model}"));
            }
            EventKind::Warning { message, is_prompt_cut, .. } => {
                self.has_cut_prompt |= is_prompt_cut;
                screen.end_line()?;
                note(screen, Style::Bad, &format!("Warning: {message}"));
            }
            EventKind::Compacted { messages, .. } => {
                note(screen, Style::Dim, &format!("Summarised {messages} earlier messages."));
            }
            EventKind::Lost { .. } => self.reply_text.mark_gap(),
            EventKind::RunFinished { stop, error, usage, .. } => {
                self.main = None;
                screen.end_line()?;
                if let Some(why) = stop_message(stop, error.as_deref()) {
                    note(screen, Style::Bad, &why);
                } else if !self.json && usage.tokens().total() > 0 {
                    note(screen, Style::Dim, &format!("{}, {}", duration(event.at), cost(usage)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// An aside's answer is shown whole, so that it does not mix with the main one.
    fn show_aside(&mut self, event: &Event, screen: &mut Screen) {
        let EventKind::RunFinished { stop, text, error, .. } = &event.kind else { return };
        self.asides.remove(&event.run);
        match stop_message(stop, error.as_deref()) {
            Some(why) => note(screen, Style::Bad, &format!("The aside is queued instead. {why}")),
            None if self.json => {}
            None => {
                screen.note(Style::Strong, "Aside:");
                for row in fill(&escape::prose(text), self.width() - 2).lines() {
                    screen.note(Style::Plain, &format!("┆ {row}"));
                }
            }
        }
    }

    /// The columns that a note may fill. There is no limit unless the terminal is live.
    fn width(&self) -> usize {
        if self.live { terminal::width() } else { usize::MAX }
    }

    fn update_calls(&mut self, event: &Event, depth: usize, screen: &mut Screen) {
        let (run, width, calls) = (event.run, self.width(), &mut self.calls);
        let mut line = None;
        match &event.kind {
            EventKind::Nested { event, .. } => return self.update_calls(event, depth + 1, screen),
            EventKind::CallQueued { call, .. } => calls.add(run, depth, call),
            EventKind::ApprovalRequested { id, .. } => {
                if let Some(call) = calls.find(run, id) {
                    call.ask();
                }
            }
            EventKind::CallStarted { id, .. } => {
                if let Some(call) = calls.find(run, id) {
                    call.start();
                    line = (!self.live).then(|| call.row(width));
                }
            }
            EventKind::CallProgress { id, text, .. } => {
                if let Some(call) = calls.find(run, id) {
                    call.add_output(text);
                }
            }
            EventKind::CallFinished { result, .. } => {
                let goes_on =
                    calls.find(run, &result.id).is_some_and(|call| call.move_to_background(result));
                line = if goes_on { None } else { calls.end(run, result, width) };
            }
            EventKind::TaskFinished { result, .. } => line = calls.end(run, result, width),
            EventKind::RunFinished { .. } => calls.remove_unfinished(run),
            _ => {}
        }
        if let Some((style, line)) = line.filter(|_| !self.json) {
            screen.note(style, &line);
        }
    }
}

fn note(screen: &mut Screen, style: Style, text: &str) {
    screen.note(style, &escape::prose(text));
}

/// Whether this is a note for the user. The program asks Claude to hide all its other thinking.
fn is_progress_update(thinking: &Thinking) -> bool {
    let is_from_claude = thinking.vendor.as_ref().is_some_and(|vendor| vendor.wire == "anthropic");
    is_from_claude && !thinking.text.trim().is_empty()
}

/// Why a run did not reach the end of its answer, if it did not.
fn stop_message(stop: &Stop, error: Option<&str>) -> Option<String> {
    Some(match stop {
        Stop::Done => return None,
        Stop::Failed => format!("error: {}", error.unwrap_or("the run failed")),
        Stop::Interrupted => "Interrupted.".into(),
        Stop::MaxRounds => "Stopped: the run has used all the rounds of --max-rounds.".into(),
        Stop::MaxTokens => "Stopped: the answer was cut at the model's token limit.".into(),
        Stop::Refusal => "Stopped: the model refused.".into(),
        Stop::Denied(reason) | Stop::Other(reason) => format!("Stopped: {reason}"),
        other => format!("Stopped: {other}"),
    })
}

fn cost(usage: &Usage) -> String {
    let tokens = usage.tokens();
    let price = usage.cost().map(|dollars| format!(", ${dollars:.4}")).unwrap_or_default();
    let cached = match tokens.cache_read {
        0 => String::new(),
        read => format!(" ({read} from the cache)"),
    };
    format!("{} tokens in{cached}, {} out{price}", tokens.prompt(), tokens.output)
}
