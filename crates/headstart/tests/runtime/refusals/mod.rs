//! Servers that refuse requests, and replies that only look like answers.

mod gateways;
mod histories;
mod lengths;
mod media;
mod options;
mod outages;
mod random;
mod replies;
mod server;
mod tools;
mod waits;
mod wrappers;
