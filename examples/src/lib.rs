//! The examples of headstart.
