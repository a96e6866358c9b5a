//! Which changes to try for an error, and in which order.

use super::{
    change::{Change, Draft, differ},
    clues::Clues,
    media, messages, schema,
};
use crate::{
    Request,
    error::ErrorKind,
    message::{Media, Message},
};

/// Output limits to fall back on when an error states none.
const OUTPUT_LIMITS: [u32; 4] = [16_384, 8_192, 4_096, 1_024];

/// A history with fewer bytes than this is not too long for any model.
const MIN_LONG_BYTES: usize = 6_000;

/// No provider is known to refuse this many tools for their number.
const FEW_TOOLS: usize = 16;

/// A refused request.
pub(super) struct Refused<'a> {
    pub(super) clues: &'a Clues,
    pub(super) draft: &'a Draft,
    /// The draft with the changes that were in force.
    pub(super) request: &'a Request,
    /// Whether this model has refused several images or documents, and accepted none.
    pub(super) seems_blind: bool,
}

impl Refused<'_> {
    /// The changes that the error points to. Each is tried by itself.
    pub(super) fn named(&self) -> Vec<Change> {
        let Clues { kind, status, words, .. } = self.clues;
        let mut changes = Vec::new();
        match kind {
            ErrorKind::StaleThinking => changes.push(Change::OmitReasoning),
            // The balance covers a shorter reply.
            ErrorKind::Auth if *status == Some(402) => {
                changes.extend(self.stated_output_limit().map(Change::LowerOutputLimit));
            }
            ErrorKind::Auth => changes.extend(self.media()),
            ErrorKind::Unsupported => {
                changes.extend(self.schema_in_prompt().filter(|_| words.says(&["schema"])));
                changes.extend(self.media());
            }
            ErrorKind::ContextTooLong => {
                changes.extend(self.room_for_the_prompt());
                if *status == Some(413) || words.speak_of_media() {
                    changes.extend(self.media());
                }
            }
            _ => {
                let fields = self.optional_fields().filter(|field| words.singles_out(field));
                changes.extend(fields.map(Change::OmitField));
                if words.speak_of_the_output_limit() {
                    changes.extend(self.output_limits());
                }
                if words.speak_of_the_answers_format() {
                    changes.extend(self.schema_in_prompt());
                }
                changes.extend(self.named_in_history());
                if words.speak_of_media() {
                    changes.extend(self.media());
                }
                if self.clues.speaks_of_tools() {
                    changes.extend(self.tools());
                }
            }
        }
        self.effective(changes)
    }

    /// Sets of changes for an error that points to none, cheapest first. Each kind is tried by
    /// itself, and then ever more kinds together, since a request can have several faults.
    pub(super) fn guesses(&self) -> Vec<Vec<Change>> {
        let fields: Vec<Change> = self.optional_fields().map(Change::OmitField).collect();
        // Each kind lists its changes from the mildest to the strongest.
        let mut kinds = Vec::new();
        if self.clues.sent.is_some() {
            let limits = [8_192, 4_096].into_iter().filter(|it| Some(*it) < self.output_limit());
            kinds.push(limits.map(Change::LowerOutputLimit).collect());
            kinds.push(vec![Change::AlternateRoles]);
            kinds.push(vec![Change::ShortCallIds]);
        }
        if self.is_chat() {
            kinds.push(vec![Change::FillInText]);
        }
        kinds.push(self.schema_in_prompt().into_iter().collect());
        kinds.push(vec![Change::SimplifyUnusualSchemas]);
        kinds.push(self.media());
        kinds.push(vec![Change::OmitReasoning]);
        kinds.push(vec![Change::OmitVendorData]);
        kinds.push(self.lengths());
        let kinds: Vec<Vec<Change>> = kinds.into_iter().map(|it| self.effective(it)).collect();
        let may_lack_reasoning = self.is_chat() && self.has_effect(&Change::FillInReasoning);

        let mut sets = vec![fields.clone()];
        if may_lack_reasoning {
            sets.push(vec![Change::FillInReasoning]);
        }
        sets.extend(kinds.iter().flatten().map(|change| vec![change.clone()]));
        let mut together = fields;
        for kind in &kinds {
            if !together.is_empty() {
                sets.extend(kind.iter().map(|it| together.iter().chain([it]).cloned().collect()));
            }
            together.extend(kind.last().cloned());
        }
        if may_lack_reasoning {
            together.push(Change::FillInReasoning);
            sets.push(together);
        }
        sets.retain(|set| !set.is_empty());
        sets.dedup();
        sets
    }

    /// Whether it is worth a few small requests to find a tool that is refused.
    pub(super) fn suspects_tools(&self) -> bool {
        let tools = &self.draft.request.tools;
        let stand_out = || tools.len() > FEW_TOOLS || tools.iter().any(schema::is_unusual);
        let were_accepted = self.draft.accepted_tools.as_ref() == Some(&self.request.tools);
        !tools.is_empty() && !were_accepted && (self.clues.speaks_of_tools() || stand_out())
    }

    pub(super) fn optional_fields(&self) -> impl Iterator<Item = &'static str> {
        let fields = self.clues.sent.iter().flat_map(|sent| &sent.optional_fields);
        fields.copied().filter(|field| self.request.sends(field))
    }

    fn is_chat(&self) -> bool {
        self.clues.sent.as_ref().is_some_and(|sent| sent.is_chat)
    }

    fn output_limit(&self) -> Option<u32> {
        self.clues.sent.as_ref().map_or(self.request.max_tokens, |sent| sent.max_tokens)
    }

    /// The limit that the error offers. If none was sent, its largest number is the server's own.
    fn stated_output_limit(&self) -> Option<u32> {
        let numbers = self.clues.words.numbers();
        let numbers = numbers.iter().filter_map(|it| u32::try_from(*it).ok());
        let refused = self.output_limit().or(numbers.clone().max())?;
        // Smaller numbers are statuses and the lower ends of ranges.
        numbers.filter(|number| (600..refused).contains(number)).max()
    }

    fn schema_in_prompt(&self) -> Option<Change> {
        self.request.output_schema.clone().map(Change::SchemaInPrompt)
    }

    /// Whether `change`, if it helps, is needed by every session. An error that counts the prompt,
    /// or that may be about an earlier call, is true only of this history.
    pub(super) fn holds_for_all_sessions(&self, change: &Change) -> bool {
        let Clues { kind, words, .. } = self.clues;
        match change {
            _ if words.point_at_one_message() => matches!(change, Change::OmitField(_)),
            Change::LowerOutputLimit(_) => {
                *kind != ErrorKind::ContextTooLong
                    && words.speak_of_the_output_limit()
                    && !words.says(&["input", "prompt"])
            }
            Change::OmitTool(tool) => {
                let mut calls = self.request.messages.iter().flat_map(Message::calls);
                calls.all(|call| call.name != tool.name())
            }
            change => change.spares_history(),
        }
    }

    fn output_limits(&self) -> Vec<Change> {
        let Some(sent) = self.output_limit() else { return Vec::new() };
        let words = &self.clues.words;
        let stated = self.stated_output_limit();
        let lower = OUTPUT_LIMITS.into_iter().filter(|limit| *limit < stated.unwrap_or(sent));
        let mut changes: Vec<Change> =
            stated.into_iter().chain(lower).map(Change::LowerOutputLimit).collect();
        let is_unknown = words.says(&["support", "unknown", "unrecogni", "permitted", "instead"]);
        if self.is_chat() && stated.is_none() && is_unknown {
            changes.insert(0, Change::RenameOutputLimit);
        }
        changes
    }

    /// A lower output limit, if the error counts the limit against the window and it takes most of
    /// that. No summary would make enough room then.
    fn room_for_the_prompt(&self) -> Vec<Change> {
        let Some(limit) = self.output_limit() else { return Vec::new() };
        let numbers = self.clues.words.numbers();
        let is_most = |number: &u64| u64::from(limit) * 2 > *number;
        if !numbers.contains(&limit.into()) || !numbers.iter().all(is_most) {
            return Vec::new();
        }
        let lower = [limit / 4, limit / 16].into_iter().filter(|limit| *limit >= 512);
        lower.map(Change::LowerOutputLimit).collect()
    }

    fn named_in_history(&self) -> Vec<Change> {
        let words = &self.clues.words;
        let mut changes = Vec::new();
        if words.says(&[" role ", " roles ", "alternat", "consecutive", "successive"]) {
            changes.push(Change::AlternateRoles);
        }
        if words.says(&["call id", "use id", "tool id"])
            || (words.says(&["tool call"]) && words.says(&[" id "]))
        {
            changes.push(Change::ShortCallIds);
        }
        let is_missing = words.says(&["missing", "passed back", "required", "must be provided"]);
        if words.says(&["thought signature"]) && is_missing {
            changes.push(Change::FillInSignatures);
        } else if words.says(&["reasoning", "thinking", "thought", "signature"]) {
            if is_missing && self.is_chat() {
                changes.push(Change::FillInReasoning);
            }
            changes.extend([Change::OmitReasoning, Change::OmitVendorData]);
        } else if words.says(&["item with id"]) {
            changes.extend([Change::OmitVendorData, Change::OmitReasoning]);
        } else if words.says(&["extra content", "citations"]) {
            changes.push(Change::OmitVendorData);
        }
        if self.is_chat() && words.says(&[" content "]) && words.says(&["null", "none", "string"]) {
            changes.push(Change::FillInText);
        }
        changes
    }

    /// The media that the error describes, then ever more of the oldest, then the new ones, which
    /// may be damaged, and at last all.
    fn media(&self) -> Vec<Change> {
        let words = &self.clues.words;
        let all = media::all(&self.request.messages);
        let mut changes = Vec::new();
        if words.says(&[" pdf", " document", " file "]) {
            // One document that is damaged or too long must not cost the others.
            if !self.seems_blind {
                changes.push(self.omit_new_media(|it| !media::is_image(it)));
            }
            changes.push(Change::OmitDocuments);
        }
        if self.seems_blind || words.say_the_model_is_blind() {
            changes.push(Change::KeepNewestMedia(0));
            return changes;
        }
        let numbers = words.numbers().into_iter().filter_map(|it| usize::try_from(it).ok());
        if words.says(&["pixel", " px ", "dimension"]) {
            let side = numbers.filter(|number| *number >= 600).min();
            changes.extend(side.map(Change::OmitImagesOver));
        } else if words.says(&["at most", "too many", "maximum", "more than", "limit", "up to"]) {
            let count = numbers.filter(|number| (1..all.len()).contains(number)).max();
            changes.extend(count.map(Change::KeepNewestMedia));
        }
        let counts = [all.len().saturating_sub(1), all.len() / 2, all.len() / 4, 1];
        changes.extend(counts.into_iter().filter(|it| *it > 0).map(Change::KeepNewestMedia));
        let new = media::unanswered(&self.request.messages);
        if new.len() > 1 {
            let newest = new.iter().rev().take(3);
            changes.extend(newest.map(|one| Change::OmitMedia(vec![(*one).clone()])));
        }
        changes.push(self.omit_new_media(|_| true));
        changes.push(Change::KeepNewestMedia(0));
        changes
    }

    /// Leaves out those of the media that no reply has followed which `is_omitted` picks.
    fn omit_new_media(&self, is_omitted: fn(&Media) -> bool) -> Change {
        let new = media::unanswered(&self.request.messages).into_iter();
        Change::OmitMedia(new.filter(|it| is_omitted(it)).cloned().collect())
    }

    fn tools(&self) -> Vec<Change> {
        let (words, count) = (&self.clues.words, self.request.tools.len());
        let mut changes = Vec::new();
        let Some(tool) = &self.clues.tool else {
            if words.says(&["too long", "too many", "maximum", "at most", "limit", "more than"]) {
                let numbers = words.numbers().into_iter().filter_map(|it| usize::try_from(it).ok());
                let is_status =
                    |number: &usize| self.clues.status.map(usize::from) == Some(*number);
                let limits = numbers.filter(|it| (2..count).contains(it) && !is_status(it));
                changes.extend(limits.max().map(Change::LimitTools));
            }
            changes.push(Change::SimplifyUnusualSchemas);
            return changes;
        };
        // Tools from one source tend to share a fault, and there may be hundreds of them.
        let as_drafted = |sent| self.draft.request.tools.contains(sent);
        if self.request.tools.iter().filter(|sent| !as_drafted(sent)).count() >= 2 {
            changes.push(Change::SimplifyUnusualSchemas);
        }
        changes.push(Change::SimplifySchema(tool.clone()));
        if count > 1 {
            changes.push(Change::OmitTool(tool.clone()));
        }
        changes
    }

    fn lengths(&self) -> Vec<Change> {
        let size = messages::size(&self.request.messages);
        // Clipping a history that plainly fits could only cut out what the provider objects to.
        let plainly_fits = self.draft.window.is_some_and(|window| self.draft.tokens < window / 4);
        if !self.draft.may_shorten || size < MIN_LONG_BYTES || plainly_fits {
            return Vec::new();
        }
        let shorten = |sixteenths: u8| Change::Shorten {
            bytes: size / 16 * usize::from(sixteenths),
            window: self.draft.tokens / 16 * u64::from(sixteenths),
        };
        [12, 8, 4, 1].map(shorten).into()
    }

    /// The changes that make a difference to the request, each once.
    fn effective(&self, changes: Vec<Change>) -> Vec<Change> {
        let mut effective = Vec::new();
        for change in changes {
            if !effective.contains(&change) && self.has_effect(&change) {
                effective.push(change);
            }
        }
        effective
    }

    fn has_effect(&self, change: &Change) -> bool {
        let mut changed = self.request.clone();
        change.apply(&mut changed, self.draft.prompt());
        differ(&changed, self.request)
    }
}
