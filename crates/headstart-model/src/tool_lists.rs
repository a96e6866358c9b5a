//! The lists of tools that a conversation has been offered, and where each one began.
//!
//! A provider caches the tools ahead of the messages, and binds reasoning to them. A wire that knows
//! the earlier lists can go on sending the first, and tell of each change where it happened.
//!
//! The lists are not stored. A session that is opened again works out what its searches loaded, and
//! takes any other change as having been there from the start.

use std::sync::Arc;

use crate::message::{Message, ToolSpec};

/// After this many lists, the latest is taken as the first.
const MAX_LISTS: usize = 256;

/// Oldest first. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct ToolLists(Option<Arc<[ToolList]>>);

/// The tools that were offered from some message on.
#[derive(Clone, Debug)]
pub struct ToolList {
    /// How many messages came before the first reply that had these tools.
    pub after: usize,
    /// The tools.
    pub tools: Arc<[ToolSpec]>,
    /// The last of those messages. If it has gone, the history has been compacted or rewound.
    anchor: Message,
}

impl ToolLists {
    /// The lists, oldest first.
    pub fn as_slice(&self) -> &[ToolList] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Notes the tools and the messages of the next request, and returns the lists as of then.
    pub fn record(&mut self, tools: &Arc<[ToolSpec]>, messages: &[Message]) -> Self {
        let known = self.as_slice();
        let standing = known.iter().take_while(|list| list.is_in(messages)).count();
        let is_unchanged = known[..standing]
            .last()
            .is_some_and(|last| Arc::ptr_eq(&last.tools, tools) || last.tools == *tools);
        if is_unchanged && standing == known.len() {
            return self.clone();
        }
        let mut lists = known[..standing].to_vec();
        if lists.is_empty() {
            lists = from_searches(tools, messages);
        } else if !is_unchanged {
            lists.extend(ToolList::new(tools.clone(), messages));
        }
        if lists.len() > MAX_LISTS {
            lists = Vec::from_iter(ToolList::new(tools.clone(), &messages[..1]));
        }
        self.0 = Some(lists.into());
        self.clone()
    }
}

impl ToolList {
    /// The list that applies after `messages`, if there are any.
    fn new(tools: Arc<[ToolSpec]>, messages: &[Message]) -> Option<Self> {
        Some(Self { after: messages.len(), tools, anchor: messages.last()?.clone() })
    }

    fn is_in(&self, messages: &[Message]) -> bool {
        messages.get(self.after - 1).is_some_and(|message| {
            std::ptr::eq(message.blocks(), self.anchor.blocks()) || *message == self.anchor
        })
    }
}

/// The lists that lead up to `tools`, if only the searches in `messages` have changed them.
fn from_searches(tools: &Arc<[ToolSpec]>, messages: &[Message]) -> Vec<ToolList> {
    // Each tool that a search found, with the number of messages up to the first such search.
    let mut found: Vec<(&str, usize)> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        for name in message.results().flat_map(|result| &result.loads) {
            if !found.iter().any(|(known, _)| known == name) {
                found.push((name, at + 1));
            }
        }
    }
    let mut starts: Vec<usize> = found.iter().map(|(_, after)| *after).collect();
    starts.insert(0, 1);
    starts.dedup();
    let list = |after: usize| {
        let is_later =
            |tool: &ToolSpec| found.iter().any(|&(name, at)| at > after && name == tool.name());
        let then = match tools.iter().any(is_later) {
            true => tools.iter().filter(|tool| !is_later(tool)).cloned().collect(),
            false => tools.clone(),
        };
        ToolList::new(then, messages.get(..after)?)
    };
    starts.into_iter().filter_map(list).collect()
}
