//! The span that a run with a sink of its own writes for each `with` block.

use std::time::Instant;

use pyo3::prelude::*;

use super::convert;
use super::placing::attach_tracer;
use super::recorder::Recorder;
use super::run_trace::{Attachment, RunTrace};
use super::span::{self, Place};
use crate::base::sync::lock;
use crate::py::run::PyRun;
use crate::trace::record::{Phase, Record};

const NAME: &str = "agent.run";

pub fn give_own_sink(run: &Bound<'_, PyRun>, recorder: &Bound<'_, Recorder>) -> PyResult<()> {
    attach_tracer(recorder, run, span::current(run.py())?.as_ref().map(Bound::get), Attachment::OwnSink)
        .map(drop)
}

#[inline]
fn own_place(run: &Bound<'_, PyRun>) -> Option<Place> {
    let trace = RunTrace::existing(run)?;
    let writer = trace.get().writers().into_iter().find(|writer| writer.attachment == Attachment::OwnSink)?;
    let (run, ids) = (run.clone().unbind(), trace.get().run_span());
    Some(Place {
        run,
        trace: trace.unbind(),
        recorder: Some(writer.recorder.0),
        is_own_run: false,
        recording: writer.recording,
        ids,
    })
}

/// Blocks that overlap, as when several tasks open one run, make one span.
pub fn begin_block(run: &Bound<'_, PyRun>) -> PyResult<()> {
    let (py, Some(place)) = (run.py(), own_place(run)) else { return Ok(()) };
    let mut blocks = lock(&place.trace.get().blocks);
    let (open, _) = blocks.get_or_insert_with(|| (0, Instant::now()));
    *open += 1;
    if *open > 1 {
        return Ok(());
    }
    drop(blocks);
    // Times alone do not tell a reader whether the run's clock stood still since its last block.
    let elapsed_ms = run.get().core.lasted_ns().map(|elapsed_ns| (elapsed_ns / 1000) as f64 / 1e3);
    place.write(&place.record(Phase::Start, NAME), py.None().bind(py), |fields| {
        elapsed_ms.iter().for_each(|ms| fields.number("elapsed_ms", Some(*ms)));
    })
}

pub fn end_block(run: &Bound<'_, PyRun>, error: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    let (py, Some(place)) = (run.py(), own_place(run)) else { return Ok(()) };
    let is_last = |(open, _): &mut (u32, Instant)| {
        *open -= 1;
        *open == 0
    };
    let Some((_, started)) = lock(&place.trace.get().blocks).take_if(is_last) else { return Ok(()) };
    let (duration_ms, failure) =
        (Some(started.elapsed().as_micros() as f64 / 1e3), error.and_then(convert::failure));
    let record = Record { duration_ms, failure: failure.as_ref(), ..place.record(Phase::End, NAME) };
    place.write(&record, py.None().bind(py), |fields| {
        place.write_totals(py, fields);
        fields.flag("may_continue");
    })
}
