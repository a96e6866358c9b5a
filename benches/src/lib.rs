//! The benches of headstart.
