//! Closures as tools.

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{DynTool, Tool, ToolContext, ToolError, ToolOutput};
use crate::{json::Json, message::ToolSpec};

/// A tool from a closure. The type of its input gives the schema, with doc comments as
/// descriptions.
///
/// Until you declare its effects on the [`DynTool`], its calls run one at a time.
#[must_use]
pub fn tool_fn<I, F, Fut, O>(
    name: impl Into<String>,
    description: impl Into<String>,
    call: F,
) -> DynTool<I>
where
    I: JsonSchema + DeserializeOwned + Send + Sync + 'static,
    F: Fn(I, ToolContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, ToolError>> + Send,
    O: Into<ToolOutput>,
{
    DynTool::new(Function { spec: ToolSpec::of::<I>(name, description), call, input: PhantomData })
}

/// A tool from a JSON Schema and a closure, which gets the input once it has passed the schema.
///
/// ```
/// use headstart::tool::raw_tool;
/// use serde_json::json;
///
/// let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
/// let echo = raw_tool("echo", "Repeat the input.", schema, |input, _| async { Ok(input) }).pure();
/// ```
#[must_use]
pub fn raw_tool<F, Fut, O>(
    name: impl Into<String>,
    description: impl Into<String>,
    schema: impl Into<Json>,
    call: F,
) -> DynTool
where
    F: Fn(Json, ToolContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, ToolError>> + Send,
    O: Into<ToolOutput>,
{
    DynTool::new(Function {
        spec: ToolSpec::new(name, description, schema),
        call,
        input: PhantomData,
    })
}

struct Function<I, F> {
    spec: ToolSpec,
    call: F,
    input: PhantomData<fn(I)>,
}

impl<I, F, Fut, O> Tool for Function<I, F>
where
    I: DeserializeOwned + Send + Sync + 'static,
    F: Fn(I, ToolContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, ToolError>> + Send,
    O: Into<ToolOutput>,
{
    type Input = I;

    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, input: I, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        (self.call)(input, cx).await.map(Into::into)
    }
}
