//! `bash`, and what its sandbox adds.

use std::fs;

use headstart::{
    BoxError,
    policy::{Mode, Permissions},
    tool::{DynTool, IntoTool},
};
use headstart_tools::{Bash, Sandbox, Workspace};
use serde_json::json;

use crate::{
    project::{Project, Text, in_bytes},
    table::{calling, compare, sizes, skip, time_call, time_program, time_run},
};

pub async fn measure() -> Result<(), BoxError> {
    let (scratch, mut text) = (tempfile::tempdir()?, Text::new()?);
    let folder = scratch.path();
    for bytes in sizes(1_000, 50_000_000, 100) {
        fs::write(folder.join("log"), text.draw(bytes))?;
        compare(
            &format!("`bash`, {} of output", in_bytes(bytes)),
            async || time_call(folder, "bash", json!({"command": "cat log"})).await,
            "`bash -c`",
            async || time_program(folder, "bash", &["-c", "cat log"]),
        )
        .await?;
    }
    Ok(())
}

pub async fn measure_sandbox(projects: &[Project]) -> Result<(), BoxError> {
    for Project { name, path } in projects {
        if let Err(error) = Sandbox::new().check(&Workspace::new(path)?).await {
            skip(&format!("a sandboxed command, {name}"), &error.to_string());
            continue;
        }
        for rule in [None, Some("read_file(*.env)")] {
            let mut permissions = Permissions::new(Mode::Bypass);
            let mut what = format!("a sandboxed command, {name}");
            if let Some(rule) = rule {
                permissions = permissions.deny(rule.parse()?);
                what += &format!(", `{rule}` denied");
            }
            // One tool for all runs, as in a session. It cannot tell that `env true` only reads.
            let time = async |bash: &DynTool| {
                let agent = calling(path, "bash", json!({"command": "env true"}))?;
                time_run(agent.tool(bash.clone()).permissions(permissions.clone())).await
            };
            let with = Bash::new().sandbox(Sandbox::new()).into_tool();
            let without = Bash::new().into_tool();
            let (with, without) = (async || time(&with).await, async || time(&without).await);
            compare(&what, with, "no sandbox", without).await?;
        }
    }
    Ok(())
}
