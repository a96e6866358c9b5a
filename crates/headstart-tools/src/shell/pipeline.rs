//! Keeps the end of a pipeline from hiding that its work failed, as `tail` does in `make | tail`.
//!
//! `set -o pipefail` would change what the script does: `git log | head && make` would stop at the
//! broken pipe. So the script runs as it was written, and only its exit status is corrected.

use std::borrow::Cow;

use super::plan::Plan;

/// The status of a program that was ended because its reader had seen enough.
const BROKEN_PIPE: u8 = 128 + 13;

/// The script, followed by a check of the stages of its last pipeline that do more than read.
pub(super) fn checked<'a>(script: &'a str, plan: &Plan) -> Cow<'a, str> {
    let stages = &plan.last_pipeline;
    let mut checks = String::new();
    for (index, steps) in stages.iter().enumerate().take(stages.len().saturating_sub(1)) {
        if plan.parts[steps.clone()].iter().any(|part| part.reads.is_none()) {
            let stage = index + 1;
            // `$1` is the script's status, and those of the stages follow it.
            let status = format!("${{{}-0}}", stage + 1);
            checks += &format!(
                "case $1:{status} in 0:0 | 0:{BROKEN_PIPE}) ;; 0:*) \
                 echo '[Command {stage} of the pipeline failed.]'; exit {status};; esac; "
            );
        }
    }
    if checks.is_empty() {
        return script.into();
    }
    format!("{script}\n\n{{ set -- $? \"${{PIPESTATUS[@]}}\"; {checks}exit $1; }} 2>/dev/null")
        .into()
}
