//! The ways in which a request can be changed so that a provider takes it.

use std::sync::Arc;

use super::{media, messages, schema, tools};
use crate::{
    Json, Request,
    message::{Block, Media, ToolSpec},
};

/// A request as the application would have it, before any change.
#[derive(Clone, Debug)]
pub struct Draft {
    /// The request itself.
    pub request: Request,
    /// Whether the last message is the run's own prompt. Its media are never left out, since its
    /// sender can read the error and do better.
    pub ends_in_prompt: bool,
    /// Roughly how many tokens the history holds.
    pub tokens: u64,
    /// The model's context window, if it is known.
    pub window: Option<u64>,
    /// Whether the application lets a long history be shortened.
    pub may_shorten: bool,
    /// The tools of the run's latest request that was accepted.
    pub accepted_tools: Option<Arc<[ToolSpec]>>,
}

impl Draft {
    pub(super) fn with<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> Request {
        let mut request = self.request.clone();
        for change in changes {
            change.apply(&mut request, self.prompt());
        }
        request
    }

    /// The blocks of the run's own prompt, if the request ends in it.
    pub(super) fn prompt(&self) -> &[Block] {
        match self.request.messages.last() {
            Some(last) if self.ends_in_prompt => last.blocks(),
            _ => &[],
        }
    }
}

/// Whether two requests differ in anything that a [`Change`] can touch.
pub(crate) fn differ(one: &Request, other: &Request) -> bool {
    one.adjustments != other.adjustments
        || one.tools != other.tools
        || one.messages != other.messages
        || one.output_schema != other.output_schema
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    /// Leaves out a field that the wire adds by itself.
    OmitField(&'static str),
    /// Sends the output limit under the other name that Chat Completions has for it.
    RenameOutputLimit,
    LowerOutputLimit(u32),
    /// Makes the user's and the assistant's messages take turns.
    AlternateRoles,
    ShortCallIds,
    /// Leaves out what a provider attached to text and calls.
    OmitVendorData,
    OmitReasoning,
    /// Gives stand-in reasoning to each message with calls that has none.
    FillInReasoning,
    /// Gives Gemini's stand-in signature to each call that has none.
    FillInSignatures,
    /// Gives an empty text to each message that has only calls.
    FillInText,
    /// Asks for an answer of this schema in the system prompt, and not as a format.
    SchemaInPrompt(Json),
    KeepNewestMedia(usize),
    OmitMedia(Vec<Media>),
    OmitDocuments,
    /// Leaves out images with a side of more pixels than this.
    OmitImagesOver(usize),
    /// Simplifies this tool's schema.
    SimplifySchema(ToolSpec),
    /// Simplifies the schemas that use more than the most common keywords.
    SimplifyUnusualSchemas,
    OmitTool(ToolSpec),
    LimitTools(usize),
    /// Clips the oldest text until the messages have this many bytes, which stand for a window of
    /// this many tokens.
    Shorten {
        bytes: usize,
        window: u64,
    },
}

impl Change {
    /// Media among the blocks of `prompt` stay.
    pub(super) fn apply(&self, request: &mut Request, prompt: &[Block]) {
        let history = &request.messages;
        let changed = match self {
            Self::OmitField(field) => return request.adjustments.omitted.push(field),
            Self::RenameOutputLimit => return request.adjustments.renames_max_tokens = true,
            Self::LowerOutputLimit(limit) => return request.lower_max_tokens(*limit),
            Self::SimplifySchema(tool) => return schema::simplify_where(request, |it| it == tool),
            Self::SimplifyUnusualSchemas => {
                return schema::simplify_where(request, schema::is_unusual);
            }
            Self::OmitTool(tool) => return tools::omit(request, tool.name()),
            Self::LimitTools(count) => return tools::limit(request, *count),
            Self::SchemaInPrompt(answer) => return schema::move_to_prompt(request, answer),
            Self::FillInText => messages::with_text(history),
            Self::AlternateRoles => messages::alternate_roles(history),
            Self::ShortCallIds => messages::with_short_ids(history),
            Self::OmitVendorData => messages::without_vendor_data(history),
            Self::OmitReasoning => messages::without_reasoning(history),
            Self::FillInReasoning => messages::with_reasoning(history),
            Self::FillInSignatures => messages::with_signatures(history),
            Self::Shorten { bytes, .. } => messages::shortened(history, *bytes),
            Self::KeepNewestMedia(count) => media::keep_newest(history, prompt, *count),
            Self::OmitMedia(omitted) => media::omit(history, prompt, |it| omitted.contains(it)),
            Self::OmitDocuments => media::omit(history, prompt, |it| !media::is_image(it)),
            Self::OmitImagesOver(pixels) => {
                media::omit(history, prompt, |it| media::longest_side(it) > Some(*pixels))
            }
        };
        request.messages = Arc::new(changed);
    }

    /// Whether the change leaves the messages alone, and so suits any conversation.
    pub(super) fn spares_history(&self) -> bool {
        matches!(
            self,
            Self::OmitField(_)
                | Self::RenameOutputLimit
                | Self::LowerOutputLimit(_)
                | Self::SchemaInPrompt(_)
                | Self::SimplifySchema(_)
                | Self::SimplifyUnusualSchemas
                | Self::OmitTool(_)
                | Self::LimitTools(_)
        )
    }

    /// Says what the change does to `request`, in words that can follow "the request is sent".
    pub(super) fn describe(&self, request: &Request) -> String {
        match self {
            Self::OmitField(field) => format!("without the field `{field}`"),
            Self::RenameOutputLimit => "with its token limit under the other name".into(),
            Self::LowerOutputLimit(limit) => format!("with a limit of {limit} output tokens"),
            Self::AlternateRoles => "with its roles in strict turns".into(),
            Self::ShortCallIds => "with short ids for earlier calls".into(),
            Self::OmitVendorData => "without the provider data of earlier replies".into(),
            Self::OmitReasoning => "without earlier reasoning".into(),
            Self::FillInReasoning => "with a stand-in for missing reasoning".into(),
            Self::FillInSignatures => "with a stand-in for missing thought signatures".into(),
            Self::FillInText => "with an empty text beside earlier calls".into(),
            Self::SchemaInPrompt(_) => "with the answer's schema in its prompt".into(),
            Self::KeepNewestMedia(0) => "without images and documents".into(),
            Self::KeepNewestMedia(count) => {
                format!("with only the newest {count} of its images and documents")
            }
            Self::OmitMedia(media) => {
                format!("without {} of its images and documents", media.len())
            }
            Self::OmitDocuments => "without documents".into(),
            Self::OmitImagesOver(pixels) => format!("without images of over {pixels} pixels"),
            Self::SimplifySchema(tool) => format!("with a simpler schema for {}", tool.name()),
            Self::SimplifyUnusualSchemas => {
                let unusual = request.tools.iter().filter(|tool| schema::is_unusual(tool));
                format!("with simpler schemas for {}", tools::list(unusual))
            }
            Self::OmitTool(tool) => format!("without the tool {}", tool.name()),
            Self::LimitTools(count) => format!(
                "with {count} tools, and without {} (defer tools to keep them all within reach)",
                tools::list(tools::beyond_limit(request, *count).into_iter())
            ),
            Self::Shorten { .. } => "with its oldest text clipped".into(),
        }
    }
}
