//! Skills: instructions on disk, which reach the model only when they are needed.

mod discover;
mod folder;
mod front_matter;
mod switches;
mod text;
mod tool;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use headstart::{
    Error, ErrorKind,
    message::Block,
    policy::Hooks,
    tool::{DynTool, IntoTool},
};

use self::{folder::Folder, front_matter::FrontMatter, tool::SkillTool};
use crate::Workspace;

/// What a skill's instructions write where they want the arguments.
const PLACEHOLDER: &str = "$ARGUMENTS";
/// The most that the copies of the arguments may add to the instructions.
const MAX_ARGUMENT_BYTES: usize = 4 << 20;

/// A set of skills: folders with a `SKILL.md`, in the Agent Skills format. Cheap to clone.
///
/// With [`tools`](Self::tools), the model sees each skill's name and description, and loads the
/// ones that it needs. With [`hooks`](Self::hooks), the user can invoke one as `/name arguments`.
///
/// ```no_run
/// use headstart::Agent;
/// use headstart_tools::Skills;
///
/// # async fn example(model: headstart_sim::Sim) -> Result<(), headstart::BoxError> {
/// let skills = Skills::load("skills").await?;
/// for problem in skills.problems() {
///     eprintln!("left out: {problem}");
/// }
/// let agent = Agent::builder(model).tools(skills.tools()).hooks(skills.hooks()).build()?;
/// agent.query("/review src/main.rs").await?;
/// # Ok(())
/// # }
/// ```
///
/// Each `$ARGUMENTS` in the instructions is replaced by the arguments, which are appended if there
/// is none. The model also gets the path of the skill's folder and a list of its files.
///
/// # Front matter
///
/// | key | meaning | default |
/// |---|---|---|
/// | `name` | Letters, digits, `-`, `_`, `.` and `:`. | the folder's name |
/// | `description` | What the skill does, and when to use it. | required |
/// | `disable-model-invocation` | If `true`, the model can neither see nor load the skill. It can still read the supporting files. | `false` |
/// | `user-invocable` | If `false`, `/name` does not invoke the skill. | `true` |
/// | `enabled` | If `false`, neither the model nor the user has the skill. | `true` |
///
/// A key that turns something off counts even if it is misspelt, indented or nested under
/// `metadata`. A skill with `disallowed-tools` is left out, because only a permission rule can take
/// a tool away. Other keys are ignored, `allowed-tools` among them.
///
/// If neither `name` nor the folder's name is valid, a title such as `Room Tidying` becomes
/// `room-tidying`. Tabs, no-break spaces, unquoted punctuation, and mistakes in ignored keys are
/// accepted, though strict YAML forbids them. ` #` outside quotes starts a comment.
///
/// # Limits
///
/// Each file must be text of at most 256 KiB, in UTF-8 or in UTF-16 with a byte-order mark. A name
/// has at most 64 characters, and a description 4,096. The model is told of 100 supporting files,
/// and can read the others too. The copies of `$ARGUMENTS` may add 4 MiB.
#[derive(Clone, Debug, Default)]
pub struct Skills {
    /// Sorted, so that the prompt is the same on every machine.
    by_name: Arc<BTreeMap<String, Arc<Skill>>>,
    problems: Arc<Vec<SkillProblem>>,
}

