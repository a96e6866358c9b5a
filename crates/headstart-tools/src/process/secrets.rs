//! The environment variables that look like secrets. Whatever a command prints goes to the model.

use std::{env, ffi::OsString};

/// Words of a name, between its underscores.
#[rustfmt::skip]
const WORDS: &[&str] = &["AUTH", "COOKIE", "CREDS", "DSN", "JWT", "KEY", "KEYS", "PASS", "PAT", "WEBHOOK"];
/// Endings of a word, as in `PGPASSWORD`.
#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "ACCESSKEY", "APIKEY", "CREDENTIAL", "CREDENTIALS", "PASSPHRASE", "PASSWD", "PASSWORD", "SECRET",
    "SECRETKEY", "SECRETS", "SSHPASS", "TOKEN",
];
/// Last words of a name that say where a secret is, as in `SSH_AUTH_SOCK`.
const PLACES: &[&str] = &["DIR", "FILE", "HOME", "PATH", "SOCK"];

/// The names of this process's variables that look like secrets.
pub(crate) fn names() -> impl Iterator<Item = OsString> {
    env::vars_os()
        .filter(|(name, value)| is_secret(&name.to_string_lossy(), &value.to_string_lossy()))
        .map(|(name, _)| name)
}

fn is_secret(name: &str, value: &str) -> bool {
    is_secret_name(&name.to_ascii_uppercase())
        || has_url_with_password(value)
        || value.contains("PRIVATE KEY-----")
        || value.to_ascii_lowercase().contains("password=")
}

fn is_secret_name(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    // Git fails if one of its numbered settings is missing.
    if name.starts_with("GIT_CONFIG_KEY_") || PLACES.iter().any(|place| name.ends_with(place)) {
        return false;
    }
    name.ends_with("_PWD")
        || name.ends_with("CONNECTION_STRING")
        || words.any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|it| word.ends_with(it)))
}

fn has_url_with_password(value: &str) -> bool {
    value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_by_its_name_or_its_value() {
        let secrets = "AWS_SECRET_ACCESS_KEY GITHUB_TOKEN OPENAI_API_KEY ANTHROPIC_AUTH_TOKEN \
            PGPASSWORD MYSQL_PWD npm_config__auth SENTRY_DSN DB_PASS API_KEY2 SLACK_WEBHOOK_URL";
        for name in secrets.split_whitespace() {
            assert!(is_secret(name, "dummy"), "{name}");
        }
        let plain = "PATH PWD OLDPWD HOME SSH_AUTH_SOCK GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 \
            TOKENIZERS_PARALLELISM KEYBOARD_LAYOUT GIT_ASKPASS PASSWORD_STORE_DIR XAUTHORITY";
        for name in plain.split_whitespace() {
            assert!(!is_secret(name, "dummy"), "{name}");
        }
        assert!(is_secret("DATABASE_URL", "postgres://app:dummy@localhost/app"));
        assert!(is_secret("DATABASE", "Host=localhost;Password=dummy"));
        assert!(!is_secret("DATABASE_URL", "postgres://app@localhost:5432/app"));
    }
}
