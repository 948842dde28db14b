//! Finds the trace and parent of a new span or record, and attaches tracers to the runs that they are used
//! in.

use pyo3::prelude::*;

use super::recorder::Recorder;
use super::run_trace::{Attachment, RunTrace, Writer};
use super::span::{self, Place, Span};
use crate::base::sync::lock;
use crate::py::run::{Latest, PyRun, context};
use crate::py::shutdown::BlockingCall;
use crate::trace::ids::Ids;

/// Whether a tracer records what begins below `parent`. A trace is kept or left out as a whole.
fn samples(recorder: &Bound<'_, Recorder>, parent: Option<&Span>) -> bool {
    let above = parent.and_then(|parent| parent.place.author()).filter(|(own, _)| own.is(recorder));
    above.map_or_else(|| recorder.get().samples(), |(_, recording)| recording)
}

/// The run's trace. A new one begins below `parent`, or else below the nearest ancestor that has one.
pub fn trace_below<'py>(run: &Bound<'py, PyRun>, parent: Option<&Span>) -> PyResult<Bound<'py, RunTrace>> {
    let above =
        || parent.map(|span| span.place.ids).or_else(|| Some(RunTrace::around(run)?.get().run_span()));
    RunTrace::or_new(run, || Ids::new(above().as_ref(), None))
}

/// The run's trace, if it has one. A run that no tracer has made is recorded and guarded by those of the
/// run around it.
#[inline]
pub fn trace_of<'py>(run: &Bound<'py, PyRun>) -> PyResult<Option<Bound<'py, RunTrace>>> {
    if run.get().core.take_new_parent() {
        inherit(run)?;
    }
    Ok(RunTrace::existing(run))
}

fn inherit(run: &Bound<'_, PyRun>) -> PyResult<()> {
    let is_made = |trace: Bound<'_, RunTrace>| {
        lock(&trace.get().writers).iter().any(|writer| writer.attachment == Attachment::Maker)
    };
    if RunTrace::existing(run).is_some_and(is_made) {
        return Ok(());
    }
    let (around, span) = (RunTrace::around(run), span::current(run.py())?);
    let is_inherited = |trace: &Bound<'_, RunTrace>| {
        trace.get().writers().iter().any(|writer| writer.attachment == Attachment::Inherited)
    };
    if let Some(trace) = RunTrace::existing(run).filter(is_inherited) {
        // The run is being used again, for another task.
        let above = span
            .as_ref()
            .map(|span| span.get().place.ids)
            .or(around.as_ref().map(|trace| trace.get().run_span()));
        trace.get().reset_for_new_task(Ids::new(above.as_ref(), None));
        run.get().core.restart_added_guards();
    }
    let Some(around) = around else { return Ok(()) };
    let trace = trace_below(run, span.as_ref().map(Bound::get))?;
    around.get().writers().iter().try_for_each(|writer| {
        let attachment = if writer.records_all { Attachment::Inherited } else { Attachment::UsedInside };
        RunTrace::attach(&trace, run, writer.recorder.0.bind(run.py()), attachment, writer.recording)
    })
}

/// Attaches a tracer to a run. Returns the run's trace, the kind of attachment, and whether the tracer
/// records it.
pub fn attach_tracer<'py>(
    recorder: &Bound<'py, Recorder>,
    run: &Bound<'py, PyRun>,
    parent: Option<&Span>,
    attachment: Attachment,
) -> PyResult<(Bound<'py, RunTrace>, Attachment, bool)> {
    let known = if attachment == Attachment::UsedInside { trace_of(run)? } else { None };
    let trace = known.map_or_else(|| trace_below(run, parent), Ok)?;
    let (attachment, recording) = match trace.get().writer(recorder.as_unbound()) {
        Some(known) => known,
        None => {
            let recording = samples(recorder, parent);
            RunTrace::attach(&trace, run, recorder, attachment, recording)?;
            (attachment, recording)
        }
    };
    Ok((trace, attachment, recording))
}

pub fn attach_once(recorder: &Bound<'_, Recorder>, run: &Bound<'_, PyRun>, how: Attachment) -> PyResult<()> {
    if is_attached(recorder, run) {
        return Ok(());
    }
    attach_tracer(recorder, run, span::current(run.py())?.as_ref().map(Bound::get), how).map(drop)
}

fn is_attached(recorder: &Bound<'_, Recorder>, run: &Bound<'_, PyRun>) -> bool {
    RunTrace::existing(run).is_some_and(|trace| trace.get().writer(recorder.as_unbound()).is_some())
}

/// From now on the run has the tracer's guards, and is traced.
pub fn use_in(recorder: &Bound<'_, Recorder>, run: &Bound<'_, PyRun>) -> PyResult<()> {
    attach_once(recorder, run, Attachment::UsedInside)
}

/// The same, for a run that was made with the tracer's guards.
pub fn make_own(recorder: &Bound<'_, Recorder>, run: &Bound<'_, PyRun>) -> PyResult<()> {
    attach_once(recorder, run, Attachment::Maker)
}

/// The current run, and how the tracer attaches to it. Outside any run, that is the run of the conversation
/// which has just asked for tools, or else the tracer's implicit run.
pub fn current_run<'py>(recorder: &Bound<'py, Recorder>) -> PyResult<(Bound<'py, PyRun>, Attachment)> {
    let py = recorder.py();
    if let Some(run) = context::current(py)? {
        return Ok((run, Attachment::UsedInside));
    }
    let awaiting = Latest::get(py)?.and_then(|latest| latest.get().awaiting_results(py).next());
    Ok(match awaiting.map(|run| run.into_bound(py)).filter(|run| is_attached(recorder, run)) {
        Some(run) => (run, Attachment::Maker),
        None => (recorder.get().implicit_run.bind(py).call_blocking(())?.cast_into()?, Attachment::Maker),
    })
}

