//! What the model is told about a tool.

use headstart::{
    Effects, tool,
    tool::{DynTool, ToolContext},
};
use serde_json::{Value, json};

fn schema<I>(tool: &DynTool<I>) -> Value {
    tool.spec().schema().decode().unwrap()
}

#[test]
fn parameters_give_the_schema() {
    #[derive(serde::Deserialize, schemars::JsonSchema, Debug)]
    #[serde(rename_all = "lowercase")]
    enum Order {
        Newest,
        Oldest,
    }

    /// Find things.
    #[tool]
    async fn find(
        /// What kind of thing.
        r#type: String,
        _: ToolContext,
        mut tag: Option<String>,
        #[serde(default, rename = "maxResults")]
        #[schemars(range(max = 50))]
        limit: u8,
        order: Order,
        #[cfg(any())] absent: Missing,
    ) -> String {
        format!("{type} {:?} {limit} {order:?}", tag.take())
    }

    let expected = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string", "description": "What kind of thing."},
            "tag": {"type": ["string", "null"]},
            "maxResults":
                {"type": "integer", "format": "uint8", "minimum": 0, "maximum": 50, "default": 0},
            "order": {"type": "string", "enum": ["newest", "oldest"]},
        },
        "required": ["type", "order"],
    });
    assert_eq!(schema(&find()), expected);
}

#[test]
fn no_parameters_are_an_empty_object() {
    /// Move on.
    #[tool]
    async fn r#move() {}

    assert_eq!(r#move().spec().name(), "move");
    assert_eq!(schema(&r#move()), json!({"type": "object", "properties": {}}));
}

#[test]
fn the_doc_comment_loses_its_margin_and_keeps_its_shape() {
    /// First.
    ///
    /// * one
    ///   and more
    #[tool]
    #[doc = concat!(" La", "st.")]
    async fn lines() {}

    /**
     * First.
     *
     *   Indented.
     */
    #[tool]
    async fn block() {}

    #[tool]
    async fn inner() {
        //! Inside.
    }

    assert_eq!(lines().spec().description(), "First.\n\n* one\n  and more\nLast.");
    assert_eq!(block().spec().description(), "First.\n\n  Indented.");
    assert_eq!(inner().spec().description(), "Inside.");
}

#[test]
fn options_declare_the_tool() {
    /// A.
    #[tool]
    async fn plain() {}
    /// B.
    #[tool(pure, strict, name = "look-up")]
    async fn pure() {}
    /// C.
    #[tool(read_only)]
    async fn reader() {}
    /// D.
    #[tool(irreversible)]
    async fn pay() {}

    assert_eq!(plain().max_effects(), Effects::everything());
    assert_eq!(pure().max_effects(), Effects::pure());
    assert_eq!(reader().max_effects(), Effects::read_only());
    assert_eq!(pay().max_effects(), Effects::everything().irreversible());
    assert_eq!(pure().spec().name(), "look-up");
    assert!(pure().spec().is_strict() && !plain().spec().is_strict());
}

#[test]
fn a_declarative_macro_can_write_tools() {
    macro_rules! echo {
        ($name:ident, $doc:expr, $field:ident: $ty:ty, $context:ty) => {
            #[doc = $doc]
            #[tool(effects = Effects::reads(headstart::Resource::new($field)))]
            async fn $name($field: $ty, cx: $context) -> String {
                format!("{}{}", $field, cx.call_id())
            }
        };
    }
    echo!(count, "Count.", amount: u8, ToolContext);

    assert_eq!(count().spec().description(), "Count.");
    assert_eq!(schema(&count())["required"], json!(["amount"]));
}
