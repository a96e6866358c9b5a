//! The file as a whole: its encoding, its syntax, and where in it the servers are.

use std::path::Path;

use jsonc_parser::{
    CollectOptions, ParseOptions, Scanner, ScannerOptions,
    ast::{Object, ObjectProp},
    common::Ranged,
    parse_to_ast,
    tokens::Token,
};

use super::{
    entry,
    node::{Mistake, Node, Reading, is_comment_key, members},
    switches::FileSwitches,
    variables::Variables,
};
use crate::server::Server;

/// The keys that hold the servers, in the files of Claude, VS Code, OpenCode and Zed.
const SECTIONS: [&str; 5] = ["mcpServers", "servers", "mcp", "context_servers", "mcp_servers"];

/// An object with one of these keys is a server's entry, wherever it stands.
const ADDRESS_KEYS: [&str; 4] = ["command", "url", "serverUrl", "httpUrl"];

/// Finding a mistake's line reads the file from its start, so the entries have a bound.
const MAX_SERVERS: usize = 1000;

/// What a file says.
pub(super) struct Contents {
    pub(super) entries: Vec<Entry>,
    /// What it asks for in vain.
    pub(super) warnings: Vec<String>,
}

/// An entry that is not disabled.
pub(super) struct Entry {
    pub(super) name: String,
    /// The server, or the line of the entry's mistake and its cause.
    pub(super) server: Result<Server, (usize, String)>,
}

/// The text of a file in UTF-8, or in the encoding that its byte-order mark names.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        let line = line_at(&text, text.find(['\0', '\u{FFFD}']).unwrap_or_default());
        return Err(format!("line {line}: this is not UTF-8; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// The file's entries, in order. It fails only for a mistake in the file as a whole.
pub(super) fn read(
    text: &str,
    variables: Variables<'_>,
    workspace: Option<&Path>,
) -> Result<Contents, String> {
    if text.trim_start().starts_with("```") {
        return Err("this is a Markdown code block; remove the lines of ``` around the JSON".into());
    }
    let options = ParseOptions {
        allow_missing_commas: false,
        // JSON5 would read "C:\Users" as "C:Users".
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    let at = |offset, why: &str| format!("line {}: {why}", line_at(text, offset));
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let offset = error.range().start;
        let server = server_around(text, offset).map(|name| format!("server {name:?}: "));
        let server = server.unwrap_or_default();
        at(offset, &format!("{server}this is not valid JSON: {}", error.kind()))
    })?;
    let root = parsed.value.ok_or("the file is empty; it needs {\"mcpServers\": {…}}")?;
    let root =
        root.as_object().ok_or_else(|| at(root.start(), "the file must be an object, {…}"))?;
    let placed = |mistake: Mistake| at(mistake.offset.unwrap_or_default(), &mistake.why);
    let reading = Reading::new(variables);
    let listed = servers_in(root).map_err(placed)?;
    let switches = FileSwitches::read(root, &reading).map_err(placed)?;

    if listed.len() > MAX_SERVERS {
        return Err(format!("the file has more than {MAX_SERVERS} servers"));
    }

    let sections = members(root).filter(|member| is_section(member));
    sections.chain(listed.iter().copied()).for_each(|member| reading.mark_read(member));
    let mut warnings = reading.take_warnings(root);
    let mut entries: Vec<Entry> = Vec::new();
    for (index, member) in listed.iter().enumerate() {
        let name = member.name.as_str();
        if switches.turn_off(name) {
            continue;
        }
        let server = match listed[..index].iter().find(|earlier| earlier.name.as_str() == name) {
            None => entry::server(Node::new(member, &reading), &reading, workspace),
            // A file that serves several clients repeats its servers in each one's section.
            Some(earlier) if has_same_words(text, earlier, member) => continue,
            // Nothing says which of the two is meant, so neither starts.
            Some(_) => {
                entries.retain(|earlier| earlier.name != name);
                Err(Mistake::at(member.start(), "its name is given twice"))
            }
        };
        let entry = member.value.as_object();
        let objects = entry.into_iter().chain(entry.and_then(|entry| entry.get_object("oauth")));
        let ignored: Vec<_> = objects.flat_map(|object| reading.take_warnings(object)).collect();
        let server = match server {
            Ok(None) => continue,
            Ok(Some(mut server)) => {
                let ignored = ignored.into_iter();
                warnings.extend(ignored.map(|why| format!("server {name:?}: {why}")));
                server.settings.filter.without.extend_from_slice(&switches.without_tools);
                Ok(server)
            }
            Err(Mistake { offset, why }) => {
                Err((line_at(text, offset.unwrap_or(member.start())), why))
            }
        };
        entries.push(Entry { name: name.to_owned(), server });
    }
    Ok(Contents { entries, warnings })
}

/// The members that name servers: those of every section, or the root's own if it has no section.
fn servers_in<'a>(root: &'a Object<'a>) -> Result<Vec<&'a ObjectProp<'a>>, Mistake> {
    let sections: Vec<_> = members(root).filter(|member| is_section(member)).collect();
    if sections.is_empty() {
        if !members(root).any(has_address) {
            return Err(Mistake::at(root.start(), "\"mcpServers\" is missing"));
        }
        return Ok(members(root).filter(|member| member.value.as_object().is_some()).collect());
    }
    let mut servers = Vec::new();
    for section in sections {
        let name = section.name.as_str();
        let Some(object) = section.value.as_object() else {
            return Err(Mistake::at(section.start(), format!("{name:?} must be an object, {{…}}")));
        };
        // VS Code's settings file has `"mcp": {"servers": {…}}`.
        if name == "mcp" && members(object).any(is_section) {
            servers.extend(servers_in(object)?);
        } else {
            servers.extend(members(object).filter(|member| !is_comment(member)));
        }
    }
    Ok(servers)
}

/// Whether a member holds servers. Other programs' settings may stand under the rarer keys, and a
/// server may be named `mcp`.
fn is_section(member: &ObjectProp<'_>) -> bool {
    match (member.name.as_str(), member.value.as_object()) {
        ("mcp", Some(object)) => members(object).any(|it| has_address(it) || is_section(it)),
        ("mcp" | "context_servers" | "mcp_servers", None) => false,
        (name, _) => SECTIONS.contains(&name),
    }
}

fn has_address(member: &ObjectProp<'_>) -> bool {
    let Some(object) = member.value.as_object() else { return false };
    ADDRESS_KEYS.iter().any(|key| object.get(key).is_some())
}

fn is_comment(member: &ObjectProp<'_>) -> bool {
    is_comment_key(member) && !has_address(member)
}

fn has_same_words(text: &str, one: &ObjectProp<'_>, other: &ObjectProp<'_>) -> bool {
    let words = |member: &ObjectProp<'_>| text[member.start()..member.end()].split_whitespace();
    words(one).eq(words(other))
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

fn line_at(text: &str, offset: usize) -> usize {
    let before = text.get(..offset).unwrap_or(text);
    1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count()
}
