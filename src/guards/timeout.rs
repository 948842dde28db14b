//! `TimeoutGuard`: a limit on a run's time, which can ask for a wrap-up first.

use serde_json::Value;

use super::saved::Totals;
use super::settings::{Checked, positive_ns, share};
use super::{Guard, Purpose, Template, Traits};
use crate::base::clock::to_seconds;
use crate::base::verdict::{Cause, Nudge, Stop, Verdict};
use crate::guards::step::{Moment, Step};

declare_guard! {
    /// Stops a run once `max_seconds` have passed since it began.
    TimeoutGuard(
        max_seconds: f64,
        *,
        wrap_up_at_pct: Option<f64> = None,
    ) -> Deadline;
    Traits { reads_clock: true, ..Traits::of(Purpose::Limit) }
}

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub limit_ns: u64,
    /// A share of the limit.
    pub wrap_up_at: Option<f64>,
}

impl Deadline {
    pub fn checked(max_seconds: f64, wrap_up_at_pct: Option<f64>) -> Checked<Self> {
        let limit_ns = positive_ns("max_seconds", max_seconds)?;
        Ok(Self { limit_ns, wrap_up_at: share("wrap_up_at_pct", wrap_up_at_pct)? })
    }

    #[inline]
    pub fn test(&self, elapsed_ns: u64) -> Option<Box<Stop>> {
        (elapsed_ns >= self.limit_ns).then(|| {
            let (limit, elapsed) = (to_seconds(self.limit_ns), to_seconds(elapsed_ns));
            let message =
                format!("Timeout: {elapsed:.3} s have passed. Set by TimeoutGuard(max_seconds={limit}).");
            Stop::limit(Cause::Timeout, "TimeoutGuard", "timeout", limit, elapsed, message)
        })
    }
}

impl Template for Deadline {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Timer::new(*self))
    }

    fn deadline_ns(&self) -> Option<u64> {
        Some(self.limit_ns)
    }
}

struct Timer {
    deadline: Deadline,
    /// Never, once the wrap-up has been asked for.
    wrap_up_ns: u64,
}

impl Timer {
    fn new(deadline: Deadline) -> Self {
        let wrap_up_ns =
            deadline.wrap_up_at.map_or(u64::MAX, |share| (deadline.limit_ns as f64 * share) as u64);
        Self { deadline, wrap_up_ns }
    }

    #[cold]
    #[inline(never)]
    fn stop_or_wrap_up(&mut self, elapsed_ns: u64) -> Verdict {
        if let Some(stop) = self.deadline.test(elapsed_ns) {
            return Verdict::Stop(stop);
        }
        self.wrap_up_ns = u64::MAX;
        let used = format!("{:.1}", to_seconds(elapsed_ns));
        let allowance = format!("{} seconds", to_seconds(self.deadline.limit_ns));
        Verdict::Nudge(Nudge::wrap_up("TimeoutGuard", &used, &allowance))
    }

    /// Its name in [`Totals::wrapped_up`].
    fn wrap_up_name(&self) -> Option<String> {
        Some(format!("{} of {} ns", self.deadline.wrap_up_at?, self.deadline.limit_ns))
    }
}

impl Guard for Timer {
    fn gate(&self, at: Moment) -> Option<Box<Stop>> {
        self.deadline.test(at.elapsed_ns)
    }

    fn record(&mut self, _step: &Step<'_>, at: &Moment) -> Verdict {
        let is_early = at.elapsed_ns < self.wrap_up_ns && at.elapsed_ns < self.deadline.limit_ns;
        if is_early { Verdict::Pass } else { self.stop_or_wrap_up(at.elapsed_ns) }
    }

    fn forget(&mut self) {}

    fn save(&self) -> Option<Value> {
        None
    }

    fn load(&mut self, _saved: &Value) -> Option<()> {
        None
    }

    fn save_totals(&self, totals: &mut Totals) {
        totals.wrapped_up.extend(self.wrap_up_name().filter(|_| self.wrap_up_ns == u64::MAX));
    }

    fn load_totals(&mut self, totals: &Totals) {
        if self.wrap_up_name().is_some_and(|name| totals.wrapped_up.contains(&name)) {
            self.wrap_up_ns = u64::MAX;
        }
    }
}
