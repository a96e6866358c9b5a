//! The runtime as users meet it, on the scripted model.

mod support;
mod storage;
mod answers;
mod approvals;
mod budgets;
mod compaction;
mod conversing;
mod interrupts;
mod notices;
mod resume;
mod sessions;
mod shutdown;
mod format;
