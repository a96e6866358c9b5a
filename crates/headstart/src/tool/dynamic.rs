//! A tool of any kind, with what the application declares about it.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;

use super::{
    Fields, Parsed, RuleTargets, Tool, ToolContext, ToolError,
    erased::{Erased, ToolFuture},
};
use crate::{effects::Effects, error::Error, json::Json, message::ToolSpec};

/// A tool of any kind, and the place to declare or override its effects. Cheap to clone.
///
/// `I` is the type in which closures such as [`effects`](Self::effects) receive the input.
///
/// ```
/// use headstart::{Effects, Resource, tool::tool_fn};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct SetStock {
///     sku: String,
///     level: u32,
/// }
///
/// let tool = tool_fn("set_stock", "Set an item's stock level.", |input: SetStock, _| async move {
///     Ok(format!("{} is now at {}.", input.sku, input.level))
/// })
/// .effects(|input| Effects::writes(Resource::new("stock").child(&input.sku)));
/// ```
pub struct DynTool<I = Json> {
    pub(crate) parts: Parts,
    input: PhantomData<fn(I)>,
}

#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) tool: Arc<dyn Erased>,
    pub(crate) spec: ToolSpec,
    pub(crate) trusted: bool,
    pub(crate) runs_in_plan: bool,
    /// What takes the place of the tool's own.
    pub(crate) rule_targets: Option<RuleTargets>,
    pub(crate) barrier: bool,
    /// Whether calls run elsewhere, and suspend the run until their results are supplied.
    pub(crate) external: bool,
    pub(crate) ends_run: bool,
    /// How old a guess may be, if the tool may be guessed.
    pub(crate) read_ahead: Option<Duration>,
    pub(crate) prepare: Option<Arc<Prepare>>,
    classifier: Classifier,
    /// The most that a call can do, where that has been declared.
    ceiling: Option<Effects>,
    irreversible: bool,
    background: Option<Arc<OfInput<bool>>>,
}

type OfInput<T> = dyn Fn(&Parsed, &Json) -> Result<T, Error> + Send + Sync;
type AsyncClassifier =
    dyn for<'a> Fn(&'a Parsed, &Json, &'a ToolContext) -> ToolFuture<'a, Effects> + Send + Sync;
type Prepare = dyn Fn(Fields, ToolContext) -> BoxFuture<'static, ()> + Send + Sync;

#[derive(Clone)]
enum Classifier {
    Own,
    Fixed(Effects),
    Sync(Arc<OfInput<Effects>>),
    Async(Arc<AsyncClassifier>),
}

impl<I> DynTool<I> {
    pub(super) fn wrap<T: Tool>(tool: T) -> Self {
        let parts = Parts {
            spec: tool.spec(),
            trusted: tool.is_trusted(),
            runs_in_plan: false,
            rule_targets: None,
            barrier: false,
            external: false,
            ends_run: false,
            read_ahead: None,
            prepare: None,
            classifier: Classifier::Own,
            ceiling: None,
            irreversible: false,
            background: None,
            tool: Arc::new(tool),
        };
        Self { parts, input: PhantomData }
    }

    /// The name, description and schema.
    pub fn spec(&self) -> &ToolSpec {
        &self.parts.spec
    }

    /// The most that any call of the tool can do.
    pub fn max_effects(&self) -> Effects {
        self.parts.max_effects()
    }

    /// Changes the name, description or schema.
    #[must_use]
    pub fn map_spec(mut self, change: impl FnOnce(ToolSpec) -> ToolSpec) -> Self {
        self.parts.spec = change(self.parts.spec);
        self
    }

    /// Asks the provider to hold the model to the schema.
    #[must_use]
    pub fn strict(self) -> Self {
        self.map_spec(|spec| spec.with_strict(true))
    }

    /// Keeps the tool out of the prompt until a search finds it.
    ///
    /// The agent needs a search, either `headstart_tools::tool_search` or the provider's. With
    /// neither, the model never learns of the tool.
    #[must_use]
    pub fn deferred(self) -> Self {
        self.map_spec(|spec| spec.with_deferred(true))
    }

    /// Declares that no call touches anything. Each starts as soon as it is complete.
    #[must_use]
    pub fn pure(self) -> Self {
        self.fixed_effects(Effects::pure())
    }

    /// Declares that calls may read anything and write nothing.
    #[must_use]
    pub fn read_only(self) -> Self {
        self.fixed_effects(Effects::read_only())
    }

