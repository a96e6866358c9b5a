//! Lets a wire send only what is new, when the server still holds the rest.
//!
//! One model serves many sessions, and a request does not say which it is from. So a conversation is
//! recognised by its content. When a reply ends cleanly, the server's handle for it is filed under a
//! digest of the history and that reply. A request whose history begins with exactly those messages
//! takes the handle.
//!
//! Whatever makes the history differ from the server's copy changes the digest: a compaction, a hook's
//! edit, a call id that the runtime replaced, a reply that it dropped. The whole history is then sent,
//! and the loop never has to know.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    fmt,
    hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState},
    io,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use futures_util::StreamExt;
use headstart_model::{
    CallStart, Json, ModelEvent, ReplyStream, Request, StopReason,
    internal::lock,
    message::{Block, Message, Role, ToolCall, ToolSpec},
};
use tokio::time::Instant;

/// The hash is keyed at random, so that nobody can write a history that passes for another.
static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Stands for the content of a conversation up to some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Digest(u64);

impl Digest {
    /// The digest of all but the messages, for a server that holds that too and lets none of it change.
    pub(crate) fn of_preamble(request: &Request) -> Self {
        let mut hasher = KEYS.build_hasher();
        request.system.hash(&mut hasher);
        let schema = request.output_schema.as_ref().map(Json::as_str);
        let choice = format!("{:?}", request.tool_choice);
        (choice, request.single_call, schema, &request.adjustments.omitted).hash(&mut hasher);
        for tool in request.tools.iter() {
            Self::of_tool(tool).hash(&mut hasher);
        }
        Self(hasher.finish())
    }

    fn of_tool(tool: &ToolSpec) -> Self {
        let Ok(digest) = tool.memo().get_or_try(|| {
            let vendor = tool.vendor().map(|vendor| (&vendor.wire, vendor.json.as_str()));
            let text = (tool.name(), tool.description(), tool.schema().as_str(), vendor);
            Ok::<_, Infallible>(Self(KEYS.hash_one((text, tool.is_strict(), tool.is_deferred()))))
        });
        *digest
    }

    /// Blank text does not count, since neither a history nor a wire keeps it.
    fn of_message(message: &Message) -> Self {
        let Ok(digest) = message.memo().get_or_try(|| {
            let blocks: Vec<_> = message.blocks().iter().filter(|it| !it.is_blank()).collect();
            let mut writer = HashWriter(KEYS.build_hasher());
            serde_json::to_writer(&mut writer, &(message.role(), blocks))
                .expect("a message always serializes, and a hasher takes every write");
            Ok::<_, Infallible>(Self(writer.0.finish()))
        });
        *digest
    }

    /// The digest of this conversation with `messages` added.
    fn extended(self, messages: &[Message]) -> Self {
        let mut digest = self;
        for message in messages {
            digest = Self(KEYS.hash_one((digest, Self::of_message(message))));
        }
        digest
    }
}

struct HashWriter(DefaultHasher);

impl io::Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The conversations that a server holds for one model, each with a handle `H` to continue it by.
pub(crate) struct Continuations<H> {
    /// Oldest first.
    entries: Mutex<VecDeque<Entry<H>>>,
    capacity: usize,
    lifetime: Duration,
}

struct Entry<H> {
    digest: Digest,
    filed_at: Instant,
    handle: H,
}

/// The part of a request that the server holds already.
pub(crate) struct Known<H> {
    /// How many of the request's messages that is.
    pub(crate) messages: usize,
    pub(crate) handle: H,
}

/// Where a wire leaves the handle of a reply, before it passes on the reply's end.
pub(crate) type HandleSlot<H> = Arc<Mutex<Option<H>>>;

