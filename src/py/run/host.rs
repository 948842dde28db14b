//! The core's [`Host`] for live runs.

use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use crate::base::sync::lock;
use crate::base::verdict::Stop;
use crate::ledger::HostError;
use crate::py::errors::{class, deliver_warning, native, refusal, tolerate, warn_unmetered};
use crate::py::guard_set::GuardSet;
use crate::py::nudge::PyNudge;
use crate::py::shutdown::BlockingCall;
use crate::run::{Host, News, Notice, OpenStep, Run};

pub type Core = Run<Live>;

/// One task of one agent, with fresh state for each of its guards.
#[pyclass(frozen, weakref, name = "Run", module = "stepguard._core")]
pub struct PyRun {
    pub core: Core,
}

/// A reference that the core can clone under its locks. `Python::attach` would not do there, since it may
/// free objects, and so run their code.
pub struct Shared<T>(pub Py<T>);

pub type Object = Shared<PyAny>;

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: live runs are reached only through calls from Python, and none of those detaches while
        // it is inside the core.
        Self(self.0.clone_ref(unsafe { Python::assume_attached() }))
    }
}

impl<T> From<&Bound<'_, T>> for Shared<T> {
    fn from(object: &Bound<'_, T>) -> Self {
        Self(object.clone().unbind())
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.0.is(&other.0)
    }
}

impl Deref for Shared<PyRun> {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.0.get().core
    }
}

impl From<PyErr> for Object {
    #[cold]
    fn from(error: PyErr) -> Self {
        Python::attach(|py| Self(error.into_value(py).into_any()))
    }
}

impl From<Object> for PyErr {
    #[cold]
    fn from(error: Object) -> Self {
        Python::attach(|py| PyErr::from_value(error.0.into_bound(py)))
    }
}

/// A step that was reported as an event, and whose result may yet follow.
pub struct AwaitedStep {
    pub tool: String,
    pub args: Py<PyAny>,
    pub open: OpenStep,
    /// The span that the event belongs to.
    pub span_id: u64,
    /// A retry has said that it failed.
    pub failed: bool,
}

#[derive(Default)]
pub struct RunData {
    /// The run's place in a trace, which the tracing layer makes.
    pub trace: OnceLock<Py<PyAny>>,
    /// In how many blocks the run is open, in all threads and tasks together.
    pub open_blocks: AtomicU32,
    /// Each is called with what the guards say.
    pub listeners: Mutex<Vec<Object>>,
    pub awaited: Mutex<Option<AwaitedStep>>,
}

pub struct Guards {
    pub set: Py<GuardSet>,
    /// The position of each custom guard, and its adapter for this run.
    pub customs: Vec<(usize, Object)>,
}

pub struct Live;

impl Host for Live {
    const MAY_FORK: bool = true;

    type Ref = Shared<PyRun>;
    type Error = Object;
    type Data = RunData;
    type Guards = Guards;

    fn error(stop: Box<Stop>, retry_after_ns: Option<u64>) -> Result<Object, Object> {
        Python::attach(|py| Ok(Shared(refusal(py, &stop, retry_after_ns)?.unbind())))
    }

    fn unwrap(failure: HostError) -> Object {
        native(failure).into()
    }

    fn is_interrupt(error: &Object) -> bool {
        Python::attach(|py| {
            !class(py, "GuardError").and_then(|ours| error.0.bind(py).is_instance(&ours)).unwrap_or(false)
        })
    }

    fn raise_again(error: Object) -> Object {
        // Raised again and again, one exception would gather every frame that it ever passed.
        Python::attach(|py| {
            error.0.call_method1(py, "with_traceback", (None::<()>,)).map_or_else(Object::from, Shared)
        })
    }

    fn is_listening(run: &Core) -> bool {
        !lock(&run.host.listeners).is_empty()
    }

    fn tell(run: &Core, news: News<'_, Self>) -> Result<(), Object> {
        let listeners = lock(&run.host.listeners).clone();
        if listeners.is_empty() {
            return Ok(());
        }
        Python::attach(|py| {
            let (kind, subject) = match news {
                News::Stop(error) => ("stop", error.0.bind(py).clone()),
                News::WouldStop(error) => ("would_stop", error.0.bind(py).clone()),
                News::Refusal(error) => ("refusal", error.0.bind(py).clone()),
                News::Nudge(nudge) => ("nudge", Bound::new(py, PyNudge(Arc::new(nudge.clone())))?.into_any()),
                News::BudgetWarning(text) => ("budget_warning", PyString::new(py, text).into_any()),
            };
            let tell = |listener: &Object| {
                tolerate(py, listener.0.bind(py).call_blocking((kind, &subject)), "A run's listener failed")
            };
            Ok(listeners.iter().try_for_each(tell)?)
        })
    }

    fn warn(guards: &Guards, position: usize, notice: Notice<'_>) -> Result<(), Object> {
        Python::attach(|py| {
            let guard = guards.set.get().guards.bind(py).get_item(position)?;
            Ok(match notice {
                Notice::BudgetWarning(text) => deliver_warning(&guard, text),
                Notice::LongWait(text) => {
                    crate::py::errors::logger(py)?.call_method_blocking("warning", ("%s", text)).map(drop)
                }
                Notice::Unmetered => warn_unmetered(&guard),
            }?)
        })
    }

    fn tolerate(error: Object, context: &str) -> Result<(), Object> {
        Python::attach(|py| Ok(tolerate::<()>(py, Err(error.into()), context)?))
    }
}

impl PyRun {
    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        let guards = |guards: &Guards| {
            visit.call(&guards.set)?;
            guards.customs.iter().try_for_each(|(_, custom)| visit.call(&custom.0))
        };
        self.core.visit(|parent| visit.call(&parent.0), |error| visit.call(&error.0), guards)?;
        let data = &self.core.host;
        visit.call(data.trace.get())?;
        // The collector never runs while a lock is held, since no Python code does.
        let (Ok(listeners), Ok(awaited)) = (data.listeners.try_lock(), data.awaited.try_lock()) else {
            return Ok(());
        };
        visit.call(awaited.as_ref().map(|awaited| &awaited.args))?;
        listeners.iter().try_for_each(|listener| visit.call(&listener.0))
    }

    pub fn clear(&self) {
        self.core.unlink();
        let _listeners = std::mem::take(&mut *lock(&self.core.host.listeners));
        let _awaited = lock(&self.core.host.awaited).take();
    }
}
