//! What every tool that takes a path has in common.

use std::{
    borrow::Cow,
    io,
    marker::PhantomData,
    path::Path,
    sync::{Arc, Weak},
};

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, IntoTool, RuleTargets, Tool, ToolContext, ToolError, ToolOutput},
};
use serde::de::DeserializeOwned;

use super::{Target, lookalike};
use crate::{
    rules::{self, READERS, WRITERS},
    workspace::{blocking, files, links},
};

/// The input of a tool that works on one path. Its methods may block.
pub(crate) trait Request: Send + Sync + 'static {
    /// The path, as the model wrote it.
    fn path(&self) -> Cow<'_, str>;

    /// The files that the call touches.
    fn effects(&self, target: &Target) -> Effects;

    /// What the call asks permission for. It cannot fail, because an error would tell the model
    /// about a file that it may not be allowed to see.
    fn access(&self, target: &Target) -> Access;

    /// Does the work. The file's name is put before an error's text.
    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput>;
}

/// A tool whose requests only read.
pub(crate) fn reader<R: Request + DeserializeOwned>(spec: ToolSpec) -> DynTool {
    path_tool::<R>(spec, Effects::reads(files()))
}

/// A tool whose requests do at most `max_effects`.
pub(super) fn path_tool<R: Request + DeserializeOwned>(
    spec: ToolSpec,
    max_effects: Effects,
) -> DynTool {
    PathTool::<R> { spec, max_effects, request: PhantomData }.into_tool()
}

struct PathTool<R> {
    spec: ToolSpec,
    max_effects: Effects,
    request: PhantomData<fn(R)>,
}

impl<R: Request + DeserializeOwned> Tool for PathTool<R> {
    type Input = Arc<R>;

    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn max_effects(&self) -> Effects {
        self.max_effects.clone().and(Effects::reads(links()))
    }

    async fn classify(&self, request: &Arc<R>, cx: &ToolContext) -> Result<Effects, ToolError> {
        let narrowed = async {
            cx.settled(links()).await.ok()?;
            at_target(request, cx, |request, target| Ok(request.effects(target))).await.ok()
        };
        // If the path cannot be resolved, the call claims all files. Returning an error would make it
        // conflict with everything.
        Ok(narrowed.await.unwrap_or_else(|| self.max_effects.clone()).and(Effects::reads(links())))
    }

    fn is_trusted(&self) -> bool {
        false
    }

    fn rule_targets(&self) -> RuleTargets {
        let targets = rules::also_bound_by(READERS, rules::path_targets());
        if self.max_effects.is_write() { rules::also_bound_by(WRITERS, targets) } else { targets }
    }

    async fn access(&self, request: &Arc<R>, cx: &ToolContext) -> Result<Access, ToolError> {
        Ok(at_target(request, cx, |request, target| Ok(request.access(target))).await?)
    }

    async fn call(&self, request: Arc<R>, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        // Dropping this future drops `alive`, which the blocking work notices.
        let alive = Arc::new(());
        let cancellation = Cancellation(Arc::downgrade(&alive));
        let run = move |request: &R, target: &Target| {
            request.run(target, &cancellation).map_err(|error| with_lookalike(target, error))
        };
        Ok(at_target(&request, &cx, run).await?)
    }
}

/// Resolves the request's path and does `work` there, both off the runtime.
async fn at_target<R: Request, T: Send + 'static>(
    request: &Arc<R>,
    cx: &ToolContext,
    work: impl FnOnce(&R, &Target) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (request, cx) = (request.clone(), cx.clone());
    blocking(move || {
        let path = request.path();
        let target =
            Target::resolve(Path::new(&*path), &cx).map_err(|error| with_name(&path, error))?;
        work(&request, &target).map_err(|error| with_name(&target.name(), error))
    })
    .await
}

/// Adds to a "not found" error the path that looks like the target's, if a rule does not hide it.
fn with_lookalike(target: &Target, error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::NotFound {
        return error;
    }
    let Some(path) = lookalike::find_path(&target.real) else { return error };
    let alike = target.below(&path);
    let leaves_workspace =
        target.workspace.contains(&target.real) && !target.workspace.contains(&path);
    if leaves_workspace || alike.is_restricted() {
        return error;
    }
    let (name, difference) = (alike.name(), lookalike::difference(&alike.name(), &target.name()));
    io::Error::new(error.kind(), format!("{error}. A look-alike exists, with {difference}: {name}"))
}

/// Puts a file's name before an error's text.
fn with_name(name: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{name}: {error}"))
}

/// Tells blocking work that its call has been dropped.
pub(crate) struct Cancellation(Weak<()>);

impl Cancellation {
    /// Fails once the call has been dropped.
    pub(crate) fn check(&self) -> io::Result<()> {
        if self.0.strong_count() == 0 {
            return Err(io::Error::other("the call was cancelled"));
        }
        Ok(())
    }
}
