//! Rewrites a JSON Schema into the subset that constrained output takes.
//!
//! Objects are closed, and a constraint outside the subset moves into the description. The runtime
//! still checks input against the schema as it was written.

use headstart_model::{
    Error, ErrorKind, Json,
    internal::schema::{Keywords, rewrite},
};
use serde_json::Value;

const FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

/// `owner` names what the schema describes, for the error.
pub(super) fn adapt(schema: &Json, owner: &str) -> Result<Json, Error> {
    rewrite(schema, |schema, _| adapt_one(schema).map(Some)).map_err(|cause| {
        let message = format!("the schema of {owner} cannot be enforced: {cause}");
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn adapt_one(schema: &Json) -> Result<Keywords, String> {
    let given: Keywords = schema.decode().map_err(|_| "a part of it has no type")?;
    let (mut kept, mut notes) = (Keywords::new(), Vec::new());
    for (name, value) in &given {
        match (name.as_str(), value.as_str()) {
            ("$ref", r##""#""##) => return Err("it is recursive".into()),
            ("additionalProperties", others)
                if others != "false" && !given.contains_key("properties") =>
            {
                return Err("it has a map, whose keys are not known".into());
            }
            ("additionalProperties" | "description" | "$schema" | "$id" | "$comment", _) => {}
            ("oneOf", _) if !given.contains_key("anyOf") => {
                kept.insert("anyOf".into(), value.clone());
            }
            (name, text) if is_supported(name, text) => {
                kept.insert(name.into(), value.clone());
            }
            _ => notes.push(format!("{name}: {value}")),
        }
    }
    let notes = (!notes.is_empty()).then(|| format!("({})", notes.join(", ")));
    let description = given.get("description").and_then(|text| text.decode().ok());
    let description: Vec<String> = description.into_iter().chain(notes).collect();
    if !description.is_empty() {
        kept.insert("description".into(), Value::from(description.join(" ")).into());
    }
    let is_object = match given.get("type").and_then(|kind| kind.decode().ok()) {
        Some(Value::Array(types)) => types.iter().any(|kind| kind == "object"),
        Some(kind) => kind == "object",
        None => given.contains_key("properties"),
    };
    if is_object {
        kept.insert("additionalProperties".into(), Value::Bool(false).into());
    }
    Ok(kept)
}

fn is_supported(name: &str, value: &str) -> bool {
    match name {
        "type" | "required" | "enum" | "const" | "default" | "title" | "pattern" | "$ref" => true,
        "properties" | "$defs" | "definitions" | "anyOf" | "allOf" => true,
        "items" => value.starts_with('{'),
        "minItems" => matches!(value, "0" | "1"),
        "format" => FORMATS.contains(&value.trim_matches('"')),
        _ => false,
    }
}
