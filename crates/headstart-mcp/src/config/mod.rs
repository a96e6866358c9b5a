//! The `{"mcpServers": {…}}` file.

mod effects;
mod entry;
mod file;
mod node;
#[cfg(feature = "oauth")]
mod oauth;
mod switches;
#[cfg(test)]
mod tests;
mod variables;

use std::{
    env,
    fs::File,
    io::Read,
    path::{self, Path},
    str::FromStr,
};

use headstart::{Error, ErrorKind};

use self::variables::{Variables, editor_variable};
use crate::{catalogue::Failure, server::Server};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// The servers of a `{"mcpServers": {…}}` file, as other MCP clients write it.
///
/// Comments and trailing commas are fine, and variables such as `${NAME}` and `${NAME:-default}` are
/// replaced from the environment. Keys that turn a server or a tool off are honoured as any client
/// spells them, and those that have no effect here are among the [`warnings`](Self::warnings). An
/// entry that cannot be used is among the [`failures`](Self::failures), and the rest still start.
///
/// The file says which programs to run, so read only one that you trust.
///
/// ```
/// use headstart_mcp::Config;
///
/// let config: Config = r#"{"mcpServers": {
///     "fs": {"command": "mcp-server-filesystem", "args": ["${NOTES:-.}"]},
///     "wiki": {"url": "http://127.0.0.1:8080/mcp", "confined": true, "deferred": true}
/// }}"#
/// .parse()?;
/// assert!(config.into_servers().map(|(name, _)| name).eq(["fs", "wiki"]));
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// # Other clients' files
///
/// The servers may be listed under `mcpServers`, `servers`, `mcp`, `mcp.servers`, `mcp_servers` or
/// `context_servers`, or at the top level. Keys match in any case and with any separators.
///
/// | key | also written as |
/// |---|---|
/// | `env` | `environment` |
/// | `url` | `serverUrl`, `httpUrl` |
/// | `"disabled": true` | `"enabled": false`, or a top-level list such as `disabledMcpServers` or `mcp.excluded` |
/// | `disabledTools` | `excludeTools` |
/// | `enabledTools` | `includeTools`, `tools` |
///
/// A key that turns something off counts even with a slip in it. So does a name in `disabledTools`
/// that no tool has. An unknown key is a mistake if it may list tools or stands inside `effects`,
/// and otherwise a warning.
///
/// | in a string | becomes |
/// |---|---|
/// | `${NAME}`, `${env:NAME}`, `{env:NAME}`, `${NAME:-default}` | the environment variable, which must be set unless it has a default |
/// | `$NAME`, `%NAME%` | the variable if it is set, but not in an argument with spaces, which may be a script |
/// | `${workspaceFolder}`, `${workspaceFolderBasename}`, `${userHome}`, `${pathSeparator}` | what editors mean by them |
/// | a leading `~/` | the home folder |
/// | `$${` | a literal `${` |
///
/// A file has at most 16 MiB and 1,000 servers.
#[derive(Clone, Debug, Default)]
pub struct Config {
    servers: Vec<(String, Server)>,
    failures: Vec<Failure>,
    warnings: Vec<String>,
}

impl Config {
    /// Reads a file in UTF-8, or in UTF-16 with a byte-order mark. This blocks, as reading settings
    /// at start-up usually does.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the file cannot be read, is not valid JSON, or has entries of which
    /// none can be used. The error names the line and the server.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read_file(path.as_ref(), None)
    }

    /// Reads a file whose programs start in `workspace`, not in the process's working directory.
    /// That folder is also `${workspaceFolder}`, and where a relative `cwd` starts.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn load_in(path: impl AsRef<Path>, workspace: impl AsRef<Path>) -> Result<Self, Error> {
        let workspace = path::absolute(workspace)
            .map_err(|error| Error::new(ErrorKind::Config, format!("the workspace: {error}")))?;
        Self::read_file(path.as_ref(), Some(&workspace))
    }

    fn read_file(path: &Path, workspace: Option<&Path>) -> Result<Self, Error> {
        let origin = format!("{}: ", path.display());
        let invalid = |why| Error::new(ErrorKind::Config, format!("{origin}{why}"));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(invalid(format!("the file is larger than {MAX_FILE_BYTES} bytes")));
        }
        let text = file::decode(&bytes).map_err(invalid)?;
        Self::read(&text, &origin, &|name| env::var(name).ok(), workspace)
    }

    /// Reads a file's text, taking each `${NAME}` from `variable` in place of the environment.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn parse_with(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        Self::read(text, "", &variable, None)
    }

    /// The entries that cannot be used, each with the line of its mistake. Once the servers have
    /// started, they are among [`Mcp::failures`](crate::Mcp::failures) too.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// What the file asks for in vain, a line each: keys that are ignored, and what looks like a
    /// variable but was not replaced. They are logged too.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The servers that are usable and not disabled, by name and in the file's order, to change or
    /// choose among before they start.
    pub fn into_servers(self) -> impl Iterator<Item = (String, Server)> {
        self.servers.into_iter()
    }

    /// `origin` is put before each error's text.
    fn read(
        text: &str,
        origin: &str,
        variables: Variables<'_>,
        workspace: Option<&Path>,
    ) -> Result<Self, Error> {
        let invalid = |why| Error::new(ErrorKind::Config, format!("{origin}{why}"));
        let variables = |name: &str| variables(name).or_else(|| editor_variable(name, workspace));
        let contents = file::read(text, &variables, workspace).map_err(invalid)?;
        let mut config = Self::default();
        for warning in contents.warnings {
            tracing::warn!("{origin}{warning}");
            config.warnings.push(format!("{origin}{warning}"));
        }
        let mut mistakes = Vec::new();
        for file::Entry { name, server } in contents.entries {
            match server {
                Ok(server) => config.servers.push((name, server)),
                Err((line, why)) => {
                    mistakes.push(format!("line {line}: server {name:?}: {why}"));
                    let cause = invalid(format!("line {line}: {why}"));
                    config.failures.push(Failure::new(&name, cause));
                }
            }
        }
        if config.servers.is_empty() && !mistakes.is_empty() {
            return Err(invalid(mistakes.join("; ")));
        }
        Ok(config)
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, |name| env::var(name).ok())
    }
}
