//! Servers' input schemas, made into what providers accept: one plain object at the root.
//!
//! A union at the root is flattened into an object with the fields of all its branches. That lets
//! through input that the original would not, which the server then rejects itself.

use headstart::Json;
use headstart_model::internal::schema::{Keywords, UNIONS, resolve, rewrite};
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// How many branches and references one root may be made of, which also ends a cycle.
const MAX_PARTS: usize = 256;

/// The schema to offer, or why there is none.
pub(crate) fn adapt(schema: &Value) -> Result<Value, String> {
    let root = match schema {
        Value::Null | Value::Bool(true) => json!({}),
        Value::Object(_) => schema.clone(),
        _ => return Err("its input schema is not an object".into()),
    };
    let mut points_into_union = false;
    let sanitized = rewrite(&root.into(), |schema, _| sanitize(schema, &mut points_into_union))?;
    let mut root: Value = sanitized.decode().map_err(|error| error.to_string())?;

    // A reference into a branch still needs its target once the root has no branches.
    if points_into_union {
        let unions = UNIONS.iter().filter_map(|&key| Some((key.into(), root.get(key)?.clone())));
        let unions = Value::Object(unions.collect());
        if !root["$defs"].is_object() {
            root["$defs"] = json!({});
        }
        root["$defs"]["root-union"] = unions;
    }

    let mut parts = MAX_PARTS;
    let shape = Shape::of(&root, &root, &mut parts)?.ok_or("its input is not an object")?;
    let Value::Object(mut root) = root else {
        return Err("its input schema is not an object".into());
    };
    let mut is_composed = false;
    for key in UNIONS.into_iter().chain(["$ref"]) {
        is_composed |= root.remove(key).is_some();
    }
    if is_composed {
        root.remove("additionalProperties");
        root.remove("unevaluatedProperties");
    }
    for key in ["not", "enum", "const"] {
        root.remove(key);
    }
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), shape.properties.into());
    if !shape.required.is_empty() {
        root.insert("required".into(), shape.required.into());
    }
    Ok(root.into())
}

/// Corrects one schema, but not those inside it.
fn sanitize(schema: &Json, points_into_union: &mut bool) -> Result<Option<Keywords>, String> {
    // Some servers of models cannot read a boolean as a schema.
    let mut schema = match schema.decode() {
        Ok(Value::Object(schema)) => schema,
        Ok(Value::Bool(true)) => Object::new(),
        Ok(Value::Bool(false)) => Object::from_iter([("not".into(), json!({}))]),
        _ => return Ok(None),
    };
    // Generators write `null` for a keyword that they have no value for.
    schema.retain(|key, value| match key.as_str() {
        "const" | "default" => true,
        "required" => value.is_array(),
        "$schema" => value.as_str().is_some_and(|uri| uri.contains("//json-schema.org/draft")),
        _ => !value.is_null(),
    });
    remove_foreign_patterns(&mut schema);
    if let Some(Value::String(target)) = schema.get_mut("$ref") {
        let pointer = target.strip_prefix('#').ok_or("its schema refers to another document")?;
        if pointer.split('/').nth(1).is_some_and(|key| UNIONS.contains(&key)) {
            *target = format!("#/$defs/root-union{pointer}");
            *points_into_union = true;
        }
    }
    Ok(Some(schema.into_iter().map(|(keyword, value)| (keyword, value.into())).collect()))
}

/// Servers write regular expressions in their own language's dialect. One that the validator cannot
/// compile would cost the whole tool, so it is left for the server to check.
fn remove_foreign_patterns(schema: &mut Object) {
    // The validator is strictest about patterns in draft 7, which many servers declare.
    let compiles = |pattern: &str| jsonschema::draft7::new(&json!({"pattern": pattern})).is_ok();
    if let Some(Value::String(pattern)) = schema.get("pattern")
        && !compiles(pattern)
    {
        let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{description} Must match the regular expression {pattern}");
        schema.insert("description".into(), description.trim_start().into());
        schema.remove("pattern");
    }
    if let Some(Value::Object(patterns)) = schema.get("patternProperties")
        && !patterns.keys().all(|pattern| compiles(pattern))
    {
        for key in ["patternProperties", "additionalProperties", "unevaluatedProperties"] {
            schema.remove(key);
        }
    }
}

/// The fields of an object.
struct Shape {
    properties: Object,
    required: Vec<Value>,
}

