//! What only headstart's own crates use. It may change in any release, and so may the methods and
//! fields that are marked `#[doc(hidden)]`. Those crates therefore depend on an exact version.

pub use crate::{
    assembler::{Assembler, Step, check_block_count, check_reply_size},
    deadlines::Deadlines,
    info::unpriced,
    json::{Members, Scan, Scanner},
    memo::Memo,
    reader::Reader,
    refusal::{Adjustments, Sent, Words},
    reply::take_over,
    reroute::or_else,
    tap::tap,
    tool_lists::{ToolList, ToolLists},
    util::{caught, causes, clip, deadline, is_loopback, lock, panic_text, root_cause},
};

/// The search for a request that the provider accepts.
pub mod refusal {
    pub use crate::refusal::{
        Accepted, Draft, Learned, Memory, RefusedTools, Remedy, Search, find_refused_tools,
        is_blocked, is_too_long, is_unparsed_call,
    };
}

/// The structure of a JSON Schema.
pub mod schema {
    pub use crate::json::schema::{Keywords, UNIONS, resolve, rewrite, visit_mut};
}

/// Tells a wait on our side from the model's silence.
pub mod wait {
    pub use crate::wait::{call_shared, open, own_wait};
}
