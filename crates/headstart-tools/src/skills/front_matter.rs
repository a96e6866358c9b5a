//! The YAML at the top of a `SKILL.md`.

use heck::ToKebabCase;
use serde::Deserialize;

use super::{switches::Switches, text::on_one_line};

const MAX_NAME_CHARS: usize = 64;
/// Every request carries the description. The format allows 1,024, and real skills run over.
const MAX_DESCRIPTION_CHARS: usize = 4096;

/// The keys whose values people write as prose, with no thought for YAML's punctuation.
const PROSE_KEYS: [&str; 2] = ["name", "description"];

#[derive(Debug)]
pub(super) struct FrontMatter {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) for_user: bool,
    pub(super) for_model: bool,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "lines of `key: value`")]
struct Keys {
    name: Option<String>,
    description: Option<String>,
}

/// The front matter of a file, and the instructions that follow it.
pub(super) fn parse<'a>(text: &'a str, folder: &str) -> Result<(FrontMatter, &'a str), String> {
    let (yaml, instructions) = split(text)?;
    let Switches { for_user, for_model } = Switches::read(&yaml)?;
    let keys = match keys(&yaml) {
        Ok(keys) => keys,
        Err(error) => match keys(&corrected(&yaml))? {
            Keys { description: None, .. } => return Err(error),
            keys => keys,
        },
    };

    let name = name(keys.name.as_deref().unwrap_or(folder).trim(), folder)?;
    let description = on_one_line(&keys.description.unwrap_or_default());
    if description.is_empty() {
        return Err("the front matter has no `description`".into());
    }
    if description.chars().count() > MAX_DESCRIPTION_CHARS {
        return Err(format!("the description has more than {MAX_DESCRIPTION_CHARS} characters"));
    }
    Ok((FrontMatter { name, description, for_user, for_model }, instructions))
}

/// The name that `/name` can invoke. Some skills give a title, such as `Room Tidying`. Their
/// folder's name is used then, or else the title in the form `room-tidying`.
fn name(given: &str, folder: &str) -> Result<String, String> {
    let is_legal = |name: &String| {
        (1..=MAX_NAME_CHARS).contains(&name.chars().count())
            && name.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c))
    };
    let candidates = [given.to_owned(), folder.to_owned(), given.to_kebab_case()];
    candidates.into_iter().find(is_legal).ok_or_else(|| {
        format!(
            "the name {:?} must be 1 to {MAX_NAME_CHARS} letters, digits, `-`, `_`, `.` and `:`",
            &given[..given.floor_char_boundary(2 * MAX_NAME_CHARS)],
        )
    })
}

/// The YAML, on the lines that it has in the file, and the rest.
fn split(text: &str) -> Result<(String, &str), String> {
    let mut lines = text.split_inclusive('\n');
    let (mut yaml, mut read) = (String::new(), 0);
    loop {
        let line = lines.next().ok_or("it is empty")?;
        read += line.len();
        yaml.push('\n');
        match line.trim() {
            "---" => break,
            "" => {}
            other => {
                // Quoting shows a character that cannot be seen.
                let start = &other[..other.floor_char_boundary(20)];
                return Err(format!(
                    "it does not begin with front matter between two lines of `---`, but with \
                     {start:?}"
                ));
            }
        }
    }
    for line in lines {
        read += line.len();
        if matches!(line.trim_end(), "---" | "...") {
            return Ok((yaml, text[read..].trim()));
        }
        yaml.push_str(line);
    }
    Err("no line of `---` ends the front matter".into())
}

fn keys(yaml: &str) -> Result<Keys, String> {
    match serde_saphyr::from_str::<Option<Keys>>(yaml) {
        Ok(keys) => Ok(keys.unwrap_or_default()),
        Err(error) => Err(format!("the front matter is not valid: {}", error.without_snippet())),
    }
}

/// Invalid YAML without its common slips. Keys that are never read are left out, with any mistakes
/// in them. Each key stays on its line, so that an error still names the right one.
fn corrected(yaml: &str) -> String {
    let yaml = yaml.replace('\t', "    ").replace('\u{A0}', " ");
    let mut corrected = String::new();
    let mut lines = yaml.lines().peekable();
    while let Some(first) = lines.next() {
        let mut block = format!("{}\n", first.trim_start());
        while let Some(line) = lines.next_if(|line| !starts_a_key(line)) {
            block.extend([line, "\n"]);
        }
        let kept = match block.split_once(':').map(|(key, value)| (bare(key), value)) {
            Some((key, value)) if PROSE_KEYS.contains(&key) => as_prose(key, value),
            _ => String::new(),
        };
        let padding = block.matches('\n').count().saturating_sub(kept.matches('\n').count());
        corrected.extend([kept, "\n".repeat(padding)]);
    }
    corrected
}

/// Whether a line begins a top-level key, or is a switch that is indented by mistake.
fn starts_a_key(line: &str) -> bool {
    let Some((key, _)) = line.split_once(':') else { return false };
    let is_word = key.trim_end().chars().all(|c| c.is_alphanumeric() || "-_.\"'".contains(c));
    is_word || Switches::has_key(key)
}

/// A key without the space and the quotes around it.
fn bare(key: &str) -> &str {
    key.trim().trim_matches(['"', '\''])
}

/// A key with its value, which is quoted unless it is valid as it stands. `Use when: asked` and
/// `"Tidy" a room` are not.
fn as_prose(key: &str, value: &str) -> String {
    let as_written = format!("{key}: {value}");
    let value = value.trim();
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
    // Where a quote is never closed, the end of the value is in doubt.
    let is_unclosed = quote.is_some_and(|quote| value.matches(quote).count() == 1);
    if is_unclosed || keys(&as_written).is_ok() {
        return as_written;
    }
    let unquoted = quote.and_then(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    let text = on_one_line(unquoted.unwrap_or(value));
    format!("{key}: {}\n", serde_json::Value::from(text))
}
