//! A scripted model for testing headstart agents, in process or over HTTP.
//!
//! A [`Sim`] answers each request with a [`Turn`], taken from a list or made by a function of the
//! [`Conversation`]. A turn says what the model writes, how long that takes on tokio's clock, where
//! it waits at a [`Gate`] and which [`Fault`] breaks it. The simulator rejects the histories that a
//! real API rejects, and keeps the requests for assertions. A [`Server`] plays the same script
//! over HTTP, and can replay a [`Recording`].
//!
//! ```
//! use headstart::{message::Message, model::{Model, Reply, Request}};
//! use headstart_sim::{Sim, Turn};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), headstart::Error> {
//! let sim = Sim::new([Turn::new().text("Looking.").call("weather", json!({"city": "Tokyo"}))]);
//!
//! let reply = Reply::read(sim.stream(Request::new([Message::user("Rain?")]))).await?;
//! assert_eq!(reply.message.calls().count(), 1);
//! assert_eq!(sim.requests()[0].last_user_text(), "Rain?");
//! # Ok(())
//! # }
//! ```

mod cache;
mod check;
mod conversation;
mod dialogue;
mod direct;
mod facts;
mod fault;
mod gate;
mod log;
mod plan;
mod playback;
mod recorded;
mod recording;
mod schedule;
mod seal;
mod server;
mod sim;
mod single_call;
mod store_suite;
mod turn;

pub use crate::{
    conversation::Conversation,
    fault::Fault,
    gate::Gate,
    recording::Recording,
    schedule::Schedule,
    server::Server,
    sim::Sim,
    single_call::{call_tool, call_tool_with},
    store_suite::check_store,
    turn::Turn,
};

/// How sizes become token counts.
const BYTES_PER_TOKEN: usize = 4;

/// The wire whose signatures and vendor blocks the simulator imitates.
const VENDOR: &str = "anthropic";
