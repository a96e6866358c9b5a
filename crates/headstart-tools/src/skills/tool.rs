//! The tool through which the model loads a skill.

use std::path::Path;

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, Action, RuleTargets, Tool, ToolContext, ToolError, ToolOutput},
};

use super::{Skill, Skills};

const DESCRIPTION: &str = "Load a skill: instructions for one kind of task. When a task fits a \
    skill's description, load the skill first and follow it. With `file`, read one of a skill's \
    supporting files instead.";

pub(super) struct SkillTool(pub(super) Skills);

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(super) struct Input {
    /// The skill's name.
    name: String,
    /// What to apply the skill to.
    arguments: Option<String>,
    /// A supporting file's path within the skill's folder.
    file: Option<String>,
}

impl SkillTool {
    fn offered(&self) -> impl Iterator<Item = &Skill> {
        self.0.iter().filter(|skill| skill.is_model_invocable())
    }
}

impl Tool for SkillTool {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        let mut description = format!("{DESCRIPTION}\n");
        for skill in self.offered() {
            description.extend(["\n- ", skill.name(), ": ", skill.description()]);
        }
        ToolSpec::of::<Input>("skill", description.trim_end())
    }

    /// A skill's folder may lie where an earlier call is writing.
    fn max_effects(&self) -> Effects {
        Effects::read_only()
    }

    fn rule_targets(&self) -> RuleTargets {
        let names: Vec<_> = self.0.iter().map(|skill| skill.name().to_owned()).collect();
        RuleTargets::new().patterns(move |pattern| {
            let pattern = wildmatch::WildMatch::new(pattern);
            if names.iter().any(|name| pattern.matches(name)) {
                return Ok(());
            }
            Err(format!("names no skill. The skills are {}", names.join(", ")))
        })
    }

    async fn access(&self, input: &Input, _: &ToolContext) -> Result<Access, ToolError> {
        Ok(Access::new([Action::read(&input.name)]))
    }

    async fn call(&self, input: Input, _: ToolContext) -> Result<ToolOutput, ToolError> {
        let Input { name, arguments, file } = input;
        let Some(skill) = self.0.by_name.get(&name).cloned() else {
            return Err(
                format!("No skill is named {name:?}. This tool's description lists them.").into()
            );
        };
        let file = file.filter(|file| !file.is_empty());
        let is_instructions = file.is_none();
        let answer = move || match file {
            Some(file) => (skill.folder.read(Path::new(&file)))
                .map_err(|error| format!("Cannot read {file:?}: {error}.")),
            None if skill.is_model_invocable() => skill.render(&arguments.unwrap_or_default()),
            None => Err(format!("Only the user can invoke the skill `{name}`.")),
        };
        let output = ToolOutput::from(tokio::task::spawn_blocking(answer).await??);
        Ok(if is_instructions { output.pinned() } else { output })
    }
}