impl Shape {
    /// `None` if no object can match `schema`.
    fn of(schema: &Value, root: &Value, parts: &mut usize) -> Result<Option<Self>, &'static str> {
        *parts = parts.checked_sub(1).ok_or("its schema's root is cyclic or too large")?;
        let is_object = match &schema["type"] {
            Value::Array(types) => types.iter().any(|kind| kind == "object"),
            kind => kind.is_null() || kind == "object",
        };
        if !is_object {
            return Ok(None);
        }
        let mut shape = Self {
            properties: schema["properties"].as_object().cloned().unwrap_or_default(),
            required: schema["required"].as_array().cloned().unwrap_or_default(),
        };
        let target = schema["$ref"].as_str().map(|target| {
            resolve(root, target).ok_or("its schema refers to a part that it does not have")
        });
        for part in target.transpose()?.into_iter().chain(list(&schema["allOf"])) {
            let Some(part) = Self::of(part, root, parts)? else { return Ok(None) };
            shape = shape.and(part);
        }
        for branches in [&schema["anyOf"], &schema["oneOf"]].into_iter().filter(|b| b.is_array()) {
            let shapes = list(branches).map(|branch| Self::of(branch, root, parts));
            let shapes = shapes.collect::<Result<Vec<_>, _>>()?;
            let Some(either) = shapes.into_iter().flatten().reduce(Self::or) else {
                return Ok(None);
            };
            shape = shape.and(either);
        }
        Ok(Some(shape))
    }

    fn and(mut self, mut other: Self) -> Self {
        other.required.retain(|name| !self.required.contains(name));
        self.required.extend(other.required);
        self.merge(other.properties, "allOf")
    }

    fn or(mut self, other: Self) -> Self {
        self.required.retain(|name| other.required.contains(name));
        self.merge(other.properties, "anyOf")
    }

    /// Adds fields. Where both have one, its two schemas are joined under `keyword`.
    fn merge(mut self, properties: Object, keyword: &str) -> Self {
        for (name, theirs) in properties {
            let ours = self.properties.entry(name).or_insert_with(|| theirs.clone());
            if *ours == theirs {
                continue;
            }
            let is_bare = ours.as_object().is_some_and(|schema| schema.len() == 1);
            match ours.get_mut(keyword) {
                Some(Value::Array(joined)) if is_bare => joined.push(theirs),
                _ => *ours = json!({keyword: [ours.take(), theirs]}),
            }
        }
        self
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_schema_is_left_alone() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "object",
            "properties": {"$ref": {"type": "string", "default": null}, "required": {"enum": [true]}},
            "required": ["$ref"],
            "additionalProperties": false,
        });
        assert_eq!(adapt(&schema), Ok(schema));
    }

    #[test]
    fn a_root_becomes_a_plain_object() {
        let op = |name: &str| json!({"const": name});
        let id = json!({"properties": {"id": {"type": "integer"}}, "required": ["id"]});
        for (schema, mut expected) in [
            (json!(null), json!({"properties": {}})),
            (json!(true), json!({"properties": {}})),
            (
                json!({"type": ["object", "null"], "properties": null, "required": null, "$schema": "x:y"}),
                json!({"properties": {}}),
            ),
            (
                json!({"properties": {"a": true, "b": false, "c": {"items": true, "required": true}}}),
                json!({"properties": {"a": {}, "b": {"not": {}}, "c": {"items": {}}}}),
            ),
            (
                json!({"$ref": "#/$defs/In", "$defs": {"In": id}}),
                json!({"$defs": {"In": id}, "properties": id["properties"], "required": ["id"]}),
            ),
            (
                json!({"allOf": [id, {"properties": {"op": op("get")}, "required": ["op", "id"]}]}),
                json!({"properties": {"id": {"type": "integer"}, "op": op("get")}, "required": ["id", "op"]}),
            ),
            (
                json!({"anyOf": [
                    {"properties": {"op": op("get"), "id": {}}, "required": ["op", "id"]},
                    {"properties": {"op": op("list")}, "required": ["op"]},
                    {"properties": {"op": op("count")}, "required": ["op"]},
                    {"type": "null"},
                ]}),
                json!({
                    "properties": {"op": {"anyOf": [op("get"), op("list"), op("count")]}, "id": {}},
                    "required": ["op"],
                }),
            ),
        ] {
            expected["type"] = "object".into();
            assert_eq!(adapt(&schema), Ok(expected), "{schema}");
        }
    }

    #[test]
    fn a_pattern_in_another_dialect_is_left_to_the_server() {
        let adapted = adapt(&json!({"properties": {
            "id": {"pattern": "^[a-z]+$"},
            "url": {"description": "The page.", "pattern": r"^(?P<scheme>app):.*\Z"},
            "word": {"pattern": "(?i)^a"},
            "tags": {"patternProperties": {"(": {}}, "additionalProperties": false},
        }}));
        let description = r"The page. Must match the regular expression ^(?P<scheme>app):.*\Z";
        let expected = json!({"id": {"pattern": "^[a-z]+$"}, "url": {"description": description}, "tags": {}, "word": {"description": "Must match the regular expression (?i)^a"}});
        assert_eq!(adapted.unwrap()["properties"], expected);
    }

    #[test]
    fn a_reference_into_a_branch_keeps_its_target() {
        let adapted = adapt(&json!({"oneOf": [
            {"properties": {"from": {"type": "string"}}},
            {"properties": {"to": {"$ref": "#/oneOf/0/properties/from"}}},
        ]}))
        .unwrap();
        let target = adapted["properties"]["to"]["$ref"].as_str().unwrap();
        assert_eq!(adapted.pointer(&target[1..]), Some(&json!({"type": "string"})));
    }

    #[test]
    fn what_cannot_be_adapted_says_why() {
        for (schema, why) in [
            (json!(false), "not an object"),
            (json!({"type": "string"}), "not an object"),
            (json!({"anyOf": [{"type": "string"}]}), "not an object"),
            (json!({"$ref": "#"}), "cyclic"),
            (json!({"$ref": "#/$defs/Gone"}), "does not have"),
            (json!({"properties": {"a": {"$ref": "other.json"}}}), "another document"),
        ] {
            assert!(adapt(&schema).unwrap_err().contains(why), "{schema}");
        }
    }
}
