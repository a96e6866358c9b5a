//! The variables in the file's strings, as each client spells them.

use std::{
    env,
    path::{MAIN_SEPARATOR_STR, Path},
};

/// Gives a variable's value, if it is set.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Expanded<'a> {
    pub(super) text: String,
    /// The names that look like variables, and were left as they are written.
    pub(super) left: Vec<&'a str>,
}

/// Replaces `${NAME}`, `${env:NAME}`, `{env:NAME}` and `${NAME:-default}`. `$${` is a literal `${`.
/// A variable's value is never itself expanded.
///
/// `$NAME` and `%NAME%` may be meant literally. They are replaced only if the variable is set, and
/// not in a script, whose shell has variables of its own.
pub(super) fn expand<'a>(
    mut rest: &'a str,
    variables: Variables<'_>,
    is_script: bool,
) -> Result<Expanded<'a>, String> {
    let (mut text, mut left) = (String::new(), Vec::new());
    while let Some(at) = rest.find(['$', '%', '{']) {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some(after) = rest.strip_prefix("$${") {
            text.push_str("${");
            rest = after;
        } else if let Some(after) = rest.strip_prefix("${").or_else(|| rest.strip_prefix("{env:")) {
            let (inside, after) = after.split_once('}').ok_or("a `${` has no closing `}`")?;
            text.push_str(&braced(inside, variables)?);
            rest = after;
        } else if rest.starts_with("{file:") {
            return Err("`{file:…}` is not read; write ${NAME} and set that variable".into());
        } else {
            let starts_word = !text.ends_with(char::is_alphanumeric);
            let bare = bare_name(rest).filter(|_| starts_word);
            if let Some((name, after)) = bare.filter(|_| !is_script)
                && let Some(value) = variables(name)
            {
                text.push_str(&value);
                rest = after;
                continue;
            }
            // A name in lower case is more likely part of a password, which no warning may show.
            let name = bare.map(|(name, _)| name);
            left.extend(name.filter(|name| !name.contains(char::is_lowercase)));
            text.push_str(&rest[..1]);
            rest = &rest[1..];
        }
    }
    Ok(Expanded { text: text + rest, left })
}

/// The value of what stands between `${` and `}`.
fn braced(inside: &str, variables: Variables<'_>) -> Result<String, String> {
    if inside.contains("${") {
        return Err("one `${…}` cannot be inside another".into());
    }
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
    let name = name.strip_prefix("env:").unwrap_or(name);
    if name.starts_with("input:") {
        return Err(format!(
            "{name:?} is not the name of an environment variable, and nobody can be asked for it; \
             write ${{NAME}} and set that variable"
        ));
    }
    let name = if name == "/" { "pathSeparator" } else { name };
    if name.is_empty() || !name.chars().all(is_in_name) {
        return Err(format!("{name:?} is not the name of an environment variable"));
    }
    let value = variables(name).filter(|value| !value.is_empty() || default.is_none());
    value.or(default.map(str::to_owned)).ok_or_else(|| {
        format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")
    })
}

/// The name of the `$NAME` or `%NAME%` that `text` begins with, and what follows it.
fn bare_name(text: &str) -> Option<(&str, &str)> {
    let (sign, rest) = text.split_at(1);
    let (name, after) = rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()));
    match sign {
        _ if !name.starts_with(|c: char| c.is_ascii_alphabetic()) => None,
        "$" => Some((name, after)),
        // `%C3%A9` in a URL is no variable.
        "%" if name.len() > 2 => Some((name, after.strip_prefix('%')?)),
        _ => None,
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The variables that VS Code and Cursor define. With no workspace, it is the working directory.
pub(super) fn editor_variable(name: &str, workspace: Option<&Path>) -> Option<String> {
    let workspace = || workspace.map(Path::to_owned).or_else(|| env::current_dir().ok());
    let path = match name {
        "workspaceFolder" | "workspaceRoot" | "cwd" => workspace()?,
        "workspaceFolderBasename" => workspace()?.file_name()?.into(),
        "userHome" => env::home_dir()?,
        "pathSeparator" => MAIN_SEPARATOR_STR.into(),
        _ => return None,
    };
    path.into_os_string().into_string().ok()
}

/// `word` with the home folder for the `~` in `~`, `~/path` or `--option=~/path`.
pub(super) fn with_home(word: &str) -> String {
    let value_at = if word.starts_with('-') { word.find('=').map_or(0, |at| at + 1) } else { 0 };
    let (option, value) = word.split_at(value_at);
    match (value.strip_prefix('~'), env::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            format!("{option}{}{rest}", home.display())
        }
        _ => word.to_owned(),
    }
}
