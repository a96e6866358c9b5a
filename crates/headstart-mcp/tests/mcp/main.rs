//! The client against mock servers, and, in `real`, against real ones.

mod calls;
mod connections;
mod effects;
mod http;
mod listing;
mod mock;
#[cfg(target_os = "linux")]
mod processes;
mod real;
mod restarts;
mod support;
