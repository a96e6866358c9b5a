//! Counting what runs use, and stopping them when it is enough.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    error::{Error, ErrorKind},
    message::Usage,
    util::{deadline, lock},
};

/// A cap on tokens, cost and time. Clones draw on the same account, so one budget can cover many
/// runs. It counts void attempts, compaction, forks and sub-agents.
///
/// Tokens and cost are checked before each request, so the replies in flight can overshoot. When
/// the time is up, the run is interrupted. Either way it ends as
/// [`Stop::Budget`](crate::event::Stop::Budget).
///
/// ```
/// # use std::time::Duration;
/// let budget = headstart::Budget::new().tokens(500_000).cost(2.0).time(Duration::from_secs(90));
/// assert!(!budget.is_spent());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Budget {
    tokens: Option<u64>,
    cost: Option<f64>,
    time: Option<Duration>,
    account: Arc<Mutex<Account>>,
}

#[derive(Debug, Default)]
struct Account {
    usage: Usage,
    opened: Option<Instant>,
}

impl Budget {
    /// A budget with no cap, which only counts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps the tokens, in and out.
    #[must_use]
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Caps the cost, in US dollars. A run fails if it would use a model whose price is unknown.
    #[must_use]
    pub fn cost(self, dollars: f64) -> Self {
        Self { cost: Some(dollars), ..self }
    }

    /// Caps the time, counted from the start of the first run that uses the budget.
    #[must_use]
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// What has been used so far.
    pub fn usage(&self) -> Usage {
        lock(&self.account).usage.clone()
    }

    pub(crate) fn shares_account(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.account, &other.account)
    }

    /// The same account, with `extra` more time if time is capped.
    pub(crate) fn extended(&self, extra: Duration) -> Self {
        Self { time: self.time.map(|time| time.saturating_add(extra)), ..self.clone() }
    }

    /// Whether any cap has been reached.
    pub fn is_spent(&self) -> bool {
        let Account { usage, opened } = &*lock(&self.account);
        self.tokens.is_some_and(|cap| usage.tokens().total() >= cap)
            || self.cost.is_some_and(|cap| !usage.cost().is_some_and(|cost| cost < cap))
            || self.time.zip(*opened).is_some_and(|(cap, opened)| opened.elapsed() >= cap)
    }
}

/// One run's usage. A charge also reaches the runs above it and every budget that applies.
#[derive(Debug)]
pub(crate) struct Meter {
    usage: Mutex<Usage>,
    parent: Option<Arc<Meter>>,
    budgets: Vec<Budget>,
}

impl Meter {
    pub(crate) fn new(parent: Option<Arc<Self>>, own: impl IntoIterator<Item = Budget>) -> Self {
        let inherited = parent.iter().flat_map(|parent| parent.budgets.iter().cloned());
        let budgets: Vec<Budget> = inherited.chain(own).collect();
        for budget in &budgets {
            lock(&budget.account).opened.get_or_insert_with(Instant::now);
        }
        Self { usage: Mutex::default(), parent, budgets }
    }

    pub(crate) fn charge(&self, usage: &Usage) {
        for meter in std::iter::successors(Some(self), |meter| meter.parent.as_deref()) {
            *lock(&meter.usage) += usage;
        }
        for (at, budget) in self.budgets.iter().enumerate() {
            if !self.budgets[..at].iter().any(|earlier| earlier.shares_account(budget)) {
                lock(&budget.account).usage += usage;
            }
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.budgets.iter().any(Budget::is_spent)
    }

    /// When the first budget's time is up.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let end = |budget: &Budget| Some(deadline(lock(&budget.account).opened?, budget.time?));
        self.budgets.iter().filter_map(end).min()
    }

    /// Fails if a cap on cost applies, which a model with no price would escape.
    pub(crate) fn allow_unpriced(&self, model: &str) -> Result<(), Error> {
        if self.budgets.iter().all(|budget| budget.cost.is_none()) {
            return Ok(());
        }
        let message = format!("the budget caps cost, but `{model}` has no price: give it one");
        Err(Error::new(ErrorKind::Config, message))
    }
}
