//! Finding files by name and by content.

mod findings;
mod glob;
mod grep;
mod tree;

pub(crate) use self::tree::Tree;
pub use self::{glob::glob, grep::grep};
