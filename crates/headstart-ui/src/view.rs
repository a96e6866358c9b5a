//! What one person may see of a session, and may do in it.

use std::{fmt, sync::Arc};

use headstart::{
    event::PendingCall,
    message::{Author, Block, CallStatus, Message, ToolResult},
    session::Session,
};

type Choice<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;

/// A session as one person's front end gets it.
///
/// A new view shows the person their own words and the model's text, and takes only their prompts.
/// Each method grants more. Wherever a view is expected, a `&Session` stands for a new view.
///
/// ```
/// use headstart::session::Session;
/// use headstart_ui::View;
///
/// fn view(session: &Session, is_staff: bool) -> View {
///     View::new(session).show_tools(|name| name == "track_order").allow_approvals(move |_| is_staff)
/// }
/// ```
#[derive(Clone)]
pub struct View {
    pub(crate) session: Session,
    pub(crate) shows_reasoning: bool,
    pub(crate) shows_hook_text: bool,
    shows_errors: bool,
    shown_tools: Choice<str>,
    approvals: Choice<PendingCall>,
    client_tools: Choice<PendingCall>,
}

impl View {
    /// A view that grants nothing.
    pub fn new(session: &Session) -> Self {
        Self {
            session: session.clone(),
            shows_reasoning: false,
            shows_hook_text: false,
            shows_errors: false,
            shown_tools: Arc::new(|_| false),
            approvals: Arc::new(|_| false),
            client_tools: Arc::new(|_| false),
        }
    }

    /// Shows the model's reasoning, which can quote the system prompt and any tool's result.
    #[must_use]
    pub fn show_reasoning(mut self) -> Self {
        self.shows_reasoning = true;
        self
    }

    /// Shows what hooks have added to a prompt, and their objections to an answer. A loaded page has
    /// them in a message of the role `system`, after the prompt.
    #[must_use]
    pub fn show_hook_text(mut self) -> Self {
        self.shows_hook_text = true;
        self
    }

    /// Shows why a run has failed, and why a call of a [shown tool](Self::show_tools) has failed or
    /// was denied. Such a text can name files, hosts and passwords.
    #[must_use]
    pub fn show_errors(mut self) -> Self {
        self.shows_errors = true;
        self
    }

    /// Shows the calls of the tools whose names `choose` accepts, with their inputs and results.
    #[must_use]
    pub fn show_tools(mut self, choose: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.shown_tools = Arc::new(choose);
        self
    }

    /// Lets the person approve or deny the deferred calls that `choose` accepts. They see such a
    /// call's input while it waits, and then whether it succeeded.
    #[must_use]
    pub fn allow_approvals(
        mut self,
        choose: impl Fn(&PendingCall) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.approvals = Arc::new(choose);
        self
    }

    /// Hands the client the [external](headstart::tool::external_tool) calls that `choose` accepts,
    /// and takes its results for them.
    #[must_use]
    pub fn run_in_client(
        mut self,
        choose: impl Fn(&PendingCall) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.client_tools = Arc::new(choose);
        self
    }

    pub(crate) fn shows_tool(&self, name: &str) -> bool {
        (self.shown_tools)(name)
    }

    pub(crate) fn may_answer(&self, call: &PendingCall) -> bool {
        if call.is_external { (self.client_tools)(call) } else { (self.approvals)(call) }
    }

    /// The calls of the suspended run. One that waits in the background is the application's to decide.
    pub(crate) fn suspended_calls(&self) -> Vec<PendingCall> {
        let mut pending = self.session.pending();
        pending.retain(|call| !call.in_background);
        pending
    }

    /// The calls that wait for this person.
    pub(crate) fn pending(&self) -> Vec<PendingCall> {
        let mut pending = self.suspended_calls();
        pending.retain(|call| self.may_answer(call));
        pending
    }

    pub(crate) fn shows(&self, block: &Block) -> bool {
        match block {
            Block::Text(_) => true,
            Block::Thinking(_) => self.shows_reasoning,
            Block::Call(call) => self.shows_tool(&call.name),
            _ => false,
        }
    }

    /// What is shown of a reply.
    pub(crate) fn reply(&self, reply: &Message) -> Message {
        let as_heard = |block: &Block| match block.added_by() {
            Some(Author::Refused(words)) => Block::text(&**words),
            _ => block.clone(),
        };
        Message::new(reply.role(), reply.blocks().iter().filter(|it| self.shows(it)).map(as_heard))
    }

    /// What is shown of the result of a call that the client has.
    pub(crate) fn result(&self, tool: &str, result: &ToolResult) -> ToolResult {
        if self.shows_tool(tool) && (self.shows_errors || !result.is_error()) {
            return result.clone();
        }
        let text = match result.status {
            CallStatus::Finished => "",
            CallStatus::Denied => "The call was denied.",
            CallStatus::NotRun => "The call was not run.",
            CallStatus::MayHaveTakenEffect => "The call may have taken effect.",
            _ => "The call failed.",
        };
        ToolResult::new(&result.id, result.status, text)
    }

    /// What is shown of a run's failure.
    pub(crate) fn failure(&self, error: Option<String>) -> String {
        error.filter(|_| self.shows_errors).unwrap_or_else(|| "The run failed.".to_owned())
    }
}

impl From<&Session> for View {
    fn from(session: &Session) -> Self {
        Self::new(session)
    }
}

impl From<&Self> for View {
    fn from(view: &Self) -> Self {
        view.clone()
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("session", &self.session.id()).finish_non_exhaustive()
    }
}
