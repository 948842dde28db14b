//! `RunTrace`: a run's place in a trace, and the tracers that record it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use pyo3::prelude::*;
use smallvec::SmallVec;

use super::recorder::Recorder;
use crate::base::sync::lock;
use crate::py::run::{PyRun, Shared};
use crate::trace::ids::Ids;
use crate::trace::record::RecordSettings;

/// Why a tracer is attached to a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    /// It made the run, with its guards.
    Maker,
    /// It stands for the run's own `sink`.
    OwnSink,
    /// It records a run around this one.
    Inherited,
    /// One of its tools or patches was used in the run.
    UsedInside,
}

#[derive(Clone)]
pub struct Writer {
    pub recorder: Shared<Recorder>,
    pub attachment: Attachment,
    /// False if it has no sink, or has left the trace out of its sample.
    pub recording: bool,
    /// Whether it records all the run's steps and costs, and not only those that it reports.
    pub records_all: bool,
}

/// It listens to its run, and so must not own it.
#[pyclass(frozen, module = "stepguard._core")]
pub struct RunTrace {
    /// The run's own span, which its records belong to when no other of its spans is current.
    run_span: Mutex<Ids>,
    has_sink: AtomicBool,
    pub writers: Mutex<Vec<Writer>>,
    /// For a run with a sink of its own: how many `with` blocks are open, and since when.
    pub blocks: Mutex<Option<(u32, Instant)>>,
}

/// The tracer through which a record comes, and whether it is recording at that point.
pub type Author<'a> = Option<(&'a Py<Recorder>, bool)>;

impl RunTrace {
    #[inline]
    pub fn existing<'py>(run: &Bound<'py, PyRun>) -> Option<Bound<'py, Self>> {
        run.get().core.host.trace.get()?.bind(run.py()).cast_exact().ok().cloned()
    }

    /// The run's trace. A new one has `ids`.
    pub fn or_new<'py>(run: &Bound<'py, PyRun>, ids: impl FnOnce() -> Ids) -> PyResult<Bound<'py, Self>> {
        if let Some(trace) = Self::existing(run) {
            return Ok(trace);
        }
        let fresh = Bound::new(
            run.py(),
            Self {
                run_span: ids().into(),
                has_sink: false.into(),
                writers: Mutex::default(),
                blocks: Mutex::default(),
            },
        )?;
        // Another thread may have got there first.
        let _unused = run.get().core.host.trace.set(fresh.clone().into_any().unbind());
        Ok(Self::existing(run).unwrap_or(fresh))
    }

    /// The trace of the nearest ancestor that has a tracer attached.
    pub fn around<'py>(run: &Bound<'py, PyRun>) -> Option<Bound<'py, Self>> {
        let ancestors = run.get().core.ancestors();
        let mut traces = ancestors.iter().filter_map(|ancestor| Self::existing(ancestor.0.bind(run.py())));
        traces.find(|trace| !lock(&trace.get().writers).is_empty())
    }

    pub fn run_span(&self) -> Ids {
        *lock(&self.run_span)
    }

    /// Whether any of its tracers has ever had a sink.
    #[inline]
    pub fn has_sink(&self) -> bool {
        self.has_sink.load(Relaxed)
    }

    /// Lets go of the tracers of an earlier task. Unless the run has a sink of its own, it gets new `ids`.
    pub fn reset_for_new_task(&self, ids: Ids) {
        let mut writers = lock(&self.writers);
        let _former: Vec<_> =
            writers.extract_if(.., |writer| writer.attachment != Attachment::OwnSink).collect();
        if writers.is_empty() {
            *lock(&self.run_span) = ids;
        }
        drop(writers);
    }

    pub fn writers(&self) -> SmallVec<[Writer; 2]> {
        lock(&self.writers).iter().cloned().collect()
    }

    pub fn writer(&self, recorder: &Py<Recorder>) -> Option<(Attachment, bool)> {
        lock(&self.writers)
            .iter()
            .find(|writer| writer.recorder.0.is(recorder))
            .map(|writer| (writer.attachment, writer.recording))
    }

    /// Attaches a tracer to the run, unless it is attached already. A tracer that did not make the run adds
    /// its guards to it.
    pub fn attach(
        this: &Bound<'_, Self>,
        run: &Bound<'_, PyRun>,
        recorder: &Bound<'_, Recorder>,
        attachment: Attachment,
        recording: bool,
    ) -> PyResult<()> {
        // The guards are added first, so that no thread sees the attachment and takes a step without them.
        if let Some(choose) =
            recorder.get().missing_guards.as_ref().filter(|_| attachment != Attachment::Maker)
        {
            run.get().add_guards(
                choose.bind(run.py()),
                attachment == Attachment::Inherited,
                recorder.get().enforcing,
            )?;
        }
        let mut writers = lock(&this.get().writers);
        if writers.iter().any(|writer| writer.recorder.0.is(recorder)) {
            return Ok(());
        }
        let had_sink = writers.iter().any(|writer| !writer.recorder.0.get().outputs.is_empty());
        writers.push(Writer {
            recorder: recorder.into(),
            attachment,
            recording,
            records_all: attachment != Attachment::UsedInside || !had_sink,
        });
        drop(writers);
        if !recorder.get().outputs.is_empty() && !this.get().has_sink.swap(true, Relaxed) {
            run.get().listen(this);
        }
        // A later `tool.error` event may repeat a step's failure, so the run must keep track of its steps to
        // count it once.
        if !recorder.get().outputs.is_empty() || run.get().core.guards().plan.counts_results() {
            run.get().core.watch();
        }
        Ok(())
    }

    /// Writes a record to its author's sinks, and to those of the writers that it is `meant_for`, but to no
    /// sink twice. `line` is told whether it is writing for the author.
    pub fn write(
        &self,
        py: Python<'_>,
        author: Author<'_>,
        meant_for: impl Fn(&Writer) -> bool,
        line: impl Fn(&RecordSettings, bool) -> Vec<u8>,
    ) -> PyResult<()> {
        if self.has_sink() { self.write_to_sinks(py, author, &meant_for, &line) } else { Ok(()) }
    }

    #[inline(never)]
    fn write_to_sinks(
        &self,
        py: Python<'_>,
        author: Author<'_>,
        meant_for: &dyn Fn(&Writer) -> bool,
        line: &dyn Fn(&RecordSettings, bool) -> Vec<u8>,
    ) -> PyResult<()> {
        let is_author = |writer: &Writer| author.is_some_and(|(recorder, _)| writer.recorder.0.is(recorder));
        let others = lock(&self.writers)
            .iter()
            .filter(|writer| writer.recording && !is_author(writer) && meant_for(writer))
            .cloned()
            .collect::<Vec<_>>();
        let mut served = SmallVec::<[i64; 4]>::new();
        let mut emit = |recorder: &Recorder, line: Vec<u8>| {
            recorder.emit(py, &line, &served)?;
            served.extend(recorder.outputs.iter().map(|(key, _)| *key));
            Ok::<_, PyErr>(())
        };
        if let Some((recorder, true)) = author {
            emit(recorder.get(), line(&recorder.get().settings, true))?;
        }
        let hides_content = author.is_some_and(|(recorder, _)| !recorder.get().settings.content);
        others.iter().map(|writer| writer.recorder.0.get()).try_for_each(|recorder| {
            emit(
                recorder,
                line(
                    if hides_content { &recorder.settings_without_content } else { &recorder.settings },
                    false,
                ),
            )
        })
    }
}
