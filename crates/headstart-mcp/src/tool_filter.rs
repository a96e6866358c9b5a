//! Which of a server's tools are offered.

use std::collections::HashSet;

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
    /// The tools of a server's listing that are offered. A list may give the server's own name for
    /// a tool, or the name that the model sees.
    pub(crate) fn offered<'a>(
        &self,
        server: &str,
        listed: &[&'a str],
        warnings: &mut Vec<String>,
    ) -> HashSet<&'a str> {
        let matching = |pattern: &String| -> Vec<&'a str> {
            let pattern = WildMatch::new_case_insensitive(pattern);
            let matches = |tool: &&str| {
                pattern.matches(tool) || pattern.matches(&names::qualify(server, tool))
            };
            listed.iter().copied().filter(matches).collect()
        };
        let mut offered: HashSet<_> = listed.iter().copied().collect();
        for list in &self.only {
            let named: HashSet<_> = list.iter().flat_map(matching).collect();
            offered.retain(|tool| named.contains(tool));
        }
        for name in &self.without {
            let mut meant = matching(name);
            if meant.is_empty() {
                meant.extend(listed.iter().filter(|tool| is_misspelling(name, tool)));
                // A list for the whole file names the tools of other servers too.
                if meant.is_empty() {
                    tracing::warn!(server, name, "a disabled tool is not one of the server's");
                } else {
                    warnings
                        .push(format!("it has no tool {name:?} to disable, so {meant:?} is off"));
                }
            }
            for tool in meant {
                offered.remove(tool);
            }
        }
        offered
    }
}

/// A slip in a name must not leave on the tool that was meant.
fn is_misspelling(name: &str, tool: &str) -> bool {
    // An accent that is composed differently changes two characters.
    let slips = if name.is_ascii() { 1 } else { 2 };
    name.chars().count().abs_diff(tool.chars().count()) <= slips
        && strsim::osa_distance(&name.to_lowercase(), &tool.to_lowercase()) <= slips
}
