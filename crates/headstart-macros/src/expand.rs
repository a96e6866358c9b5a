//! The code that `#[tool]` writes: a struct for the input, and a call of `tool_fn`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Error, Expr, Ident, ItemFn, LitStr, Result, ReturnType, ext::IdentExt, spanned::Spanned,
};

use crate::{
    function::{Field, Function, Parameter},
    options::Options,
};

pub(crate) fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        // The item goes back as it came, so that the compiler reports a syntax error in it.
        let error = Error::new(Span::call_site(), "`#[tool]` goes on an `async fn` with a body");
        return error.into_compile_error().into_iter().chain(item).collect();
    };
    let (visibility, name) = (function.vis.clone(), function.sig.ident.clone());
    expand(options, function).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        // A stand-in keeps every use of the tool from becoming a second error.
        quote! {
            #error
            #visibility fn #name() -> ::headstart::tool::DynTool { ::core::unreachable!() }
        }
    })
}

pub(crate) fn expand(options: TokenStream, function: ItemFn) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    let function = Function::parse(function)?;
    let Function { visibility, attributes, docs, body, .. } = &function;
    let ident = &body.sig.ident;
    let name = tool_name(&options, ident)?;

    let input = format_ident!("__{}_input", ident.unraw(), span = ours(ident.span()));
    let input_struct = input_struct(&function, &input);
    let call = call(&function, &input);
    let read_ahead = options.read_ahead.as_ref().map(|max_age| quote!(.read_ahead(#max_age)));
    let flags = &options.flags;
    let has_must_use = attributes.iter().any(|it| it.path().is_ident("must_use"));
    let must_use = (!has_must_use).then(|| quote!(#[must_use]));

    // An error about the whole future, such as that it is not `Send`, points at the name.
    let mut tool = quote_spanned! {ours(ident.span())=>
        ::headstart::tool::tool_fn(#name, ::headstart::macro_support::describe(&[#(#docs),*]), #call)
    };
    if let Some(effects) = &options.effects {
        let classifier = classifier(&function, effects);
        tool = quote!(::headstart::macro_support::with_effects(#tool, #classifier));
    }
    Ok(quote! {
        #(#attributes)*
        #must_use
        #visibility fn #ident() -> ::headstart::tool::DynTool {
            #input_struct

            #[allow(clippy::too_many_arguments, clippy::unused_async)]
            #body

            #tool #read_ahead #(.#flags())*.with_input()
        }
    })
}

fn tool_name(options: &Options, ident: &Ident) -> Result<LitStr> {
    let name = options.name.clone();
    let name = name.unwrap_or_else(|| LitStr::new(&ident.unraw().to_string(), ident.span()));
    let text = name.value();
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=64).contains(&text.len()) && text.bytes().all(is_legal) {
        return Ok(name);
    }
    let hint = if options.name.is_none() { ": give it one with `name = \"…\"`" } else { "" };
    let rule = "a tool's name has 1 to 64 ASCII letters, digits, `_` and `-`";
    Err(Error::new(name.span(), format!("{rule}{hint}")))
}

fn input_struct(function: &Function, input: &Ident) -> TokenStream {
    let fields = function.fields().map(|(conditions, field)| {
        let (Field { attributes, ty, .. }, name) = (field, member(field));
        quote!(#(#conditions)* #(#attributes)* #name: #ty)
    });
    quote! {
        #[derive(
            ::headstart::macro_support::serde::Deserialize,
            ::headstart::macro_support::schemars::JsonSchema,
        )]
        #[serde(crate = "::headstart::macro_support::serde")]
        #[schemars(crate = "::headstart::macro_support::schemars")]
        struct #input { #(#fields,)* }
    }
}

/// The closure that hands the input's fields to the async function.
fn call(function: &Function, input_type: &Ident) -> TokenStream {
    let [input, cx] = ["__input", "__cx"].map(|name| Ident::new(name, Span::mixed_site()));
    let arguments = function.parameters.iter().map(|Parameter { conditions, field }| {
        match field.as_ref().map(member) {
            Some(name) => quote!(#(#conditions)* #input.#name),
            None => quote!(#(#conditions)* #cx),
        }
    });
    let ident = &function.body.sig.ident;
    let returned = match &function.body.sig.output {
        ReturnType::Type(_, ty) => ty.span(),
        ReturnType::Default => ident.span(),
    };
    let callee = Ident::new_raw(&ident.unraw().to_string(), ours(returned));
    let answer = quote_spanned! {ours(returned)=>
        ::headstart::macro_support::answer(#callee(#(#arguments),*).await)
    };
    quote!(|#input: #input_type, #cx| async move { #answer })
}

/// The closure that works out a call's effects, with each parameter in scope as a reference.
fn classifier(function: &Function, effects: &Expr) -> TokenStream {
    let [input, cx] = ["__input", "__cx"].map(|name| Ident::new(name, Span::mixed_site()));
    let bindings = function.fields().map(|(conditions, field)| {
        let (name, member) = (&field.name, member(field));
        quote!(#(#conditions)* let #name = &#input.#member; #(#conditions)* let _ = #name;)
    });
    let context = function.context_name().map(|name| quote!(let #name = #cx; let _ = #name;));
    quote! {
        |#input, #cx| ::std::boxed::Box::pin(async move {
            #(#bindings)*
            #context
            let effects: ::headstart::Effects = #effects;
            ::core::result::Result::Ok(effects)
        })
    }
}

fn member(field: &Field) -> Ident {
    let mut name = field.name.clone();
    name.set_span(ours(name.span()));
    name
}

/// The same place in the source, marked as the macro's: errors point there, and lints pass over it.
fn ours(span: Span) -> Span {
    span.resolved_at(Span::call_site())
}
