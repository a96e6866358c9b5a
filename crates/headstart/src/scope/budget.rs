//! Counting what runs use, and stopping them when it is enough.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    message::Usage,
    util::{deadline, lock},
};

/// A cap on tokens, cost and time. Clones draw on the same account, so one budget can cover many
/// runs. It counts void attempts, compaction, forks and sub-agents.
///
/// Tokens and cost are checked before each request, so the replies in flight can overshoot. When
/// the time is up, the run is interrupted. Either way it ends in an error whose outcome has
/// [`Stop::Budget`](crate::event::Stop::Budget).
///
/// Tokens that a server does not report are [estimated](Usage::is_estimate).
///
/// The account exists in one process only, and is never stored.
///
/// ```
/// # use std::time::Duration;
/// let budget = headstart::Budget::new().tokens(500_000).cost(2.0).time(Duration::from_secs(90));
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

    /// Caps the cost, in US dollars. Every model that may answer then needs a price, or else
    /// [`build`](crate::AgentBuilder::build) or the run fails.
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

    pub(crate) fn caps_cost(&self) -> bool {
        self.cost.is_some()
    }

    /// Whether any cap has been reached.
    fn is_spent(&self) -> bool {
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
        self.charge_all_but(usage, &[]);
    }

    /// Moves what `earlier` has counted so far to this meter, and to the budgets that `earlier` lacks.
    pub(crate) fn take_over(&self, earlier: &Self) {
        let usage = std::mem::take(&mut *lock(&earlier.usage));
        self.charge_all_but(&usage, &earlier.budgets);
    }

    fn charge_all_but(&self, usage: &Usage, charged: &[Budget]) {
        for meter in std::iter::successors(Some(self), |meter| meter.parent.as_deref()) {
            *lock(&meter.usage) += usage;
        }
        for (at, budget) in self.budgets.iter().enumerate() {
            if !self.budgets[..at]
                .iter()
                .chain(charged)
                .any(|earlier| earlier.shares_account(budget))
            {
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

    pub(crate) fn caps_cost(&self) -> bool {
        self.budgets.iter().any(Budget::caps_cost)
    }
}
