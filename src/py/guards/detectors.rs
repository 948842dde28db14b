//! The guards that judge behaviour.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyNone, PyString, PyTuple};

use super::direct::Direct;
use super::{BuiltIn, Role};
use crate::digest::{Excerpt, digest, fingerprint};
use crate::guards::stuck::Sensitivity;
use crate::guards::{FuzzySettings, NearSettings, ProgressSettings, RepeatSettings, Spec};
use crate::py::nudge::PyNudge;
use crate::py::numbers::{self, at_least, impossible, span};
use crate::py::value::{self, PyValue};
use crate::step::{Call, Step};
use crate::text::{SIMILAR_CALLS, SIMILAR_STEPS};

/// A guard that judges behaviour. Every run gets fresh state; called directly, it uses state of its own.
#[pyclass(frozen, subclass, extends = BuiltIn, module = "stepguard._core")]
pub struct Detector(Direct);

impl Detector {
    fn start(settings: Bound<'_, PyDict>, spec: Spec) -> PyClassInitializer<Self> {
        BuiltIn::start(settings, Role::Template(spec), None).add_subclass(Self(Direct::new(spec)))
    }
}

#[pymethods]
impl Detector {
    /// Records one step, and raises if the guard trips.
    #[pyo3(signature = (tool, args=None, result=None, *, error=false))]
    fn check<'py>(
        &self,
        tool: &Bound<'py, PyString>,
        args: Option<&Bound<'py, PyAny>>,
        result: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = value::truth)] error: bool,
    ) -> PyResult<Option<PyNudge>> {
        let (py, tool) = (tool.py(), value::name(tool));
        let none = PyNone::get(py);
        let (args, result) = (PyValue::of(args.unwrap_or(none.as_any())), result.map(PyValue::of));
        let (mut args_text, mut result_text) = (Excerpt::default(), Excerpt::default());
        let call = Call::new(&tool, digest(args, &[], &mut args_text));
        let result = result.map(|result| digest(result, &[], &mut result_text));
        self.0.record(py, &Step { call, result, error, progress: None })
    }

    /// Forgets the direct calls so far.
    fn reset(&self) {
        self.0.reset();
    }
}

/// A window that can hold what the guard looks for.
fn window_for(window: i64, name: &str, repeats: usize) -> PyResult<usize> {
    match span("window", window, 1)? {
        short if short < repeats => Err(impossible(
            "window",
            &format!("at least {name} ({repeats}) for the guard ever to trip"),
            short,
        )),
        window => Ok(window),
    }
}

/// A default of the core as users would write it.
fn decimal(similarity: f32) -> f64 {
    (f64::from(similarity) * 1e4).round() / 1e4
}

/// Stops the same call, or a cycle of calls that fits `window`, made `max_repeats` times in a row.
#[pyclass(frozen, extends = Detector, module = "stepguard._core")]
pub struct LoopGuard;

#[pymethods]
impl LoopGuard {
    #[new]
    #[pyo3(signature = (max_repeats=3, window=6))]
    fn new(py: Python<'_>, max_repeats: i64, window: i64) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, max_repeats, window);
        let max_repeats = span("max_repeats", max_repeats, 2)?;
        let window = window_for(window, "max_repeats", max_repeats)?;
        Ok(Detector::start(settings, Spec::Loop(RepeatSettings { max_repeats, window })).add_subclass(Self))
    }

    /// Records one call, and raises if the guard trips.
    #[pyo3(signature = (tool, args=None))]
    fn check<'py>(
        this: &Bound<'py, Self>,
        tool: &Bound<'py, PyString>,
        args: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let py = this.py();
        let args_hash = fingerprint(PyValue::of(args.unwrap_or(PyNone::get(py).as_any())));
        this.as_super().get().0.record_bare(py, &value::name(tool), args_hash, false).map(drop)
    }
}

/// Stops `max_tool_repeats` similar calls of one tool within `window`, or two calls that alternate.
#[pyclass(frozen, extends = Detector, module = "stepguard._core")]
pub struct FuzzyLoopGuard;

#[pymethods]
impl FuzzyLoopGuard {
    #[new]
    #[pyo3(signature = (max_tool_repeats=5, max_alternations=3, window=10, *, similarity=decimal(SIMILAR_CALLS)))]
    fn new(
        py: Python<'_>,
        max_tool_repeats: i64,
        max_alternations: i64,
        window: i64,
        similarity: f64,
    ) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, max_tool_repeats, max_alternations, window, similarity);
        let max_tool_repeats = at_least("max_tool_repeats", max_tool_repeats, 2)? as usize;
        let max_alternations = at_least("max_alternations", max_alternations, 2)? as usize;
        // One rule that cannot fit is a way to switch it off.
        let least = max_tool_repeats.min(max_alternations.saturating_mul(2));
        let window = window_for(window, "max_tool_repeats or twice max_alternations", least)?;
        let (max_alternations, similarity) = (max_alternations.min(window), numbers::similarity(similarity)?);
        let spec = Spec::FuzzyLoop(FuzzySettings { max_tool_repeats, max_alternations, window, similarity });
        Ok(Detector::start(settings, spec).add_subclass(Self))
    }
}

