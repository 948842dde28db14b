//! One set of limits and the totals under them: a `BudgetGuard`, or one run's `CostCeilingGuard`.

mod holds;
mod saved;
mod shared;
mod stops;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;

pub use holds::{Denial, Denied, Ticket};
pub use saved::SavedBudget;

use super::claims::{ClaimStall, Claims};
use super::period::Schedule;
use super::shared_memory::{Record, ShareError};
use super::{Amount, Backing, HostError, LedgerStore, Steering, Totals};
use crate::base::fork::Home;
use crate::base::money::Money;
use crate::base::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Trips above its limits.
    Budget,
    /// Trips when the next step would reach its limit.
    Ceiling,
}

#[derive(Clone, Copy, Debug)]
pub struct BudgetSettings {
    pub kind: Kind,
    pub limits: Amount,
    /// Shares of the limits.
    pub warn_at: Option<f64>,
    pub wrap_up_at: Option<f64>,
    /// How long a call waits for others' holds to settle.
    pub max_wait_ns: u64,
}

impl BudgetSettings {
    /// Long enough for a queue of slow model calls to drain.
    pub const DEFAULT_WAIT_SECONDS: f64 = 600.0;

    pub fn ceiling(limits: Amount, wrap_up_at: Option<f64>) -> Self {
        let max_wait_ns = crate::base::clock::to_ns(Self::DEFAULT_WAIT_SECONDS);
        Self { kind: Kind::Ceiling, limits, warn_at: None, wrap_up_at, max_wait_ns }
    }
}

/// The totals above which a budget stops, warns or asks for a wrap-up.
#[derive(Clone, Copy)]
struct Thresholds {
    /// The most that may be used and held.
    room: Amount,
    warn: Amount,
    wrap_up: Amount,
}

impl Thresholds {
    fn new(settings: &BudgetSettings, limits: Amount) -> Self {
        let is_ceiling = settings.kind == Kind::Ceiling && limits.cost != Amount::UNLIMITED.cost;
        let reach = Amount { cost: Money(is_ceiling.into()), ..Amount::ZERO };
        let (warn, wrap_up) = (limits.mark(settings.warn_at), limits.mark(settings.wrap_up_at));
        Self { room: limits.minus(reach), warn, wrap_up }
    }
}

#[derive(Default)]
struct State {
    /// With a store, the totals as last seen.
    totals: Totals,
    /// The largest cost that was charged without a hold. A cost ceiling assumes that the next step costs as
    /// much.
    largest_charge: Money,
    /// What calls of this process cost beyond their holds.
    overrun: Amount,
    warned: bool,
    held_by_thread: HashMap<ThreadId, Amount>,
    /// For a budget that has a period and no store.
    schedule: Option<Box<Schedule>>,
    /// Random, and names this budget in snapshots.
    id: Option<u64>,
    /// Set in a process that cannot reach the totals that other processes have.
    share_error: Option<ShareError>,
    /// As last seen in the store.
    steering: Steering,
    /// For a budget that has a record.
    claims: Claims,
    stall: Option<Box<ClaimStall>>,
}

impl State {
    #[inline(always)]
    pub fn catch_up(&mut self) {
        if let Some(schedule) = &mut self.schedule
            && schedule.catch_up(&mut self.totals)
        {
            self.warned = false;
        }
    }

    #[inline(always)]
    fn charge(&mut self, amount: Amount) {
        self.totals.used = self.totals.used.plus(amount);
        self.largest_charge = self.largest_charge.max(amount.cost);
    }
}

pub struct Budget {
    pub settings: BudgetSettings,
    pub backing: Backing<dyn LedgerStore>,
    /// The thresholds of the guard's own limits, which an operator's limits may override.
    own: Thresholds,
    /// The lowest of those thresholds. Below it, a charge needs no further check.
    lowest_threshold: Amount,
    state: Mutex<State>,
    /// The shared memory that holds the state once the budget is forked or pickled. It is set while `state`
    /// is locked.
    record: OnceLock<Record>,
    /// Set when a stop, a warning or a wrap-up may be due. While it is clear, a step that spends nothing
    /// takes no lock.
    notable: AtomicBool,
    home: Home,
}

impl Budget {
    pub fn new(settings: BudgetSettings, backing: Backing<dyn LedgerStore>) -> Self {
        let own = Thresholds::new(&settings, settings.limits);
        Self {
            settings,
            state: Mutex::default(),
            backing,
            own,
            lowest_threshold: own.room.zip(own.warn, u64::min).zip(own.wrap_up, u64::min),
            record: OnceLock::new(),
            notable: AtomicBool::new(false),
            home: Home::default(),
        }
    }

    pub fn in_memory(settings: BudgetSettings) -> Self {
        Self::new(settings, Backing::private())
    }

    /// A budget in memory that starts afresh in each period.
    pub fn periodic(settings: BudgetSettings, schedule: Schedule) -> Self {
        let state = Mutex::new(State { schedule: Some(Box::new(schedule)), ..State::default() });
        Self { state, ..Self::in_memory(settings) }
    }

