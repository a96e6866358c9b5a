//! A whole reply, for those who do not need it as it streams.

use crate::{
    Assembler, Deadlines, Reader, ReplyStream, Step, StopReason,
    error::Error,
    message::{Block, Message, Role, Tokens},
};

/// A model's whole reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// Its complete blocks.
    pub message: Message,
    /// Why it ended.
    pub stop: StopReason,
    /// The tools of the calls that were cut. Those calls are not in the message.
    pub cut: Vec<String>,
    /// The ids of the calls whose input was not valid. The message has `{}` for it.
    pub invalid: Vec<String>,
    /// Tokens by model. Those of any [discarded](super::ModelEvent::Discarded) requests come first.
    pub tokens: Vec<(String, Tokens)>,
}

impl Reply {
    /// Reads a stream to its end, by the same rules as a run and under its default deadlines: 5
    /// minutes of silence, or 15 of only pings.
    ///
    /// # Errors
    ///
    /// The stream's own error, or one that says that it stalled, ended early or broke the
    /// [`Model`](super::Model) contract. Nothing is retried.
    pub async fn read(stream: ReplyStream) -> Result<Self, Error> {
        Self::read_from(Reader::new(Deadlines::default().apply(stream))).await
    }

    #[doc(hidden)]
    pub async fn read_from(mut reader: Reader) -> Result<Self, Error> {
        let mut invalid = Vec::new();
        let stop = loop {
            match reader.next(|_| false).await? {
                Step::Complete(_, call, Some(_)) => invalid.push(call.id),
                Step::Fallback(at, block) => {
                    invalid.clear();
                    take_over(reader.assembler(), at, *block);
                }
                Step::End(stop) => break stop,
                _ => {}
            }
        };
        let reply = reader.assembler();
        Ok(Self {
            message: Message::new(Role::Assistant, reply.blocks(false).map(|(_, block)| block)),
            stop,
            cut: reply.cut_calls().map(str::to_owned).collect(),
            invalid,
            tokens: reply.charges().cloned().collect(),
        })
    }
}

/// Applies a fallback: the text and the answered server calls stay, followed by its block.
pub fn take_over(reply: &mut Assembler, at: usize, fallback: Block) {
    let mut kept: Vec<_> = reply.blocks(true).collect();
    let unanswered = Block::unanswered(kept.iter().map(|(_, block)| block));
    kept.retain(|(_, block)| {
        !matches!(block, Block::Call(_) | Block::Thinking(_)) && !block.is_among(&unanswered)
    });
    kept.push((at, fallback));
    reply.fall_back(kept);
}
