//! The one path of every reported step: to the run, and then into its trace.

use pyo3::prelude::*;

use super::convert;
use super::placing::{in_run, trace_of};
use super::recorder::Recorder;
use super::span::{Place, Span, TOOL_PREFIX};
use crate::base::sync::lock;
use crate::py::run::{Core, Latest, Outcome, PyRun, ToolCall, Verdict};
use crate::py::value::PyValue;
use crate::run::{CallInProgress, Numbers, Origin};
use crate::trace::record::{Failure, Fields, Phase, Record, Spending, StepFields};

/// A step is looked for this many spans out. Spans that are never left would make the search endless.
const SPANS_SEARCHED: usize = 64;

/// Completes a report's origin with the running steps around it. If it joins one, it gives that step's
/// arguments too, which are free of whatever a framework passes to a function besides them.
pub fn locate<'py>(
    run: &Bound<'py, PyRun>,
    tool: &str,
    mut origin: Origin,
) -> PyResult<(Origin, Option<Bound<'py, PyAny>>)> {
    let (py, core) = (run.py(), &run.get().core);
    if !core.has_open_steps() {
        return Ok((origin, None));
    }
    if core.has_several_conversations() {
        (origin.conversation, origin.is_continued) =
            Latest::get(py)?.map_or((0, false), |latest| latest.get().place.within(core));
    }
    for span in Span::open_spans(py)?.take(SPANS_SEARCHED) {
        let span = span.get();
        let state = lock(&span.state);
        let Some(step) = state.step.filter(|_| span.place.run.is(run)) else { continue };
        let args = state.joined_args.as_ref().or(span.data.as_ref()).map(|args| args.bind(py).clone());
        drop(state);
        origin.is_nested |= step.was_requested;
        if span.tool() == Some(tool) {
            origin.enclosing = Some(step);
            return Ok((origin, args.filter(|args| !args.is_none() && core.joins_enclosing(&origin))));
        }
    }
    Ok((origin, None))
}

/// The call of its own tool that a located call is made inside. Outside any run, each thread and task has an
/// implicit one, and only their spans tell how they nest.
pub fn enclosing_call(call: &ToolCall<'_, '_>) -> PyResult<Option<CallInProgress>> {
    let core = &call.run.get().core;
    if call.origin.enclosing.is_some() || core.options.latching {
        return Ok(call.origin.enclosing.and_then(|step| core.call_in_progress(step)));
    }
    let mut spans = Span::open_spans(call.run.py())?.take(SPANS_SEARCHED);
    Ok(spans.find(|span| span.get().tool() == Some(call.tool)).and_then(|span| {
        let step = lock(&span.get().state).step?;
        span.get().place.run.get().core.call_in_progress(step)
    }))
}

/// Whether this thread or task is inside a tool call of the given run, or else of any.
pub fn is_inside_step(py: Python<'_>, run: Option<&Py<PyRun>>) -> PyResult<bool> {
    let is_step = |span: &Span| span.tool().is_some() && run.is_none_or(|run| span.place.run.is(run));
    Ok(Span::open_spans(py)?.take(SPANS_SEARCHED).any(|span| is_step(span.get())))
}

impl Place {
    /// The tracer's budgets and rate limits, unless the run was made with them.
    pub fn limits_for_steps(&self) -> Option<&Core> {
        self.recorder.as_ref().filter(|_| !self.is_own_run)?.get().shared_limits()
    }

    /// Records that a guard has refused a call, with any cost that came with it, and gives the refusal back.
    #[cold]
    pub fn blocked(&self, call: &ToolCall<'_, '_>, refusal: PyErr, spending: Option<&Spending>) -> PyErr {
        let failure = convert::failure(refusal.value(call.args.py()));
        let record =
            Record { failure: failure.as_ref(), spending, ..self.record(Phase::Event, "guard.blocked") };
        let written = self.write_for_run(&record, call.args, |fields, settings| {
            fields.name("tool", call.tool.as_bytes());
            StepFields { number: None, args: Some(PyValue::of(call.args)), result: None }
                .write(fields, settings);
        });
        written.err().unwrap_or(refusal)
    }

    pub fn write_step(
        &self,
        record: &Record<'_>,
        numbers: Numbers,
        args: &Bound<'_, PyAny>,
        result: Option<&Bound<'_, PyAny>>,
        more: impl Fn(&mut Fields),
    ) -> PyResult<()> {
        self.write_for_run(record, args, |fields, settings| {
            let result = result.filter(|result| !result.is_none()).map(PyValue::of);
            StepFields { number: Some(("step", numbers.step)), args: Some(PyValue::of(args)), result }
                .write(fields, settings);
            fields.count("turn", numbers.turn);
            if numbers.conversation != 0 {
                fields.count("conversation", numbers.conversation.into());
            }
            more(fields);
        })
    }
}

/// `run.check`.
pub fn check_call<'py>(
    run: &Bound<'py, PyRun>,
    tool: &str,
    args: &Bound<'py, PyAny>,
    origin: Origin,
) -> PyResult<()> {
    let trace = trace_of(run)?;
    let (origin, joined_args) = locate(run, tool, origin)?;
    let call = ToolCall::new(run, tool, joined_args.as_ref().unwrap_or(args), origin);
    call.check().or_else(|refusal| match trace {
        Some(trace) => Err(in_run(run, trace)?.blocked(&call, refusal, None)),
        None => Err(refusal),
    })
}

/// Reports a call that has been made, in one piece. `details` gives its failure and its spending for the
/// record, and is called only if there is a trace. Outside any span, the record comes `through` a tracer.
pub fn report_call<'py>(
    call: ToolCall<'_, 'py>,
    outcome: &Outcome<'_, 'py>,
    through: Option<&Py<Recorder>>,
    details: impl FnOnce() -> (Option<Failure>, Option<Spending>),
) -> Verdict {
    let (py, trace) = (call.run.py(), trace_of(call.run)?);
    let (origin, joined_args) =
        if outcome.open.is_some() { (call.origin, None) } else { locate(call.run, call.tool, call.origin)? };
    let call = ToolCall { origin, args: joined_args.as_ref().unwrap_or(call.args), ..call };
    let (numbers, verdict) = call.record(outcome);
    let Some(trace) = trace else { return verdict };
    let (mut place, (failure, spending)) = (in_run(call.run, trace)?, details());
    if let Some(recorder) = through.filter(|_| place.recorder.is_none()) {
        place.recording = place.trace.get().writer(recorder).is_some_and(|(_, recording)| recording);
        place.recorder = Some(recorder.clone_ref(py));
    }
    let score = |fields: &mut Fields| {
        if outcome.progress.is_some_and(f64::is_finite) {
            fields.number("progress_score", outcome.progress);
        }
    };
    let (failure, spending) = (failure.as_ref(), spending.as_ref());
    match numbers {
        Some(numbers) => {
            let name = [TOOL_PREFIX, call.tool].concat();
            let record = Record { failure, spending, ..place.record(Phase::Event, &name) };
            place.write_step(&record, numbers, call.args, outcome.result, score)?;
        }
        // The step has its record, but not what this report adds.
        None if spending.is_some() || outcome.progress.is_some() => {
            let record = Record { spending, ..place.record(Phase::Event, "step.details") };
            place.write_for_run(&record, py.None().bind(py), |fields, _| score(fields))?;
        }
        None => {}
    }
    verdict
}
