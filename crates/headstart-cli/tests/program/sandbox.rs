//! `--sandbox`. The ignored tests are run by `scripts/sandbox/test.sh`.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Stdio};

use headstart_sim::Turn;
use serde_json::json;
use tokio::process::Command;

use crate::support::{Rig, ended, shell};

#[tokio::test]
async fn a_sandbox_that_is_not_available_stops_the_program_before_any_request() {
    let rig = Rig::new([shell("touch made")]).await;
    rig.write(
        "bin/bwrap",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied'; exit 1",
    );
    fs::set_permissions(rig.path("bin/bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    rig.write("work/a", "");
    let mut program = rig.command(&["run", "Go.", "--sandbox", "--cwd", "work"]);
    program.env("PATH", format!("{}:{}", rig.path("bin").display(), env::var("PATH").unwrap()));
    program.env("HOME", rig.path("home"));
    let ended = ended(program.spawn().unwrap()).await.expect(2);
    ended.says("the sandbox is not available: bwrap: setting up uid map");

    rig.run(&["run", "Go.", "--sandbox-write", "work"]).await.expect(2).says("--sandbox");
    rig.run(&["run", "Go.", "--sandbox", "--sandbox-write", "absent"])
        .await
        .expect(2)
        .says("absent");
    assert!(rig.requests().is_empty());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn commands_run_unasked_inside_and_never_unasked_outside() {
    let modes = [
        ["--permission-mode", "accept-edits"],
        ["--permission-mode", "bypass"],
        ["--allow", "bash"],
    ];
    for mode in modes {
        let inside = shell("touch made ../cache/made ../beside; echo '{}' > servers.json");
        let outside =
            Turn::new().call("bash", json!({"command": "touch ../outside", "unsandboxed": true}));
        let rig = Rig::new([inside, outside, Turn::new().text("Done.")]).await;
        let servers = r#"{"mcpServers": {}}"#;
        rig.write("work/servers.json", servers);
        rig.write("cache/old", "");
        let mut program = rig.command(&["run", "Go.", "--cwd", "work", "--sandbox"]);
        program.args(["--sandbox-write", "cache", "--mcp-config", "work/servers.json"]).args(mode);
        ended(program.env("HOME", rig.path("home")).spawn().unwrap()).await.expect(4);

        let made =
            ["work/made", "cache/made", "beside", "outside"].map(|name| rig.path(name).exists());
        assert_eq!(made, [true, true, false, false], "{mode:?} {:?}", rig.results(1));
        assert_eq!(rig.read("work/servers.json"), servers);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_rule_hides_a_file_on_a_volume_that_is_mounted_between_two_commands() {
    let mount = Turn::new().call("bash", json!({"command": "sh mount.sh", "unsandboxed": true}));
    let rig = Rig::new([shell("sh show.sh"), mount, shell("sh show.sh"), "Done.".into()]).await;
    rig.write("work/volume/old", "");
    rig.write("work/show.sh", "cat volume/plain volume/.env");
    let fill = "echo wren > volume/plain && echo heron > volume/.env";
    rig.write("work/mount.sh", &format!("mount -t tmpfs none volume && {fill}"));
    let rules = ["--allow=bash", "--allow=unsandboxed", "--deny=read_file(.env)"];
    let program = rig.command(&[&["run", "Go.", "--cwd=work", "--sandbox"], &rules[..]].concat());

    // Any user may mount in a namespace of their own.
    let (program, mut private) = (program.as_std(), Command::new("unshare"));
    private.arg("-rm").arg(program.get_program()).args(program.get_args());
    private.env_clear().envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    private.env("HOME", rig.path("home")).current_dir(rig.path("")).kill_on_drop(true);
    private.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    ended(private.spawn().unwrap()).await.expect(0);

    let shown = &rig.results(3)[0];
    assert!(shown.contains("wren") && !shown.contains("heron"), "{shown}");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_session_keeps_its_sandbox_until_a_flag_lifts_it() {
    let turns = (0..3).flat_map(|_| [shell("touch ../beside"), Turn::new().text("Done.")]);
    let rig = Rig::new(turns).await;
    rig.write("work/a", "");
    for (flag, is_made) in [("--sandbox", false), ("--json", false), ("--no-sandbox", true)] {
        let run = ["run", "Go.", "--session=s.jsonl", "--cwd=work", "--allow=bash", flag];
        ended(rig.command(&run).env("HOME", rig.path("home")).spawn().unwrap()).await.expect(0);
        assert_eq!(rig.path("beside").exists(), is_made, "{flag}");
    }
}
