//! The one object that a root of unions and references comes to.

use headstart_model::internal::schema::resolve;
use serde_json::{Value, json};

use super::Object;

/// The fields of an object.
pub(super) struct Shape {
    pub(super) properties: Object,
    pub(super) required: Vec<Value>,
}

impl Shape {
    /// `None` if no object can match `schema`.
    pub(super) fn of(
        schema: &Value,
        root: &Value,
        parts: &mut usize,
    ) -> Result<Option<Self>, &'static str> {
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
