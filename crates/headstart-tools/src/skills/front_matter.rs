//! The YAML at the top of a `SKILL.md`.

use serde::Deserialize;

use super::text::on_one_line;

const MAX_NAME_CHARS: usize = 64;
/// Every request carries the description. The format allows 1,024, and real skills run over.
const MAX_DESCRIPTION_CHARS: usize = 4096;

/// The keys whose values people write as prose, with no thought for YAML's punctuation.
const PROSE_KEYS: [&str; 2] = ["description", "argument-hint"];

#[derive(Debug)]
pub(super) struct FrontMatter {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) for_user: bool,
    pub(super) for_model: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "lines of `key: value`")]
struct Keys {
    name: Option<String>,
    description: Option<String>,
    user_invocable: Option<bool>,
    disable_model_invocation: Option<bool>,
}

/// The front matter of a file, and the instructions that follow it.
pub(super) fn parse<'a>(text: &'a str, folder: &str) -> Result<(FrontMatter, &'a str), String> {
    let (yaml, instructions) = split(text)?;
    let keys = keys(&yaml).or_else(|error| keys(&as_meant(&yaml)).or(Err(error)))?;

    let name = keys.name.as_deref().unwrap_or(folder).trim();
    let is_legal = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || !name.chars().all(is_legal) {
        return Err(format!(
            "the name {:?} must be 1 to {MAX_NAME_CHARS} letters, digits, `-`, `_`, `.` and `:`",
            &name[..name.floor_char_boundary(2 * MAX_NAME_CHARS)],
        ));
    }
    let description = on_one_line(&keys.description.unwrap_or_default());
    if description.is_empty() {
        return Err("the front matter has no `description`".into());
    }
    if description.chars().count() > MAX_DESCRIPTION_CHARS {
        return Err(format!("the description has more than {MAX_DESCRIPTION_CHARS} characters"));
    }
    let front = FrontMatter {
        name: name.to_owned(),
        description,
        for_user: keys.user_invocable.unwrap_or(true),
        for_model: !keys.disable_model_invocation.unwrap_or(false),
    };
    Ok((front, instructions))
}

/// The YAML, on the lines that it has in the file, and the rest.
fn split(text: &str) -> Result<(String, &str), &'static str> {
    let mut lines = text.split_inclusive('\n');
    let (mut yaml, mut read) = (String::new(), 0);
    loop {
        let line = lines.next().ok_or("it is empty")?;
        read += line.len();
        yaml.push('\n');
        match line.trim() {
            "---" => break,
            "" => {}
            _ => return Err("it does not begin with front matter between two lines of `---`"),
        }
    }
    for line in lines {
        read += line.len();
        if matches!(line.trim_end(), "---" | "...") {
            return Ok((yaml, text[read..].trim()));
        }
        yaml.push_str(line);
    }
    Err("no line of `---` ends the front matter")
}

fn keys(yaml: &str) -> Result<Keys, String> {
    match serde_saphyr::from_str::<Option<Keys>>(yaml) {
        Ok(keys) => Ok(keys.unwrap_or_default()),
        Err(error) => Err(format!("the front matter is not valid: {}", error.without_snippet())),
    }
}

/// Mends the common slips that make YAML invalid: tabs, no-break spaces, and unquoted prose such as
/// `description: Use when: asked`.
fn as_meant(yaml: &str) -> String {
    let yaml = yaml.replace('\t', "    ").replace('\u{A0}', " ");
    let lines = yaml.lines().map(|line| match line.split_once(": ") {
        Some((key, value))
            if PROSE_KEYS.contains(&key) && !value.trim().starts_with(['"', '\'', '|', '>']) =>
        {
            format!("{key}: >-\n {}\n", value.trim())
        }
        _ => format!("{line}\n"),
    });
    lines.collect()
}
