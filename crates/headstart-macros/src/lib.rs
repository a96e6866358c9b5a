//! The `#[tool]` attribute of headstart. Use it as `headstart::tool`.

mod expand;
mod function;
mod options;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// Turns an async function into a function that returns a tool.
///
/// The doc comment describes the tool to the model, and the parameters give the schema.
///
/// ```
/// use headstart::{tool, tool::ToolError};
///
/// /// Current weather for one city.
/// #[tool(pure)]
/// async fn weather(
///     /// The city's name in English.
///     city: String,
///     fahrenheit: Option<bool>,
/// ) -> Result<String, ToolError> {
///     let degrees = if fahrenheit == Some(true) { "68 °F" } else { "20 °C" };
///     Ok(format!("{degrees} in {city}"))
/// }
///
/// let tool = weather(); // Give it to `Agent::builder(model).tool(..)`.
/// assert_eq!(tool.spec().name(), "weather");
/// assert_eq!(tool.spec().description(), "Current weather for one city.");
/// ```
///
/// The result is an ordinary `DynTool` made by `tool_fn`, so its methods apply:
/// `weather().deferred()`.
///
/// # Parameters
///
/// Each parameter is a name and an owned type that implements `Deserialize` and `JsonSchema`. An
/// `Option` may be left out. Doc comments, `#[serde(..)]` and `#[schemars(..)]` act as they do on
/// the fields of a struct. Only types of your own make you depend on those two crates.
///
/// A parameter whose type is written `ToolContext` receives the call's context, and the model does
/// not see it.
///
/// # Return type
///
/// Anything that converts into `ToolOutput`, or a `Result` of that with an error that converts into
/// `ToolError`. For a value that implements `Serialize`, return `ToolOutput::json(&value)`.
///
/// # Options
///
/// | option | meaning |
/// |---|---|
/// | `pure` | no call touches anything |
/// | `read_only` | a call may read anything, and writes nothing |
/// | `effects = EXPR` | each call's `Effects`; it sees the parameters, the `ToolContext` too, by reference, and may use `.await` and `?` |
/// | `irreversible` | a call waits for the reply to end cleanly, even under `Dispatch::Eager` |
/// | `strict` | the provider is asked to hold the model to the schema |
/// | `ends_run` | a call that succeeds ends the run, with its result as the answer |
/// | `read_ahead = EXPR` | a read may start before the model asks, at most this `Duration` ahead |
/// | `name = "…"` | the name that the model calls, in place of the function's |
///
/// With none of the first three, a call conflicts with every call that is not pure.
///
/// ```
/// use headstart::{Effects, Resource, tool, tool::ToolContext};
///
/// /// Set an item's stock level.
/// #[tool(effects = Effects::writes(Resource::new("stock").child(sku)))]
/// async fn set_stock(sku: String, #[schemars(range(max = 9999))] level: u32, cx: ToolContext) {
///     cx.progress(format!("Setting {sku} to {level}"));
/// }
///
/// assert!(set_stock().spec().schema().as_str().contains(r#""maximum":9999"#));
/// ```
///
/// # Other attributes
///
/// The visibility, the docs, lint levels, `deprecated` and `must_use` go to the function that
/// returns the tool. Any other attribute below `#[tool]`, such as `#[tracing::instrument]`, stays
/// on the async function.
///
/// # What does not compile
///
/// A tool that the model would be told nothing about:
///
/// ```compile_fail
/// #[headstart::tool]
/// async fn ping() {}
/// ```
///
/// A borrowed parameter, since the call outlives the text that it was decoded from:
///
/// ```compile_fail
/// /// Greet someone.
/// #[headstart::tool]
/// async fn greet(name: &str) {}
/// ```
///
/// A return type that the model cannot read:
///
/// ```compile_fail,E0277
/// /// The time.
/// #[headstart::tool]
/// async fn now() -> std::time::Instant {
///     std::time::Instant::now()
/// }
/// ```
///
/// Nor do generic functions, methods, patterns as parameters, or options that contradict each
/// other. For a tool with state, use `tool_fn` or the `Tool` trait.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::tool(options.into(), item.into()).into()
}
