//! `MaxStepsGuard`: a limit on a run's steps, which can ask for a wrap-up first.

use serde_json::Value;

use super::saved::{LARGEST_COUNT, Totals};
use super::settings::{Checked, at_least, share};
use super::{Guard, Purpose, Template, Traits};
use crate::base::verdict::{Cause, Nudge, Stop, Verdict};
use crate::guards::step::{Moment, Step};

declare_guard! {
    /// Stops a run that has taken `max_steps` steps.
    MaxStepsGuard(
        max_steps: i64 = 50,
        *,
        wrap_up_at_pct: Option<f64> = None,
    ) -> StepCap;
    Traits::of(Purpose::Limit)
}

#[derive(Clone, Copy, Debug)]
pub struct StepCap {
    pub max_steps: u64,
    /// A share of the limit.
    pub wrap_up_at: Option<f64>,
}

impl StepCap {
    pub fn checked(max_steps: i64, wrap_up_at_pct: Option<f64>) -> Checked<Self> {
        let max_steps = at_least("max_steps", max_steps, 1)?;
        Ok(Self { max_steps, wrap_up_at: share("wrap_up_at_pct", wrap_up_at_pct)? })
    }
}

impl Template for StepCap {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Steps::new(*self))
    }

    fn start_for_one_tool(&self) -> Box<dyn Guard> {
        Box::new(Steps { grace: 1, ..Steps::new(*self) })
    }
}

struct Steps {
    cap: StepCap,
    taken: u64,
    /// Steps that may be recorded at the limit: a tool's last allowed call must not end the run.
    grace: u64,
    /// Never, once the wrap-up has been asked for.
    wrap_up_step: u64,
}

impl Steps {
    fn new(cap: StepCap) -> Self {
        // The wrap-up leaves at least one more step.
        let step = |share: f64| ((cap.max_steps as f64 * share - 1e-9).ceil() as u64).min(cap.max_steps - 1);
        let wrap_up_step = cap.wrap_up_at.map(step).filter(|step| *step > 0).unwrap_or(u64::MAX);
        Self { cap, taken: 0, grace: 0, wrap_up_step }
    }

    #[cold]
    #[inline(never)]
    fn wrap_up(&mut self) -> Verdict {
        self.wrap_up_step = u64::MAX;
        let allowance = format!("{} steps", self.cap.max_steps);
        Verdict::Nudge(Nudge::wrap_up("MaxStepsGuard", &self.taken.to_string(), &allowance))
    }

    /// Its name in [`Totals::wrapped_up`].
    fn wrap_up_name(&self) -> Option<String> {
        Some(format!("{} of {} steps", self.cap.wrap_up_at?, self.cap.max_steps))
    }
}

impl Guard for Steps {
    fn gate(&self, _at: Moment) -> Option<Box<Stop>> {
        self.gate_beside(0)
    }

    #[inline]
    fn gate_beside(&self, running: u64) -> Option<Box<Stop>> {
        let (taken, max_steps) = (self.taken + running, self.cap.max_steps);
        (taken >= max_steps).then(|| {
            let steps = if taken == 1 { "1 step was".into() } else { format!("{taken} steps were") };
            let message = format!("Step limit: {steps} taken. Set by MaxStepsGuard(max_steps={max_steps}).");
            Stop::limit(
                Cause::StepLimit,
                "MaxStepsGuard",
                "max_steps",
                max_steps as f64,
                taken as f64,
                message,
            )
        })
    }

    fn record(&mut self, _step: &Step<'_>, at: &Moment) -> Verdict {
        self.taken += 1;
        // A limit that joined the run late may be past its step.
        if self.taken >= self.wrap_up_step && self.taken < self.cap.max_steps {
            return self.wrap_up();
        }
        (self.taken >= self.cap.max_steps + self.grace).then(|| self.gate(*at)).flatten().into()
    }

    fn forget(&mut self) {}

    fn save(&self) -> Option<Value> {
        None
    }

    fn load(&mut self, _saved: &Value) -> Option<()> {
        None
    }

    fn save_totals(&self, totals: &mut Totals) {
        totals.steps = self.taken;
        totals.wrapped_up.extend(self.wrap_up_name().filter(|_| self.wrap_up_step == u64::MAX));
    }

    fn load_totals(&mut self, totals: &Totals) {
        self.taken = totals.steps.min(LARGEST_COUNT);
        if self.wrap_up_name().is_some_and(|name| totals.wrapped_up.contains(&name)) {
            self.wrap_up_step = u64::MAX;
        }
    }
}
