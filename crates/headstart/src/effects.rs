//! What a call touches.

pub use headstart_schedule::{Effects, Resource};