impl<H: Send + 'static> Continuations<H> {
    /// Keeps up to `capacity` handles, each for `lifetime`.
    pub(crate) fn new(capacity: usize, lifetime: Duration) -> Arc<Self> {
        Arc::new(Self { entries: Mutex::default(), capacity, lifetime })
    }

    /// The reply to `messages`, which `send` asks for. It is told what the server knows, if anything.
    ///
    /// A handle serves one request. If that fails, a retry finds none and sends everything.
    pub(crate) fn stream(
        self: &Arc<Self>,
        preamble: Digest,
        messages: &[Message],
        send: impl FnOnce(Option<Known<H>>, HandleSlot<H>) -> ReplyStream,
    ) -> ReplyStream {
        let last_reply = messages.iter().rposition(|message| message.role() == Role::Assistant);
        let (old, new) = messages.split_at(last_reply.map_or(0, |at| at + 1));
        let old_digest = preamble.extended(old);
        let handle = if new.is_empty() { None } else { self.take(old_digest) };
        let known = handle.map(|handle| Known { messages: old.len(), handle });
        let history = old_digest.extended(new);

        let slot = HandleSlot::default();
        let reply = send(known, slot.clone());
        let continuations = self.clone();
        let mut transcript = Transcript::default();
        Box::pin(reply.inspect(move |event| match event {
            Ok(ModelEvent::End(StopReason::Done)) => {
                let handle = lock(&slot).take();
                if let Some(handle) = handle
                    && let Some(reply) = std::mem::take(&mut transcript).into_message()
                {
                    continuations.file(history.extended(&[reply]), handle);
                }
            }
            Ok(event) => transcript.add(event),
            Err(_) => {}
        }))
    }

    fn take(&self, digest: Digest) -> Option<H> {
        let mut entries = lock(&self.entries);
        while entries.front().is_some_and(|oldest| oldest.filed_at.elapsed() >= self.lifetime) {
            entries.pop_front();
        }
        let at = entries.iter().rposition(|entry| entry.digest == digest)?;
        entries.remove(at).map(|entry| entry.handle)
    }

    fn file(&self, digest: Digest, handle: H) {
        let mut entries = lock(&self.entries);
        if entries.len() == self.capacity {
            entries.pop_front();
        }
        entries.push_back(Entry { digest, filed_at: Instant::now(), handle });
    }
}

impl<H> fmt::Debug for Continuations<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuations").field("len", &lock(&self.entries).len()).finish()
    }
}

/// A reply as the server wrote it, with none of the repairs that the runtime may make to its own copy.
#[derive(Default)]
struct Transcript {
    blocks: BTreeMap<usize, Block>,
    calls: BTreeMap<usize, (CallStart, String)>,
    /// Whether something was withdrawn, so that it is unclear what the server holds.
    is_doubtful: bool,
}

impl Transcript {
    fn add(&mut self, event: &ModelEvent) {
        match event {
            ModelEvent::Block(at, block) => {
                self.blocks.insert(*at, block.clone());
            }
            ModelEvent::CallStart(at, start) => {
                self.calls.insert(*at, (start.clone(), String::new()));
            }
            ModelEvent::CallInput(at, piece) => {
                if let Some((_, input)) = self.calls.get_mut(at) {
                    input.push_str(piece);
                }
            }
            ModelEvent::CallCut(_) | ModelEvent::Fallback(..) => self.is_doubtful = true,
            _ => {}
        }
    }

    fn into_message(mut self) -> Option<Message> {
        if self.is_doubtful {
            return None;
        }
        for (at, (CallStart { id, name, vendor, .. }, input)) in self.calls {
            let input =
                if input.trim().is_empty() { Json::empty_object() } else { input.parse().ok()? };
            let call = ToolCall::new(ToolCall::legal_id(&id), name, input).with_vendor(vendor);
            self.blocks.insert(at, Block::Call(call));
        }
        Some(Message::new(Role::Assistant, self.blocks.into_values()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn handles_are_bounded_in_number_and_age() {
        let continuations = Continuations::new(2, Duration::from_secs(60));
        for number in 1..=3 {
            continuations.file(Digest(number), number);
        }
        assert_eq!(continuations.take(Digest(1)), None);
        assert_eq!(continuations.take(Digest(2)), Some(2));
        assert_eq!(continuations.take(Digest(2)), None);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(continuations.take(Digest(3)), None);
    }
}
