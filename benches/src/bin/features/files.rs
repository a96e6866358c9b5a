//! `read_file`, `write_file` and `edit_file`.

use std::{fs, io::Write, path::Path};

use headstart::BoxError;
use serde_json::json;

use crate::{
    project::{Text, in_bytes},
    table::{compare, sizes, time_call, time_program, timed},
};

const EDITS: usize = 20;

pub async fn measure() -> Result<(), BoxError> {
    let (scratch, mut text) = (tempfile::tempdir()?, Text::new()?);
    let folder = scratch.path();
    for bytes in sizes(10_000, 10_000_000, 1_000) {
        // The lines to edit are spread over the whole file.
        let part = |number| format!("{}let limit_{number} = 1;\n", text.draw(bytes / EDITS));
        let content: String = (0..EDITS).map(part).collect();
        let (file, size) = (folder.join("a.rs"), in_bytes(bytes));
        save(&file, &content)?;
        compare(
            &format!("`read_file`, {size}"),
            async || time_call(folder, "read_file", json!({"path": "a.rs"})).await,
            "`cat -n`",
            async || time_program(folder, "cat", &["-n", "a.rs"]),
        )
        .await?;

        let edit = async |count| {
            save(&file, &content)?;
            let edit = |n| json!({"old_text": format!("limit_{n} = 1"), "new_text": "limit = 2"});
            let edits: Vec<_> = (0..count).map(edit).collect();
            time_call(folder, "edit_file", json!({"path": "a.rs", "edits": edits})).await
        };
        let by_hand = async || {
            save(&file, &content)?;
            let edited =
                || fs::read_to_string(&file).map(|it| it.replace("limit_0 = 1", "limit = 2"));
            timed(async { save(&file, &edited()?) }).await
        };
        let what = format!("`edit_file`, {size}");
        compare(&what, async || edit(1).await, "read, replace, sync and rename", by_hand).await?;
        let what = format!("{EDITS} edits in one call, {size}");
        compare(&what, async || edit(EDITS).await, "one edit", async || edit(1).await).await?;
    }
    for bytes in sizes(1_000, 200_000, 100) {
        let (file, content) = (folder.join("new.rs"), text.draw(bytes));
        let write = async || {
            _ = fs::remove_file(&file);
            time_call(folder, "write_file", json!({"path": "new.rs", "content": content})).await
        };
        let by_hand = async || timed(async { save(&file, &content) }).await;
        let what = format!("`write_file`, {}", in_bytes(bytes));
        compare(&what, write, "write, sync and rename", by_hand).await?;
    }
    Ok(())
}

fn save(path: &Path, content: &str) -> Result<(), BoxError> {
    let staged = path.with_extension("tmp");
    let mut file = fs::File::create(&staged)?;
    file.write_all(content.as_bytes())?;
    file.sync_data()?;
    Ok(fs::rename(staged, path)?)
}