    pub fn name(&self) -> &'static str {
        match self.settings.kind {
            Kind::Budget => "BudgetGuard",
            Kind::Ceiling => "CostCeilingGuard",
        }
    }

    /// Whether other processes may count in it too.
    pub fn spans_processes(&self) -> bool {
        self.backing.is_shared() || self.record.get().is_some()
    }

    /// The steering as last seen.
    #[inline]
    pub fn steering(&self) -> Steering {
        if self.backing.is_shared() { lock(&self.state).steering } else { Steering::default() }
    }

    /// The limits in force, as last seen.
    pub fn limits(&self) -> Amount {
        self.steering().over(self.settings.limits)
    }

    /// The most that may be used and held under the limits in force.
    pub fn room(&self) -> Amount {
        self.steering().over(self.own.room)
    }

    /// The most that may be used and held under the guard's own limits.
    pub fn own_room(&self) -> Amount {
        self.own.room
    }

    fn thresholds(&self, steering: Steering) -> Thresholds {
        steering
            .limits
            .map_or(self.own, |_| Thresholds::new(&self.settings, steering.over(self.settings.limits)))
    }

    /// Begins any new period and expires old holds, and then changes the state.
    #[inline(always)]
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *lock(&self.state);
        if let Some(&record) = self.record.get() {
            return self.update_shared(record, state, change);
        }
        state.catch_up();
        let outcome = change(state);
        if self.forecast(state).above(self.lowest_threshold).is_some()
            || self.notable.load(Ordering::Relaxed)
            || state.warned
        {
            self.update_notable(state);
        }
        outcome
    }

    #[cold]
    fn update_notable(&self, state: &mut State) {
        let (used, thresholds) = (state.totals.used, self.thresholds(state.steering));
        let warning_due = used.above(thresholds.warn).is_some();
        // A new period or a reset elsewhere arms the warning again.
        state.warned &= warning_due;
        let notable = self.forecast(state).above(thresholds.room).is_some()
            || used.above(thresholds.wrap_up).is_some()
            || state.steering.halt == Some(Denial::Stopped)
            || (warning_due && !state.warned)
            || state.share_error.is_some();
        self.notable.store(notable, Ordering::Relaxed);
    }

    #[inline]
    fn forecast(&self, state: &State) -> Amount {
        match self.settings.kind {
            Kind::Budget => state.totals.used,
            Kind::Ceiling => state.totals.used.plus(Amount { cost: state.largest_charge, ..Amount::ZERO }),
        }
    }

    /// Replaces the totals and the steering with those that a store has reported.
    pub fn set_totals(&self, totals: Totals, steering: Steering) {
        self.update(|state| {
            (state.totals, state.steering) = (totals, steering);
            self.update_notable(state);
        });
    }

    fn apply_store_totals(&self, store: &dyn LedgerStore, totals: Totals) -> Result<(), HostError> {
        self.set_totals(totals, store.steering()?);
        Ok(())
    }

    /// Counts spending that had no hold.
    #[inline(always)]
    pub fn charge(&self, amount: Amount) -> Result<(), HostError> {
        match &self.backing.store {
            Some(store) => self.apply_store_totals(&**store, store.charge(amount)?)?,
            None => self.update(|state| state.charge(amount)),
        }
        Ok(())
    }

    fn ensure_reachable(&self) -> Result<(), HostError> {
        lock(&self.state).share_error.map_or(Ok(()), |cause| Err(cause.error(self.name())))
    }

    /// The totals without asking a store.
    pub fn last_totals(&self) -> Totals {
        self.update(|state| state.totals)
    }

    pub fn totals(&self) -> Result<Totals, HostError> {
        match &self.backing.store {
            Some(store) => {
                let totals = store.totals()?;
                self.apply_store_totals(&**store, totals).map(|()| totals)
            }
            None => {
                self.charge_abandoned_holds();
                let totals = self.last_totals();
                self.ensure_reachable().map(|()| totals)
            }
        }
    }

    pub fn overrun(&self) -> Amount {
        lock(&self.state).overrun
    }

    /// Zeroes what was used. Calls in flight keep their holds.
    pub fn reset(&self) -> Result<(), HostError> {
        if let Some(store) = &self.backing.store {
            store.reset()?;
        }
        self.update(|state| {
            (state.totals.used, state.overrun) = (Amount::ZERO, Amount::ZERO);
            state.schedule.iter_mut().for_each(|schedule| schedule.note_reset());
        });
        self.backing.queue.note_change();
        self.ensure_reachable()
    }

    /// Whether the budget has counted none of the things that it limits, also given the run's `spent`.
    pub fn is_idle(&self, spent: Amount) -> bool {
        let Totals { used, held } = self.last_totals();
        let counted = used.plus(held).plus(spent);
        let is_free_model = counted.calls > 0 && counted.tokens > 0;
        let limited = counted.zip(self.limits(), |count, limit| if limit == u64::MAX { 0 } else { count });
        limited == Amount::ZERO && !is_free_model
    }

    /// Whether [`Self::stop`], [`Self::warning`] or [`Self::wrap_up`] may have something.
    #[inline]
    pub fn is_notable(&self) -> bool {
        self.notable.load(Ordering::Relaxed) || self.record.get().is_some_and(Record::flag)
    }
}
