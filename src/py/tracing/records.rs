//! Writes the records of a [`Place`].

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use super::convert;
use super::span::Place;
use crate::base::verdict::quoted;
use crate::py::numbers::impossible;
use crate::py::value::PyValue;
use crate::trace::record::{Fields, Phase, Record, RecordSettings};

impl Place {
    pub fn record<'a>(&'a self, phase: Phase, name: &'a str) -> Record<'a> {
        Record::new(phase, &self.ids, name.as_bytes())
    }

    /// Writes a record that concerns only the tracer that it comes through.
    #[inline]
    pub fn write(
        &self,
        record: &Record<'_>,
        data: &Bound<'_, PyAny>,
        more: impl FnOnce(&mut Fields),
    ) -> PyResult<()> {
        let Some((recorder, true)) = self.author() else { return Ok(()) };
        let (recorder, settings) = (recorder.get(), &recorder.get().settings);
        recorder.emit(
            data.py(),
            &record.line(settings, settings.content.then_some(PyValue::of(data)), more),
            &[],
        )
    }

    /// Writes a step or a cost, which the run's own trace must have whichever tracer it comes through.
    pub fn write_for_run(
        &self,
        record: &Record<'_>,
        data: &Bound<'_, PyAny>,
        more: impl Fn(&mut Fields, &RecordSettings),
    ) -> PyResult<()> {
        self.trace.get().write(
            data.py(),
            self.author(),
            |writer| writer.records_all,
            |settings, is_author| {
                // Other tracers have not seen the span start.
                let record = Record { phase: if is_author { record.phase } else { Phase::Event }, ..*record };
                record.line(settings, settings.content.then_some(PyValue::of(data)), |fields| {
                    more(fields, settings)
                })
            },
        )
    }

    /// Labels the run, for replay and tuning.
    pub fn write_outcome(&self, py: Python<'_>, outcome: &str) -> PyResult<()> {
        if !matches!(outcome, "success" | "failure" | "exhausted") {
            return Err(impossible("outcome", "'success', 'failure' or 'exhausted'", quoted(outcome)));
        }
        let (record, data): (_, Bound<'_, PyDict>) =
            (self.record(Phase::Event, "run.outcome"), [("outcome", outcome)].into_py_dict(py)?);
        let line = |settings: &RecordSettings, _| record.line(settings, Some(PyValue::of(&data)), |_| {});
        self.trace.get().write(py, self.author(), |writer| writer.records_all, line)
    }

    /// The totals that end a run's own span.
    pub fn write_totals(&self, py: Python<'_>, fields: &mut Fields) {
        let core = &self.run.get().core;
        let (spent, stop) = (core.spent(), core.chain(None, |chain| chain.stopped()));
        let stop = stop.and_then(|stop| convert::failure(stop.0.bind(py)));
        fields.object("run", |run| {
            run.count("steps", core.steps_taken());
            run.count("tokens", spent.tokens);
            run.count("calls", spent.calls);
            run.number("cost_usd", Some(spent.cost.usd()));
            match stop.map(|stop| stop.guard.and_then(|(guard, _)| guard).unwrap_or(stop.type_name)) {
                Some(guard) => run.name("stopped_by", guard.as_bytes()),
                None => run.null("stopped_by"),
            }
        });
    }
}
