//! The runtime as users meet it, on the scripted model.

mod answers;
mod approvals;
mod breaks;
mod budgets;
mod calls;
mod compaction;
mod conversing;
mod edited_journals;
mod events;
mod format;
mod hooks;
mod interrupts;
mod layers;
mod line;
mod notices;
mod permissions;
mod prepare;
mod recordings;
mod resume;
mod serial;
mod sessions;
mod shutdown;
mod spans;
mod storage;
mod streams;
mod support;
