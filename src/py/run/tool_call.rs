//! A tool call's Python values on their way to the core, and to the custom guards that it asks.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;

use super::host::{AwaitedStep, Core, Live, Object, PyRun};
use crate::base::sync::lock;
use crate::base::verdict::Nudge;
use crate::digest::{Excerpt, digest};
use crate::guards::step::Step;
use crate::ledger::{Amount, HostError};
use crate::py::shutdown::BlockingCall;
use crate::py::value::PyValue;
use crate::run::{CallInProgress, ModelCall, Numbers, OpenStep, Origin, Question, Recorded, Report, Source};

pub type Verdict = PyResult<Option<Arc<Nudge>>>;

#[derive(Clone, Copy)]
pub struct ToolCall<'a, 'py> {
    pub run: &'a Bound<'py, PyRun>,
    /// The budgets and rate limits of a tracer that did not make the run.
    pub shared_limits: Option<&'a Core>,
    pub tool: &'a str,
    pub args: &'a Bound<'py, PyAny>,
    pub origin: Origin,
}

/// How a call came out.
#[derive(Clone, Copy, Default)]
pub struct Outcome<'a, 'py> {
    pub result: Option<&'a Bound<'py, PyAny>>,
    pub failed: bool,
    pub progress: Option<f64>,
    pub cost: Amount,
    /// See [`Report`] for these three.
    pub open: Option<OpenStep>,
    pub model_call: Option<&'a ModelCall>,
    pub is_final: bool,
}

impl<'a, 'py> ToolCall<'a, 'py> {
    #[inline(always)]
    pub fn new(
        run: &'a Bound<'py, PyRun>,
        tool: &'a str,
        args: &'a Bound<'py, PyAny>,
        origin: Origin,
    ) -> Self {
        Self { run, shared_limits: None, tool, args, origin }
    }

    /// Raises if the run may not make this call.
    pub fn check(&self) -> PyResult<()> {
        let (core, mut excerpt) = (&self.run.get().core, Excerpt::default());
        PyRun::end_awaited(self.run, |_| true, None)?;
        let call = core.guards().plan.call(self.tool, PyValue::of(self.args), &mut excerpt);
        let ask = |question| self.ask(question, &Outcome::default());
        Ok(core.chain(self.shared_limits, |chain| {
            chain.check(&call, &self.origin, ask)?;
            // Inside a running step of its tool, the check is of that step.
            match self.origin.enclosing {
                Some(_) => Ok(()),
                None => chain.begin_checked(&call, PyValue::of(self.args)),
            }
        })?)
    }

    /// Checks the call, and claims its step.
    pub fn open(&self, enclosing: Option<CallInProgress>) -> PyResult<OpenStep> {
        let (core, mut excerpt) = (&self.run.get().core, Excerpt::default());
        PyRun::end_awaited(self.run, |_| true, None)?;
        let call = core.guards().plan.call(self.tool, PyValue::of(self.args), &mut excerpt);
        let ask = |question| self.ask(question, &Outcome::default());
        Ok(core.chain(self.shared_limits, |chain| {
            chain.open_step(&call, PyValue::of(self.args), enclosing, &self.origin, ask)
        })?)
    }

    /// Shows the call to the guards. It has numbers if it is a new step, and so needs a record.
    pub fn record(&self, outcome: &Outcome<'_, 'py>) -> (Option<Numbers>, Verdict) {
        let Outcome { cost, open, model_call, is_final, .. } = *outcome;
        let earlier = if open.is_none() { PyRun::end_awaited(self.run, |_| true, None) } else { Ok(None) };
        let Recorded::<Live> { numbers, verdict } =
            Self::digested(self.run, self.tool, self.args, outcome, |step| {
                let report = Report { step, open, origin: self.origin, cost, model_call, is_final };
                let ask = |question| self.ask(question, outcome);
                self.run.get().core.chain(self.shared_limits, |chain| chain.record(&report, ask))
            });
        (numbers, earlier.and(verdict.map_err(PyErr::from)))
    }

    /// Does `work` on a call as guards see it.
    #[inline(always)]
    pub fn digested<T>(
        run: &Bound<'py, PyRun>,
        tool: &str,
        args: &Bound<'py, PyAny>,
        outcome: &Outcome<'_, 'py>,
        work: impl FnOnce(&Step<'_>) -> T,
    ) -> T {
        let (mut args_text, mut result_text) = (Excerpt::default(), Excerpt::default());
        let call = run.get().core.guards().plan.call(tool, PyValue::of(args), &mut args_text);
        let mut step = Step { call, result: None, error: outcome.failed, progress: outcome.progress };
        if let Some(result) = outcome.result.filter(|result| !result.is_none()) {
            step.result.insert(digest(PyValue::of(result), &[], &mut result_text)).prefetch();
        }
        work(&step)
    }

    fn ask(&self, question: Question, outcome: &Outcome<'_, 'py>) -> Result<Vec<(usize, HostError)>, Object> {
        let (py, mut stops) = (self.run.py(), Vec::new());
        for (position, custom) in &self.run.get().core.guards().host.customs {
            let (custom, tool, args) = (custom.0.bind(py), self.tool, self.args);
            let error = match question {
                Question::Call => custom.call_method_blocking(intern!(py, "check_call"), (tool, args))?,
                Question::State => custom.call_method_blocking(
                    intern!(py, "check_state"),
                    (self.run, tool, args, outcome.result, outcome.progress),
                )?,
            };
            if !error.is_none() {
                stops.push((*position, Box::new(PyErr::from_value(error)) as HostError));
            }
        }
        Ok(stops)
    }
}

impl PyRun {
    /// Records the step event that waits for its result, if there is one and it is `due`.
    #[inline]
    pub fn end_awaited<'py>(
        run: &Bound<'py, Self>,
        due: impl FnOnce(&mut AwaitedStep) -> bool,
        outcome: Option<Outcome<'_, 'py>>,
    ) -> Verdict {
        let core = &run.get().core;
        let awaited = core.has_open_steps().then(|| lock(&core.host.awaited).take_if(due)).flatten();
        let Some(AwaitedStep { tool, args, open, failed, .. }) = awaited else { return Ok(None) };
        let outcome =
            Outcome { open: Some(open), ..outcome.unwrap_or(Outcome { failed, ..Outcome::default() }) };
        ToolCall::new(run, &tool, args.bind(run.py()), Origin::new(Source::Span)).record(&outcome).1
    }
}
