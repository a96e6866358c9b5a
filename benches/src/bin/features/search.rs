//! `grep` and `glob`, beside ripgrep and fd. Those use all the cores, and do not sort.

use headstart::BoxError;
use serde_json::json;

use crate::{
    project::Project,
    table::{compare, installed, skip, time_call, time_program},
};

pub async fn measure(projects: &[Project]) -> Result<(), BoxError> {
    for Project { name, path } in projects {
        for (kind, pattern) in
            [("a rare word", "unreachable_pub"), ("a common pattern", r"fn \w+\(")]
        {
            let what = format!("`grep`, {kind}, {name}");
            let Some(rg) = installed(&["rg"]) else {
                skip(&what, "ripgrep is not installed");
                continue;
            };
            let args = ["--hidden", "--glob=!.git", "--line-number", pattern];
            let grep = async || time_call(path, "grep", json!({"pattern": pattern})).await;
            compare(&what, grep, "ripgrep", async || time_program(path, rg, &args)).await?;
        }

        let what = format!("`glob`, {name}");
        let Some(fd) = installed(&["fd", "fdfind"]) else {
            skip(&what, "fd is not installed");
            continue;
        };
        let args = ["--hidden", "--exclude=.git", "--glob", "*.rs"];
        let glob = async || time_call(path, "glob", json!({"pattern": "**/*.rs"})).await;
        compare(&what, glob, "fd", async || time_program(path, fd, &args)).await?;
    }
    Ok(())
}
