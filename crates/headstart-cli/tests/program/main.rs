//! Drives the real program against the scripted model, over HTTP on loopback.

mod check;
mod demo;
mod extensions;
mod input;
mod model_flags;
mod output;
mod released;
mod repair;
mod replay;
mod resuming;
#[cfg(target_os = "linux")]
mod sandbox;
mod sessions;
mod sign_in;
mod statuses;
mod support;
mod terminal;
mod tty;
