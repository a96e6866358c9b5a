//! Checks JSON against a schema.

use serde_json::Value;

use crate::error::BoxError;

/// How many mismatches one message names.
const MAX_FAULTS: usize = 5;

/// A compiled JSON Schema.
pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        let compiled = jsonschema::options().with_retriever(NoFetching).build(schema);
        compiled.map(Self).map_err(|error| error.to_string())
    }

    /// Says where `text` departs from the schema, without quoting its values.
    pub(crate) fn check(&self, text: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if self.0.is_valid(&value) {
            return Ok(());
        }
        let faults = self.0.iter_errors(&value).take(MAX_FAULTS).map(|fault| {
            match fault.instance_path().to_string() {
                path if path.is_empty() => fault.masked().to_string(),
                path => format!("at {path}, {}", fault.masked()),
            }
        });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

/// Refuses every `$ref` to another document, even if the host enables jsonschema's resolvers.
struct NoFetching;

impl jsonschema::Retrieve for NoFetching {
    fn retrieve(&self, _: &jsonschema::Uri<String>) -> Result<Value, BoxError> {
        Err("a `$ref` to another document is never fetched".into())
    }
}
