//! The steps of store code that an interrupt must not cut in two.
//!
//! An interrupt is an exception that a signal handler raises, such as `KeyboardInterrupt`. It can arrive
//! between any two Python instructions, even those of a `with` or a `finally`, but never inside native code.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{ffi, intern};

use super::shutdown::BlockingCall;

/// More failures in a row than this are not interrupts.
const MOST_ATTEMPTS: usize = 16;

/// `with manager: return function(*args)`, with no moment at which an interrupt could skip the exit.
/// The manager is a native one that lets exceptions through, such as a lock or a SQLite connection.
#[pyfunction]
#[pyo3(signature = (manager, function, /, *args))]
fn call_within<'py>(
    manager: &Bound<'py, PyAny>,
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, exit) = (manager.py(), intern!(manager.py(), "__exit__"));
    manager.call_method_blocking(intern!(py, "__enter__"), ())?;
    let outcome = function.call_blocking(args);
    match &outcome {
        Ok(_) => manager.call_method_blocking(exit, (py.None(), py.None(), py.None()))?,
        Err(error) => {
            manager.call_method_blocking(exit, (error.get_type(py), error.value(py), error.traceback(py)))?
        }
    };
    outcome
}

/// Retries `step`, which must be idempotent, until no interrupt breaks it off. Returns the latest interrupt.
pub fn finish<T>(mut step: impl FnMut() -> PyResult<T>) -> Option<PyErr> {
    (0..MOST_ATTEMPTS).map_while(|_| step().err()).last()
}

/// A Python frame, and the instruction at which it is calling `fork`.
pub struct ForkSite(Py<PyAny>, i64);

impl ForkSite {
    fn here(py: Python<'_>) -> PyResult<Self> {
        let frame = py.import("sys")?.call_method0("_getframe")?;
        Ok(Self(frame.clone().unbind(), frame.getattr("f_lasti")?.extract()?))
    }

    /// Whether the Python code that is running belongs to one of this fork's hooks.
    fn is_in_hook(&self, py: Python<'_>) -> PyResult<bool> {
        let mut frame = Self::here(py)?.0.into_bound(py).getattr("f_back")?;
        while !frame.is_none() && !frame.is(&self.0) {
            frame = frame.getattr("f_back")?;
        }
        Ok(!frame.is_none() && frame.getattr("f_lasti")?.eq(self.1)?)
    }
}

struct Pending {
    interrupt: PyErr,
    /// Raised in another library's fork hook, the interrupt would be ignored and would break that hook.
    fork: Option<ForkSite>,
}

impl Pending {
    fn queue(self) -> PyResult<()> {
        let boxed = Box::into_raw(Box::new(self));
        // SAFETY: `raise` takes the box over. If Python's queue is full it is never called, so the box stays ours.
        unsafe {
            match ffi::Py_AddPendingCall(Some(Self::raise), boxed.cast()) {
                0 => Ok(()),
                _ => Err(Box::from_raw(boxed).interrupt),
            }
        }
    }

    extern "C" fn raise(boxed: *mut c_void) -> c_int {
        // SAFETY: Python makes each pending call once, with the box from `queue`.
        let pending = unsafe { Box::from_raw(boxed.cast::<Self>()) };
        Python::attach(|py| {
            let too_early = pending.fork.as_ref().is_some_and(|fork| fork.is_in_hook(py).unwrap_or(false));
            let outcome = if too_early { pending.queue() } else { Err(pending.interrupt) };
            outcome.map_err(|interrupt| interrupt.restore(py)).map_or(-1, |()| 0)
        })
    }
}

/// Has the main thread raise `interrupt` when it next runs Python code, as if the signal had come a moment
/// later. It is for code that cannot raise. On any other thread the interrupt is handed back.
pub fn raise_later(py: Python<'_>, interrupt: PyErr, fork: Option<ForkSite>) -> PyResult<()> {
    let mut on_main_thread = false;
    let newer = finish(|| {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        main.eq(threading.call_method0("get_ident")?).map(|same| on_main_thread = same)
    });
    let interrupt = newer.unwrap_or(interrupt);
    if on_main_thread { Pending { interrupt, fork }.queue() } else { Err(interrupt) }
}

/// Calls `function` for code that cannot raise, and that may run while an exception is on its way out. An
/// interrupt is raised later, and any other error is dropped.
pub fn call_in_passing(function: &Bound<'_, PyAny>) {
    let (py, under_way) = (function.py(), PyErr::take(function.py()));
    if let Err(error) = function.call_blocking(())
        && !error.is_instance_of::<pyo3::exceptions::PyException>(py)
    {
        let _ = raise_later(py, error, None);
    }
    under_way.into_iter().for_each(|error| error.restore(py));
}

/// A fork that this thread is making.
#[derive(Default)]
struct Fork {
    locks: Vec<Py<PyAny>>,
    interrupt: Option<PyErr>,
}

thread_local! {
    static FORK: RefCell<Fork> = RefCell::default();
}

/// Acquires a lock, which `after_fork` releases.
#[pyfunction]
#[pyo3(signature = (lock, /))]
fn hold_across_fork(lock: Bound<'_, PyAny>) -> PyResult<()> {
    lock.call_method_blocking("acquire", ())?;
    FORK.with_borrow_mut(|fork| fork.locks.push(lock.unbind()));
    Ok(())
}

/// Runs `hook` to its end. Python ignores what a fork hook raises, so an interrupt is kept for `after_fork`.
#[pyfunction]
#[pyo3(signature = (hook, /))]
fn before_fork(hook: &Bound<'_, PyAny>) {
    let interrupt = finish(|| hook.call_blocking(()));
    FORK.with_borrow_mut(|fork| fork.interrupt = interrupt);
}

/// Releases the locks, and passes an interrupt on. In the child, it first runs `child_hook` to its end.
#[pyfunction]
#[pyo3(signature = (child_hook=None, /))]
fn after_fork(py: Python<'_>, child_hook: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    let Fork { locks, interrupt } = FORK.take();
    let interrupt = child_hook.map_or(interrupt, |hook| finish(|| hook.call_blocking(())));
    locks.iter().rev().try_for_each(|lock| lock.call_method0(py, "release").map(drop))?;
    interrupt.map_or(Ok(()), |interrupt| raise_later(py, interrupt, ForkSite::here(py).ok()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(call_within, module)?)?;
    module.add_function(wrap_pyfunction!(hold_across_fork, module)?)?;
    module.add_function(wrap_pyfunction!(before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(after_fork, module)?)
}
