//! Servers' input schemas, made into what providers accept: draft 2020-12, with one plain object at
//! the root.
//!
//! A union at the root is flattened into an object with the fields of all its branches. That lets
//! through input that the original would not, which the server then rejects itself.

mod drafts;
mod shape;

use std::collections::HashMap;

use headstart_model::internal::schema::{UNIONS, resolve, visit_mut};
use serde_json::{Map, Value, json};

use self::shape::Shape;

type Object = Map<String, Value>;

/// How many branches and references one root may be made of, which also ends a cycle.
const MAX_PARTS: usize = 256;
const ROOT_UNION: &str = "#/$defs/root-union";

/// Adapts the schemas of one listing.
#[derive(Default)]
pub(crate) struct Adapter {
    /// Whether each pattern so far compiles. That is slow to find out, and patterns repeat.
    patterns: HashMap<String, bool>,
}

impl Adapter {
    /// The schema to offer, or why there is none.
    pub(crate) fn adapt(&mut self, mut root: Value) -> Result<Value, String> {
        match root {
            Value::Null | Value::Bool(true) => root = json!({}),
            Value::Object(_) => {}
            _ => return Err("its input schema is not an object".into()),
        }
        let mut references = Vec::new();
        visit_mut(&mut root, |schema| self.sanitize(schema, &mut references))?;

        // A reference into a branch still needs its target once the root has no branches.
        if references.iter().any(|target| target.starts_with(ROOT_UNION)) {
            let unions =
                UNIONS.iter().filter_map(|&key| Some((key.into(), root.get(key)?.clone())));
            let unions = Value::Object(unions.collect());
            if !root["$defs"].is_object() {
                root["$defs"] = json!({});
            }
            root["$defs"]["root-union"] = unions;
        }
        // An anchor, or a pointer with escapes, is for the validator to resolve.
        references.retain(|target| target.starts_with("#/") && !target.contains('%'));
        if references.iter().any(|target| resolve(&root, target).is_none()) {
            return Err("its schema refers to a part that it does not have".into());
        }

        let root = flatten(root)?;
        // A provider would refuse the whole request for one schema that is not valid.
        if let Err(fault) = jsonschema::draft202012::meta::validate(&root) {
            return Err(format!("its schema is not valid at {}: {fault}", fault.instance_path()));
        }
        Ok(root)
    }

    /// Corrects one schema, but not those inside it, and adds its `$ref` to `references`.
    fn sanitize(&mut self, schema: &mut Value, references: &mut Vec<String>) -> Result<(), String> {
        // Some servers of models cannot read a boolean as a schema.
        if let Value::Bool(accepts) = *schema {
            *schema = if accepts { json!({}) } else { json!({"not": {}}) };
        }
        let Value::Object(schema) = schema else { return Ok(()) };
        // Generators write `null` for a keyword that they have no value for.
        schema.retain(|key, value| match key.as_str() {
            "const" | "default" => true,
            "required" => value.is_array(),
            _ => !value.is_null(),
        });
        drafts::upgrade(schema);
        self.remove_foreign_patterns(schema);
        if let Some(Value::String(target)) = schema.get_mut("$ref") {
            let pointer =
                target.strip_prefix('#').ok_or("its schema refers to another document")?;
            let is_in_union = pointer.split('/').nth(1).is_some_and(|key| UNIONS.contains(&key));
            let start = if is_in_union { ROOT_UNION } else { "#" };
            *target = format!("{start}{}", drafts::upgrade_pointer(pointer));
            references.push(target.clone());
        }
        Ok(())
    }

    /// Servers write regular expressions in their own language's dialect. One that the validator
    /// cannot compile would cost the whole tool, so it is left for the server to check.
    fn remove_foreign_patterns(&mut self, schema: &mut Object) {
        if let Some(Value::String(pattern)) = schema.get("pattern")
            && !self.compiles(pattern)
        {
            let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
            let description = format!("{description} Must match the regular expression {pattern}");
            schema.insert("description".into(), description.trim_start().into());
            schema.remove("pattern");
        }
        if let Some(Value::Object(patterns)) = schema.get("patternProperties")
            && !patterns.keys().all(|pattern| self.compiles(pattern))
        {
            for key in ["patternProperties", "additionalProperties", "unevaluatedProperties"] {
                schema.remove(key);
            }
        }
    }

    fn compiles(&mut self, pattern: &str) -> bool {
        // The validator is strictest about patterns in draft 7.
        let compile = || jsonschema::draft7::new(&json!({"pattern": pattern})).is_ok();
        *self.patterns.entry(pattern.to_owned()).or_insert_with(compile)
    }
}

/// Makes one plain object of `root`.
fn flatten(mut root: Value) -> Result<Value, &'static str> {
    let composers = || UNIONS.into_iter().chain(["$ref"]);
    let is_composed = composers().any(|key| root.get(key).is_some());
    if is_composed || root["type"] != "object" || !root["properties"].is_object() {
        let mut parts = MAX_PARTS;
        let shape = Shape::of(&root, &root, &mut parts)?.ok_or("its input is not an object")?;
        root["type"] = "object".into();
        root["properties"] = shape.properties.into();
        if !shape.required.is_empty() {
            root["required"] = shape.required.into();
        }
    }
    if let Value::Object(root) = &mut root {
        if is_composed {
            for key in composers().chain(["additionalProperties", "unevaluatedProperties"]) {
                root.remove(key);
            }
        }
        for key in ["not", "enum", "const"] {
            root.remove(key);
        }
    }
    Ok(root)
}

#[cfg(test)]
mod tests;
