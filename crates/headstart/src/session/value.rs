//! Typed values that tools store with a session.
//!
//! Each is a resource, so the scheduler orders the calls that use it. Setting one takes a write, and a
//! write is never guessed, and never part of an attempt that is void.

use std::{fmt, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    context::{CallState, Session, SessionState, ToolContext},
    effects::{Effects, Resource},
    error::{Error, ErrorKind},
    history::{Entry, History},
    json::Json,
    schedule::Dispatch,
};

/// The most JSON that one value may be.
const MAX_BYTES: usize = 64 << 10;

/// The key of a value that tools store with a session, such as the booking that is being discussed.
///
/// The value is in the session's journal, as JSON, so it survives a restart. It follows the history: a
/// fork has it, and a rewind that removes the call which set it brings back the value before. The
/// agents of a team share it, and a sub-agent has its own. The model never sees it.
///
/// It is a [`Resource`] of its session, so calls see it as they would if they ran one by one. A tool
/// that declares no effects may get and set it, and a [read-only](Effects::read_only) tool may get it.
/// Any other tool, and one that runs in the background, has [`reads`](Self::reads) or
/// [`writes`](Self::writes) among its effects. The application and hooks between rounds read it with
/// [`Session::stored`].
///
/// ```
/// use headstart::{Agent, session::Stored, tool::tool_fn};
/// use headstart_sim::{Sim, Turn};
/// use serde_json::json;
///
/// const FLIGHT: Stored<String> = Stored::new("flight");
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Choice {
///     flight: String,
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), headstart::Error> {
/// let choose = tool_fn("choose", "Chooses a flight.", async |choice: Choice, cx| {
///     FLIGHT.set(&cx, &choice.flight).await?;
///     Ok("Chosen.")
/// });
/// let model = Sim::new([Turn::new().call("choose", json!({"flight": "TP 123"})), "Done.".into()]);
/// let agent = Agent::builder(model).tool(choose.fixed_effects(FLIGHT.writes())).build()?;
///
/// let session = agent.session();
/// session.send("The early one.").await?;
/// assert_eq!(session.stored(FLIGHT)?.as_deref(), Some("TP 123"));
/// # Ok(()) }
/// ```
pub struct Stored<T> {
    name: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    /// The key with this name. The name is what is stored, so keep it when you rename the type.
    pub const fn new(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }

    /// The effects of a call that gets the value.
    pub fn reads(self) -> Effects {
        Effects::reads(all_values().child(self.name))
    }

    /// The effects of a call that sets or removes the value, and may get it too.
    pub fn writes(self) -> Effects {
        Effects::writes(all_values().child(self.name))
    }

    /// The value as the earlier calls have left it, for a tool or for a guard, an approver or an
    /// after-hook of its call.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the call's effects do not cover the value, and [`ErrorKind::Json`] if
    /// what is stored is not a `T`. The value stays then, and can be read as its old type or replaced.
    ///
    /// [`ErrorKind::Conflict`] in the tool of a call that [waited](crate::policy::Verdict::DeferAndContinue)
    /// for its approval, if another call changed the value meanwhile: the tool would act on something
    /// that nobody approved. A write that names the value in its effects keeps other calls from that.
    pub fn get(self, cx: &ToolContext) -> Result<Option<T>, Error> {
        self.check_declared(&cx.call, &self.reads(), "reads")?;
        let journal = &cx.call.session().journal;
        if journal.read(|history| history.has_changed_under(self.name, cx.call_id())) {
            let message = format!(
                "the stored value {:?} changed while the call waited for approval",
                self.name
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.read(Session::of(cx))
    }

    /// Stores the value. Like any write, it stays done if the tool fails afterwards. A value whose
    /// JSON is `null` counts as removed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the call's effects do not write the value, or its tool is not running.
    /// [`ErrorKind::Limit`] if the value is over 64 KiB of JSON, and [`ErrorKind::Json`] if it could not
    /// be read back. [`ErrorKind::Conflict`] if a rewind has removed the call. It also fails if the store
    /// does.
    pub async fn set(self, cx: &ToolContext, value: &T) -> Result<(), Error> {
        let cannot = |kind, why: &dyn fmt::Display| {
            Error::new(kind, format!("the value {:?} cannot be stored: {why}", self.name))
        };
        let json = Json::encode(value).map_err(|why| cannot(ErrorKind::Json, &why))?;
        let bytes = json.as_str().len();
        if bytes > MAX_BYTES {
            let why = format!("it is {bytes} bytes of JSON, and the limit is {MAX_BYTES}");
            return Err(cannot(ErrorKind::Limit, &why));
        }
        // A float that is not finite, for one, is written as `null`.
        json.decode::<T>().map_err(|why| cannot(ErrorKind::Json, &why))?;
        self.write(&cx.call, json).await
    }

    /// Removes the value.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set).
    pub async fn remove(self, cx: &ToolContext) -> Result<(), Error> {
        self.write(&cx.call, serde_json::Value::Null.into()).await
    }

    pub(super) fn read(self, session: &Session) -> Result<Option<T>, Error> {
        let json = session.0.journal.read(|history| history.values.get(self.name));
        json.map(|json| json.decode()).transpose().map_err(|why| {
            let (name, wanted) = (self.name, std::any::type_name::<T>());
            let message = format!("the stored value {name:?} does not decode as `{wanted}`: {why}");
            Error::new(ErrorKind::Json, message)
        })
    }

    async fn write(self, call: &CallState, value: Json) -> Result<(), Error> {
        // Only then is the call's start on record, and its place in line held.
        if !call.ticket.is_working() {
            let message = format!("only a running tool can set the stored value {:?}", self.name);
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.check_declared(call, &self.writes(), "writes")?;
        let (key, id) = (self.name.to_owned(), call.id.to_string());
        let plan = move |history: &History| {
            if history.has_removed_call(&id) {
                let message = format!("{key:?} is not stored, since a rewind has removed the call");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            Ok(vec![Entry::Stored { key, call: id, value }])
        };
        call.session().journal.record(plan).await.map(drop)
    }

    /// Fails unless the scheduler keeps other calls from racing with this use of the value.
    fn check_declared(self, call: &CallState, wanted: &Effects, verb: &str) -> Result<(), Error> {
        let cause = match call.ticket.effects() {
            None => "before its effects are known, so earlier calls may be changing it".to_owned(),
            Some(effects) if !effects.covers(wanted) => {
                format!("but does not declare it: add the key's `{verb}()` to the tool's effects")
            }
            Some(effects) if call.in_background() && !effects.clone().named().covers(wanted) => {
                format!("in the background: put the key's `{verb}()` in place of the catch-all")
            }
            Some(_) => return Ok(()),
        };
        let message =
            format!("a call of {} {verb} the stored value {:?} {cause}", call.name, self.name);
        Err(Error::new(ErrorKind::Config, message))
    }
}

/// The resource above every stored value. It is not local, so that a catch-all covers it.
fn all_values() -> Resource {
    Resource::new("stored values").per_session()
}

/// Counts a change that no call has made as a write, so that reads made ahead of it go stale.
pub(super) fn note_change(session: &SessionState) {
    let batch = session.scheduler.batch(Dispatch::Eager);
    let place = batch.reserve();
    place.ticket().classify(Effects::writes(all_values()));
    place.ticket().log_write();
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Stored<T> {}

impl<T> fmt::Debug for Stored<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stored").field(&self.name).finish()
    }
}
