//! The structure of a JSON Schema: where its subschemas are, and where its references lead.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::Json;

const MAX_DEPTH: usize = 64;

/// The keywords that join several schemas into one.
pub const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// A schema's keywords, in their order: a model writes fields in the order of the schema.
pub type Keywords = IndexMap<String, Json>;

/// The part of `root` that a `$ref` leads to. Other documents are never fetched.
pub fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

/// Rewrites a schema and all those inside it, from the outside in.
///
/// `change` gets each schema with its depth, and returns the keywords to put in its place, or
/// `None` to leave it and all that is inside it. References are not followed.
///
/// # Errors
///
/// The first error of `change`, or that the schema nests too deep.
pub fn rewrite(
    schema: &Json,
    mut change: impl FnMut(&Json, usize) -> Result<Option<Keywords>, String>,
) -> Result<Json, String> {
    rewrite_at(schema, 0, &mut change)
}

fn rewrite_at(
    schema: &Json,
    depth: usize,
    change: &mut impl FnMut(&Json, usize) -> Result<Option<Keywords>, String>,
) -> Result<Json, String> {
    check_depth(depth)?;
    let Some(mut keywords) = change(schema, depth)? else { return Ok(schema.clone()) };
    let mut inner = |schema: &Json| rewrite_at(schema, depth + 1, change);
    for (keyword, value) in &mut keywords {
        *value = match subschemas(keyword, value.as_str().chars().next()) {
            Some(Subschemas::Named) => {
                let mut named: Keywords = value.decode().map_err(|error| error.to_string())?;
                for schema in named.values_mut() {
                    *schema = inner(schema)?;
                }
                encode(&named)?
            }
            Some(Subschemas::List) => {
                let list: Vec<Json> = value.decode().map_err(|error| error.to_string())?;
                encode(&list.iter().map(&mut inner).collect::<Result<Vec<_>, _>>()?)?
            }
            Some(Subschemas::One) => inner(value)?,
            None => continue,
        };
    }
    encode(&keywords)
}

/// Like [`rewrite`], but in place, for a schema whose order of keywords does not matter.
///
/// # Errors
///
/// The first error of `change`, or that the schema nests too deep.
pub fn visit_mut(
    schema: &mut Value,
    mut change: impl FnMut(&mut Value) -> Result<(), String>,
) -> Result<(), String> {
    let mut unvisited = vec![(schema, 0)];
    while let Some((schema, depth)) = unvisited.pop() {
        check_depth(depth)?;
        change(schema)?;
        let below = |schema| (schema, depth + 1);
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            let opening = value.is_object().then_some('{').or(value.is_array().then_some('['));
            match (subschemas(keyword, opening), value) {
                (Some(Subschemas::Named), Value::Object(named)) => {
                    unvisited.extend(named.values_mut().map(below));
                }
                (Some(Subschemas::List), Value::Array(list)) => {
                    unvisited.extend(list.iter_mut().map(below));
                }
                (Some(Subschemas::One), schema) => unvisited.push(below(schema)),
                _ => {}
            }
        }
    }
    Ok(())
}

/// How a keyword's value holds schemas.
enum Subschemas {
    Named,
    List,
    One,
}

/// `opening` is the first character of the keyword's value.
fn subschemas(keyword: &str, opening: Option<char>) -> Option<Subschemas> {
    match (keyword, opening) {
        (
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
            Some('{'),
        ) => Some(Subschemas::Named),
        ("items" | "prefixItems" | "allOf" | "anyOf" | "oneOf", Some('[')) => {
            Some(Subschemas::List)
        }
        // With `true` or `false`, these four are plain switches.
        (
            "additionalProperties"
            | "unevaluatedProperties"
            | "additionalItems"
            | "unevaluatedItems",
            Some('{'),
        )
        | ("items" | "contains" | "propertyNames" | "not" | "if" | "then" | "else", _) => {
            Some(Subschemas::One)
        }
        _ => None,
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
    }
    Ok(())
}

fn encode(value: &impl Serialize) -> Result<Json, String> {
    Json::encode(value).map_err(|error| error.to_string())
}
