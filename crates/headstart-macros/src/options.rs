//! What stands between the parentheses of `#[tool(..)]`.

use proc_macro2::TokenStream;
use syn::{Error, Expr, Ident, LitStr, Result, Token, meta::ParseNestedMeta, parse::Parser};

const UNKNOWN: &str = "unknown option: expected `pure`, `read_only`, `effects = …`, \
                       `irreversible`, `strict`, `ends_run`, \
                       `read_ahead = …` or `name = \"…\"`";

/// The pairs of options that cannot both be true.
const CONTRADICTIONS: [[&str; 2]; 6] = [
    ["pure", "read_only"],
    ["pure", "effects"],
    ["pure", "irreversible"],
    ["read_only", "effects"],
    ["read_only", "irreversible"],
    ["read_ahead", "irreversible"],
];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<LitStr>,
    pub(crate) effects: Option<Expr>,
    pub(crate) read_ahead: Option<Expr>,
    /// The options without a value. Each is the name of a method of `DynTool`.
    pub(crate) flags: Vec<Ident>,
    seen: Vec<String>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|option| options.add(&option)).parse2(tokens)?;
        Ok(options)
    }

    fn add(&mut self, option: &ParseNestedMeta<'_>) -> Result<()> {
        let ident = option.path.get_ident().ok_or_else(|| option.error(UNKNOWN))?;
        let key = ident.to_string();
        let fail = |message: String| Err(Error::new(ident.span(), message));
        for earlier in &self.seen {
            if *earlier == key {
                return fail(format!("`{key}` is given twice"));
            }
            if CONTRADICTIONS.iter().any(|pair| pair.contains(&&*key) && pair.contains(&&**earlier))
            {
                return fail(format!("`{key}` contradicts `{earlier}`: keep one of them"));
            }
        }
        let is_bare = option.input.is_empty() || option.input.peek(Token![,]);
        match &*key {
            "name" | "effects" | "read_ahead" if !option.input.peek(Token![=]) => {
                return fail(format!("`{key}` takes a value: write `{key} = …`"));
            }
            "name" => self.name = Some(option.value()?.parse()?),
            "effects" => self.effects = Some(option.value()?.parse()?),
            "read_ahead" => self.read_ahead = Some(option.value()?.parse()?),
            "pure" | "read_only" | "irreversible" | "strict" | "ends_run" => {
                if !is_bare {
                    return fail(format!("`{key}` takes no value"));
                }
                self.flags.push(ident.clone());
            }
            _ => return fail(UNKNOWN.into()),
        }
        if let Some(Expr::Closure(closure)) = &self.effects {
            let message = "`effects` takes an expression over the parameters, not a closure";
            return Err(Error::new_spanned(closure, message));
        }
        self.seen.push(key);
        Ok(())
    }
}
