//! The state that a template uses when it is called directly.

use std::sync::Mutex;

use pyo3::PyClass;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::declared::repeat::LoopGuard;
use super::{BuiltIn, Role};
use crate::base::clock::Clock;
use crate::base::sync::lock;
use crate::base::verdict::Verdict;
use crate::digest::{Excerpt, content_hash, digest};
use crate::guards::step::{Call, Moment, Step};
use crate::guards::timeout::Deadline;
use crate::guards::{Guard, Spec};
use crate::py::errors::raised;
use crate::py::fastcall::add_method;
use crate::py::nudge::PyNudge;
use crate::py::value::{self, PyValue};
use crate::text::Text;

pub struct Direct {
    spec: Spec,
    reads_clock: bool,
    /// Made at the first call, with the number of calls so far.
    state: Mutex<Option<(Box<dyn Guard>, u64)>>,
}

impl Direct {
    /// Starts a guard of the class that `holder` makes of this state.
    pub fn start<T: PyClass<BaseType = BuiltIn>>(
        settings: Bound<'_, PyDict>,
        spec: Spec,
        holder: fn(Self) -> T,
    ) -> PyClassInitializer<T> {
        let base = BuiltIn::start(settings, Role::Template(spec.clone()), None);
        base.add_subclass(holder(Self {
            reads_clock: spec.class.traits.reads_clock,
            spec,
            state: Mutex::new(None),
        }))
    }

    #[inline(always)]
    pub fn record(&self, py: Python<'_>, step: &Step<'_>) -> PyResult<Option<PyNudge>> {
        let elapsed_ns = if self.reads_clock { Clock::Monotonic.now_ns() } else { 0 };
        let mut state = lock(&self.state);
        let (guard, steps) = state.get_or_insert_with(|| (self.spec.template.start(), 0));
        *steps += 1;
        let verdict =
            guard.record(step, &Moment { step: *steps, turn: *steps, elapsed_ns, ..Moment::default() });
        drop(state);
        match verdict {
            Verdict::Pass => Ok(None),
            Verdict::Nudge(nudge) => Ok(Some(PyNudge(nudge.into()))),
            Verdict::Stop(stop) => Err(raised(py, &stop)),
        }
    }

    /// Records a call of which only the hash matters.
    #[inline]
    pub fn record_bare(
        &self,
        py: Python<'_>,
        tool: &str,
        args_hash: u64,
        error: bool,
    ) -> PyResult<Option<PyNudge>> {
        let call = Call::new(tool, Text::structure(args_hash, &[]));
        self.record(py, &Step { call, result: None, error, progress: None })
    }

    pub fn reset(&self) {
        *lock(&self.state) = None;
    }
}

/// A guard that judges steps. Every run gets fresh state; called directly, it uses state of its own.
#[pyclass(frozen, subclass, extends = BuiltIn, module = "stepguard._core")]
pub struct Detector(pub Direct);

#[pymethods]
impl Detector {
    /// Forgets the direct calls so far.
    fn reset(&self) {
        self.0.reset();
    }
}

/// Gives the detectors their `check`. That of `LoopGuard` takes no result, and so reads no text.
pub fn add_checks(py: Python<'_>) -> PyResult<()> {
    add_method!(
        py,
        Detector,
        "Detector.check",
        c"check($self, tool, args=None, result=None, *, error=False)\n--\n\n\
          Records one step, and raises if the guard trips.",
        |guard, tool, args, result; error| {
            let (py, tool, error) = (tool.py(), value::name(tool), error.given().map_or(Ok(false), value::truth)?);
            let args = args.or_none(py);
            let (mut args_text, mut result_text) = (Excerpt::default(), Excerpt::default());
            let call = Call::new(&tool, digest(PyValue::of(&args), &[], &mut args_text));
            let result = result.unless_none().map(|result| digest(PyValue::of(result), &[], &mut result_text));
            guard.get().0.record(py, &Step { call, result, error, progress: None })
        }
    )?;
    add_method!(
        py,
        LoopGuard,
        "LoopGuard.check",
        c"check($self, tool, args=None)\n--\n\nRecords one call, and raises if the guard trips.",
        |guard, tool, args| {
            let py = tool.py();
            let args_hash = content_hash(PyValue::of(&args.or_none(py)), &[]);
            guard.as_super().get().0.record_bare(py, &value::name(tool), args_hash, false)
        }
    )
}

/// The timer of a `TimeoutGuard` that is called directly.
pub struct Stopwatch {
    deadline: Deadline,
    clock: Clock,
    started_ns: Mutex<Option<u64>>,
}

impl Stopwatch {
    pub fn new(deadline: Deadline, clock: Clock) -> Self {
        Self { deadline, clock, started_ns: Mutex::new(None) }
    }

    pub fn start(&self) {
        *lock(&self.started_ns) = Some(self.clock.now_ns());
    }

    #[inline]
    pub fn check(&self, py: Python<'_>) -> PyResult<()> {
        let Some(started_ns) = *lock(&self.started_ns) else {
            return Err(PyRuntimeError::new_err("TimeoutGuard.check() needs start() or a with block first"));
        };
        let stop = self.deadline.test(self.clock.now_ns().saturating_sub(started_ns));
        stop.map_or(Ok(()), |stop| Err(raised(py, &stop)))
    }

    pub fn reset(&self) {
        *lock(&self.started_ns) = None;
    }
}
