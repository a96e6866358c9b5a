//! Rewrites a JSON Schema into the subset that constrained output takes.
//!
//! Objects are closed, and a constraint outside the subset moves into the description. The runtime
//! still checks input against the schema as it was written.

use headstart_model::{Error, ErrorKind, Json, internal::Members};
use indexmap::IndexMap;
use serde_json::{Value, value::RawValue};

const MAX_DEPTH: usize = 64;

const FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

/// `owner` names what the schema describes, for the error.
pub(super) fn adapt(schema: &Json, owner: &str) -> Result<Json, Error> {
    node(schema.decode()?, 0).map_err(|cause| {
        let message = format!("the schema of {owner} cannot be enforced: {cause}");
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn node(schema: &RawValue, depth: usize) -> Result<Json, Error> {
    if depth > MAX_DEPTH {
        return Err(unfit(format!("it nests deeper than {MAX_DEPTH} levels")));
    }
    let fields: Members = parse(schema).map_err(|_| unfit("a part of it has no type"))?;
    let child = |schema| node(schema, depth + 1);
    let (mut kept, mut notes) = (Adapted::default(), Vec::new());
    for (name, value) in &fields.0 {
        let mut name = name.as_str();
        let adapted = match name {
            "properties" | "$defs" | "definitions" => {
                let members = parse::<Members>(value)?.0.into_iter();
                let members = members.map(|(name, schema)| Ok((name, child(schema)?)));
                Json::encode(&members.collect::<Result<Adapted, Error>>()?)?
            }
            "anyOf" | "allOf" | "oneOf" if name != "oneOf" || !fields.has("anyOf") => {
                name = if name == "oneOf" { "anyOf" } else { name };
                let schemas = parse::<Vec<&RawValue>>(value)?.into_iter().map(child);
                Json::encode(&schemas.collect::<Result<Vec<_>, _>>()?)?
            }
            "items" if value.get().starts_with('{') => child(value)?,
            "$ref" if value.get() == r##""#""## => return Err(unfit("it is recursive")),
            "additionalProperties" if value.get() != "false" && !fields.has("properties") => {
                return Err(unfit("it has a map, whose keys are not known"));
            }
            "additionalProperties" | "description" | "$schema" | "$id" | "$comment" => continue,
            _ if is_supported(name, value) => Json::encode(value)?,
            _ => {
                notes.push(format!("{name}: {value}"));
                continue;
            }
        };
        kept.insert(name.to_owned(), adapted);
    }
    let notes = (!notes.is_empty()).then(|| format!("({})", notes.join(", ")));
    let description: Vec<String> = fields.get("description").into_iter().chain(notes).collect();
    if !description.is_empty() {
        kept.insert("description".to_owned(), Json::encode(&description.join(" "))?);
    }
    let is_object = match fields.get::<Value>("type") {
        Some(Value::Array(types)) => types.iter().any(|kind| kind == "object"),
        Some(kind) => kind == "object",
        None => fields.has("properties"),
    };
    if is_object {
        kept.insert("additionalProperties".to_owned(), Value::Bool(false).into());
    }
    Json::encode(&kept)
}

fn is_supported(name: &str, value: &RawValue) -> bool {
    match name {
        "type" | "required" | "enum" | "const" | "default" | "title" | "pattern" | "$ref" => true,
        "minItems" => matches!(value.get(), "0" | "1"),
        "format" => FORMATS.contains(&value.get().trim_matches('"')),
        _ => false,
    }
}

/// An object whose members keep their order: the model writes fields in the order of the schema.
type Adapted = IndexMap<String, Json>;

fn parse<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Result<T, Error> {
    serde_json::from_str(value.get()).map_err(|error| unfit(error.to_string()))
}

fn unfit(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}