/// The place of a model call's span, if anything records it. The call belongs in its run's trace, whichever
/// tracer writes that.
pub fn place_of_call(
    run: &Bound<'_, PyRun>,
    parent: Option<&Span>,
    recorder: &Bound<'_, Recorder>,
) -> PyResult<Option<Place>> {
    let (py, current) = (run.py(), span::current(run.py())?);
    let current = current.as_ref().map(Bound::get);
    if let Some(parent) = parent.or(current.filter(|span| span.place.run.is(run))) {
        return Ok(Some(parent.place.below(py)));
    }
    if recorder.get().outputs.is_empty() {
        return is_recorded(run)?.then(|| inside(run)).transpose();
    }
    new_span(recorder, run.clone(), current, Attachment::UsedInside).map(Some)
}

/// The place of a tracer's new span in `run`, below `parent`.
pub fn new_span(
    recorder: &Bound<'_, Recorder>,
    run: Bound<'_, PyRun>,
    parent: Option<&Span>,
    how: Attachment,
) -> PyResult<Place> {
    let is_own = |parent: &&Span| parent.place.recorder.as_ref().is_some_and(|own| own.is(recorder));
    if let Some(sibling) = parent.filter(|parent| is_own(parent) && parent.place.run.is(&run)) {
        return Ok(sibling.place.below(run.py()));
    }
    let (trace, how, recording) = attach_tracer(recorder, &run, parent, how)?;
    let run_span = trace.get().run_span();
    let ids = Ids::new(parent.map(|span| &span.place.ids), Some(run_span.run));
    let (ids, recording) = match parent {
        // An implicit run never ends, so each of its outermost spans is a trace of its own.
        None if !run.get().core.options.latching => (ids, recorder.get().samples()),
        None => (
            Ids { trace: run_span.trace, parent: lock(&trace.get().blocks).map(|_| run_span.span), ..ids },
            recording,
        ),
        Some(parent) if is_own(&parent) => (ids, parent.place.recording),
        Some(_) => (ids, recording),
    };
    Ok(Place {
        run: run.unbind(),
        trace: trace.unbind(),
        recorder: Some(recorder.clone().unbind()),
        is_own_run: how == Attachment::Maker,
        recording,
        ids,
    })
}

/// The place of a record that the run itself writes: in its current span, or else in its own.
pub fn in_run(run: &Bound<'_, PyRun>, trace: Bound<'_, RunTrace>) -> PyResult<Place> {
    let py = run.py();
    Ok(match span::current(py)?.filter(|span| span.get().place.trace.is(&trace)) {
        Some(span) => span.get().place.at(py, span.get().place.ids),
        None => {
            let ids = trace.get().run_span();
            Place {
                run: run.clone().unbind(),
                trace: trace.unbind(),
                recorder: None,
                is_own_run: false,
                recording: false,
                ids,
            }
        }
    })
}

/// The place of a new span inside a span, in a tracer's current run, or in a run under its own tracer.
pub fn inside(outer: &Bound<'_, PyAny>) -> PyResult<Place> {
    let py = outer.py();
    if let Ok(span) = outer.cast_exact::<Span>() {
        return Ok(span.get().place.below(py));
    }
    let parent = span::current(py)?;
    let parent = parent.as_ref().map(Bound::get);
    if let Ok(recorder) = outer.cast_exact::<Recorder>() {
        let (run, how) = current_run(recorder)?;
        return new_span(recorder, run, parent, how);
    }
    let run = outer.cast::<PyRun>()?;
    let trace = trace_of(run)?.map_or_else(|| trace_below(run, parent), Ok)?;
    match trace.get().writers().iter().find(|writer| writer.records_all && writer.recording) {
        Some(writer) => new_span(writer.recorder.0.bind(py), run.clone(), parent, writer.attachment),
        None => Ok(in_run(run, trace)?.below(py)),
    }
}

/// As [`in_run`], for a run that may have no trace yet.
pub fn place_in(run: &Bound<'_, PyRun>) -> PyResult<Place> {
    in_run(run, trace_of(run)?.map_or_else(|| trace_below(run, None), Ok)?)
}

/// Whether any sink gets the run's steps and costs.
pub fn is_recorded(run: &Bound<'_, PyRun>) -> PyResult<bool> {
    let records = |writer: &Writer| writer.records_all && writer.recording;
    Ok(trace_of(run)?.is_some_and(|trace| lock(&trace.get().writers).iter().any(records)))
}

/// Gives a restored run the ids that it had, so that its records continue the original's.
pub fn continue_trace(run: &Bound<'_, PyRun>, trace_id: &str, run_id: &str) -> PyResult<()> {
    let (Ok(trace), Ok(id)) = (u128::from_str_radix(trace_id, 16), u64::from_str_radix(run_id, 16)) else {
        return Ok(());
    };
    let above = span::current(run.py())?
        .map(|span| span.get().place.ids)
        .or_else(|| Some(RunTrace::around(run)?.get().run_span()));
    let parent = above.filter(|above| above.trace == trace).map(|above| above.span);
    RunTrace::or_new(run, || Ids { trace, run: id, span: id, parent }).map(drop)
}
