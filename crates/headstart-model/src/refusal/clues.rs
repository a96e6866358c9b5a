//! What an error says about the request that caused it.

use super::{wire::Sent, words::Words};
use crate::{
    error::{Error, ErrorKind},
    message::ToolSpec,
};

/// No model has a smaller context, and smaller numbers in an error are statuses and positions.
const MIN_WINDOW: u64 = 2_000;
/// Larger numbers in an error are bytes or timestamps.
const MAX_WINDOW: u64 = 10_000_000;

/// An error, read beside the tools of its request.
#[derive(Debug)]
pub(super) struct Clues {
    pub(super) kind: ErrorKind,
    pub(super) status: Option<u16>,
    pub(super) words: Words,
    pub(super) is_blocked: bool,
    /// What the wire added to the request, if the model is a built-in one.
    pub(super) sent: Option<Sent>,
    /// The tool that the error names, or gives the position of.
    pub(super) tool: Option<ToolSpec>,
}

/// Equal for two errors that have the same cause, as far as their text shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(Option<u16>, String, Option<String>);

impl Clues {
    pub(super) fn read(error: &Error, tools: &[ToolSpec]) -> Self {
        let words = Words::new(&error.to_string());
        let kind = match error.kind() {
            ErrorKind::InvalidRequest if words.say_too_long() && !is_blocked(error) => {
                ErrorKind::ContextTooLong
            }
            // It stays a rate limit for a `Fallback`, whose spare may have room.
            ErrorKind::RateLimited
                if !error.is_retryable() && words.say_never_within_the_rate() =>
            {
                ErrorKind::ContextTooLong
            }
            kind => kind,
        };
        let tool = named_tool(&words, tools).cloned();
        let (status, sent) = (error.status(), error.sent().cloned());
        Self { kind, status, words, is_blocked: is_blocked(error), sent, tool }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        let tool = self.tool.as_ref().map(|tool| tool.name().to_owned());
        Fingerprint(self.status, self.words.without_numbers(), tool)
    }

    /// Whether anything in the request can be the cause.
    pub(super) fn can_blame_request(&self) -> bool {
        use ErrorKind::{Auth, ContextTooLong, InvalidRequest, Server, StaleThinking, Unsupported};
        match self.kind {
            Auth if self.status == Some(402) => self.words.speak_of_the_output_limit(),
            // The filter is down, or a gateway reports a block as an outage. A wait suits both.
            Server if self.words.speak_of_a_filter() => false,
            InvalidRequest | Unsupported | ContextTooLong | StaleThinking | Server => true,
            Auth => self.status == Some(403) && self.words.speak_of_media(),
            _ => false,
        }
    }

    /// Whether it is worth trying changes that the error does not point to.
    pub(super) fn allows_guessing(&self) -> bool {
        let is_busy = || self.words.says(&["overload", "unavailable", "capacity", " busy "]);
        match (self.kind, self.status) {
            _ if self.users_field().is_some() => false,
            // The address or the model's name is wrong.
            (_, Some(404 | 405 | 410)) => false,
            (ErrorKind::InvalidRequest, _) => true,
            (ErrorKind::Server, None | Some(500 | 502)) => self.sent.is_some() && !is_busy(),
            _ => false,
        }
    }

    /// The field that the error names, among those that the user added to the body.
    pub(super) fn users_field(&self) -> Option<&str> {
        let mut fields = self.sent.as_ref()?.users_fields.iter();
        fields.find(|field| self.words.names(field)).map(String::as_str)
    }

    pub(super) fn speaks_of_tools(&self) -> bool {
        let is_about_calls =
            self.words.says(&["tool choice", "tool call", "tool use", "tool result"]);
        let has_word = self.words.says(&[" tools ", "function", "schema", "grammar"]);
        self.tool.is_some() || (has_word && !is_about_calls)
    }

    /// The context window that the error states. Errors give the limit, usually with the larger
    /// size that was asked for, and sometimes with the smaller parts of that.
    pub(super) fn window(&self) -> Option<u64> {
        let mut numbers = self.words.numbers();
        numbers.retain(|number| (MIN_WINDOW..=MAX_WINDOW).contains(number));
        let output_limit = self.sent.as_ref().and_then(|sent| sent.max_tokens).map(u64::from);
        numbers.retain(|number| Some(*number) != output_limit);
        numbers.sort_unstable();
        numbers.dedup();
        let largest = numbers.pop();
        numbers.pop().or(largest).filter(|_| self.words.says(&["token", "context", "length"]))
    }
}

/// Whether the provider objects to what the conversation says, and not to its form.
pub fn is_blocked(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidRequest && Words::new(&error.to_string()).speak_of_a_filter()
}

/// Whether only a shorter prompt can help.
pub fn is_too_long(error: &Error) -> bool {
    Clues::read(error, &[]).kind == ErrorKind::ContextTooLong
}

/// `tokens`, if a context can be that small.
pub(super) fn plausible_window(tokens: u64) -> Option<u64> {
    (tokens >= MIN_WINDOW).then_some(tokens)
}

fn named_tool<'a>(words: &Words, tools: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    if !words.says(&["tool", "function", "schema"]) {
        return None;
    }
    // A tool may be called `read`, so a name counts only in quotes, or if it is no plain word.
    let is_named = |tool: &&ToolSpec| {
        let name = tool.name().to_lowercase();
        let is_quoted = |quote| words.lower_case().contains(&format!("{quote}{name}{quote}"));
        ['\'', '"', '`'].into_iter().any(is_quoted) || (name.contains('_') && words.names(&name))
    };
    let by_name = tools.iter().filter(is_named).max_by_key(|tool| tool.name().len());
    // Gemini puts every function in `tools[0]`.
    let list = if words.says(&[" declarations "]) { " declarations " } else { " tools " };
    by_name.or_else(|| tools.get(words.number_after(list)?))
}

/// Whether the text of an error or a stop reason says that the model wrote a call which the server
/// could not parse.
pub fn is_unparsed_call(text: &str) -> bool {
    let words = Words::new(text);
    let names_a_call = words.says(&["tool call", "function call", "tool use", "toolcall"]);
    let names_parsing =
        words.says(&[" pars", "malformed", "validation failed", "invalid sequence"]);
    // An error that points into the request is about the history, and not about the reply.
    let lists = [" messages ", " input ", " tool calls "];
    let points_into_request = lists.iter().any(|list| words.number_after(list).is_some())
        || words.says(&["call id", "use id", "request body"]);
    words.says(&["tool use failed", "failed to call a function"])
        || (names_a_call && names_parsing && !points_into_request)
}
