//! Converts arguments as models write them into what a tool's schema asks for.
//!
//! A value changes only if the schema refuses it as it is and it has exactly one other reading.
//! Everything else keeps its text, so long numbers keep their digits.
//!
//! These stay errors: `"1,500"` for a number, `"a, b"` or `""` for an array, and `null` for a field
//! that is only marked `nullable`, where it may mean "clear this". An object that fits several
//! branches of a union is not converted.

use headstart_model::internal::schema::resolve;
use serde_json::{Value, value::RawValue};

use crate::json::{Json, Members};

/// How deep into an input values are converted.
const MAX_DEPTH: usize = 32;

/// How many references and branches one value's schema may have, which also ends a cycle.
const MAX_BRANCHES: usize = 64;

/// The fields in which models explain a call. Other unknown fields, such as `cwd` or `dry_run`, may
/// be meant to change what the call does, so they stay errors.
const COMMENTARY: [&str; 12] = [
    "comment",
    "description",
    "explanation",
    "intent",
    "justification",
    "note",
    "purpose",
    "rationale",
    "reason",
    "reasoning",
    "thought",
    "why",
];

/// Parts of the names of fields that take prose, which commentary may have been meant for.
const PROSE: [&str; 6] = ["body", "content", "desc", "detail", "message", "summary"];

/// The converted input, or `None` if nothing in it can be converted. It may still be invalid.
pub(super) fn convert(input: &Json, schema: &Value) -> Option<Json> {
    Converter { root: schema }.object(input.as_str(), schema, 0)?.parse().ok()
}

/// The type of a JSON value.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Boolean,
    Integer,
    /// A number that is written with a point or an exponent.
    Decimal,
    String,
    Array,
    Object,
}

impl Kind {
    fn of(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::String,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ if json.contains(['.', 'e', 'E']) => Self::Decimal,
            _ => Self::Integer,
        }
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Decimal,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    /// Whether a schema that is no union lets a value be of this kind.
    fn fits(self, schema: &Value) -> bool {
        // OpenAPI's way to allow `null`, which often means "clear this" and so must not be dropped.
        if self == Self::Null && schema["nullable"] == true {
            return true;
        }
        let names: &[&str] = match self {
            Self::Null => &["null"],
            Self::Boolean => &["boolean"],
            Self::Integer => &["integer", "number"],
            Self::Decimal => &["number"],
            Self::String => &["string"],
            Self::Array => &["array"],
            Self::Object => &["object"],
        };
        let is_named = |name: &Value| names.iter().any(|known| name == known);
        let is_same_kind = |value: &Value| Self::of_value(value) == self;
        match (&schema["type"], &schema["enum"], schema.get("const")) {
            (Value::Array(types), _, _) => types.iter().any(is_named),
            (name @ Value::String(_), _, _) => is_named(name),
            (_, Value::Array(values), _) => values.iter().any(is_same_kind),
            (_, _, Some(value)) => is_same_kind(value),
            _ => true,
        }
    }

    fn fits_any(self, branches: &[&Value]) -> bool {
        branches.iter().any(|branch| self.fits(branch))
    }
}

/// Its methods take one value's JSON, and return its new JSON, or `None` to leave it as it is.
struct Converter<'a> {
    /// The whole schema, where references lead.
    root: &'a Value,
}

impl<'a> Converter<'a> {
    fn value(&self, json: &str, schema: &'a Value, depth: usize) -> Option<String> {
        if depth > MAX_DEPTH {
            return None;
        }
        let (kind, branches) = (Kind::of(json), self.branches(schema)?);
        let fitting: Vec<_> = branches.iter().filter(|branch| kind.fits(branch)).collect();
        match (kind, fitting.as_slice()) {
            (Kind::Object, [only]) => self.object(json, only, depth),
            (Kind::Array, [only]) => self.array(json, only, depth),
            (Kind::String, []) => {
                let inner = json_inside(json)?;
                let inner = self.value(&inner, schema, depth + 1).unwrap_or(inner);
                Kind::of(&inner).fits_any(&branches).then_some(inner)
            }
            (Kind::Decimal, []) if Kind::Integer.fits_any(&branches) => {
                let (whole, fraction) = json.split_once('.')?;
                fraction.bytes().all(|digit| digit == b'0').then(|| whole.to_owned())
            }
            (Kind::Integer | Kind::Decimal, []) if Kind::String.fits_any(&branches) => {
                Some(format!("\"{json}\""))
            }
            _ => None,
        }
    }

