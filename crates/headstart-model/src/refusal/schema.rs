//! Reduces a tool's schema to the keywords that every provider takes.
//!
//! Only the model sees the simpler schema. A call is still checked against the tool's own, and the
//! model is told what it got wrong.

use std::convert::Infallible;

use serde_json::{Map, Value, json};

use crate::{
    Json, Request,
    json::schema::{UNIONS, resolve},
    message::ToolSpec,
};

/// How many subschemas a simplified schema may have, and how deep. References can form a cycle.
const MAX_NODES: usize = 2_000;
const MAX_DEPTH: usize = 8;

/// The longest description of a tool that every provider takes.
const MAX_DESCRIPTION_BYTES: usize = 1_024;

/// Keywords that hold no subschema, and that hardly any provider refuses.
const COMMON_KEYWORDS: &[&str] = &[
    "$schema",
    "default",
    "description",
    "enum",
    "format",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "required",
    "title",
];

/// Whether the tool's schema has anything that some providers are known to refuse.
pub(super) fn is_unusual(tool: &ToolSpec) -> bool {
    struct IsUnusual(bool);
    let check = || Ok::<_, Infallible>(IsUnusual(!is_common(&decode(tool))));
    let Ok(IsUnusual(is_unusual)) = tool.memo().get_or_try(check);
    *is_unusual
}

fn decode(tool: &ToolSpec) -> Value {
    tool.schema().decode().unwrap_or_default()
}

fn is_common(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_complete = match schema["type"].as_str() {
        Some("array") => keywords.contains_key("items"),
        Some(_) => true,
        None => false,
    };
    is_complete
        && keywords.iter().all(|(keyword, value)| match keyword.as_str() {
            "type" => true,
            "items" => is_common(value),
            "additionalProperties" => value.is_boolean(),
            "properties" => value.as_object().is_some_and(|properties| {
                properties.iter().all(|(name, schema)| is_legal_name(name) && is_common(schema))
            }),
            keyword => COMMON_KEYWORDS.contains(&keyword),
        })
}

fn is_legal_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(is_legal)
}

/// Simplifies the tools that `is_chosen` picks.
pub(super) fn simplify_where(request: &mut Request, is_chosen: impl Fn(&ToolSpec) -> bool) {
    let change = |tool: &ToolSpec| if is_chosen(tool) { simplified(tool) } else { tool.clone() };
    request.tools = request.tools.iter().map(change).collect();
}

/// Asks for the answer's format in words, if the request has this one. The runtime checks the answer
/// either way.
pub(super) fn move_to_prompt(request: &mut Request, answer: &Json) {
    if request.output_schema.take_if(|schema| schema == answer).is_some() {
        let own = request.system.as_ref().map_or_else(String::new, |own| format!("{own}\n\n"));
        let prompt = format!(
            "{own}Your final answer is one JSON value and nothing else, with no code fence. It must \
             match this schema:\n{answer}"
        );
        request.system = Some(prompt.into());
    }
}

/// Made once for each tool, so that it is also encoded once.
pub(super) fn simplified(tool: &ToolSpec) -> ToolSpec {
    struct Simplified(ToolSpec);
    let derive = || {
        let root = decode(tool);
        let schema = Simplifier { root: &root, nodes: 0 }.simplify(&root, 0);
        let description = tool.description();
        let description = &description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
        let spec = ToolSpec::new(tool.name(), description, schema).with_strict(tool.is_strict());
        Ok::<_, Infallible>(Simplified(spec.with_deferred(tool.is_deferred())))
    };
    let Ok(Simplified(spec)) = tool.memo().get_or_try(derive);
    spec.clone()
}

struct Simplifier<'a> {
    root: &'a Value,
    nodes: usize,
}

impl<'a> Simplifier<'a> {
    fn simplify(&mut self, schema: &'a Value, depth: usize) -> Value {
        self.nodes += 1;
        let resolved = self.resolve(schema);
        let kind = type_of(resolved);
        let mut simple = json!({"type": kind});
        if let Some(description) =
            schema["description"].as_str().or(resolved["description"].as_str())
        {
            simple["description"] = description.into();
        }
        let has_room = depth < MAX_DEPTH && self.nodes < MAX_NODES;
        match kind {
            "object" if has_room => self.add_properties(resolved, &mut simple, depth),
            "array" if has_room => {
                // A tuple is described by its first item.
                let items = resolved.get("prefixItems").unwrap_or(&resolved["items"]);
                simple["items"] = self.simplify(items.get(0).unwrap_or(items), depth + 1);
            }
            "array" => simple["items"] = json!({"type": "object"}),
            "string" => {
                let choices = resolved["enum"].as_array().into_iter().flatten();
                let choices = choices.chain(resolved.get("const")).filter_map(Value::as_str);
                let choices: Vec<&str> = choices.filter(|choice| !choice.is_empty()).collect();
                // One branch of a union does not have all the choices.
                if !choices.is_empty() && !is_union(self.follow(schema)) {
                    simple["enum"] = choices.into();
                }
            }
            _ => {}
        }
        simple
    }

    /// An optional property with an illegal name is left out. A required one has to stay.
    fn add_properties(&mut self, schema: &'a Value, simple: &mut Value, depth: usize) {
        let required = schema["required"].as_array().into_iter().flatten();
        let mut required: Vec<&str> = required.filter_map(Value::as_str).collect();
        let mut properties = Map::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if is_legal_name(name) || required.contains(&name.as_str()) {
                properties.insert(name.clone(), self.simplify(property, depth + 1));
            }
        }
        required.retain(|name| properties.contains_key(*name));
        if !required.is_empty() {
            simple["required"] = required.into();
        }
        simple["properties"] = properties.into();
    }

    /// Follows references, and takes the first branch of a union that is not `null`.
    fn resolve(&self, mut schema: &'a Value) -> &'a Value {
        for _ in 0..MAX_DEPTH {
            schema = self.follow(schema);
            let branch = branches(schema).find(|branch| branch["type"] != "null");
            match branch {
                Some(branch) if schema.get("properties").is_none() => schema = branch,
                _ => break,
            }
        }
        schema
    }

    fn follow(&self, schema: &'a Value) -> &'a Value {
        schema["$ref"].as_str().and_then(|target| resolve(self.root, target)).unwrap_or(schema)
    }
}

fn branches(schema: &Value) -> impl Iterator<Item = &Value> {
    UNIONS.into_iter().filter_map(|key| schema[key].as_array()).flatten()
}

fn is_union(schema: &Value) -> bool {
    branches(schema).filter(|branch| branch["type"] != "null").count() > 1
}

/// The one type that a schema is given. Where it allows any, that is a string.
fn type_of(schema: &Value) -> &str {
    let listed = schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
    if let Some(kind) = listed.filter_map(Value::as_str).find(|kind| *kind != "null") {
        return kind;
    }
    match schema.get("const").unwrap_or(&schema["enum"][0]) {
        _ if schema.get("properties").is_some() => "object",
        _ if schema.get("items").is_some() => "array",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        _ => "string",
    }
}
