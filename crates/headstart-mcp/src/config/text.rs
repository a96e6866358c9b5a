//! The file's encoding, and the variables in its strings.

pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// UTF-8, or the UTF-16 that Windows tools write. A byte order mark is left in.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
                let line = line_after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]));
                format!("line {line}: this is not UTF-8; save the file as UTF-8")
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
    text.filter(|_| rest.is_empty()).ok_or_else(|| "this is not text; save it as UTF-8".into())
}

/// The number of the line on which `before` ends.
pub(super) fn line_after(before: &str) -> usize {
    1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count()
}

/// Replaces `${NAME}`, `${env:NAME}` and `${NAME:-default}`. `$${` is a literal `${`. A variable's
/// value is never itself expanded.
pub(super) fn expand(mut text: &str, variables: Variables<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) = after.split_once('}').ok_or("a `${` has no closing `}`")?;
        if inside.contains("${") {
            return Err("one `${…}` cannot be inside another".into());
        }
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!("{name:?} is not the name of an environment variable"));
        }
        let value = variables(name).filter(|value| !value.is_empty() || default.is_none());
        let value = value.as_deref().or(default).ok_or_else(|| {
            format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")
        })?;
        expanded.extend([before, value]);
        text = rest;
    }
    Ok(expanded + text)
}