    /// Declares the same effects for every call, in place of the tool's own.
    #[must_use]
    pub fn fixed_effects(mut self, effects: Effects) -> Self {
        self.parts.classifier = Classifier::Fixed(effects);
        self
    }

    /// Marks every call as a write that cannot be taken back. Even under
    /// [`Dispatch::Eager`](crate::Dispatch::Eager) it waits for the reply to end cleanly.
    #[must_use]
    pub fn irreversible(mut self) -> Self {
        self.parts.irreversible = true;
        self
    }

    /// Declares the most that a classifying closure returns, which is otherwise taken to be
    /// everything, irreversibly. It matters where the tool is a sub-agent's, whose own effects are
    /// those of all its tools.
    #[must_use]
    pub fn at_most(mut self, effects: Effects) -> Self {
        self.parts.ceiling = Some(effects);
        self
    }

    /// Makes the tool follow the permission mode, like one from outside the application.
    #[must_use]
    pub fn untrusted(mut self) -> Self {
        self.parts.trusted = false;
        self
    }

    /// Declares what permission rules can name, in place of [`Tool::rule_targets`]. For a closure
    /// that runs an agent, pass that agent's [`rule_targets`](crate::Agent::rule_targets).
    #[must_use]
    pub fn rule_targets(mut self, targets: RuleTargets) -> Self {
        self.parts.rule_targets = Some(targets);
        self
    }

    /// Lets a trusted tool run in [plan mode](crate::policy::Mode::Plan) although it writes, as one
    /// that keeps the plan itself does.
    #[must_use]
    pub fn runs_in_plan(mut self) -> Self {
        self.parts.runs_in_plan = true;
        self
    }

    /// Makes every call answer "started" at once and deliver its result later, as a notice.
    ///
    /// The work keeps a place in line on the resources that it names. A claim on everything names
    /// none.
    #[must_use]
    pub fn background(mut self) -> Self {
        self.parts.background = Some(Arc::new(|_, _| Ok(true)));
        self
    }

    /// Makes each call wait until the earlier calls have their results, and the later calls wait
    /// for it. Pure calls in the foreground are left out of both.
    ///
    /// Whatever its effects, it never waits for background work, so it suits a tool that manages
    /// [tasks](crate::session::Session::tasks).
    #[must_use]
    pub fn barrier(mut self) -> Self {
        self.parts.barrier = true;
        self
    }

    /// Lets the tool's reads be [made before the model asks](crate::read_ahead). A call takes such a
    /// guess if it began no more than `max_age` ago, and no conflicting write has run since.
    ///
    /// The age bounds how stale a result can be through changes from outside the agent. Opt in only
    /// if a needless call does no harm, and the same input gives the same result within that time.
    /// A clock or a random number is `pure`, but must not be read ahead.
    #[must_use]
    pub fn read_ahead(mut self, max_age: Duration) -> Self {
        self.parts.read_ahead = Some(max_age);
        self
    }

    /// Makes a call that succeeds end the run, with its result as the answer and no further request.
    /// The other calls of its reply still finish. After a call that fails, the model is asked again.
    ///
    /// The history then ends with the results, and an `on_stop` hook gets this one in place of an
    /// answer. If a notice is waiting, the model still answers it before the run ends.
    #[must_use]
    pub fn ends_run(mut self) -> Self {
        self.parts.ends_run = true;
        self
    }

    /// Runs `prepare` as soon as the model names the tool, while the input is still being written,
    /// to open a connection or warm a cache.
    ///
    /// It must have no visible effect: the call may never run, and the [`Fields`] have not been
    /// validated. The call does not wait for it, and it is dropped when the call ends. It is
    /// skipped wherever a guard, a rule or the mode could deny the call.
    #[must_use]
    pub fn prepare<F, Fut>(mut self, prepare: F) -> Self
    where
        F: Fn(Fields, ToolContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.parts.prepare = Some(Arc::new(move |fields, cx| Box::pin(prepare(fields, cx))));
        self
    }

    /// Changes the type in which closures receive the input. It is decoded from the call's JSON,
    /// so a struct with only the fields of interest will do.
    #[must_use]
    pub fn with_input<T>(self) -> DynTool<T> {
        DynTool { parts: self.parts, input: PhantomData }
    }
}

