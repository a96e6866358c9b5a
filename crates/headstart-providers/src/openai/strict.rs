//! Strict mode takes only objects that are closed and require every property.

use headstart_model::{Error, ErrorKind, Json, internal::Members};
use serde_json::value::{RawValue, to_raw_value};

use crate::wire::Object;

const MAX_DEPTH: usize = 64;

/// The schema in that form, with its keys in their order. The runtime checks against the original.
pub(crate) fn tighten(schema: &Json) -> Result<Json, Error> {
    Json::encode(&rewrite(schema.decode()?, 0)?)
}

fn rewrite(schema: &RawValue, depth: usize) -> Result<Box<RawValue>, Error> {
    if depth > MAX_DEPTH {
        return Err(unsupported(&format!("that nests deeper than {MAX_DEPTH} levels")));
    }
    let child = |schema| rewrite(schema, depth + 1);
    if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(schema.get()) {
        let list = list.into_iter().map(child).collect::<Result<Vec<_>, _>>()?;
        return to_raw_value(&list).map_err(invalid);
    }
    let Ok(members) = serde_json::from_str::<Members<'_>>(schema.get()) else {
        return Ok(schema.to_owned());
    };
    let listed = members.get::<Members<'_>>("properties");
    let is_bare = members.get::<&str>("type") == Some("object")
        && !["properties", "anyOf", "oneOf", "allOf", "$ref"].iter().any(|name| members.has(name));
    // With nothing listed, the top is an input with no fields, and anything below it is a map.
    let is_map = match members.get::<&RawValue>("additionalProperties").map(RawValue::get) {
        Some("false") => false,
        Some("true") => listed.is_none(),
        Some(_) => true,
        None => is_bare && depth > 0,
    };
    if is_map || members.has("patternProperties") {
        return Err(unsupported("with a map, whose keys are not known"));
    }
    let properties = listed.or_else(|| is_bare.then(Members::default));
    let mut out = Vec::new();
    let mut object = Object::new(&mut out);
    for (name, value) in &members.0 {
        match name.as_str() {
            "required" | "additionalProperties" if properties.is_some() => {}
            "items" | "prefixItems" | "anyOf" => {
                object.field(name, &child(value)?);
            }
            // Strict mode has no `oneOf`, which is what an enum derives.
            "oneOf" if !members.has("anyOf") => {
                object.field("anyOf", &child(value)?);
            }
            "properties" | "$defs" | "definitions" => {
                let mut named = Object::new(object.key(name));
                let schemas = serde_json::from_str::<Members<'_>>(value.get()).map_err(invalid)?;
                for (name, value) in schemas.0 {
                    named.field(&name, &child(value)?);
                }
                named.end();
            }
            _ => {
                object.field(name, value);
            }
        }
    }
    if is_bare {
        Object::new(object.key("properties")).end();
    }
    if let Some(properties) = properties {
        let names: Vec<_> = properties.0.keys().collect();
        object.field("required", &names).field("additionalProperties", &false);
    }
    object.end();
    serde_json::from_slice(&out).map_err(invalid)
}

fn invalid(error: serde_json::Error) -> Error {
    unsupported(&format!("that is malformed: {error}"))
}

fn unsupported(which: &str) -> Error {
    let message = format!("OpenAI's APIs cannot be `strict` about a schema {which}");
    Error::new(ErrorKind::Unsupported, message)
}
