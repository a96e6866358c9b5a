//! What an MCP tool's calls touch.

use headstart::{Effects, Resource};
use serde_json::Value;

/// An argument that names more resources than this claims their common parent.
const MAX_NAMES: usize = 64;

/// What a tool's calls read and write, in terms of their arguments: [`Effects`] with placeholders.
///
/// A resource is written as segments between `/`. The segment `{path}` stands for the call's
/// argument `path`:
///
/// | the argument | `files/{path}` is |
/// |---|---|
/// | `"a/b.txt"`, `"./a//b.txt"` | `files/a/b.txt`, which `files/a` covers |
/// | `17` | `files/17` |
/// | `["a", "b"]` | `files/a` and `files/b` |
/// | missing, an object, or text with a `..` segment | `files`, which covers them all |
///
/// Names are compared as text. Where two spellings can mean one thing, as a relative and an
/// absolute path can, name the parent alone.
///
/// ```
/// use headstart_mcp::{EffectsTemplate, Server};
///
/// let transfer = EffectsTemplate::writes("accounts/{from}").and(EffectsTemplate::writes("accounts/{to}"));
/// let bank = Server::command("bank-server")
///     .effects("balance", EffectsTemplate::reads("accounts/{id}"))
///     .effects("transfer", transfer.irreversible());
/// ```
///
/// A call also claims the parent if its arguments name over 64 resources, or one of them has over 4
/// KiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EffectsTemplate {
    claims: Vec<Claim>,
    irreversible: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Claim {
    pattern: String,
    writes: bool,
}

impl EffectsTemplate {
    /// Touches nothing that another call can change or see.
    pub const fn pure() -> Self {
        Self { claims: Vec::new(), irreversible: false }
    }

    /// Reads one resource.
    pub fn reads(resource: impl Into<String>) -> Self {
        Self { claims: vec![Claim { pattern: resource.into(), writes: false }], ..Self::pure() }
    }

    /// Reads and writes one resource.
    pub fn writes(resource: impl Into<String>) -> Self {
        Self { claims: vec![Claim { pattern: resource.into(), writes: true }], ..Self::pure() }
    }

    /// May read anything, and writes nothing.
    pub fn read_only() -> Self {
        Self::reads("*")
    }

    /// May read and write anything.
    pub fn everything() -> Self {
        Self::writes("*")
    }

    /// Touches what either does.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.claims.extend(other.claims);
        self.irreversible |= other.irreversible;
        self
    }

    /// Holds every call until the model's message has ended cleanly.
    #[must_use]
    pub fn irreversible(mut self) -> Self {
        self.irreversible = true;
        self
    }

    /// What a tool's annotations promise. One that says nothing is destructive, as in the protocol.
    pub(crate) fn from_hints(annotations: &Value) -> Self {
        if annotations["readOnlyHint"] == true {
            Self::read_only()
        } else if annotations["destructiveHint"] == false {
            Self::everything()
        } else {
            Self::everything().irreversible()
        }
    }

    /// The same kind of access as `effects`, to everything.
    pub(crate) fn around(effects: &Effects) -> Self {
        let claims = effects.claims().map(|(_, writes)| Claim { pattern: "*".into(), writes });
        Self { claims: claims.collect(), irreversible: effects.is_irreversible() }
    }

    pub(crate) fn has_arguments(&self) -> bool {
        self.claims.iter().any(|claim| claim.pattern.contains('{'))
    }

    /// The effects of one call, all below `root`. With no input, the most that any call can do.
    pub(crate) fn resolve(&self, root: &Resource, input: &Value) -> Effects {
        let each = self.claims.iter().flat_map(|claim| {
            let access = if claim.writes { Effects::writes } else { Effects::reads };
            // A claim on the whole server stands for unknown effects, so it holds up no other session.
            let scoped = |it: Resource| if it == *root { it.per_session() } else { it };
            fill(&claim.pattern, root, input).into_iter().map(scoped).map(access)
        });
        let effects = each.fold(Effects::pure(), Effects::and);
        if self.irreversible { effects.irreversible() } else { effects }
    }
}

/// The first segment of `pattern` that is neither a name, `*` nor one whole `{argument}`.
pub(crate) fn malformed_segment(pattern: &str) -> Option<&str> {
    segments(pattern).find(|&segment| {
        segment != "*" && argument(segment).unwrap_or(segment).contains(['{', '}', '*'])
    })
}

/// The resources that `pattern` names for one call. It stops at the first segment that the input
/// does not determine, which is safe because a resource covers all below it.
fn fill(pattern: &str, root: &Resource, input: &Value) -> Vec<Resource> {
    let mut resources = vec![root.clone()];
    for segment in segments(pattern) {
        let names = match argument(segment) {
            Some(argument) => names_in(&input[argument]),
            None => (!segment.contains(['{', '}', '*'])).then(|| vec![segment.to_owned()]),
        };
        let Some(names) = names.filter(|names| resources.len() * names.len() <= MAX_NAMES) else {
            break;
        };
        let below =
            |parent: &Resource, name| segments(name).fold(parent.clone(), |r, s| r.child(s));
        let pairs =
            resources.iter().flat_map(|parent| names.iter().map(move |name| (parent, name)));
        resources = pairs.map(|(parent, name)| below(parent, name)).collect();
    }
    resources
}

fn argument(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}').filter(|name| !name.is_empty())
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '\\']).filter(|segment| !matches!(*segment, "" | "."))
}

fn names_in(value: &Value) -> Option<Vec<String>> {
    const MAX_BYTES: usize = 4096;
    let name = |value: &Value| match value {
        Value::String(text) if text.len() > MAX_BYTES || segments(text).any(|s| s == "..") => None,
        Value::String(text) => Some(text.clone()),
        // `1.0` and `1` are one name.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|n| n.to_string()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    match value {
        Value::Array(items) if !items.is_empty() => items.iter().map(name).collect(),
        _ => Some(vec![name(value)?]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_argument_names_resources_or_their_parent_stands_in() {
        let many: Vec<_> = (0..=MAX_NAMES).collect();
        for (pattern, path, expected) in [
            ("files/{path}", json!("a/b.txt"), "files/a/b.txt"),
            ("files/{path}", json!("./a//b.txt"), "files/a/b.txt"),
            ("files/{path}/size", json!(17.0), "files/17/size"),
            ("files/{path}", json!(["b", "a", "a/c"]), "files/a files/b"),
            ("files/{path}/size", json!("a/../b"), "files"),
            ("files/{path}", json!([]), "files"),
            ("files/{path}", json!(many), "files"),
            ("files/{path}", json!({"a": 1}), "files"),
            ("files/{other}", json!("a"), "files"),
            ("files/id-{path}", json!("a"), "files"),
            ("*", json!("a"), "*"),
        ] {
            let effects = EffectsTemplate::writes(pattern)
                .resolve(&Resource::everything(), &json!({"path": path}));
            let names: Vec<_> = effects.claims().map(|(name, _)| name.to_string()).collect();
            assert_eq!(names.join(" "), expected, "{pattern} with {path}");
            assert!(effects.is_write());
        }
    }
}
