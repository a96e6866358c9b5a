//! Checks JSON against a schema.
//!
//! The validator decides quickly whether a value is valid. Asked why not, it lists every fault in
//! every branch of every union, and with references that list doubles at each level of the value.
//! So only a small value of a schema without references gets the list. Any other gets its first
//! fault, from a copy of the schema whose unions fail as a whole.

use std::sync::OnceLock;

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Map, Value};

use crate::error::BoxError;

/// How many mismatches one message names.
///
/// A model reads at most 2 kB of the message.
const MAX_FAULTS: usize = 5;
/// The largest value for which more than the first mismatch is looked for.
const MAX_LISTED_BYTES: usize = 4096;

/// A compiled JSON Schema.
pub(crate) struct Schema {
    validator: Validator,
    text: String,
    has_references: bool,
    /// Compiled on first use. `None` if the copy does not compile.
    with_opaque_unions: OnceLock<Option<Box<Validator>>>,
}

impl Schema {
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        let (validator, text) = (compile(schema)?, schema.to_string());
        let has_references =
            ["$ref", "$dynamicRef", "$recursiveRef"].iter().any(|it| text.contains(it));
        Ok(Self { validator, text, has_references, with_opaque_unions: OnceLock::new() })
    }

    /// Says where `text` departs from the schema, without quoting its values.
    pub(crate) fn check(&self, text: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if self.validator.is_valid(&value) {
            return Ok(());
        }
        if !self.has_references && text.len() <= MAX_LISTED_BYTES {
            let faults = self.validator.iter_errors(&value).take(MAX_FAULTS);
            return Err(faults.map(|fault| describe(&fault)).collect::<Vec<_>>().join("; "));
        }
        Err(self.first_fault(&value).unwrap_or_else(|| "it does not match the schema".into()))
    }

    fn first_fault(&self, value: &Value) -> Option<String> {
        let validator = self.with_opaque_unions.get_or_init(|| {
            let mut schema = serde_json::from_str(&self.text).ok()?;
            make_unions_opaque(&mut schema);
            compile(&schema).ok().map(Box::new)
        });
        validator.as_ref()?.validate(value).err().map(|fault| describe(&fault))
    }
}

fn compile(schema: &Value) -> Result<Validator, String> {
    jsonschema::options()
        .with_retriever(NoFetching)
        .build(schema)
        .map_err(|error| error.to_string())
}

fn describe(fault: &ValidationError<'_>) -> String {
    let is_union = matches!(fault.kind(), ValidationErrorKind::FalseSchema)
        && fault.schema_path().as_str().ends_with("/else");
    let what = if is_union {
        "the value does not fit the alternatives that the schema lists".to_owned()
    } else {
        fault.masked().to_string()
    };
    match fault.instance_path().as_str() {
        "" => what,
        path => format!("at {path}, {what}"),
    }
}

/// Turns each union into `"if": union, "else": false`, of which only the verdict is reported. It
/// looks in every object, since a reference can lead anywhere.
fn make_unions_opaque(schema: &mut Value) {
    let keywords = match schema {
        Value::Array(items) => return items.iter_mut().for_each(make_unions_opaque),
        Value::Object(keywords) => keywords,
        _ => return,
    };
    keywords.values_mut().for_each(make_unions_opaque);
    let mut unions = Map::new();
    for keyword in ["anyOf", "oneOf"] {
        if let Some(Value::String(target)) = keywords.get_mut("$ref") {
            *target = target.replace(&format!("/{keyword}/"), &format!("/if/{keyword}/"));
        }
        if keywords.get(keyword).is_some_and(Value::is_array) {
            unions.extend(keywords.remove_entry(keyword));
        }
    }
    if !unions.is_empty() {
        keywords.remove("then");
        keywords.insert("if".into(), unions.into());
        keywords.insert("else".into(), false.into());
    }
}

/// Refuses every `$ref` to another document, even if the host enables jsonschema's resolvers.
struct NoFetching;

impl jsonschema::Retrieve for NoFetching {
    fn retrieve(&self, _: &jsonschema::Uri<String>) -> Result<Value, BoxError> {
        Err("a `$ref` to another document is never fetched".into())
    }
}
