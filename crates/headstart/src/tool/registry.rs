//! An agent's tools by name, checked and ready to validate input.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use headstart_model::internal::schema::UNIONS;
use serde_json::value::RawValue;

use super::{DynTool, Parsed, convert::convert, dynamic::Parts};
use crate::{
    error::{Error, ErrorKind},
    json::{Json, Schema},
    message::ToolSpec,
    util::clip,
};

/// A tool that has been checked.
pub(crate) struct Registered {
    pub(crate) parts: Parts,
    schema: OnceLock<Result<Schema, String>>,
}

impl Registered {
    fn new(tool: &DynTool) -> Result<Self, Error> {
        let name = tool.spec().name();
        let bad = |why: String| Error::new(ErrorKind::Config, format!("tool {name:?}: {why}"));
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(legal) {
            return Err(bad("a name has 1 to 64 ASCII letters, digits, `_` and `-`".into()));
        }
        let root: HashMap<String, &RawValue> = tool.spec().schema().decode().unwrap_or_default();
        let is_union = UNIONS.iter().any(|&key| root.contains_key(key));
        if root.get("type").is_none_or(|kind| kind.get() != r#""object""#) || is_union {
            return Err(bad(
                "its input must be one object, such as a struct with named fields".into()
            ));
        }
        Ok(Self { parts: tool.parts.clone(), schema: OnceLock::new() })
    }

    /// The schema, which is compiled on first use, since most tools of a large set are never called.
    fn schema(&self) -> Result<&Schema, Error> {
        let spec = &self.parts.spec;
        let compiled = self.schema.get_or_init(|| {
            Schema::compile(&spec.schema().decode().map_err(|error| error.to_string())?)
        });
        compiled.as_ref().map_err(|why| {
            let message = format!("tool {:?}: its schema is not valid: {why}", spec.name());
            Error::new(ErrorKind::Config, message)
        })
    }

    /// Validates the model's input. If it is not valid, it is first replaced by its converted form.
    pub(crate) fn convert_and_validate(&self, input: &mut Json) -> Result<Parsed, String> {
        let validated = self.validate(input);
        if validated.is_err()
            && let Ok(schema) = self.parts.spec.schema().decode()
            && let Some(converted) = convert(input, &schema)
        {
            *input = converted;
            return self.validate(input);
        }
        validated
    }

    /// Checks input against the schema and decodes it. An error is for the model to read.
    pub(crate) fn validate(&self, input: &Json) -> Result<Parsed, String> {
        let mismatch = |why: &str| format!("The input is not valid: {}.", clip(why, 2000));
        let schema = self.schema().map_err(|error| {
            tracing::warn!(%error, "a tool cannot be called");
            format!("No call to this tool can run. {}", clip(&error.to_string(), 2000))
        })?;
        schema.check(input.as_str()).map_err(|why| mismatch(&why))?;
        self.parts.tool.parse(input).map_err(|error| mismatch(&error.to_string()))
    }
}

/// The tools of one round, in the order that they were added.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    by_name: HashMap<String, Arc<Registered>>,
    order: Vec<Arc<Registered>>,
    any_reads_ahead: bool,
    /// What the toolsets say, each with the prefix of the tools that it is about.
    instructions: Vec<(String, Arc<str>)>,
    catalogue: OnceLock<Arc<[ToolSpec]>>,
    up_front: OnceLock<Arc<[ToolSpec]>>,
}

impl Registry {
    /// Checks a tool's name and the root of its schema, and adds it.
    pub(super) fn add(&mut self, tool: &DynTool) -> Result<(), Error> {
        let tool = Registered::new(tool)?;
        let name = tool.parts.spec.name();
        if self.by_name.contains_key(name) {
            return Err(Error::new(ErrorKind::Config, format!("two tools are named {name:?}")));
        }
        self.insert(Arc::new(tool));
        Ok(())
    }

    /// Compiles every schema, to find one that is not valid.
    pub(super) fn check_schemas(&self) -> Result<(), Error> {
        self.order.iter().try_for_each(|tool| tool.schema().map(drop))
    }

    /// Adds instructions, if there is a tool whose name begins with `prefix`.
    pub(super) fn instruct(&mut self, prefix: &str, instructions: Arc<str>) {
        if self.iter().any(|tool| tool.spec.name().starts_with(prefix)) {
            self.instructions.push((prefix.to_owned(), instructions));
        }
    }

    /// `system`, followed by the instructions for these tools.
    pub(crate) fn with_instructions(&self, system: Option<Arc<str>>) -> Option<Arc<str>> {
        if self.instructions.is_empty() {
            return system;
        }
        let instructions = self.instructions.iter().map(|(_, text)| &**text);
        let parts: Vec<&str> = system.as_deref().into_iter().chain(instructions).collect();
        Some(parts.join("\n\n").into())
    }

    fn insert(&mut self, tool: Arc<Registered>) {
        self.by_name.insert(tool.parts.spec.name().to_owned(), tool.clone());
        self.any_reads_ahead |= tool.parts.read_ahead.is_some();
        self.order.push(tool);
        // A clone of a registry that has been in use brings its lists along.
        self.catalogue.take();
        self.up_front.take();
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Registered>> {
        self.by_name.get(name)
    }

    pub(crate) fn any_reads_ahead(&self) -> bool {
        self.any_reads_ahead
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Parts> {
        self.order.iter().map(|tool| &tool.parts)
    }

    pub(crate) fn catalogue(&self) -> &Arc<[ToolSpec]> {
        self.catalogue.get_or_init(|| self.iter().map(|tool| tool.spec.clone()).collect())
    }

    /// What a request lists: the tools that are not deferred, or all if the provider searches
    /// them itself, and then those that a local search has `loaded`.
    pub(crate) fn offer(&self, provider_searches: bool, loaded: &[String]) -> Arc<[ToolSpec]> {
        let base = if provider_searches {
            self.catalogue()
        } else {
            self.up_front.get_or_init(|| {
                self.catalogue().iter().filter(|spec| !spec.is_deferred()).cloned().collect()
            })
        };
        if loaded.is_empty() {
            return base.clone();
        }
        let is_loaded =
            |spec: &ToolSpec| spec.is_deferred() && loaded.iter().any(|name| name == spec.name());
        let found = loaded.iter().filter_map(|name| Some(&self.get(name)?.parts.spec));
        let found = found.filter(|spec| spec.is_deferred()).map(ToolSpec::loaded);
        base.iter().filter(|spec| !is_loaded(spec)).cloned().chain(found).collect()
    }

    /// The tools whose names pass `keep`.
    pub(crate) fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut filtered = Self::default();
        for tool in self.order.iter().filter(|tool| keep(tool.parts.spec.name())) {
            filtered.insert(tool.clone());
        }
        for (prefix, instructions) in &self.instructions {
            filtered.instruct(prefix, instructions.clone());
        }
        filtered
    }
}
