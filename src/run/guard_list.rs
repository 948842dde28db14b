//! A run's guards: those that it was made with, and those that tracers have added since.

use std::sync::{Arc, OnceLock};

use super::{Host, Run, flag};
use crate::base::sync::lock;
use crate::guards::pipeline::{Pipeline, Plan};
use crate::ledger::{Budget, BudgetSettings, Limiter, SavedBudget, shared_memory};

/// A guard list, sorted by what each guard needs. The numbers are positions in that list.
#[derive(Clone, Default)]
pub struct RunConfig {
    pub plan: Arc<Plan>,
    pub budgets: Vec<(usize, Arc<Budget>)>,
    /// Budgets that every run gets afresh.
    pub ceilings: Vec<(usize, BudgetSettings)>,
    pub limiters: Vec<(usize, Arc<Limiter>)>,
    pub has_custom_guards: bool,
}

impl RunConfig {
    /// Whether a guard needs to hear of steps in a way that the plain path has no time for.
    pub(super) fn watches_steps(&self) -> bool {
        self.has_custom_guards || self.limiters.iter().any(|(_, limiter)| limiter.limits_tokens())
    }

    /// Fresh ceilings for the positions from `first` on.
    fn new_ceilings<H: Host>(&self, first: usize) -> impl Iterator<Item = (usize, Arc<Budget>)> {
        let listed = self.ceilings.iter().filter(move |(position, _)| *position >= first);
        listed.map(|&(position, settings)| {
            let ceiling = Arc::new(Budget::in_memory(settings));
            if H::MAY_FORK {
                shared_memory::watch_forks(&ceiling);
            }
            (position, ceiling)
        })
    }
}

/// One version of a run's list. It never changes, so a step reads it without a lock.
pub struct GuardList<H: Host> {
    pub plan: Arc<Plan>,
    pub host: H::Guards,
    pub(super) budgets: Vec<(usize, Arc<Budget>)>,
    pub(super) limiters: Vec<(usize, Arc<Limiter>)>,
    pub(super) has_custom_guards: bool,
    pub(super) deadline_ns: Option<u64>,
    pub(super) deadline_is_enforced: bool,
    /// The mode of the guards that the run was made with.
    enforcing: bool,
    /// False if every guard, added or not, is only observed.
    pub(super) enforces_any: bool,
    /// Where each addition begins, and whether its guards are enforced.
    pub(super) additions: Vec<(usize, bool)>,
    next: OnceLock<Box<Self>>,
}

impl<H: Host> GuardList<H> {
    pub(super) fn new(config: &RunConfig, enforcing: bool, host: H::Guards) -> Self {
        Self {
            plan: config.plan.clone(),
            host,
            budgets: config.new_ceilings::<H>(0).chain(config.budgets.iter().cloned()).collect(),
            limiters: config.limiters.clone(),
            has_custom_guards: config.has_custom_guards,
            deadline_ns: config.plan.deadline_ns(),
            deadline_is_enforced: enforcing,
            enforcing,
            enforces_any: enforcing,
            additions: Vec::new(),
            next: OnceLock::new(),
        }
    }

    /// This version and the later ones.
    pub(super) fn versions(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |version| version.next.get().map(|next| &**next))
    }

    /// False if the guard at `position` is only observed.
    pub fn enforces(&self, position: usize) -> bool {
        let addition = self.additions.iter().rfind(|(first, _)| *first <= position);
        addition.map_or(self.enforcing, |(_, enforcing)| *enforcing)
    }
}

impl<H: Host> Run<H> {
    /// The guards that the run was made with.
    pub fn own_guards(&self) -> &GuardList<H> {
        &self.own_guards
    }

    /// Those, and any that were added.
    #[inline(always)]
    pub fn guards(&self) -> &GuardList<H> {
        let mut latest = &self.own_guards;
        while let Some(next) = latest.next.get() {
            latest = next;
        }
        latest
    }

    /// Gives the added guards fresh state, as the run goes on to another task of their tracer's.
    pub fn restart_added_guards(&self) {
        if let Some((first, _)) = self.guards().additions.first() {
            lock(&self.state).pipeline.restart_from(*first);
        }
    }

    /// Adds guards that keep state for each run. `longer` lists the guards of `current` and then, from
    /// position `first` on, the new ones. They count what the run has taken and spent so far.
    ///
    /// False if another thread has added to `current` in the meantime.
    pub fn add_guards(
        &self,
        current: &GuardList<H>,
        longer: &RunConfig,
        first: usize,
        enforcing: bool,
        host: H::Guards,
    ) -> bool {
        let ceilings: Vec<_> = longer.new_ceilings::<H>(first).collect();
        let next = Box::new(GuardList {
            budgets: current.budgets.iter().chain(&ceilings).cloned().collect(),
            deadline_is_enforced: current.deadline_ns.map_or(enforcing, |_| current.deadline_is_enforced),
            enforces_any: current.enforces_any || enforcing,
            additions: current.additions.iter().copied().chain([(first, enforcing)]).collect(),
            ..GuardList::new(longer, current.enforcing, host)
        });
        let mut state = lock(&self.state);
        if let Err(_host) = current.next.set(next) {
            drop(state);
            return false;
        }
        state.pipeline = Pipeline::restore(&longer.plan, &state.pipeline.snapshot());
        state.pipeline.unheard &= !enforcing;
        ceilings.iter().for_each(|(_, ceiling)| ceiling.restore(&SavedBudget::spent(state.spent)));
        drop(state);
        if longer.watches_steps() {
            self.set(flag::WATCHED, true);
        }
        true
    }
}
