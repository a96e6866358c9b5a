//! A check that runs what the model has written is confined as a command is.

use headstart_tools::Verify;

use super::*;
use crate::support::write;

/// All that the model reads after it has written `script`, which the check runs.
async fn checked(folder: &Folder, script: &str, whole_project: bool) -> String {
    let verify = if whole_project {
        Verify::sandboxed(Sandbox::new(), "sh", ["build.sh"]).whole_project()
    } else {
        Verify::sandboxed(Sandbox::new(), "sh", ["--"])
    };
    let permissions = bypass().deny("read_file(.env)".parse().unwrap());
    let agent = folder.agent([write("build.sh", script)]).hooks(verify).permissions(permissions);
    let outcome = run(agent).await;
    let notices = outcome.messages.iter().map(|message| message.text());
    results(&outcome)[0].text() + &notices.collect::<String>()
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_check_can_neither_leave_the_workspace_nor_read_what_rules_hide() {
    for whole_project in [false, true] {
        let folder = Folder::new().file(".env", "SECRET").file("../outside", "one");
        let script = "touch built; echo two > ../outside; cat .env";
        let text = checked(&folder, script, whole_project).await;
        assert!(text.contains("found:") && text.contains(STOPPED), "{text}");
        assert!(!text.contains("SECRET") && !text.contains("unsandboxed"), "{text}");
        assert!(folder.path("built").exists());
        assert_eq!(folder.text("../outside"), "one");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_check_that_passes_is_reported_only_for_a_protected_file_that_it_made() {
    let text = checked(&Folder::new(), "echo permission denied", true).await;
    assert!(text.contains("a check of the project passed"), "{text}");
    let text = checked(&Folder::new(), "touch .envrc", true).await;
    assert!(text.contains("The command created .envrc"), "{text}");
}