impl<I: DeserializeOwned + 'static> DynTool<I> {
    /// Wraps a [`Tool`].
    pub fn new(tool: impl Tool<Input = I>) -> Self {
        Self::wrap(tool)
    }

    /// Derives each call's effects from its input, in place of the tool's own.
    #[must_use]
    pub fn effects(mut self, classify: impl Fn(&I) -> Effects + Send + Sync + 'static) -> Self {
        self.parts.classifier = Classifier::Sync(of_input(classify));
        self
    }

    /// Like [`effects`](Self::effects), for a classifier that waits, fails or needs the context.
    /// See [`Tool::classify`].
    #[must_use]
    pub fn classify<F, Fut>(mut self, classify: F) -> Self
    where
        F: Fn(I, ToolContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Effects, ToolError>> + Send + 'static,
    {
        self.parts.classifier = Classifier::Async(Arc::new(move |_, input, cx| {
            let classifying = input.decode().map(|input| classify(input, cx.clone()));
            Box::pin(async { classifying?.await })
        }));
        self
    }

    /// Like [`classify`](Self::classify), for a tool whose own input is an `I`, which it borrows.
    #[cfg(feature = "macros")]
    pub(crate) fn classify_own<F>(mut self, classify: F) -> Self
    where
        F: for<'a> Fn(&'a I, &'a ToolContext) -> ToolFuture<'a, Effects> + Send + Sync + 'static,
    {
        self.parts.classifier =
            Classifier::Async(Arc::new(move |parsed, _, cx| match parsed.downcast_ref() {
                Some(input) => classify(input, cx),
                None => Box::pin(async { Err("the input was decoded for another tool".into()) }),
            }));
        self
    }

    /// Like [`background`](Self::background), for the calls that `when` picks.
    #[must_use]
    pub fn background_when(mut self, when: impl Fn(&I) -> bool + Send + Sync + 'static) -> Self {
        self.parts.background = Some(of_input(when));
        self
    }
}

/// Lets a closure use the tool's own decoded input where the types agree.
fn of_input<I, T>(read: impl Fn(&I) -> T + Send + Sync + 'static) -> Arc<OfInput<T>>
where
    I: DeserializeOwned + 'static,
{
    Arc::new(move |parsed, json| match parsed.downcast_ref() {
        Some(input) => Ok(read(input)),
        None => Ok(read(&json.decode()?)),
    })
}

impl Parts {
    pub(crate) fn max_effects(&self) -> Effects {
        self.flagged(match (&self.classifier, &self.ceiling) {
            (Classifier::Fixed(effects), _) | (_, Some(effects)) => effects.clone(),
            (Classifier::Own, None) => self.tool.max_effects(),
            (_, None) => Effects::everything().irreversible(),
        })
    }

    pub(crate) async fn classify(
        &self,
        parsed: &Parsed,
        input: &Json,
        cx: &ToolContext,
    ) -> Result<Effects, ToolError> {
        Ok(self.flagged(match &self.classifier {
            Classifier::Own => self.tool.classify(parsed, cx).await?,
            Classifier::Fixed(effects) => {
                cx.call.note_no_classifier();
                effects.clone()
            }
            Classifier::Sync(classify) => classify(parsed, input)?,
            Classifier::Async(classify) => classify(parsed, input, cx).await?,
        }))
    }

    pub(crate) fn in_background(&self, parsed: &Parsed, input: &Json) -> bool {
        match &self.background {
            Some(when) => when(parsed, input).unwrap_or(false),
            None => self.tool.in_background(parsed),
        }
    }

    fn flagged(&self, effects: Effects) -> Effects {
        if self.irreversible { effects.irreversible() } else { effects }
    }
}

impl<I> Clone for DynTool<I> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), input: PhantomData }
    }
}

impl<I> fmt::Debug for DynTool<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DynTool").field(&self.spec().name()).finish()
    }
}

/// Something that an agent can take as a tool.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tool",
    note = "call a `#[tool]` function to get its tool: `.tool(weather())`, not `.tool(weather)`",
    note = "wrap a closure in `tool_fn`, or implement `Tool`"
)]
pub trait IntoTool {
    /// Erases the tool's types.
    fn into_tool(self) -> DynTool;
}

impl<T: Tool> IntoTool for T {
    fn into_tool(self) -> DynTool {
        DynTool::wrap(self)
    }
}

impl<I> IntoTool for DynTool<I> {
    fn into_tool(self) -> DynTool {
        self.with_input()
    }
}
