//! The runtime as users meet it, on the scripted model.

mod support;
mod storage;
