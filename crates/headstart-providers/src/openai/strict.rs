//! Strict mode takes only objects that are closed and require every property.

use headstart_model::{
    Error, ErrorKind, Json,
    internal::schema::{Keywords, UNIONS, rewrite},
};
use serde_json::Value;

/// The schema in that form, with its keys in their order. The runtime checks against the original.
pub(crate) fn tighten(schema: &Json) -> Result<Json, Error> {
    rewrite(schema, tighten_one).map_err(|cause| {
        let message = format!("OpenAI's APIs cannot be `strict` about a schema: {cause}");
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn tighten_one(schema: &Json, depth: usize) -> Result<Option<Keywords>, String> {
    let Ok(mut keywords) = schema.decode::<Keywords>() else { return Ok(None) };
    let has = |name: &str| keywords.contains_key(name);
    let is_bare = keywords.get("type").is_some_and(|kind| kind.as_str() == r#""object""#)
        && !["properties", "$ref"].into_iter().chain(UNIONS).any(has);
    // With nothing listed, the top is an input with no fields, and anything below it is a map.
    let is_map = match keywords.get("additionalProperties").map(Json::as_str) {
        Some("false") => false,
        Some("true") => !has("properties"),
        Some(_) => true,
        None => is_bare && depth > 0,
    };
    if is_map || has("patternProperties") {
        return Err("it has a map, whose keys are not known".into());
    }
    // Strict mode has no `oneOf`, which is what an enum derives.
    if !has("anyOf")
        && let Some((position, _, branches)) = keywords.shift_remove_full("oneOf")
    {
        keywords.shift_insert(position, "anyOf".into(), branches);
    }
    if is_bare {
        keywords.insert("properties".into(), Json::empty_object());
    }
    if let Some(properties) = keywords.get("properties") {
        let properties: Keywords = properties.decode().map_err(|error| error.to_string())?;
        keywords.retain(|name, _| name != "required" && name != "additionalProperties");
        keywords.insert("required".into(), Value::from_iter(properties.into_keys()).into());
        keywords.insert("additionalProperties".into(), Value::Bool(false).into());
    }
    Ok(Some(keywords))
}
