//! JSON that keeps its bytes.

mod members;
mod scanner;
pub(crate) mod schema;

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub use self::{
    members::Members,
    scanner::{Scan, Scanner},
};
use crate::error::{Error, ErrorKind};

/// One valid JSON value, kept as text and cheap to clone.
///
/// Key order and the digits of numbers survive, which prompt caches and signed thinking depend on.
/// Only line breaks between tokens change: they become spaces, so a value always fits on one line.
/// Two values are equal when their text is.
///
/// ```
/// use headstart::Json;
///
/// let json: Json = r#"{"z":12345678901234567890,"a":1}"#.parse()?;
/// assert_eq!(json.as_str(), r#"{"z":12345678901234567890,"a":1}"#);
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// Serializes a value.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Json`] if the value cannot be written as JSON, as with a map whose keys are lists.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        serde_json::value::to_raw_value(value).and_then(Self::on_one_line).map_err(invalid)
    }

    /// Deserializes the value.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Json`] if the value does not have the shape of `T`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_str(self.as_str()).map_err(invalid)
    }

    /// The value's text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The JSON Schema of a type, inlined where it is not recursive.
    #[doc(hidden)]
    pub fn schema_of<T: schemars::JsonSchema>() -> Self {
        let settings = schemars::generate::SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        // Some servers reject an object schema that has no `properties`.
        if schema.get("type").is_some_and(|kind| kind == "object") {
            schema.ensure_object().entry("properties").or_insert(serde_json::json!({}));
        }
        schema.to_value().into()
    }

    #[doc(hidden)]
    pub fn empty_object() -> Self {
        serde_json::Value::Object(serde_json::Map::new()).into()
    }

    fn on_one_line(mut raw: Box<RawValue>) -> serde_json::Result<Self> {
        if memchr::memchr2(b'\n', b'\r', raw.get().as_bytes()).is_some() {
            raw = RawValue::from_string(raw.get().replace(['\n', '\r'], " "))?;
        }
        Ok(Self(raw.into()))
    }
}

fn invalid(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Json, error.to_string())
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).and_then(Self::on_one_line).map_err(invalid)
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::encode(&value).expect("a `Value` always serializes")
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::on_one_line(Box::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
