//! The tools, as a scripted model calls them in a scratch folder.

mod support;
