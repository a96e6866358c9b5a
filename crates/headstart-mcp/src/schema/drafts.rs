//! The keywords of JSON Schema's older drafts, as draft 2020-12 spells them.
//!
//! A schema's `$schema` says little: most servers leave it out, whichever draft they write. No old
//! form is valid in 2020-12 with another meaning, so each is replaced wherever it stands.

use serde_json::{Value, json};

use super::Object;

/// Upgrades one schema, but not those inside it.
pub(super) fn upgrade(schema: &mut Object) {
    schema.remove("$schema");
    upgrade_tuple(schema);
    upgrade_bound(schema, "exclusiveMinimum", "minimum");
    upgrade_bound(schema, "exclusiveMaximum", "maximum");
    upgrade_dependencies(schema);
    upgrade_id(schema);
}

/// A JSON pointer that leads to the same schema after the upgrade.
pub(super) fn upgrade_pointer(pointer: &str) -> String {
    let mut segments: Vec<&str> = pointer.split('/').collect();
    for at in 1..segments.len() {
        let is_name = matches!(segments[at - 1], "properties" | "$defs" | "definitions");
        let has_index = segments.get(at + 1).is_some_and(|next| next.parse::<usize>().is_ok());
        match segments[at] {
            "items" if has_index => segments[at] = "prefixItems",
            "additionalItems" if !is_name => segments[at] = "items",
            _ => {}
        }
    }
    segments.join("/")
}

fn upgrade_tuple(schema: &mut Object) {
    if !schema.get("items").is_some_and(Value::is_array) {
        return;
    }
    let rest = schema.remove("additionalItems").unwrap_or_else(|| json!({}));
    let places = schema.insert("items".into(), rest);
    if let Some(places) = places.filter(|places| places.get(0).is_some()) {
        schema.insert("prefixItems".into(), places);
    }
}

/// In draft 4, `exclusive` is a switch on `bound`.
fn upgrade_bound(schema: &mut Object, exclusive: &str, bound: &str) {
    let Some(&Value::Bool(is_exclusive)) = schema.get(exclusive) else { return };
    schema.remove(exclusive);
    if is_exclusive && let Some(bound) = schema.remove(bound) {
        schema.insert(exclusive.into(), bound);
    }
}

fn upgrade_dependencies(schema: &mut Object) {
    let Some(Value::Object(dependencies)) = schema.remove("dependencies") else { return };
    for (name, needs) in dependencies {
        let keyword = if needs.is_array() { "dependentRequired" } else { "dependentSchemas" };
        if let Value::Object(known) = schema.entry(keyword).or_insert_with(|| json!({})) {
            known.insert(name, needs);
        }
    }
}

/// Up to draft 7, an `$id` may be a fragment: a name, or the schema's own place.
fn upgrade_id(schema: &mut Object) {
    let id = schema.get("$id").and_then(Value::as_str);
    let Some(fragment) = id.and_then(|id| id.strip_prefix('#')).map(str::to_owned) else { return };
    schema.remove("$id");
    if fragment.starts_with(|c: char| c.is_ascii_alphabetic()) && !fragment.contains('/') {
        schema.insert("$anchor".into(), fragment.into());
    }
}
