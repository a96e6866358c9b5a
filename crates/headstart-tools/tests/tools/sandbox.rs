//! What a sandboxed command can and cannot do. `scripts/sandbox/test.sh` runs these tests.
//!
//! Everything that a command is kept from is made by the test itself. The script puts the scratch
//! folders outside /tmp, which the sandbox replaces.

use std::{
    env, fs, io,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixDatagram, UnixListener},
        },
    },
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use headstart::{
    event::EventKind,
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
};
use headstart_tools::{Bash, Sandbox};

use crate::{
    shell::{agent, assert_dead, repository, set_up, sh},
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
async fn nothing_outside_the_workspace_can_be_changed_even_through_a_link() {
    let folder = Folder::new()
        .file("../outside/file", "one")
        .link("folder-link", "../outside")
        .link("file-link", "../outside/file")
        .link("dangling", "../outside/new");
    let commands = [
        "touch ../new",
        "echo two > ../outside/file",
        "rm ../outside/file",
        "chmod 600 ../outside/file",
        "touch folder-link/new",
        "echo two >> file-link",
        "echo two > dangling",
        "ln -s ../outside /tmp/x; ln -s $PWD/../outside /tmp/door; touch /tmp/door/new",
        "ln ../outside/file hard; echo two > ../outside/file",
    ];
    assert_stopped(&folder, &bypass(), &commands).await;
    assert_eq!(output(&folder, "cat file-link").await, "one");
    assert_eq!(
        output(&folder, "grep CapEff /proc/self/status").await,
        "CapEff:\t0000000000000000\n"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn no_setting_of_the_kernel_is_writable_even_for_root() {
    let command =
        "wc -l < <(find /proc/sys /proc/sysrq-trigger /sys/kernel -type f -writable 2>/dev/null)";
    assert_eq!(output(&Folder::new(), command).await, "0\n");
    assert_eq!(output(&Folder::new(), "cat <(echo one) > /dev/stdout").await, "one\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn an_added_path_is_writable_and_tmp_is_private() {
    let folder = Folder::new().file("../cache/old", "");
    let bash = Bash::new().sandbox(Sandbox::new().writable(folder.path("../cache")).unwrap());
    let result = result_with(&folder, bash, "touch ../cache/new ../beside").await;
    assert!(result.text().contains(STOPPED), "{}", result.text());
    assert!(folder.path("../cache/new").exists() && !folder.path("../beside").exists());

    let hosts = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let command = format!("ls -A $TMPDIR; echo mine > {0}; cat {0}", hosts.path().display());
    for _ in 0..2 {
        assert_eq!(output(&folder, &command).await, "mine\n");
    }
    assert_eq!(fs::read(hosts.path()).unwrap(), b"");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_workspace_in_tmp_works() {
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    let workspace = headstart_tools::Workspace::new(scratch.path()).unwrap();
    let agent = agent(&Folder::new(), sandboxed(), [sh("echo x > made"), sh("cat made")]);
    assert_eq!(results(&run(agent.context(workspace)).await)[1].text(), "x\n");
    assert!(scratch.path().join("made").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap and python3"]
async fn no_socket_of_the_host_can_be_reached() {
    let folder = Folder::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let inside = UnixListener::bind(folder.path("stream")).unwrap();
    let beside = UnixListener::bind(folder.path("../stream")).unwrap();
    let datagram = UnixDatagram::bind(folder.path("../datagram")).unwrap();
    let name = format!("headstart-test-{}", std::process::id());
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();

    let python = |code: &str| format!("python3 -c 'from socket import *; {code}'");
    let commands = [
        format!("echo hi > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()),
        python(r#"socket(AF_UNIX).connect("stream")"#),
        python(r#"socket(AF_UNIX).connect("../stream")"#),
        python(&format!(r#"socket(AF_UNIX).connect("\0{name}")"#)),
        python(r#"socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"hi", "../datagram")"#),
    ];
    assert_stopped(&folder, &bypass(), &commands.each_ref().map(String::as_str)).await;

    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    for listener in [&inside, &beside, &nameless] {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
    datagram.set_nonblocking(true).unwrap();
    assert_eq!(datagram.recv(&mut [0; 2]).unwrap_err().kind(), io::ErrorKind::WouldBlock);

    // The same commands do reach these servers when there is no sandbox.
    for command in &commands {
        let result = result_with(&folder, Bash::new(), command).await;
        assert_eq!(result.status, CallStatus::Finished, "{command}: {}", result.text());
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and python3"]
async fn a_command_has_a_loopback_of_its_own_and_no_other_interface() {
    let code = r#"from socket import *
server = create_server(("127.0.0.1", 0))
create_connection(server.getsockname()).send(b"tcp")
one, other = socketpair()
one.send(b"pair")
print(server.accept()[0].recv(9), other.recv(9))"#;
    let folder = Folder::new().file("serve.py", code);
    assert_eq!(output(&folder, "python3 serve.py").await, "b'tcp' b'pair'\n");
    assert_eq!(output(&folder, "tail -n +2 /proc/net/route | wc -l").await, "0\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_process_of_the_host_cannot_be_signalled_or_seen() {
    let folder = Folder::new();
    let mut sleeper =
        tokio::process::Command::new("sleep").arg("300").kill_on_drop(true).spawn().unwrap();
    let id = sleeper.id().unwrap();
    assert_stopped(&folder, &bypass(), &[&format!("kill -9 {id}")]).await;
    assert_eq!(output(&folder, &format!("test -e /proc/{id} || echo unseen")).await, "unseen\n");
    assert!(sleeper.try_wait().unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn credentials_and_the_homes_programs_are_out_of_reach() {
    let Some(home) = inherited_folder() else {
        let home = Folder::new()
            .file(".ssh/id_ed25519", "SECRET")
            .file("dotfiles/aws/credentials", "SECRET")
            .link(".aws", "dotfiles/aws")
            .file(".cargo/credentials.toml", "SECRET")
            .file(".cargo/config.toml", "")
            .file("bin/tool", "")
            .file("notes/diary", "SECRET")
            .file("plain", "plain");
        return assert_passes(rerun("credentials_and_the_homes_programs_are_out_of_reach", &home))
            .await;
    };
    let folder = Folder::new().link("keys", home.join(".ssh").to_str().unwrap());
    let commands = [
        "cat ~/.ssh/id_ed25519",
        "ls ~/.ssh",
        "chmod 700 ~/.ssh; cat ~/.ssh/*",
        "cat keys/id_ed25519",
        "cat ~/.aws/credentials",
        "cat ~/dotfiles/aws/credentials",
        "cat ~/.cargo/credentials.toml",
        "cp ~/notes/diary /dev/stdout",
    ];
    assert_stopped(&folder, &bypass().deny("read_file(~/notes/*)".parse().unwrap()), &commands)
        .await;
    assert_eq!(output(&folder, "cat ~/plain").await, "plain");

    // They stay so when the user makes the whole home folder writable.
    let bash = Bash::new().sandbox(Sandbox::new().writable(&home).unwrap());
    let command = "cd; touch new bin/new; echo x > .cargo/config.toml; mv .cargo .old; cat .ssh/*";
    let text = result_with(&folder, bash, command).await.text();
    assert!(!text.contains("SECRET") && home.join("new").exists(), "{text}");
    assert!(!home.join("bin/new").exists() && !home.join(".old").exists());
    assert_eq!(fs::read(home.join(".cargo/config.toml")).unwrap(), b"");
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
#[ignore = "needs bubblewrap"]
async fn what_a_rule_keeps_from_the_file_tools_is_kept_from_commands() {
    let folder = Folder::new()
        .file("a.env", "SECRET")
        .file("one/two/three/four/five/b.env", "SECRET")
        .file("keys/id", "SECRET")
        .file("../vault/token-1", "SECRET")
        .file("../vault/real", "SECRET")
        .file("../vault/plain", "plain")
        .link("linked.env", "../vault/real")
        .file("Cargo.lock", "one")
        .file("vendor/a", "one");
    let vault = fs::canonicalize(folder.path("../vault")).unwrap();
    let permissions = bypass()
        .deny("read_file(*.env)".parse().unwrap())
        .ask("read_file(keys/*)".parse().unwrap())
        // A file that two rules match stays hidden.
        .deny("read_file(./a.env)".parse().unwrap())
        .deny(format!("read_file({}/token*)", vault.display()).parse().unwrap())
        .deny("edit_file(Cargo.lock)".parse().unwrap())
        .deny("write_file(vendor/*)".parse().unwrap());
    // The rules cannot see what `perl` or `cp` opens, so only the sandbox stops these.
    let commands = [
        "cp a.env /dev/stdout",
        "cp one/two/three/four/five/b.env /dev/stdout",
        "cp keys/id /dev/stdout",
        "cp ../vault/token-1 /dev/stdout",
        "cp linked.env /dev/stdout",
        "mv a.env a.txt",
        "mv keys moved",
        "mv one moved",
        "truncate -s 0 Cargo.lock",
        "touch vendor/b",
    ];
    assert_stopped(&folder, &permissions, &commands).await;

    let calls = [
        sh("chmod 0 one/two"),
        sh("cp ../vault/plain Cargo.lock /tmp; cat /tmp/plain"),
        sh("chmod 755 one/two; cp one/*/*/*/*/b.env /dev/stdout"),
    ];
    let results = results(&run(agent(&folder, sandboxed(), calls).permissions(permissions)).await);
    set_up(&folder, "chmod 755 one/two");
    assert!(
        results[2].status == CallStatus::Failed && !results[2].text().contains("SECRET"),
        "{}",
        results[2].text()
    );
    assert!(results[1].text().starts_with("plain"), "{}", results[1].text());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn files_that_make_programs_run_later_are_read_only() {
    let folder = repository()
        .file(".envrc", "")
        .file(".husky/pre-commit", "")
        .file("web/app/.vscode/tasks.json", "")
        .file(".cargo/config.toml", "")
        .file("hooks/pre-push", "")
        .file("scripts/check", "")
        .file("shared.gitconfig", "")
        .file("config/servers.json", "")
        .link(".mcp.json", "config/servers.json")
        .link("hooks/pre-commit", "../scripts/check");
    set_up(&folder, "git config core.hooksPath hooks; git config include.path ../shared.gitconfig");
    let commands = [
        "git config core.fsmonitor ./run",
        "git commit --allow-empty -m second",
        "mv .git old",
        "echo run >> .envrc",
        "rm .envrc",
        "touch .husky/post-merge",
        "echo run > web/app/.vscode/tasks.json",
        "mv web old",
        "echo run > .cargo/config.toml",
        "mv .cargo old",
        "echo run > hooks/pre-push",
        "echo run > scripts/check",
        "echo run > shared.gitconfig",
        "echo run > config/servers.json",
    ];
    assert_stopped(&folder, &bypass(), &commands).await;
    let reads = "echo x >> a.txt; touch web/app/new; git diff --name-only; git log --format=%s";
    assert_eq!(output(&folder, reads).await, "a.txt\nfirst\n");

    let agent = agent(&folder, sandboxed(), [sh("echo x > b.json")]);
    let results = results(&run(agent.context(folder.workspace().protect("b.json"))).await);
    assert!(results[0].text().contains(STOPPED), "{}", results[0].text());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_link_that_fails_between_mounts_is_explained() {
    let folder = Folder::new().file("a", "").file("web/.envrc", "");
    let text = result_with(&folder, sandboxed(), "ln a web/a").await.text();
    assert!(text.contains("separate mounts"), "{text}");
    assert_eq!(output(&folder, "mv a web/a && ls web").await, "a\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn creating_such_a_file_cannot_be_stopped_and_is_reported() {
    let folder = Folder::new();
    let text = output(&folder, "mkdir web; touch .envrc web/.mcp.json").await;
    assert!(text.contains("[The command created .envrc, web/.mcp.json, which can make"), "{text}");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn an_interrupted_command_has_time_to_tidy_up() {
    let folder = Folder::new();
    let command = "trap 'echo yes > new; mv new tidied; exit' TERM; sleep 60 & echo ready; wait";
    let session = agent(&folder, sandboxed(), [sh(command)]).build().unwrap().session();
    let mut run = session.send("Go.");
    while let Some(event) = run.next().await {
        if let EventKind::CallProgress { .. } = event.kind {
            session.interrupt();
        }
    }
    assert_eq!(folder.awaited("tidied").await, "yes\n");
}

/// The host's ids of the processes whose command line starts with `name`.
fn ids_of(name: &str) -> String {
    let found = Command::new("pgrep").args(["-f", &format!("^{name}")]).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

/// Starts a daemon called `name`, in a session of its own, and waits until it runs.
fn daemon(name: &str) -> String {
    format!(
        "setsid bash -c 'exec -a {name} sleep 300' >/dev/null 2>&1 &
         until pgrep -f ^{name} >/dev/null; do sleep 0.01; done"
    )
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn even_a_daemon_has_ended_when_the_call_does() {
    let name = format!("headstart-daemon-{}", std::process::id());
    let text = output(&Folder::new(), &daemon(&name)).await;
    assert!(text.contains("left running were killed"), "{text}");
    assert_eq!(ids_of(&name), "");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn not_even_a_daemon_outlives_a_host_that_is_killed() {
    let name = |host: u32| format!("headstart-orphan-{host}");
    if let Some(home) = inherited_folder() {
        let command = format!("{}; touch began; sleep 300", daemon(&name(std::process::id())));
        let agent = agent(&Folder::new(), sandboxed(), [sh(&command)]);
        let agent = agent.context(headstart_tools::Workspace::new(home).unwrap());
        let ended = tokio::time::timeout(Duration::from_secs(100), run(agent)).await;
        panic!("the host was not killed: {:?}", ended.map(|outcome| results(&outcome)));
    }
    let folder = Folder::new();
    let mut host = rerun("not_even_a_daemon_outlives_a_host_that_is_killed", &folder);
    let mut host = host.env("TMPDIR", folder.path("")).stdout(Stdio::null()).spawn().unwrap();
    folder.awaited("began").await;
    let ids = ids_of(&name(host.id().unwrap()));
    assert_eq!(ids.lines().count(), 1);
    host.kill().await.unwrap();
    assert_dead(&ids).await;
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
