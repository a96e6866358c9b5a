//! The messages of the compile errors. What compiles is tested in the `headstart` crate.

use quote::quote;

use crate::expand;

#[track_caller]
fn check(options: &str, function: &str, expected: &str) {
    let function = syn::parse_str(function).unwrap();
    let message = expand::expand(options.parse().unwrap(), function).unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}

#[test]
fn a_bad_signature_is_explained() {
    for (function, expected) in [
        ("fn f() {}", "must be an `async fn`"),
        ("async unsafe fn f() {}", "cannot be `unsafe`"),
        ("async extern \"C\" fn f() {}", "cannot be `extern`"),
        ("async fn f<T>(x: T) {}", "cannot be generic"),
        ("async fn f<'a>() {}", "cannot be generic"),
        ("async fn f() where u8: Copy {}", "cannot be generic"),
        ("async fn f(x: impl Send) {}", "cannot take `impl Trait`"),
        ("async fn f(&self) {}", "cannot take `self`"),
        ("async fn f(x: &str) {}", "take `String` for `&str`"),
        ("async fn f(x: Option<(u8, &str)>) {}", "owns its parameters"),
        ("async fn f(cx: &ToolContext) {}", "owns its parameters"),
        ("async fn f((x, y): (u8, u8)) {}", "needs a plain name"),
        ("async fn f(_: u8) {}", "needs a plain name"),
        ("async fn f(ref x: u8) {}", "needs a plain name"),
        ("async fn f(a: ToolContext, b: tool::ToolContext) {}", "at most one `ToolContext`"),
        ("async fn météo() {}", "give it one with `name = "),
    ] {
        check("", &format!("/// Does it.\n{function}"), expected);
    }
}

#[test]
fn a_description_is_required() {
    for docs in ["", "///\n///  \n", "#[doc(hidden)]"] {
        check("", &format!("{docs} async fn f() {{}}"), "needs a doc comment");
    }
}

#[test]
fn a_bad_option_is_explained() {
    for (options, expected) in [
        ("readonly", "unknown option: expected `pure`, `read_only`"),
        ("a::pure", "unknown option"),
        ("strict, strict", "`strict` is given twice"),
        ("pure, read_only", "`read_only` contradicts `pure`"),
        ("irreversible, pure", "`pure` contradicts `irreversible`"),
        ("read_only, irreversible", "`irreversible` contradicts `read_only`"),
        ("effects = x, pure", "`pure` contradicts `effects`"),
        ("read_only, effects = x", "`effects` contradicts `read_only`"),
        ("pure = true", "`pure` takes no value"),
        ("effects(x)", "write `effects = …`"),
        ("effects = |input| x", "not a closure"),
        ("name", "write `name = …`"),
        ("name = f", "expected string literal"),
        ("name = \"a.b\"", "1 to 64 ASCII letters"),
        ("name = \"\"", "1 to 64 ASCII letters"),
    ] {
        check(options, "/// Does it.\nasync fn f() {}", expected);
    }
}

#[test]
fn another_kind_of_item_is_kept_beside_the_error() {
    let output = expand::tool(
        quote!(),
        quote!(
            struct Weather;
        ),
    )
    .to_string();
    assert!(output.contains("goes on an `async fn`") && output.ends_with("struct Weather ;"));
}

#[test]
fn a_refused_tool_can_still_be_named() {
    let output = expand::tool(
        quote!(),
        quote!(
            pub fn weather(city: String) {}
        ),
    )
    .to_string();
    assert!(output.contains("compile_error") && output.contains("pub fn weather ()"));
}
