//! Which of a server's tools are offered.

use wildmatch::WildMatch;

use crate::names;

/// Lists of names, in which `*` stands for any text. With none, every tool is offered.
#[derive(Clone, Debug, Default)]
pub(crate) struct ToolFilter {
    pub(crate) without: Vec<String>,
    /// A tool must be in each of these.
    pub(crate) only: Vec<Vec<String>>,
}

impl ToolFilter {
    /// A list may give the server's own name for a tool, or the name that the model sees.
    pub(crate) fn admits(&self, server: &str, tool: &str) -> bool {
        let matches = |pattern: &String| {
            let pattern = WildMatch::new_case_insensitive(pattern);
            pattern.matches(tool) || pattern.matches(&names::qualify(server, tool))
        };
        !self.without.iter().any(matches) && self.only.iter().all(|only| only.iter().any(matches))
    }
}
