//! Listing and deleting an agent's sessions.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{directory::Presence, lifecycle::open_elsewhere};
use crate::{
    context::AgentState,
    error::{Error, ErrorKind},
    store::{StoredSession, bounded, detached, id},
};

/// How many ids are asked for at a time, when all with a prefix are deleted.
const PAGE: usize = 1000;

pub(crate) async fn list(
    agent: &AgentState,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<StoredSession>, Error> {
    let Some(store) = &agent.store else { return Ok(Vec::new()) };
    bounded(agent.limits.store_timeout, async { store.page(prefix, after, limit).await }).await
}

/// Deletes a session and all that hang under it.
pub(crate) async fn delete(agent: &Arc<AgentState>, id: &str) -> Result<(), Error> {
    // The session goes first, so that it can add no more.
    delete_one(agent, id).await?;
    delete_all(agent, &id::prefix_under(id), |other| id::is_under(other, id)).await
}

pub(crate) async fn delete_prefix(agent: &Arc<AgentState>, prefix: &str) -> Result<(), Error> {
    if prefix.is_empty() {
        let message = "the prefix is empty, and would delete every session";
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    delete_all(agent, prefix, |id| id.starts_with(prefix)).await
}

/// Deletes each session with the prefix that `is_meant`. One that is in use does not spare the others.
async fn delete_all(
    agent: &Arc<AgentState>,
    prefix: &str,
    is_meant: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    // Sessions that are at work are closed first, since they can still add others to the store.
    let mut live = agent.directory.sessions();
    live.retain(|session| is_meant(session.id()) && Arc::ptr_eq(&session.0.agent, agent));
    join_all(live.iter().map(|session| session.close())).await;

    let mut first_conflict = None;
    let mut after = None;
    loop {
        let mut page = list(agent, prefix, after.as_deref(), PAGE).await?;
        for stored in page.iter().filter(|stored| is_meant(&stored.id)) {
            match delete_one(agent, &stored.id).await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    first_conflict.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        let Some(last) = page.pop() else { return first_conflict.map_or(Ok(()), Err) };
        after = Some(last.id);
    }
}

/// Closes the session if it is in memory, and removes it from the store.
async fn delete_one(agent: &Arc<AgentState>, id: &str) -> Result<(), Error> {
    // While this is held, nobody in this process can open the session again.
    let opening = agent.directory.lock(id).await;
    loop {
        match agent.directory.entry(id) {
            Presence::Live(session) if !Arc::ptr_eq(&session.0.agent, agent) => {
                return Err(open_elsewhere(id));
            }
            Presence::Live(session) => session.close().await,
            Presence::Leaving => tokio::task::yield_now().await,
            Presence::Absent => break,
        }
    }
    let Some(store) = agent.store.clone() else { return Ok(()) };
    let timeout = agent.limits.store_timeout;
    detached(async move { bounded(timeout, async { store.remove(opening.id()).await }).await })
        .await
}