/// Stops a request and its result that recur, nearly alike, `min_repeats` times within `window` steps.
#[pyclass(frozen, extends = Detector, module = "stepguard._core")]
pub struct LoopDetectionGuard;

#[pymethods]
impl LoopDetectionGuard {
    #[new]
    #[pyo3(signature = (window=5, min_repeats=2, *, similarity=decimal(SIMILAR_STEPS)))]
    fn new(
        py: Python<'_>,
        window: i64,
        min_repeats: i64,
        similarity: f64,
    ) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, window, min_repeats, similarity);
        let min_repeats = span("min_repeats", min_repeats, 2)?;
        let (window, similarity) =
            (window_for(window, "min_repeats", min_repeats)?, numbers::similarity(similarity)?);
        let spec = Spec::LoopDetection(NearSettings { window, min_repeats, similarity });
        Ok(Detector::start(settings, spec).add_subclass(Self))
    }
}

/// Stops after `stall_threshold` results in a row that repeat recent ones, or scores that do not rise.
#[pyclass(frozen, extends = Detector, module = "stepguard._core")]
pub struct ProgressGuard;

#[pymethods]
impl ProgressGuard {
    #[new]
    #[pyo3(signature = (stall_threshold=3, *, similarity=0.8))]
    fn new(py: Python<'_>, stall_threshold: i64, similarity: f64) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, stall_threshold, similarity);
        let (stall_threshold, similarity) =
            (span("stall_threshold", stall_threshold, 1)?, numbers::similarity(similarity)?);
        Ok(Detector::start(settings, Spec::Progress(ProgressSettings { stall_threshold, similarity }))
            .add_subclass(Self))
    }
}

/// Sums the evidence that a run is stuck. It nudges first, and stops if that does not help.
#[pyclass(frozen, extends = Detector, module = "stepguard._core")]
pub struct StuckGuard;

#[pymethods]
impl StuckGuard {
    #[new]
    #[pyo3(signature = (sensitivity=None), text_signature = "(sensitivity='medium')")]
    fn new<'py>(
        py: Python<'py>,
        sensitivity: Option<Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let sensitivity = sensitivity.unwrap_or_else(|| PyString::new(py, "medium").into_any());
        let level = match sensitivity.extract::<&str>() {
            Ok(name) => Sensitivity::PRESETS
                .iter()
                .find(|(preset, _)| name.eq_ignore_ascii_case(preset))
                .map(|preset| preset.1),
            Err(_) => sensitivity.extract().ok().and_then(Sensitivity::new),
        };
        let Some(level) = level else {
            let (least, most) = Sensitivity::RANGE.into_inner();
            let wanted = format!("'low', 'medium', 'high' or a number from {least} to {most}");
            return Err(impossible("sensitivity", &wanted, sensitivity.repr()?));
        };
        Ok(Detector::start(settings!(py, sensitivity), Spec::Stuck(level)).add_subclass(Self))
    }
}

/// Stops when one tool has failed `max_retries + 1` times with no success between.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct RetryGuard(Direct);

#[pymethods]
impl RetryGuard {
    #[new]
    #[pyo3(signature = (max_retries=3))]
    fn new(py: Python<'_>, max_retries: i64) -> PyResult<PyClassInitializer<Self>> {
        let spec = Spec::Retry { max_retries: at_least("max_retries", max_retries, 0)? };
        Ok(BuiltIn::start(settings!(py, max_retries), Role::Template(spec), None)
            .add_subclass(Self(Direct::new(spec))))
    }

    /// Counts an attempt, and raises if it is one too many.
    fn check(&self, tool: &Bound<'_, PyString>) -> PyResult<()> {
        self.0.record_bare(tool.py(), &value::name(tool), 0, true).map(drop)
    }

    /// Clears the tool's attempts.
    fn record_success(&self, tool: &Bound<'_, PyString>) -> PyResult<()> {
        self.0.record_bare(tool.py(), &value::name(tool), 0, false).map(drop)
    }

    /// Clears every tool's attempts.
    fn reset(&self) {
        self.0.reset();
    }
}

pub fn defaults(py: Python<'_>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, [Bound::new(py, StuckGuard::new(py, None)?)?])
}

/// A new list of the guards that are safe to leave on.
#[pyfunction]
pub fn default_guards(py: Python<'_>) -> PyResult<Bound<'_, pyo3::types::PyList>> {
    defaults(py).map(|guards| guards.to_list())
}
