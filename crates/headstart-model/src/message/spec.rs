//! A tool as the model sees it.

use std::{convert::Infallible, sync::Arc};

use super::Vendor;
use crate::{json::Json, memo::Memo};

/// A tool's name, description and input schema. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolSpec(Arc<Inner>);

#[derive(Clone, Debug, PartialEq)]
struct Inner {
    name: String,
    description: String,
    schema: Json,
    strict: bool,
    deferred: bool,
    vendor: Option<Vendor>,
    memo: Memo,
}

impl ToolSpec {
    /// A tool whose input is described by a JSON Schema, which must describe an object.
    ///
    /// A name has 1 to 64 ASCII letters, digits, `_` and `-`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: impl Into<Json>,
    ) -> Self {
        Self(Arc::new(Inner {
            name: name.into(),
            description: description.into(),
            schema: schema.into(),
            strict: false,
            deferred: false,
            vendor: None,
            memo: Memo::default(),
        }))
    }

    /// A tool whose schema is derived from its input type.
    pub fn of<I: schemars::JsonSchema>(
        name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        Self::new(name, description, Json::schema_of::<I>())
    }

    /// Renames the tool.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        self.edit(|spec| spec.name = name.into())
    }

    /// Replaces the schema.
    #[must_use]
    pub fn with_schema(self, schema: impl Into<Json>) -> Self {
        self.edit(|spec| spec.schema = schema.into())
    }

    /// Sets whether the provider is asked to hold the model to the schema.
    #[must_use]
    pub fn with_strict(self, strict: bool) -> Self {
        self.edit(|spec| spec.strict = strict)
    }

    /// Sets whether the tool stays out of the prompt until a search finds it.
    #[must_use]
    pub fn with_deferred(self, deferred: bool) -> Self {
        self.edit(|spec| spec.deferred = deferred)
    }

    /// Declares the tool as a type that one provider defines. That wire sends the vendor's object,
    /// plus the name, in place of the description and schema; other wires use those as usual.
    #[must_use]
    pub fn with_vendor(self, vendor: Vendor) -> Self {
        self.edit(|spec| spec.vendor = Some(vendor))
    }

    /// Adds an example of input to the description.
    #[must_use]
    pub fn with_example(self, input: impl Into<Json>) -> Self {
        self.with_line("Example input", input.into().as_str())
    }

    /// Adds what the tool cannot do to the description.
    #[must_use]
    pub fn with_limits(self, limits: &str) -> Self {
        self.with_line("Limits", limits)
    }

    /// Adds the form of the tool's output to the description.
    #[must_use]
    pub fn with_output_format(self, format: &str) -> Self {
        self.with_line("Output", format)
    }

    /// Adds what a call costs, in time or money, to the description.
    #[must_use]
    pub fn with_cost_hint(self, cost: &str) -> Self {
        self.with_line("Cost", cost)
    }

    /// The name that the model calls.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The description, with any examples, limits, output format and cost hint.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of the input.
    pub fn schema(&self) -> &Json {
        &self.0.schema
    }

    /// Whether the provider is asked to hold the model to the schema.
    pub fn is_strict(&self) -> bool {
        self.0.strict
    }

    /// Whether the tool stays out of the prompt until a search finds it.
    pub fn is_deferred(&self) -> bool {
        self.0.deferred
    }

    /// The provider-defined type that the tool is declared as.
    pub fn vendor(&self) -> Option<&Vendor> {
        self.0.vendor.as_ref()
    }

    #[doc(hidden)]
    pub fn memo(&self) -> &Memo {
        &self.0.memo
    }

    /// The spec of a deferred tool once it has been found, made once so that it is encoded once.
    #[doc(hidden)]
    pub fn loaded(&self) -> Self {
        let derive = || Ok::<_, Infallible>(self.clone().with_deferred(false));
        let Ok(loaded) = self.memo().get_or_try(derive);
        loaded.clone()
    }

    fn with_line(self, label: &str, text: &str) -> Self {
        self.edit(|spec| spec.description.extend(["\n", label, ": ", text]))
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        let inner = Arc::make_mut(&mut self.0);
        inner.memo = Memo::default();
        change(inner);
        self
    }
}
