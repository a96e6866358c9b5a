//! Serves a headstart session to a chat front end or a telephone line.
//!
//! | module | protocol | clients |
//! |---|---|---|
//! | [`ai_sdk`] | the UI message stream of Vercel's AI SDK 7 | `useChat` and the other users of `ai` |
//! | [`ag_ui`] | AG-UI 1.0 | `@ag-ui/client` |
//!
//! Each has a `Request` to decode from the client's JSON. Its answer is a stream of strings, each
//! the `data` of one server-sent event, so any web framework can send it.
//!
//! A person sees their own words and the model's text. A [`View`] grants more, such as tools' calls
//! or the right to approve them.
//!
//! The session holds the truth. Of the history that a client sends, only its latest prompt and its
//! answers to waiting calls reach the agent. What the runtime takes back, such as the text of a reply
//! that broke, is removed from the screen.
//!
//! ```
//! use headstart::{Agent, Error};
//! use headstart_ui::{EventData, ai_sdk::Request};
//!
//! async fn chat(agent: &Agent, user: &str, request: Request) -> Result<EventData, Error> {
//!     let session = agent.open(&format!("{user}/{}", request.chat_id())).await?;
//!     request.answer(&session, |run| run).await
//! }
//! ```
//!
//! The feature `voice` adds two modules: `voice`, for a conversation that is spoken, and `relay`, for
//! telephone calls from Twilio and Telnyx.

mod action;
pub mod ag_ui;
pub mod ai_sdk;
#[cfg(feature = "voice")]
pub mod relay;
mod response;
mod screen;
mod transcript;
mod update;
mod view;
#[cfg(feature = "voice")]
pub mod voice;

pub use self::{update::EventData, view::View};