    fn array(&self, json: &str, schema: &'a Value, depth: usize) -> Option<String> {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let (mut converted, mut has_changed) = (Vec::new(), false);
        for (index, item) in items.into_iter().enumerate() {
            // A tuple has a schema for each place, under either of two keywords.
            let of_place = schema["prefixItems"].get(index).or(schema["items"].get(index));
            let new = self.value(item.get(), of_place.unwrap_or(&schema["items"]), depth + 1);
            has_changed |= new.is_some();
            converted.push(new.unwrap_or_else(|| item.get().to_owned()));
        }
        has_changed.then(|| format!("[{}]", converted.join(",")))
    }

    fn object(&self, json: &str, schema: &'a Value, depth: usize) -> Option<String> {
        let members: Members<'_> = serde_json::from_str(json).ok()?;
        let given: Vec<&str> = members.0.iter().map(|(name, _)| name.as_str()).collect();
        let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
        // With patterns, it is not plain which schema an unlisted field has.
        let others = match schema.get("patternProperties") {
            Some(_) => &Value::Null,
            None => &schema["additionalProperties"],
        };
        let may_drop_commentary = others == false && !lacks_prose(schema, &given);

        let (mut converted, mut has_changed) = (Vec::new(), false);
        for (name, value) in &members.0 {
            let (value, listed) = (value.get(), schema["properties"].get(name));
            let new = self.value(value, listed.unwrap_or(others), depth + 1);
            let is_dropped = match listed {
                Some(field) => {
                    let is_required = required.iter().any(|required| required == name);
                    new.is_none() && !is_required && self.means_unset(value, field)
                }
                None if Kind::of(value) == Kind::Null => others == false,
                None => may_drop_commentary && is_commentary(name, value),
            };
            has_changed |= is_dropped || new.is_some();
            if !is_dropped {
                let name = Value::from(name.as_str());
                converted.push(format!("{name}:{}", new.as_deref().unwrap_or(value)));
            }
        }
        has_changed.then(|| format!("{{{}}}", converted.join(",")))
    }

    /// Whether `json` is a placeholder for no value, which the field's schema does not allow.
    fn means_unset(&self, json: &str, schema: &'a Value) -> bool {
        let readings: &[Kind] = match json {
            "null" => &[Kind::Null],
            r#""null""# => &[Kind::String],
            // It could also be an empty list, and no list at all often means "all" or "unchanged".
            r#""""# => &[Kind::String, Kind::Array],
            _ => return false,
        };
        let Some(branches) = self.branches(schema) else { return false };
        !readings.iter().any(|kind| kind.fits_any(&branches))
    }

