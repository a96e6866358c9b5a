//! The names that the model sees.
//!
//! A name depends on its own server and tool alone, so it stays the same when others come and go.
//! Whatever has to be altered ends in a digest of the original.

const MAX_NAME: usize = 64;
const MAX_SERVER: usize = 40;

/// `mcp__{server}__{tool}`, in at most 64 ASCII letters, digits, `_` and `-`.
pub(crate) fn qualify(server: &str, tool: &str) -> String {
    let prefix = prefix(server);
    let room = MAX_NAME - prefix.len();
    if fits(tool, room) { prefix + tool } else { prefix + &altered(tool, room) }
}

/// How the names of a server's tools begin.
pub(crate) fn prefix(server: &str) -> String {
    format!("mcp__{}__", server_part(server))
}

/// The server's part of a name. It never contains `__` or ends in `_`, because the rule
/// `mcp__a__*` would then cover another server.
fn server_part(server: &str) -> String {
    if fits(server, MAX_SERVER) && !server.contains("__") && !server.ends_with('_') {
        server.to_owned()
    } else {
        altered(server, MAX_SERVER)
    }
}

fn fits(name: &str, room: usize) -> bool {
    (1..=room).contains(&name.len()) && name.chars().all(is_legal)
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn altered(name: &str, room: usize) -> String {
    let words = name.split(|c| c == '_' || !is_legal(c)).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("_");
    let digest = format!("-{:08x}", fnv1a(name));
    stem.truncate(room - digest.len());
    stem + &digest
}

/// Names end up in rules and stored histories, so this can never change, as std's hasher may.
fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_pinned() {
        assert_eq!(qualify("chrome-devtools", "new_page"), "mcp__chrome-devtools__new_page");
        assert_eq!(qualify("s", "a.b"), "mcp__s__a_b-108bf50c");
    }

    #[test]
    fn names_are_legal_and_unique_and_a_rule_covers_one_server() {
        let (long, longer) = ("x".repeat(80), "x".repeat(79) + "y");
        let parts =
            ["", "a", "a_", "_a", "a__b", "a_b", "a.b", "b", "b__b", "天気", &long, &longer];
        let mut seen = HashSet::new();
        for (server, tool) in parts.iter().flat_map(|server| parts.map(|tool| (*server, tool))) {
            let name = qualify(server, tool);
            assert!(fits(&name, MAX_NAME), "{name}");
            for other in parts {
                let rule = format!("mcp__{}__", server_part(other));
                assert_eq!(name.starts_with(&rule), other == server, "{rule}* and {name}");
            }
            assert!(seen.insert(name));
        }
    }
}
