//! The file's JSON, read so that every mistake has a place.

use std::collections::HashSet;

use jsonc_parser::{
    CollectOptions, ParseOptions, Scanner, ScannerOptions,
    ast::{ObjectProp, Value},
    common::Ranged,
    parse_to_ast,
    tokens::Token,
};

use super::{
    entry,
    text::{Variables, expand, line_after},
};
use crate::server::Server;

/// The second is VS Code's.
const SECTIONS: [&str; 2] = ["mcpServers", "servers"];

pub(super) fn servers(
    text: &str,
    variables: Variables<'_>,
) -> Result<Vec<(String, Server)>, String> {
    let file = Reader { text, variables, server: None };
    let options = ParseOptions {
        allow_missing_commas: false,
        // JSON5 would read "C:\Users" as "C:Users".
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let server = server_around(text, error.range().start);
        let reader = Reader { server: server.as_deref(), ..file };
        reader.fault(error.range().start, format!("this is not valid JSON: {}", error.kind()))
    })?;
    let root = parsed.value.ok_or("the file is empty; it needs {\"mcpServers\": {…}}")?;
    let section = file.fields(&root, "the file")?.find(&SECTIONS)?;
    let section = section.ok_or_else(|| file.fault(root.start(), "\"mcpServers\" is missing"))?;

    let mut servers = Vec::new();
    for entry in file.fields(&section.value, "\"mcpServers\"")?.unique()? {
        let name = entry.name.as_str();
        let server = entry::server(Reader { server: Some(name), ..file }, &entry.value)?;
        servers.extend(server.map(|server| (name.to_owned(), server)));
    }
    Ok(servers)
}

/// The server whose entry is open at `offset`, in text that does not parse.
fn server_around(text: &str, offset: usize) -> Option<String> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let (mut open, mut key) = (Vec::new(), None);
    while let Ok(Some(token)) = scanner.scan() {
        match token {
            _ if scanner.token_start() >= offset => break,
            Token::String(name) => key = Some(name.into_owned()),
            Token::OpenBrace | Token::OpenBracket => open.push(key.take()),
            Token::CloseBrace | Token::CloseBracket => drop(open.pop()),
            _ => {}
        }
    }
    match open.as_slice() {
        [_, Some(section), server, ..] if SECTIONS.contains(&section.as_str()) => server.clone(),
        _ => None,
    }
}

/// Reads values, and words what is wrong with them. It never quotes one that could be a secret.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    text: &'a str,
    variables: Variables<'a>,
    server: Option<&'a str>,
}

impl<'a> Reader<'a> {
    pub(super) fn fault(self, offset: usize, why: impl AsRef<str>) -> String {
        let line = line_after(self.text.get(..offset).unwrap_or(self.text));
        match self.server {
            Some(server) => format!("line {line}: server {server:?}: {}", why.as_ref()),
            None => format!("line {line}: {}", why.as_ref()),
        }
    }

    pub(super) fn wrong(self, field: &ObjectProp<'_>, expected: &str) -> String {
        self.fault(field.value.start(), format!("{:?} must be {expected}", field.name.as_str()))
    }

    pub(super) fn fields(self, value: &'a Value<'a>, what: &str) -> Result<Fields<'a>, String> {
        match value {
            Value::Object(object) => Ok(Fields { reader: self, all: &object.properties }),
            _ => Err(self.fault(value.start(), format!("{what} must be an object, {{…}}"))),
        }
    }

    /// The entries of a field that is an object.
    pub(super) fn entries(
        self,
        field: &'a ObjectProp<'a>,
    ) -> Result<Vec<&'a ObjectProp<'a>>, String> {
        self.fields(&field.value, &format!("{:?}", field.name.as_str()))?.unique()
    }

    /// A string with its variables replaced. A number or a boolean is taken as it is written.
    pub(super) fn string(self, value: &Value<'_>, name: &str) -> Result<String, String> {
        let text = match value {
            Value::StringLit(text) => expand(&text.value, self.variables),
            Value::NumberLit(number) => Ok(number.value.to_owned()),
            Value::BooleanLit(flag) => Ok(flag.value.to_string()),
            _ => Err("this must be a string".into()),
        };
        text.map_err(|why| self.fault(value.start(), format!("in {name:?}, {why}")))
    }

    pub(super) fn text_of(self, field: &ObjectProp<'_>) -> Result<String, String> {
        self.string(&field.value, field.name.as_str())
    }

    pub(super) fn flag(self, field: &ObjectProp<'_>) -> Result<bool, String> {
        match &field.value {
            Value::BooleanLit(flag) => Some(flag.value),
            Value::StringLit(_) => self.text_of(field)?.to_ascii_lowercase().parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.wrong(field, "true or false"))
    }
}

/// An object's fields. One that is `null` counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    reader: Reader<'a>,
    all: &'a [ObjectProp<'a>],
}

impl<'a> Fields<'a> {
    /// The field with one of these names, which all mean the same.
    pub(super) fn find(self, names: &[&str]) -> Result<Option<&'a ObjectProp<'a>>, String> {
        let mut found = self.present().filter(|field| names.contains(&field.name.as_str()));
        let first = found.next();
        found.next().map_or(Ok(first), |second| Err(self.twice(second)))
    }

    pub(super) fn flag(self, name: &str) -> Result<Option<bool>, String> {
        self.find(&[name])?.map(|field| self.reader.flag(field)).transpose()
    }

    pub(super) fn unique(self) -> Result<Vec<&'a ObjectProp<'a>>, String> {
        let mut seen = HashSet::new();
        let check = |field: &'a ObjectProp<'a>| {
            if seen.insert(field.name.as_str()) { Ok(field) } else { Err(self.twice(field)) }
        };
        self.present().map(check).collect()
    }

    fn present(self) -> impl Iterator<Item = &'a ObjectProp<'a>> {
        self.all.iter().filter(|field| !matches!(field.value, Value::NullKeyword(_)))
    }

    fn twice(self, field: &ObjectProp<'_>) -> String {
        self.reader.fault(field.start(), format!("{:?} is given twice", field.name.as_str()))
    }
}
