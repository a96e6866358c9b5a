//! What the model sends to `bash`.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    Bash,
    confinement::Confinement,
    plan::{Location, Plan},
};

/// The most that Linux passes to a program in one argument.
const MAX_COMMAND_BYTES: usize = 128 * 1024 - 1;

/// The input of [`Bash`].
#[derive(Debug, Deserialize)]
pub(super) struct Input {
    pub(super) command: Option<String>,
    timeout: Option<f64>,
    pub(super) background: Option<bool>,
    pub(super) restart: Option<bool>,
    pub(super) unsandboxed: Option<bool>,
    #[serde(skip)]
    pub(super) plan: OnceCell<Arc<Plan>>,
    /// Found once, when the earlier writes have ended.
    #[serde(skip)]
    pub(super) location: OnceCell<Location>,
    /// Chosen once, so that the command is confined to the very effects that it was ordered by.
    #[serde(skip)]
    pub(super) confinement: OnceCell<Confinement>,
}

impl Input {
    pub(super) fn command(&self) -> &str {
        self.command.as_deref().unwrap_or_default()
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.timeout.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    /// Says why the command cannot be run, if it cannot.
    pub(super) fn check(&self) -> Result<(), String> {
        match self.command() {
            command if command.trim().is_empty() => Err("`command` is empty.".into()),
            command if command.contains('\0') => Err("`command` holds a NUL character.".into()),
            command if command.len() > MAX_COMMAND_BYTES => Err(format!(
                "`command` has {} bytes, and at most {MAX_COMMAND_BYTES} can be run. Write it to a \
                 file and run that.",
                command.len(),
            )),
            _ => Ok(()),
        }
    }
}

/// The schema of the input, whose fields depend on the tool's options.
pub(super) fn schema(bash: &Bash) -> Value {
    let timeout = format!(
        "Seconds after which the command is killed. The default is {} and the most is {}.",
        bash.timeout.as_secs_f64(),
        bash.longest_timeout().as_secs_f64(),
    );
    let mut schema = json!({
        "type": "object",
        "properties": {
            "command": {"type": "string", "description": "The command."},
            "timeout": {"type": "number", "exclusiveMinimum": 0, "description": timeout},
        },
        // Ignoring a `cwd` would run the command in the wrong folder.
        "additionalProperties": false,
    });
    if bash.background {
        let description = format!(
            "Set to true for a server or a long job. The call answers at once, and the result \
             arrives when the command ends. The timeout's default and most are then {}.",
            bash.background_timeout.as_secs_f64(),
        );
        schema["properties"]["background"] = json!({"type": "boolean", "description": description});
    }
    if bash.sandbox.is_some() {
        let description = "Set to true to run outside the sandbox, which needs approval. Use it \
                           only for a command that the sandbox stops, such as `git commit`.";
        schema["properties"]["unsandboxed"] =
            json!({"type": "boolean", "description": description});
    }
    if bash.anthropic {
        let description = "Restart the shell, instead of running a command.";
        schema["properties"]["restart"] = json!({"type": "boolean", "description": description});
    } else {
        schema["required"] = json!(["command"]);
    }
    schema
}
