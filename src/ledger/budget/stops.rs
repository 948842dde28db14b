//! A budget's stops, warnings and wrap-up nudges, with their messages.

use super::{Budget, Denial, Kind};
use crate::base::sync::lock;
use crate::base::verdict::{Cause, Nudge, Stop};
use crate::ledger::{Amount, Dimension, HostError, Totals};

impl Budget {
    /// The error to raise if the budget is spent or has been stopped.
    pub fn stop(&self) -> Result<Option<Box<Stop>>, HostError> {
        // Another process may have changed the totals.
        self.last_totals();
        self.ensure_reachable()?;
        let over = || {
            let state = lock(&self.state);
            let forecast = self.forecast(&state);
            forecast
                .above(state.steering.over(self.own.room))
                .map(|dimension| (dimension, state.totals.used, forecast))
        };
        // What was last seen may be from a period that has ended, or from before a `resume` or a higher limit.
        if over().is_some() || self.is_stopped() {
            self.totals()?;
        }
        if self.is_stopped() {
            return Ok(Some(self.stopped_from_outside()));
        }
        Ok(over().map(|(dimension, used, forecast)| {
            let (used, forecast) = (used.get(dimension), forecast.get(dimension));
            let mut what = format!("{} used", dimension.words(used));
            if forecast > used {
                what += &format!(", and the next step may cost {}", dimension.words(forecast - used));
            }
            self.stop_for(dimension, forecast, &what)
        }))
    }

    /// The error to raise if no more work should begin, because the budget has reached a limit or has been
    /// stopped.
    pub fn stop_for_new_work(&self) -> Result<Option<Box<Stop>>, HostError> {
        let Totals { used, held } = self.totals()?;
        if self.is_stopped() {
            return Ok(Some(self.stopped_from_outside()));
        }
        let used = used.plus(Amount { calls: held.calls, ..Amount::ZERO });
        // A cap of $0 that has not been passed still admits free models.
        let reached = used.above(self.limits().zip(used, |limit, _| limit.saturating_sub(1)));
        Ok(reached.map(|dimension| self.stop_for(dimension, used.get(dimension), "nothing is left")))
    }

    fn is_stopped(&self) -> bool {
        self.steering().halt == Some(Denial::Stopped)
    }

    /// The command by which an operator has set this limit. `None` if the guard's own limit applies.
    pub fn set_from_outside(&self, dimension: Dimension) -> Option<String> {
        let limit = self.steering().limits?.get(dimension);
        let option = dimension.setting().replace('_', "-");
        (limit != u64::MAX).then(|| format!("`stepguard budget set --{option} {}`", dimension.number(limit)))
    }

    /// A stop that says `what` happened, and names the limit.
    #[cold]
    pub fn stop_for(&self, dimension: Dimension, observed: u64, what: &str) -> Box<Stop> {
        let (guard, setting) = (self.name(), dimension.setting());
        let limit = dimension.number(self.limits().get(dimension));
        let title = if self.settings.kind == Kind::Budget { "Budget" } else { "Cost ceiling" };
        let message = match self.set_from_outside(dimension) {
            Some(command) => format!("{title}: {what}. Set from outside, by {command}."),
            None => format!("{title}: {what}. Set by {guard}({setting}={limit})."),
        };
        Stop::limit(Cause::Budget, guard, setting, limit, dimension.number(observed), message)
    }

    /// The stop for a budget that an operator has stopped.
    #[cold]
    pub fn stopped_from_outside(&self) -> Box<Stop> {
        let message =
            "Budget: it has been stopped with `stepguard budget stop`. `stepguard budget resume` lifts that.";
        Stop::limit(Cause::Budget, self.name(), "budget_stopped", 0.0, 0.0, message.into())
    }

    /// The warning, for the first caller after it has become due.
    pub fn warning(&self) -> Option<String> {
        let (dimension, used) = self.update(|state| {
            let dimension =
                state.totals.used.above(self.thresholds(state.steering).warn).filter(|_| !state.warned)?;
            state.warned = true;
            Some((dimension, state.totals.used))
        })?;
        let (used, limit) = self.used_and_limit(dimension, used);
        let outside =
            self.set_from_outside(dimension).map(|by| format!(" The limit was set from outside, by {by}."));
        Some(format!(
            "Budget warning: {used} of {limit} used. Set by BudgetGuard(warn_at_pct={}).{}",
            self.settings.warn_at.unwrap_or_default(),
            outside.unwrap_or_default()
        ))
    }

    pub fn wrap_up(&self) -> Option<Box<Nudge>> {
        let used = self.last_totals().used;
        let (used, limit) = self.used_and_limit(used.above(self.thresholds(self.steering()).wrap_up)?, used);
        Some(Nudge::wrap_up(self.name(), &used, &format!("budget of {limit}")))
    }

    fn used_and_limit(&self, dimension: Dimension, used: Amount) -> (String, String) {
        (dimension.words(used.get(dimension)), dimension.words(self.limits().get(dimension)))
    }
}
