//! Who is calling, and what their runs may do.

use std::time::Duration;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use headstart::{
    Agent, Budget, Error, ErrorKind,
    session::{Run, Session},
};
use headstart_ui::View;

use crate::desk::Tenant;

/// How often a request is tried while other replicas keep moving its conversation on.
const TRIES: u32 = 3;

pub struct Caller {
    tenant: Tenant,
    pub is_staff: bool,
}

impl Caller {
    /// The tenant is part of the id, so no caller can name another tenant's conversation.
    pub fn session_id(&self, conversation: &str) -> String {
        format!("{}/{conversation}", self.tenant.0)
    }

    pub fn configure(&self, run: Run) -> Run {
        run.context(self.tenant)
            .budget(Budget::new().tokens(200_000).time(Duration::from_secs(300)))
    }

    /// A customer sees the conversation and the orders that were looked up. The staff also see the
    /// refunds, and decide on them.
    pub fn view(&self, session: &Session) -> View {
        let view = View::new(session);
        if self.is_staff {
            view.show_tools(|_| true).allow_approvals(|call| call.name == "refund")
        } else {
            view.show_tools(|name| name == "lookup")
        }
    }

    /// Opens a conversation and begins some work in it, again if another replica was quicker.
    pub async fn with_session<T, Fut: Future<Output = Result<T, Error>>>(
        &self,
        agent: &Agent,
        conversation: &str,
        begin: impl Fn(Session) -> Fut,
    ) -> Result<T, Error> {
        let mut tries = 1;
        loop {
            let session = agent.open(&self.session_id(conversation)).await?;
            match begin(session).await {
                Err(error) if error.kind() == ErrorKind::Conflict && tries < TRIES => tries += 1,
                begun => return begun,
            }
        }
    }
}

impl FromRequestParts<Agent> for Caller {
    type Rejection = StatusCode;

    /// These tokens are public. Put your own authentication here before you leave loopback.
    async fn from_request_parts(request: &mut Parts, _: &Agent) -> Result<Self, StatusCode> {
        let (tenant, is_staff) = match request.headers.get(AUTHORIZATION).map(AsRef::<[u8]>::as_ref)
        {
            Some(b"Bearer acme-customer") => ("acme", false),
            Some(b"Bearer acme-staff") => ("acme", true),
            Some(b"Bearer globex-customer") => ("globex", false),
            Some(b"Bearer globex-staff") => ("globex", true),
            _ => return Err(StatusCode::UNAUTHORIZED),
        };
        Ok(Self { tenant: Tenant(tenant), is_staff })
    }
}
