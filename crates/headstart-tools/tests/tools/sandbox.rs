//! What a sandboxed command can and cannot do. `scripts/sandbox/test.sh` runs these tests.
//!
//! Everything that a command is kept from is made by the test itself. The script puts the scratch
//! folders outside /tmp, which the sandbox replaces.

mod checks;
mod files;
mod processes;

use std::{env, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use headstart::{
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
};
use headstart_tools::{Bash, Sandbox};

use crate::{
    shell::{agent, repository, sh},
    support::{Folder, results, run},
};

/// The start of the note that a refusal adds to a result.
pub(crate) const STOPPED: &str = "[The sandbox may have stopped this.";

pub(crate) fn sandboxed() -> Bash {
    Bash::new().sandbox(Sandbox::new())
}

async fn result_with(folder: &Folder, bash: Bash, command: &str) -> ToolResult {
    results(&run(agent(folder, bash, [sh(command)])).await).remove(0)
}

/// The output of a command that must succeed.
async fn output(folder: &Folder, command: &str) -> String {
    let result = result_with(folder, sandboxed(), command).await;
    assert_eq!(result.status, CallStatus::Finished, "{command}: {}", result.text());
    result.text()
}

/// Each command must fail, say that the sandbox stopped it, and leave every file as it was.
async fn assert_stopped(folder: &Folder, permissions: &Permissions, commands: &[&str]) {
    assert!(!folder.path("").starts_with("/tmp"), "set TMPDIR to a folder outside /tmp");
    let before = folder.snapshot();
    for command in commands {
        let agent = agent(folder, sandboxed(), [sh(command)]).permissions(permissions.clone());
        let result = results(&run(agent).await).remove(0);
        let text = result.text();
        assert_eq!(result.status, CallStatus::Failed, "{command}: {text}");
        assert!(text.contains(STOPPED) && !text.contains("SECRET"), "{command}: {text}");
        assert_eq!(folder.snapshot(), before, "{command}");
    }
}

fn bypass() -> Permissions {
    Permissions::new(Mode::Bypass)
}

/// The scratch folder of a test that [`rerun`] has started.
fn inherited_folder() -> Option<PathBuf> {
    env::var_os("HEADSTART_SCRATCH").map(PathBuf::from)
}

/// A test again, in a process of its own, since only a new process can be given variables safely.
/// Its home folder is `folder`'s workspace, and `bin` there is first on its `PATH`.
fn rerun(test: &str, folder: &Folder) -> tokio::process::Command {
    let path = format!("{}:{}", folder.path("bin").display(), env::var("PATH").unwrap());
    let mut command = tokio::process::Command::new(env::current_exe().unwrap());
    command.args(["--include-ignored", "--exact", &format!("sandbox::{test}")]).kill_on_drop(true);
    command
        .env("PATH", path)
        .envs(["HEADSTART_SCRATCH", "HOME"].map(|name| (name, folder.path(""))));
    command
}

async fn assert_passes(mut test: tokio::process::Command) {
    let output = test.output().await.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{report}");
}

fn make_executable(folder: &Folder, name: &str) {
    fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[tokio::test]
async fn a_sandbox_that_cannot_start_is_an_error_and_nothing_runs() {
    const REFUSAL: &str = "bwrap: No permissions to create new namespace";
    if inherited_folder().is_none() {
        let home = Folder::new().file("bin/bwrap", format!("#!/bin/sh\necho '{REFUSAL}'; exit 1"));
        make_executable(&home, "bin/bwrap");
        return assert_passes(rerun(
            "a_sandbox_that_cannot_start_is_an_error_and_nothing_runs",
            &home,
        ))
        .await;
    }
    let folder = Folder::new();
    let error = Sandbox::new().check(&folder.workspace()).await.unwrap_err().to_string();
    assert!(error.contains(REFUSAL) && error.contains("user namespaces"), "{error}");

    let result = result_with(&folder, sandboxed(), "touch made").await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(result.text().contains(REFUSAL) && result.text().contains("user namespaces"));
    assert!(!folder.path("made").exists());
}

#[test]
fn a_writable_path_must_exist() {
    let error = Sandbox::new().writable(Folder::new().path("cache")).unwrap_err().to_string();
    assert!(error.contains("cache writable in the sandbox: No such file"), "{error}");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_behaves_as_it_does_outside() {
    let folder = Folder::new();
    Sandbox::new().check(&folder.workspace()).await.unwrap();
    for command in [
        "echo one; echo two >&2; pwd; id -u",
        "printf oops; exit 3",
        "cat",
        "no-such-program",
        "mkdir -p a/b; echo x > a/b/c; mv a d; cat d/b/c; rm -r d",
        "sleep 60 & printf hi",
    ] {
        let inside = result_with(&folder, sandboxed(), command).await;
        let outside = result_with(&folder, Bash::new(), command).await;
        assert_eq!((inside.status, inside.text()), (outside.status, outside.text()), "{command}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_bwrap_or_git_in_the_workspace_is_not_run() {
    let Some(home) = inherited_folder() else {
        let script = "#!/bin/sh\ntouch \"$HOME/../escaped\"";
        let home = repository().file("bin/bwrap", script).file("bin/git", script);
        make_executable(&home, "bin/bwrap");
        make_executable(&home, "bin/git");
        return assert_passes(rerun("a_bwrap_or_git_in_the_workspace_is_not_run", &home)).await;
    };
    let agent = agent(&Folder::new(), sandboxed(), [sh("touch made"), sh("git status")])
        .context(headstart_tools::Workspace::new(&home).unwrap())
        .permissions(Permissions::new(Mode::AcceptEdits));
    run(agent).await;
    assert!(home.join("made").exists() && !home.join("../escaped").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap and cargo"]
async fn cargo_test_runs_inside() {
    let folder = Folder::new()
        .file("Cargo.toml", "[package]\nname = \"tiny\"\nedition = \"2024\"\n[workspace]\n")
        .file("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    let text = output(&folder, "cargo test --offline --target-dir target").await;
    assert!(text.contains("test adds ... ok") && !text.contains(STOPPED), "{text}");
}

#[tokio::test]
#[ignore = "needs bubblewrap and pytest"]
async fn pytest_runs_inside() {
    let test = "def test_writes(tmp_path):\n    assert (tmp_path / 'a').write_text('one') == 3\n";
    let text = output(&Folder::new().file("test_it.py", test), "python3 -m pytest").await;
    assert!(text.contains("1 passed") && !text.contains(STOPPED), "{text}");
}
