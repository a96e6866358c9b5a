//! Tells of a change of tools in a system message, so that `tools` stays as it was first sent.

use std::sync::Arc;

use headstart_model::{
    Request,
    message::{Message, Role, ToolSpec},
};

pub(super) const BETA: &str = "inline-tools-2026-09-15";

/// What a request declares in `tools`, and the changes that lead from there to its own tools.
pub(super) struct Declaration<'a> {
    pub(super) tools: &'a [ToolSpec],
    pub(super) changes: Vec<Change<'a>>,
}

pub(super) struct Change<'a> {
    /// How many messages come before it.
    pub(super) after: usize,
    pub(super) removed: Vec<&'a str>,
    /// A definition replaces any earlier one of the same name.
    pub(super) defined: Vec<&'a ToolSpec>,
}

impl<'a> Declaration<'a> {
    /// The request's own tools, with no changes.
    pub(super) fn plain(request: &'a Request) -> Self {
        Self { tools: &request.tools, changes: Vec::new() }
    }

    /// The conversation's first tools, and each change since.
    pub(super) fn with_changes(request: &'a Request) -> Self {
        let lists = request.tool_lists.as_slice();
        let [first, later @ .., last] = lists else { return Self::plain(request) };
        // A wrapper may have edited the request. And with no `tools`, there are none to change.
        let is_current = Arc::ptr_eq(&last.tools, &request.tools) || last.tools == request.tools;
        if !is_current || last.after > request.messages.len() || first.tools.is_empty() {
            return Self::plain(request);
        }
        let mut placed: Vec<(usize, &[ToolSpec])> = Vec::new();
        for list in later.iter().chain([last]) {
            // During a paused turn there is no place yet. The change follows the next user message.
            let Some(after) = first_place(&request.messages, list.after) else { break };
            placed.pop_if(|(earlier, _)| *earlier == after);
            placed.push((after, &list.tools));
        }
        let mut before = &first.tools[..];
        let changes = placed.into_iter().filter_map(|(after, now)| {
            Change::between(std::mem::replace(&mut before, now), now, after)
        });
        Self { tools: &first.tools, changes: changes.collect() }
    }
}

impl<'a> Change<'a> {
    fn between(before: &'a [ToolSpec], now: &'a [ToolSpec], after: usize) -> Option<Self> {
        let by_name = |tools: &'a [ToolSpec]| -> std::collections::HashMap<&str, &ToolSpec> {
            tools.iter().map(|tool| (tool.name(), tool)).collect()
        };
        let (old, new) = (by_name(before), by_name(now));
        let removed: Vec<_> =
            before.iter().map(ToolSpec::name).filter(|name| !new.contains_key(name)).collect();
        let defined: Vec<_> =
            now.iter().filter(|tool| old.get(tool.name()) != Some(tool)).collect();
        (!removed.is_empty() || !defined.is_empty()).then_some(Self { after, removed, defined })
    }
}

/// The first place, after at least `from` messages, where the API takes a system message: behind the
/// user's turn, and ahead of the assistant's or at the end.
fn first_place(messages: &[Message], from: usize) -> Option<usize> {
    (from.max(1)..=messages.len()).find(|&after| {
        messages[after - 1].role() == Role::User
            && messages.get(after).is_none_or(|next| next.role() == Role::Assistant)
    })
}
