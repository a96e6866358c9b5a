//! What a wire adds to a request by itself, and how the runtime has it add less.

/// What a built-in wire put in a request that then failed. It travels with the error.
#[derive(Clone, Debug, Default)]
pub struct Sent {
    /// The fields that nobody asked for, and that a reply can do without.
    pub optional_fields: Vec<&'static str>,
    /// The fields that the user added to the body.
    pub users_fields: Vec<String>,
    /// The limit on output that was sent.
    pub max_tokens: Option<u32>,
    /// Whether the wire is Chat Completions, whose servers differ the most.
    pub is_chat: bool,
}

/// What a built-in wire is to do differently, because the server has refused a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjustments {
    /// Optional fields to leave out.
    pub omitted: Vec<&'static str>,
    /// The highest output limit that the server takes.
    pub max_tokens: Option<u32>,
    /// Whether `max_tokens` and `max_completion_tokens` change places.
    pub renames_max_tokens: bool,
}
