//! The annotated function, checked and taken apart.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    AttrStyle, Attribute, Error, Expr, ExprLit, FnArg, Ident, ItemFn, Lit, Meta, Pat, PatIdent,
    PatType, Result, Signature, Type, Visibility,
};

/// The attributes that are about a function's callers, or that reach the items inside it.
const OUTER: &[&str] =
    &["doc", "deprecated", "must_use", "allow", "expect", "warn", "deny", "forbid"];

/// The attributes of a parameter that only the input struct understands.
const OF_FIELD: &[&str] = &["doc", "serde", "schemars"];

pub(crate) struct Function {
    pub(crate) visibility: Visibility,
    /// The attributes of the function that returns the tool.
    pub(crate) attributes: Vec<Attribute>,
    /// The value of each doc attribute: a literal, or a macro such as `include_str!`.
    pub(crate) docs: Vec<Expr>,
    pub(crate) parameters: Vec<Parameter>,
    /// The function as it was written, less what has moved to the fields above.
    pub(crate) body: ItemFn,
}

pub(crate) struct Parameter {
    /// The `cfg` attributes, which every mention of the parameter repeats.
    pub(crate) conditions: Vec<Attribute>,
    /// `None` for the context.
    pub(crate) field: Option<Field>,
}

pub(crate) struct Field {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) name: Ident,
    pub(crate) ty: Type,
}

impl Function {
    pub(crate) fn parse(mut body: ItemFn) -> Result<Self> {
        check_signature(&body.sig)?;
        let mut attributes = take(&mut body.attrs, OUTER);
        attributes.iter_mut().for_each(|attribute| attribute.style = AttrStyle::Outer);
        let docs: Vec<_> = attributes.iter().filter_map(doc_text).cloned().collect();
        if docs.iter().all(is_blank) {
            let message = "a tool needs a doc comment: it tells the model what the tool does";
            return Err(Error::new(body.sig.ident.span(), message));
        }

        let mut parameters = Vec::<Parameter>::new();
        for input in &mut body.sig.inputs {
            let FnArg::Typed(input) = input else {
                let message = "a tool cannot take `self`: for state, use `tool_fn` or `Tool`";
                return Err(Error::new_spanned(input, message));
            };
            let parameter = Parameter::parse(input)?;
            if parameter.field.is_none() && parameters.iter().any(|other| other.field.is_none()) {
                return Err(Error::new_spanned(input, "a tool takes at most one `ToolContext`"));
            }
            parameters.push(parameter);
        }
        let visibility = std::mem::replace(&mut body.vis, Visibility::Inherited);
        Ok(Self { visibility, attributes, docs, parameters, body })
    }

    /// The name of the `ToolContext` parameter, if there is one and it has a name.
    pub(crate) fn context_name(&self) -> Option<&Ident> {
        self.body.sig.inputs.iter().find_map(|input| match input {
            FnArg::Typed(PatType { pat, ty, .. }) if is_context(ty) => match &**pat {
                Pat::Ident(pattern) => Some(&pattern.ident),
                _ => None,
            },
            _ => None,
        })
    }

    /// The parameters that the model supplies, each with its conditions.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&[Attribute], &Field)> {
        let parameters = self.parameters.iter();
        parameters.filter_map(|it| Some((it.conditions.as_slice(), it.field.as_ref()?)))
    }
}

impl Parameter {
    fn parse(input: &mut PatType) -> Result<Self> {
        check_type(input.ty.to_token_stream())?;
        let attributes = take(&mut input.attrs, OF_FIELD);
        let conditions = input.attrs.iter().filter(|it| it.path().is_ident("cfg")).cloned();
        let field = match &*input.pat {
            _ if is_context(&input.ty) => None,
            Pat::Ident(PatIdent { ident, by_ref: None, subpat: None, .. }) => {
                Some(Field { attributes, name: ident.clone(), ty: (*input.ty).clone() })
            }
            pattern => {
                let message = "a tool's parameter needs a plain name, which the model sees";
                return Err(Error::new_spanned(pattern, message));
            }
        };
        Ok(Self { conditions: conditions.collect(), field })
    }
}

fn check_signature(signature: &Signature) -> Result<()> {
    let Signature { asyncness, unsafety, abi, fn_token, generics, .. } = signature;
    let generic = "a tool cannot be generic: its schema needs concrete types";
    Err(if asyncness.is_none() {
        Error::new_spanned(fn_token, "a tool must be an `async fn`")
    } else if unsafety.is_some() {
        Error::new_spanned(unsafety, "a tool cannot be `unsafe`: the model is its caller")
    } else if abi.is_some() {
        Error::new_spanned(abi, "a tool cannot be `extern`")
    } else if !generics.params.is_empty() {
        Error::new_spanned(generics, generic)
    } else if generics.where_clause.is_some() {
        Error::new_spanned(&generics.where_clause, generic)
    } else {
        return Ok(());
    })
}

/// Refuses a reference or an `impl Trait` at any depth, as in `Option<&str>`.
fn check_type(tokens: TokenStream) -> Result<()> {
    tokens.into_iter().try_for_each(|token| match token {
        TokenTree::Group(group) => check_type(group.stream()),
        TokenTree::Punct(punct) if punct.as_char() == '&' => Err(Error::new(
            punct.span(),
            "a tool owns its parameters: take `String` for `&str`, `Vec<T>` for `&[T]`, \
             `T` for `&T`",
        )),
        TokenTree::Ident(ident) if ident == "impl" => Err(Error::new(
            ident.span(),
            "a tool cannot take `impl Trait`: its schema needs concrete types",
        )),
        _ => Ok(()),
    })
}

fn is_context(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_context(&group.elem),
        Type::Path(ty) => ty.path.segments.last().is_some_and(|last| last.ident == "ToolContext"),
        _ => false,
    }
}

/// Removes and returns the attributes that have one of these names.
fn take(attributes: &mut Vec<Attribute>, names: &[&str]) -> Vec<Attribute> {
    attributes.extract_if(.., |it| names.iter().any(|name| it.path().is_ident(name))).collect()
}

fn doc_text(attribute: &Attribute) -> Option<&Expr> {
    match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(&doc.value),
        _ => None,
    }
}

fn is_blank(doc: &Expr) -> bool {
    matches!(doc, Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if text.value().trim().is_empty())
}
