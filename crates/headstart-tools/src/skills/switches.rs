//! The keys of front matter that turn something off.
//!
//! Missing one would offer a skill that its author meant to hold back. So they are looked for in
//! the text, not in the parsed YAML: a key counts if it is misspelt, indented by mistake, nested
//! under `metadata`, or stands in front matter that is not valid.

/// Who may invoke a skill.
pub(super) struct Switches {
    pub(super) for_user: bool,
    pub(super) for_model: bool,
}

#[derive(Clone, Copy)]
enum Switch {
    /// Keeps the skill from the model, if it has this value.
    Model(bool),
    /// Keeps the skill from the user, if it has this value.
    User(bool),
    /// Keeps the skill from both, if it has this value.
    Both(bool),
    /// Takes tools away while the skill is in use, which only a permission rule can do here.
    Tools,
}

/// Each key, in lower case and without separators.
const KEYS: [(&str, Switch); 9] = [
    ("disablemodelinvocation", Switch::Model(true)),
    ("disablemodelinvocable", Switch::Model(true)),
    ("modelinvocable", Switch::Model(false)),
    ("allowimplicitinvocation", Switch::Model(false)),
    ("disableuserinvocation", Switch::User(true)),
    ("userinvocable", Switch::User(false)),
    ("disabled", Switch::Both(true)),
    ("enabled", Switch::Both(false)),
    ("disallowedtools", Switch::Tools),
];

impl Switches {
    /// Reads the front matter, whose lines are numbered as in its file.
    pub(super) fn read(yaml: &str) -> Result<Self, String> {
        let mut switches = Self { for_user: true, for_model: true };
        for (number, line) in (1..).zip(yaml.lines()) {
            let line = line.split('#').next().unwrap_or_default();
            // One line may hold several keys, as in `{name: a, user-invocable: false}`.
            for member in line.split(['{', ',', '}']) {
                let Some((key, value)) = member.split_once([':', '=']) else { continue };
                let is_top_level = line.starts_with(key.trim_start());
                let is_on = || {
                    let why = format!("line {number}: `{}` must be true or false", key.trim());
                    serde_saphyr::from_str::<bool>(value.trim().trim_matches(['"', '\'']))
                        .map_err(|_| why)
                };
                match switch(key) {
                    Some(Switch::Model(off)) => switches.for_model &= is_on()? != off,
                    Some(Switch::User(off)) => switches.for_user &= is_on()? != off,
                    // Below another key, so common a word is about something else.
                    Some(Switch::Both(off)) if is_top_level && is_on()? == off => {
                        switches = Self { for_user: false, for_model: false };
                    }
                    Some(Switch::Tools) if is_top_level && value.trim() != "[]" => {
                        return Err(format!(
                            "line {number}: a skill cannot take tools away; deny them with a \
                             permission rule, and remove `{}`",
                            key.trim()
                        ));
                    }
                    _ => {}
                }
            }
        }
        Ok(switches)
    }

    /// Whether `key` is one of these keys.
    pub(super) fn has_key(key: &str) -> bool {
        switch(key).is_some()
    }
}

/// The switch that a key names, in any case, with any separators, and with a slip or two.
fn switch(key: &str) -> Option<Switch> {
    let letters: String = key.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    let is_near = |known: &str| {
        let slips = if known.len() > 10 { 2 } else { 1 };
        letters.len() <= known.len() + slips && strsim::osa_distance(&letters, known) <= slips
    };
    KEYS.into_iter().find(|(known, _)| is_near(known)).map(|(_, switch)| switch)
}
