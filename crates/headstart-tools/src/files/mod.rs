//! Reading, writing and editing files.

mod atomic;
mod attributes;
mod diff;
mod document;
mod edit;
mod editor;
mod line_ends;
mod lookalike;
mod media;
mod read;
mod replace;
mod request;
mod seen;
mod target;
mod text;
mod unnamed;
mod write;

pub use self::{edit::edit_file, editor::text_editor, read::read_file, write::write_file};
pub(crate) use self::{
    line_ends::LineEnds,
    request::{Cancellation, Request, reader},
    target::Target,
    text::{Decoded, decode, is_legacy, is_unicode, named_encoding},
};

pub(crate) const READ_FILE: &str = "read_file";
pub(crate) const WRITE_FILE: &str = "write_file";
pub(crate) const EDIT_FILE: &str = "edit_file";
