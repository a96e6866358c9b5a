//! Plays cues on tokio's clock.

use std::{sync::Arc, time::Duration, vec};

use headstart::{Json, message::Tokens};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::{
    plan::{Act, Cue, Event, NEVER, Slot},
    seal::Seal,
    turn::Kind,
};

/// One reply on its way out.
pub(crate) struct Playback {
    cues: vec::IntoIter<Cue>,
    /// Every deadline counts from here, so a late wake-up does not delay what follows.
    origin: Instant,
    reached: Duration,
    ping_every: Option<Duration>,
    pub(crate) facts: Facts,
}

/// What a wire needs to know of a reply, besides its events.
pub(crate) struct Facts {
    pub(crate) model: Arc<str>,
    /// The request's number, which makes ids unique.
    pub(crate) number: usize,
    pub(crate) tokens: Tokens,
    pub(crate) seal: Seal,
}

impl Playback {
    pub(crate) fn new(cues: Vec<Cue>, origin: Instant, facts: Facts) -> Self {
        Self { cues: cues.into_iter(), origin, reached: Duration::ZERO, ping_every: None, facts }
    }

    /// The next event, once it is due.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(interval) = self.ping_every {
                self.reach(self.reached + interval).await;
                return Some(Event::Ping);
            }
            let Cue { due, act } = self.cues.next()?;
            self.reach(due).await;
            match act {
                Act::Send(event) => return Some(event),
                Act::Hold(gate) => {
                    let arrived = Instant::now();
                    if gate.pass().await {
                        self.origin += arrived.elapsed();
                    }
                }
                Act::Stall(Some(interval)) => {
                    self.ping_every = Some(interval.clamp(Duration::from_millis(1), NEVER));
                }
                Act::Stall(None) => std::future::pending().await,
                Act::Eof => {}
            }
        }
    }

    /// The events that are still to come.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = &Event> {
        self.cues.as_slice().iter().filter_map(Cue::event)
    }

    async fn reach(&mut self, due: Duration) {
        if due > self.reached {
            self.reached = due;
            sleep_until(self.origin + due).await;
        }
    }
}

impl Facts {
    pub(crate) fn call_id(&self, slot: &Slot) -> String {
        match &slot.part.kind {
            Kind::Call { id: Some(id), .. } | Kind::ServerCall { id, .. } => id.clone(),
            _ => format!("call_{}_{}", self.number, slot.at),
        }
    }

    pub(crate) fn signature(&self, slot: &Slot) -> String {
        self.seal.sign(slot.at, &slot.part.body)
    }

    /// The counts that are known when the reply starts.
    pub(crate) fn opening_tokens(&self) -> Tokens {
        let mut tokens = self.tokens;
        tokens.output = 0;
        tokens
    }

    pub(crate) fn fallback_block(&self) -> Json {
        let model = json!({"model": self.model});
        json!({"type": "fallback", "from": model, "to": model}).into()
    }
}

/// A `server_tool_use` block, with its input's bytes unchanged.
pub(crate) fn server_call_block(id: &str, name: &str, input: &str) -> String {
    let (id, name) = (Value::from(id), Value::from(name));
    format!(r#"{{"type":"server_tool_use","id":{id},"name":{name},"input":{input}}}"#)
}

pub(crate) fn thinking_block(text: &str, signature: &str) -> String {
    let text = Value::from(text);
    format!(r#"{{"type":"thinking","thinking":{text},"signature":"{signature}"}}"#)
}

pub(crate) fn server_result_block(id: &str, name: &str, content: &Json) -> String {
    let (id, kind) = (Value::from(id), Value::from(format!("{name}_tool_result")));
    format!(r#"{{"type":{kind},"tool_use_id":{id},"content":{content}}}"#)
}
