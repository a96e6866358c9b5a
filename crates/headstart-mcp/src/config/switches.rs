//! The keys that turn a server or its tools off.
//!
//! Each client spells them differently, and missing one would offer what the user meant to hold
//! back. So a key counts in any case, with any separators, and with one slip.

use jsonc_parser::ast::{Object, ObjectProp, Value};
use serde::Deserialize;

use super::node::{Mistake, Node, Reading, Strings, letters, members};
use crate::tool_filter::ToolFilter;

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Disabled,
    Enabled,
    Without,
    Only,
    ServersOff,
}

#[rustfmt::skip]
const KEYS: [(Key, &[&str]); 5] = [
    (Key::Disabled, &["disabled", "isdisabled", "inactive"]),
    (Key::Enabled, &["enabled", "isenabled", "active", "isactive"]),
    (Key::Without, &[
        "disabledtools", "excludetools", "blockedtools", "denytools", "deniedtools", "disallowedtools",
    ]),
    (Key::Only, &["enabledtools", "includetools", "allowtools", "allowedtools", "tools"]),
    (Key::ServersOff, &[
        "disabledservers", "disabledmcpservers", "disabledmcpjsonservers", "excludeservers",
    ]),
];

/// The key whose name is nearest to the member's, if one is near.
fn key_of(member: &ObjectProp<'_>) -> Option<Key> {
    let name = letters(member.name.as_str());
    let known = KEYS.iter().flat_map(|(key, names)| names.iter().map(move |known| (*key, known)));
    let (key, slips) = known
        .filter(|(_, known)| name.len().abs_diff(known.len()) <= 1)
        .map(|(key, known)| (key, strsim::osa_distance(&name, known)))
        .min_by_key(|(_, slips)| *slips)?;
    (slips <= 1).then_some(key)
}

fn names(member: &ObjectProp<'_>, reading: &Reading<'_>) -> Result<Vec<String>, Mistake> {
    reading.mark_read(member);
    let node = Node::new(member, reading);
    if member.value.as_object().is_some() {
        return Err(node.must_be("a list of names"));
    }
    Ok(Strings::deserialize(node)?.into_vec())
}

/// Whether a key of the entry turns its server off.
pub(super) fn is_disabled(entry: &Object<'_>, reading: &Reading<'_>) -> Result<bool, Mistake> {
    let mut is_disabled = false;
    for member in members(entry) {
        let Some(key @ (Key::Disabled | Key::Enabled)) = key_of(member) else { continue };
        reading.mark_read(member);
        is_disabled |= bool::deserialize(Node::new(member, reading))? == (key == Key::Disabled);
    }
    Ok(is_disabled)
}

/// The entry's lists of tools. Call it once the other keys are read: a list of tools that is left
/// may be meant to turn them off, so it is a mistake.
pub(super) fn tool_filter(
    entry: &Object<'_>,
    reading: &Reading<'_>,
) -> Result<ToolFilter, Mistake> {
    let mut filter = ToolFilter::default();
    for member in members(entry) {
        match key_of(member) {
            Some(Key::Without) => filter.without.extend(names(member, reading)?),
            Some(Key::Only) => filter.only.push(names(member, reading)?),
            _ if reading.is_ignored(member) && may_list_tools(member) => {
                return Err(Node::new(member, reading).mistake(format!(
                    "{:?} is not known, and may turn tools off; write \"disabledTools\" or \
                     \"enabledTools\", or remove it",
                    member.name.as_str()
                )));
            }
            _ => {}
        }
    }
    Ok(filter)
}

fn may_list_tools(member: &ObjectProp<'_>) -> bool {
    let name = letters(member.name.as_str());
    let is_about_approval = name.contains("approv");
    name.contains("tool")
        && !is_about_approval
        && matches!(member.value, Value::Array(_) | Value::Object(_))
}

/// What the top level of the file turns off.
#[derive(Default)]
pub(super) struct FileSwitches {
    servers_off: Vec<String>,
    only_servers: Option<Vec<String>>,
    /// The tools that no server offers.
    pub(super) without_tools: Vec<String>,
}

impl FileSwitches {
    pub(super) fn read(root: &Object<'_>, reading: &Reading<'_>) -> Result<Self, Mistake> {
        let mut switches = Self::default();
        for member in members(root) {
            match key_of(member) {
                Some(Key::ServersOff) => switches.servers_off.extend(names(member, reading)?),
                Some(Key::Without) => switches.without_tools.extend(names(member, reading)?),
                _ => {}
            }
        }
        // Gemini CLI has `"mcp": {"allowed": […], "excluded": […]}`.
        let Some(mcp) = root.get("mcp") else { return Ok(switches) };
        for member in mcp.value.as_object().into_iter().flat_map(members) {
            match (member.name.as_str(), &member.value) {
                ("excluded", Value::Array(_)) => {
                    switches.servers_off.extend(names(member, reading)?)
                }
                ("allowed", Value::Array(_)) => {
                    switches.only_servers = Some(names(member, reading)?)
                }
                _ => continue,
            }
            reading.mark_read(mcp);
        }
        Ok(switches)
    }

    pub(super) fn turn_off(&self, server: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(server));
        has(&self.servers_off) || self.only_servers.as_deref().is_some_and(|only| !has(only))
    }
}
