//! The limits that a call answers to: those of its run and of every ancestor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::findings::{Event, Finding, Findings};
use super::{CallSource, Host, ModelCall, Run, flag};
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::base::verdict::{Cause, Stop};
use crate::guards::step::Call;
use crate::ledger::{Amount, Budget, Dimension, HostError, Limiter, Totals};

/// A run, then its ancestors, and last any run that holds the shared limits of a tracer or a patch.
pub struct Chain<'a, H: Host>(pub &'a [&'a Run<H>]);

impl<H: Host> Clone for Chain<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: Host> Copy for Chain<'_, H> {}

/// A budget or a rate limit, and its place in a chain.
pub(super) struct Placed<'a, G> {
    pub depth: usize,
    pub position: usize,
    pub enforced: bool,
    pub guard: &'a Arc<G>,
}

impl<G> Placed<'_, G> {
    pub fn finding(&self, event: Event) -> Finding {
        Finding { depth: self.depth, position: self.position, event }
    }
}

impl<'a, H: Host> Chain<'a, H> {
    #[inline(always)]
    pub fn run(self) -> &'a Run<H> {
        self.0[0]
    }

    pub(super) fn budgets(self) -> impl Iterator<Item = Placed<'a, Budget>> {
        self.placed(|run| &run.guards().budgets)
    }

    pub(super) fn limiters(self) -> impl Iterator<Item = Placed<'a, Limiter>> {
        self.placed(|run| &run.guards().limiters)
    }

    #[inline(always)]
    pub(super) fn has_rate_limits(self) -> bool {
        self.0.iter().any(|run| !run.guards().limiters.is_empty())
    }

    fn placed<G: 'a>(
        self,
        listed: impl Fn(&'a Run<H>) -> &'a [(usize, Arc<G>)],
    ) -> impl Iterator<Item = Placed<'a, G>> {
        self.0.iter().enumerate().flat_map(move |(depth, run)| {
            listed(run).iter().map(move |&(position, ref guard)| Placed {
                depth,
                position,
                enforced: run.guards().enforces(position),
                guard,
            })
        })
    }

    /// Whether spending may wait on a store.
    pub fn has_store(self) -> bool {
        self.0.iter().map(|run| run.guards()).any(|guards| {
            guards.budgets.iter().any(|(_, budget)| budget.backing.store.is_some())
                || guards.limiters.iter().any(|(_, limiter)| limiter.backing.store.is_some())
        })
    }

    /// What the tightest enforced dollar limit has neither spent nor held, by the totals last seen.
    pub fn cost_left(self) -> Option<Money> {
        let caps_cost = |budget: &Budget| budget.limits().cost != Amount::UNLIMITED.cost;
        let left = |Placed { guard, .. }: Placed<'_, Budget>| {
            let Totals { used, held } = guard.last_totals();
            guard.room().minus(used).minus(held).cost
        };
        self.budgets().filter(|budget| budget.enforced && caps_cost(budget.guard)).map(left).min()
    }

    /// Whether a dollar limit is enforced.
    pub fn has_cost_cap(self) -> bool {
        self.cost_left().is_some()
    }

    /// The stop for a reply that ran into the output cap which the tightest budget has given it.
    #[cold]
    pub fn cut_short(self, cap: u64) -> Box<Stop> {
        let left = |budget: &&Arc<Budget>| budget.room().minus(budget.last_totals().used).cost;
        let tightest =
            self.budgets().filter(|budget| budget.enforced).map(|budget| budget.guard).min_by_key(left);
        let outside =
            tightest.and_then(|it| Dimension::ALL.into_iter().find_map(|each| it.set_from_outside(each)));
        let limit = outside.map_or("max_cost_usd or max_tokens".into(), |by| {
            format!("the limit, set from outside by {by},")
        });
        let message = format!(
            "Budget: it paid for only {}, and the reply was cut short there; it is in this error's `reply`. Raise \
             {limit} to get all of it",
            Dimension::Tokens.words(cap).replace("tokens", "output tokens")
        );
        let guard = tightest.map_or("BudgetGuard", |budget| budget.name());
        Stop::limit(Cause::Budget, guard, "reply_cut_short", cap as f64, cap as f64, message)
    }

    /// Asks every store for its totals.
    pub fn refresh(self) -> Result<(), H::Error> {
        self.budgets().try_for_each(|budget| budget.guard.totals().map(drop)).map_err(H::unwrap)
    }

    /// The time until the earliest enforced deadline.
    pub fn remaining_ns(self) -> Option<u64> {
        let remaining = |run: &&Run<H>| {
            let guards = run.guards();
            Some(guards.deadline_ns.filter(|_| guards.deadline_is_enforced)?.saturating_sub(run.elapsed_ns()))
        };
        self.0.iter().filter_map(remaining).min()
    }

    /// Raises if the run is stopped, late or spent.
    pub fn check_limits(self) -> Result<(), H::Error> {
        self.raise_if_stopped()?;
        let mut findings = Findings::new();
        self.peek(None, &mut findings);
        self.resolve(findings).map(drop)
    }

    /// Charges spending that had no hold, and then raises if the run may not go on. If it is the spending
    /// of `call`, each limit gets only what it has not counted of that call.
    pub fn charge(self, amount: Amount, call: Option<&ModelCall>) -> Result<(), H::Error> {
        let mut findings = Findings::new();
        if amount != Amount::ZERO {
            self.spend(amount, call, &mut findings);
            self.review(false, &mut findings);
        }
        let outcome = self.resolve(findings);
        self.raise_if_stopped().and(outcome.map(drop))
    }

    /// Tests the limits, and the guards that can judge `call` without its result.
    #[inline(always)]
    pub(super) fn peek(self, call: Option<&Call<'_>>, findings: &mut Findings) {
        let run = self.run();
        let elapsed_ns = run.guard_time_ns(run.guards());
        if let Some((position, stop)) = lock(&run.state).pipeline.peek(call, elapsed_ns) {
            findings.push(Finding { depth: 0, position, event: Event::Stop(stop) });
        }
        self.review(false, findings);
    }

    /// Adds to the totals of every run and every budget.
    pub(super) fn spend(self, amount: Amount, call: Option<&ModelCall>, findings: &mut Findings) {
        let share = |identity| call.map_or(amount, |call| call.uncounted(identity, amount));
        let is_added = call.is_some_and(|call| call.source == CallSource::Separate);
        for run in self.0 {
            let share = share(run.identity);
            let mut state = lock(&run.state);
            state.spent = state.spent.plus(share);
            if is_added {
                state.calls.note_added(amount.tokens);
            }
        }
        self.charge_budgets(share, findings);
        if amount.tokens > 0 && self.has_rate_limits() {
            self.charge_rate_limits(&|identity| share(identity).tokens, findings);
        }
    }

    /// A budget that is reached by several routes is charged once.
    #[inline(always)]
    pub(super) fn charge_budgets(self, share: impl Fn(u64) -> Amount, findings: &mut Findings) {
        for (depth, run) in self.0.iter().enumerate() {
            for (index, (position, budget)) in run.guards().budgets.iter().enumerate() {
                let identity = budget.backing.identity();
                if (depth, index) != (0, 0) && self.reaches_earlier(identity, depth, index) {
                    continue;
                }
                if let Some(event) = self.follow_up(budget, budget.charge(share(identity))) {
                    findings.push(Finding { depth, position: *position, event });
                }
            }
        }
    }

    /// Whether a budget with this identity comes before the one at `index` of the run at `depth`.
    #[inline(never)]
    fn reaches_earlier(self, identity: u64, depth: usize, index: usize) -> bool {
        let nearer = self.0[..depth].iter().flat_map(|run| &run.guards().budgets);
        let mut earlier = nearer.chain(&self.0[depth].guards().budgets[..index]);
        earlier.any(|(_, budget)| budget.backing.identity() == identity)
    }

    /// Reports a store's failure, or passes its totals on to the other guards with its key.
    #[inline(always)]
    pub(super) fn follow_up(self, source: &Arc<Budget>, outcome: Result<(), HostError>) -> Option<Event> {
        match outcome {
            Ok(()) if source.backing.is_shared() => self.share(source),
            Ok(()) => {}
            Err(failure) => return Some(Event::StoreFailure(failure)),
        }
        None
    }

    fn share(self, source: &Arc<Budget>) {
        for Placed { guard: other, .. } in self.budgets() {
            if other.backing.identity() == source.backing.identity() && !Arc::ptr_eq(other, source) {
                other.set_totals(source.last_totals(), source.steering());
            }
        }
    }

    /// Reports what the budgets and the ancestors' deadlines have to say.
    #[inline(always)]
    pub(super) fn review(self, may_nudge: bool, findings: &mut Findings) {
        for (depth, run) in self.0.iter().enumerate() {
            for &(position, ref budget) in &run.guards().budgets {
                if budget.is_notable() {
                    let mut report = |event| findings.push(Finding { depth, position, event });
                    review_budget(budget, may_nudge.then_some(&self.run().asked_to_wrap_up), &mut report);
                }
            }
            if depth > 0 && run.is_late() {
                findings.extend(self.find_deadline(depth));
            }
        }
    }

    /// The stop for the deadline that the run at `depth` has passed.
    #[cold]
    fn find_deadline(self, depth: usize) -> Option<Finding> {
        let (run, elapsed_ns) = (self.0[depth], self.0[depth].elapsed_ns());
        let (position, stop) = lock(&run.state).pipeline.peek(None, elapsed_ns)?;
        Some(Finding { depth, position, event: Event::Stop(stop) })
    }

    /// Reports the caps that have counted nothing.
    #[cold]
    pub(super) fn find_unmetered(self, findings: &mut Findings) {
        let spent = |depth: usize| self.0[depth].spent();
        let budgets = self.budgets().filter(|budget| budget.guard.is_idle(spent(budget.depth)));
        findings.extend(budgets.map(|budget| budget.finding(Event::Unmetered)));
        let limiters = self.limiters().filter(|limit| limit.guard.is_idle() && spent(limit.depth).calls == 0);
        findings.extend(limiters.map(|limiter| limiter.finding(Event::Unmetered)));
    }
}

impl<H: Host> Run<H> {
    /// Stops a run that has gone past a deadline. One that is stopped already raises nothing here, so that
    /// the code that handles its stop can go on to record what happened.
    #[inline]
    pub fn check_deadlines(&self) -> Result<(), H::Error> {
        if !self.has(flag::HAS_PARENT) && !self.is_late() {
            return Ok(());
        }
        self.chain(None, |chain| match chain.0.iter().any(|run| run.is_late()) && !chain.is_stopped() {
            true => chain.check_limits(),
            false => Ok(()),
        })
    }
}

#[cold]
fn review_budget(budget: &Budget, asked_to_wrap_up: Option<&AtomicBool>, report: &mut dyn FnMut(Event)) {
    if let Some(warning) = budget.warning() {
        report(Event::Warning(warning));
    }
    match budget.stop() {
        Ok(Some(stop)) => report(Event::Stop(stop)),
        Err(failure) => report(Event::StoreFailure(failure)),
        Ok(None) => {
            if let Some(asked) = asked_to_wrap_up.filter(|asked| !asked.load(Relaxed))
                && let Some(nudge) = budget.wrap_up()
            {
                asked.store(true, Relaxed);
                report(Event::Nudge(nudge));
            }
        }
    }
}
