//! What a write or an edit changes, as an approver and the model are shown it.

use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffOp, group_diff_ops, udiff::UnifiedHunkHeader};

use super::{line_ends::lines, read::numbered};
use crate::output::{HeadTail, Lines, counted};

/// After this long a diff is finished coarsely.
const DIFF_TIME: Duration = Duration::from_millis(200);

const PREVIEW_BYTES: usize = 1 << 20;
const PREVIEW_CONTEXT: usize = 3;

/// How much of the changed lines a result shows, from each end, and how much of one line.
const SHOWN_BYTES: usize = 2_000;
const SHOWN_LINE_BYTES: usize = 500;
const SHOWN_CONTEXT: usize = 2;

/// The steps that turn the old lines into the new.
pub(super) fn changes(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let deadline = Some(Instant::now() + DIFF_TIME);
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline)
}

/// A unified diff, for an approver. It names the file even if nothing differs.
pub(super) fn preview(name: &str, old: &str, new: &str) -> String {
    let (old, new) = (lines(old), lines(new));
    let mut preview = HeadTail::new(PREVIEW_BYTES);
    preview.push(format!("--- {name}\n+++ {name}\n").as_bytes());
    for hunk in group_diff_ops(changes(&old, &new), PREVIEW_CONTEXT) {
        preview.push(format!("{}\n", UnifiedHunkHeader::new(&hunk)).as_bytes());
        for change in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let line = change.value();
            let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            let sign = match change.tag() {
                ChangeTag::Equal => " ",
                ChangeTag::Delete => "-",
                ChangeTag::Insert => "+",
            };
            for part in [sign, line, end] {
                preview.push(part.as_bytes());
            }
        }
    }
    preview.finish()
}

/// The lines of `new` that differ from `old`, with some around them, numbered as by `read_file`.
pub(super) fn changed_lines(old: &str, new: &str) -> String {
    let (old, new) = (lines(old), lines(new));
    let mut shown = Lines::new(SHOWN_BYTES, SHOWN_BYTES);
    for (index, hunk) in group_diff_ops(changes(&old, &new), SHOWN_CONTEXT).iter().enumerate() {
        if index > 0 {
            shown.push("[…]".into());
        }
        for row in hunk.iter().flat_map(DiffOp::new_range) {
            let mut line = HeadTail::new(SHOWN_LINE_BYTES);
            line.push(new[row].trim_end_matches('\n').as_bytes());
            shown.push(numbered(row as u64 + 1, &line.finish()));
        }
    }
    shown.finish(|left_out| format!("[{} left out.]", counted(left_out, "line")))
}