    /// The alternatives that a schema offers, with its references and unions followed.
    fn branches(&self, schema: &'a Value) -> Option<Vec<&'a Value>> {
        let (mut open, mut branches) = (vec![schema], Vec::new());
        for _ in 0..MAX_BRANCHES {
            let Some(schema) = open.pop() else { return Some(branches) };
            let union = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
            // Some generators wrap a reference in `allOf`, to put a description beside it.
            let wrapped = schema["allOf"].as_array().filter(|parts| parts.len() == 1);
            if schema.get("type").is_some() {
                branches.push(schema);
            } else if let Some(target) = schema["$ref"].as_str() {
                open.push(resolve(self.root, target)?);
            } else if let Some(parts) = union.or(wrapped) {
                open.extend(parts);
            } else {
                branches.push(schema);
            }
        }
        None
    }
}

/// The whole JSON value that a JSON string holds, or Python's `True` or `False`.
fn json_inside(json: &str) -> Option<String> {
    let text: String = serde_json::from_str(json).ok()?;
    if matches!(text.as_str(), "True" | "False") {
        return Some(text.to_lowercase());
    }
    serde_json::from_str::<&RawValue>(&text).ok().map(|inner| inner.get().to_owned())
}

fn is_commentary(name: &str, json: &str) -> bool {
    Kind::of(json) == Kind::String && COMMENTARY.iter().any(|word| name.eq_ignore_ascii_case(word))
}

/// Whether the schema has a field for prose that is not among the `given` ones. An unknown
/// `description` is then likely to be a `body` or a `task_description` under the wrong name.
fn lacks_prose(schema: &Value, given: &[&str]) -> bool {
    let Some(fields) = schema["properties"].as_object() else { return false };
    fields.keys().filter(|name| !given.contains(&name.as_str())).any(|name| {
        let name = name.to_lowercase();
        // `text` counts only alone, since `old_text` and `context` take no prose.
        name == "text" || PROSE.iter().chain(&COMMENTARY).any(|word| name.contains(word))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Converts `{"x": value}`, where `x` is optional and has this schema.
    fn field(schema: Value, value: &str) -> Option<String> {
        let point = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
        let root = json!({"properties": {"x": schema}, "$defs": {"Point": point}});
        let input = format!(r#"{{"x":{value}}}"#).parse().unwrap();
        convert(&input, &root).map(|json| json.to_string())
    }

    fn of(kind: &str) -> Value {
        json!({"type": kind})
    }

    #[test]
    fn a_value_with_one_reading_is_converted() {
        let numbers = json!({"type": "array", "items": of("integer")});
        let point = json!({"$ref": "#/$defs/Point"});
        for (schema, written, meant) in [
            (of("integer"), r#""4""#, "4"),
            (of("integer"), r#"" -4.0 ""#, "-4"),
            (of("integer"), "4.00", "4"),
            (of("integer"), r#""123456789012345678901234""#, "123456789012345678901234"),
            (json!({"type": ["number", "null"]}), r#""1.50""#, "1.50"),
            (json!({"type": ["number", "null"]}), r#""null""#, "null"),
            (json!({"enum": [1, 2]}), r#""2""#, "2"),
            (of("boolean"), r#""true""#, "true"),
            (of("boolean"), r#""False""#, "false"),
            (of("string"), "3.10", r#""3.10""#),
            (numbers.clone(), r#""[1, \"2\"]""#, "[1,2]"),
            (json!({"prefixItems": [of("string"), of("integer")]}), r#"["1","1"]"#, r#"["1",1]"#),
            (json!({"anyOf": [point, of("null")]}), r#""{\"n\":\"1\"}""#, r#"{"n":1}"#),
            (json!({"allOf": [point]}), r#"{"z":1e0,"n":"1"}"#, r#"{"z":1e0,"n":1}"#),
            (json!({"additionalProperties": numbers}), r#"{"a":["1"]}"#, r#"{"a":[1]}"#),
        ] {
            assert_eq!(field(schema, written), Some(format!(r#"{{"x":{meant}}}"#)), "{written}");
        }
    }

    #[test]
    fn a_value_that_fits_or_is_in_doubt_is_left_alone() {
        for (schema, written) in [
            (of("string"), r#""4""#),
            (of("string"), r#""""#),
            (of("string"), r#""null""#),
            (of("string"), "true"),
            (of("string"), r#"{"a":1}"#),
            (json!({"type": ["string", "array"]}), r#""[1]""#),
            (json!({"type": ["integer", "null"]}), "null"),
            (json!({"type": "string", "nullable": true}), "null"),
            (of("array"), r#""""#),
            (json!({}), r#""4""#),
            (of("integer"), "4.5"),
            (of("integer"), "4.0e-1"),
            (of("integer"), r#""007""#),
            (of("integer"), r#""4 lines""#),
            (of("number"), r#""1,500""#),
            (of("boolean"), "1"),
            (of("boolean"), r#""yes""#),
            (of("array"), r#""a, b""#),
            (of("array"), r#""[1, 2""#),
            (of("array"), r#""[1] [2]""#),
            (json!({"$ref": "#/properties/x"}), r#""4""#),
        ] {
            assert_eq!(field(schema, written), None, "{written}");
        }
    }

    #[test]
    fn a_placeholder_is_dropped_only_from_an_optional_field() {
        for written in ["null", r#""""#, r#""null""#] {
            assert_eq!(field(of("integer"), written).as_deref(), Some("{}"));
        }
        let schema = json!({"properties": {"x": of("integer")}, "required": ["x"]});
        assert_eq!(convert(&json!({"x": null}).into(), &schema), None);
    }

    #[test]
    fn an_unknown_field_is_dropped_only_if_it_cannot_matter() {
        for (known, extra, is_dropped) in [
            ("context", json!({"description": "Look"}), true),
            ("old_text", json!({"explanation": "Shorter"}), true),
            ("text", json!({"comment": "Looks good"}), false),
            ("limit", json!({"Reason": "To see"}), true),
            ("limit", json!({"cwd": null}), true),
            ("limit", json!({"cwd": "src"}), false),
            ("limit", json!({"dry_run": true}), false),
            ("limit", json!({"limt": 2}), false),
            ("limit", json!({"comment": true}), false),
            ("notes", json!({"note": "Fragile"}), false),
            ("issue_body", json!({"description": "It fails"}), false),
        ] {
            let schema = json!({"properties": {known: {}}, "additionalProperties": false});
            let expected = is_dropped.then(|| json!({}).into());
            assert_eq!(convert(&extra.clone().into(), &schema), expected, "{extra}");
        }
    }

    #[test]
    fn the_depth_is_bounded() {
        let nested = format!(r#"{}"1"{}"#, "[".repeat(10_000), "]".repeat(10_000));
        let schema = json!({"type": ["array", "integer"], "items": {"$ref": "#/properties/x"}});
        assert_eq!(field(schema, &nested), None);
    }
}