impl Skills {
    /// Reads the skills in the folders below `dir`, at any depth, or `dir` itself if it is a skill.
    ///
    /// It follows symbolic links, and skips hidden folders and `node_modules`. Each `SKILL.md` is
    /// read now, and supporting files when the model asks for them. A skill that cannot be read is
    /// left out, and is among the [`problems`](Self::problems).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if `dir` cannot be listed, or has over 10,000 entries outside its
    /// skills.
    pub async fn load(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let dir = dir.as_ref().to_owned();
        let context = format!("cannot read the skills in {}", dir.display());
        let found = tokio::task::spawn_blocking(move || discover::skills_in(&dir)).await;
        let found = found.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            Error::new(ErrorKind::Config, format!("{context}: {error}")).with_source(error)
        })?;
        let mut skills = Self::default();
        for skill in found {
            skills.add(skill.map(Arc::new));
        }
        Ok(skills)
    }

    /// The skills and problems of both sets. Of two skills with one name this set's stays, and the
    /// other becomes a problem.
    #[must_use]
    pub fn merge(mut self, other: Self) -> Self {
        for problem in other.problems.iter() {
            self.add(Err(problem.clone()));
        }
        for skill in other.by_name.values() {
            self.add(Ok(skill.clone()));
        }
        self
    }

    /// The skills, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Skill> {
        self.by_name.values().map(|skill| &**skill)
    }

    /// The skill with this name.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        self.by_name.get(name).map(|skill| &**skill)
    }

    /// The skills that were left out, and why.
    pub fn problems(&self) -> &[SkillProblem] {
        &self.problems
    }

    /// [Protects](Workspace::protect) the skills in a workspace, so that the model cannot change its
    /// own instructions unasked.
    #[must_use]
    pub fn protect_in(&self, workspace: Workspace) -> Workspace {
        self.iter().fold(workspace, |workspace, skill| {
            let is_whole_workspace = workspace.path().starts_with(skill.folder());
            workspace.protect(if is_whole_workspace { skill.folder.file() } else { skill.folder() })
        })
    }

    /// The `skill` tool, or nothing if there are no skills.
    ///
    /// It loads a skill's instructions and reads the files in its folder. It reads no hidden file
    /// such as `.env`, and nothing outside the folder, even through a link. It runs without asking;
    /// a rule such as `skill(deploy)` matches the skill's name.
    pub fn tools(&self) -> Vec<DynTool> {
        let tool = (!self.by_name.is_empty()).then(|| SkillTool(self.clone()).into_tool());
        tool.into_iter().collect()
    }

    /// A prompt hook that replaces `/name arguments`, at the start of the user's text, with that
    /// skill's instructions. Any other text, such as `/etc/hosts is wrong`, is left as it is,
    /// and so is the task of a sub-agent.
    ///
    /// Permission rules such as `skill(deploy)` judge only the model's calls. They do not stop a
    /// user who types `/deploy`.
    pub fn hooks(&self) -> Hooks {
        let skills = self.clone();
        Hooks::new().on_prompt(move |mut blocks, cx| {
            let first = blocks.iter().enumerate().find_map(|(at, it)| Some((at, it.as_text()?)));
            // A model wrote a sub-agent's prompt, so it must not invoke a skill meant for the user.
            let first = first.filter(|_| cx.depth() == 0);
            let invoked = first.and_then(|(at, text)| Some((at, skills.invoked_by(text)?)));
            async move {
                if let Some((at, (skill, arguments))) = invoked {
                    let text = tokio::task::spawn_blocking(move || skill.render(&arguments));
                    blocks[at] = Block::text(text.await??);
                }
                Ok(blocks)
            }
        })
    }

    /// The skill that a prompt invokes, and its arguments.
    fn invoked_by(&self, prompt: &str) -> Option<(Arc<Skill>, String)> {
        let command = prompt.trim_start().strip_prefix('/')?;
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let skill = self.by_name.get(name).filter(|skill| skill.is_user_invocable())?;
        Some((skill.clone(), arguments.trim().to_owned()))
    }

    fn add(&mut self, found: Result<Arc<Skill>, SkillProblem>) {
        let problem = match found {
            Err(problem) => problem,
            Ok(skill) => match Arc::make_mut(&mut self.by_name).entry(skill.name().to_owned()) {
                Entry::Vacant(entry) => {
                    entry.insert(skill);
                    return;
                }
                Entry::Occupied(first) if first.get().folder() == skill.folder() => return,
                Entry::Occupied(first) => {
                    let (name, by) = (first.key(), first.get().folder().display());
                    SkillProblem::new(
                        skill.folder.file(),
                        format!("{by} has the name `{name}` too"),
                    )
                }
            },
        };
        Arc::make_mut(&mut self.problems).push(problem);
    }
}

/// One of a set of [`Skills`].
#[derive(Debug)]
pub struct Skill {
    front: FrontMatter,
    instructions: String,
    folder: Folder,
}

impl Skill {
    /// The name from the front matter, or else the folder's. A title with spaces gives way to the
    /// folder's name too.
    pub fn name(&self) -> &str {
        &self.front.name
    }

    /// What the skill does and when to use it, on one line.
    pub fn description(&self) -> &str {
        &self.front.description
    }

    /// What follows the front matter, as it was when the skill was read.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// The skill's folder, as an absolute path with no links in it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Whether `/name` invokes the skill. `user-invocable: false` turns that off.
    pub fn is_user_invocable(&self) -> bool {
        self.front.for_user
    }

    /// Whether the model can see and load the skill. `disable-model-invocation: true` turns that
    /// off.
    pub fn is_model_invocable(&self) -> bool {
        self.front.for_model
    }

    /// The text that the model gets for this skill. It blocks, to list the skill's files.
    fn render(&self, arguments: &str) -> Result<String, String> {
        let (name, folder) = (self.name(), self.folder().display());
        let copies = self.instructions.matches(PLACEHOLDER).count();
        if copies.saturating_mul(arguments.len()) > MAX_ARGUMENT_BYTES {
            return Err(format!("the arguments would add more than 4 MiB to the skill `{name}`"));
        }
        let instructions = self.instructions.replace(PLACEHOLDER, arguments);
        let mut text = format!("Follow the skill `{name}`, from {folder}:\n\n{instructions}");
        let files = self.folder.listing();
        if !files.is_empty() {
            text.extend(["\n\nThe `skill` tool can read this skill's files:\n", &files]);
        }
        if copies == 0 && !arguments.is_empty() {
            text.extend(["\n\nArguments: ", arguments]);
        }
        Ok(text)
    }
}

/// A skill that was left out. It displays as one line, with the path and the cause.
#[derive(Clone, Debug)]
pub struct SkillProblem {
    path: PathBuf,
    cause: String,
}

impl SkillProblem {
    fn new(path: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), cause: text::on_one_line(&cause.to_string()) }
    }

    /// The skill's `SKILL.md`, or its folder if that could not be read.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl fmt::Display for SkillProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", text::on_one_line(&self.path.to_string_lossy()), self.cause)
    }
}

impl std::error::Error for SkillProblem {}
