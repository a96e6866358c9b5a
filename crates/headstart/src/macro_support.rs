//! What the code that `#[tool]` writes refers to. Not part of the public API.

use futures_util::future::BoxFuture;
pub use schemars;
pub use serde;

use crate::{
    Effects,
    tool::{DynTool, ToolContext, ToolError, ToolOutput},
};

/// What a `#[tool]` function may return.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    label = "the model cannot read this",
    note = "return a `String`, `()`, JSON or a `ToolOutput`, or a `Result` of one of them whose \
            error is a string or a `Send + Sync` error",
    note = "for a number or a type that implements `Serialize`, return `ToolOutput::json(&value)`"
)]
pub trait Answer {
    /// The output or the failure.
    fn into_result(self) -> Result<ToolOutput, ToolError>;
}

#[diagnostic::do_not_recommend]
impl<O: Into<ToolOutput>> Answer for O {
    fn into_result(self) -> Result<ToolOutput, ToolError> {
        Ok(self.into())
    }
}

#[diagnostic::do_not_recommend]
impl<O: Into<ToolOutput>, E: Into<ToolError>> Answer for Result<O, E> {
    fn into_result(self) -> Result<ToolOutput, ToolError> {
        self.map(Into::into).map_err(Into::into)
    }
}

/// Converts what a tool's function returned.
pub fn answer(returned: impl Answer) -> Result<ToolOutput, ToolError> {
    returned.into_result()
}

/// Gives a tool the classifier of its `effects = …`.
pub fn with_effects<I, F>(tool: DynTool<I>, classify: F) -> DynTool<I>
where
    I: serde::de::DeserializeOwned + 'static,
    F: for<'a> Fn(&'a I, &'a ToolContext) -> BoxFuture<'a, Result<Effects, ToolError>>,
    F: Send + Sync + 'static,
{
    tool.classify_own(classify)
}

/// Joins doc attributes into a description, without the margin that the comments gave them.
pub fn describe(docs: &[&str]) -> String {
    let lines: Vec<_> = docs.iter().flat_map(|doc| unstarred(doc)).map(str::trim_end).collect();
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let margin = lines.iter().filter(|line| !line.is_empty()).map(|line| indent(line)).min();
    let lines = lines.iter().map(|line| line.get(margin.unwrap_or(0)..).unwrap_or_default());
    lines.collect::<Vec<_>>().join("\n").trim().to_owned()
}

/// The lines of one attribute, less the column of stars that a `/** */` comment may have.
fn unstarred(doc: &str) -> impl Iterator<Item = &str> {
    fn after_star(line: &str) -> Option<&str> {
        line.strip_prefix([' ', '\t'])?.trim_start().strip_prefix('*')
    }
    let mut rest = doc.split('\n').skip(1);
    let starred = rest.all(|line| after_star(line).is_some() || line.trim().is_empty());
    doc.split('\n').enumerate().map(move |(number, line)| match after_star(line) {
        Some(text) if starred && number > 0 => text,
        _ => line,
    })
}
