//! The client against mock servers, and, in `real`, against real ones.

#[cfg(feature = "oauth")]
mod authority;
mod calls;
#[cfg(feature = "oauth")]
mod conformance;
mod connections;
mod effects;
mod http;
mod listing;
mod mock;
#[cfg(feature = "oauth")]
mod oauth;
#[cfg(target_os = "linux")]
mod processes;
mod real;
mod restarts;
mod support;
