//! Calls into Python that are safe while the interpreter exits.
//!
//! Before Python 3.14, a daemon thread that asks for the GIL during finalization is ended with `pthread_exit`.
//! With glibc that unwinds the thread's stack, and the process aborts when the unwinding meets PyO3's frames.
//! Any Python code may give up the GIL, and code that sleeps or does I/O always does. The calls here park such
//! a thread for ever instead, as Python 3.14 does itself.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{BoundObject, ffi};

/// Use these in place of PyO3's `call1`, `call` and `call_method1` for a function that is written in Python.
pub trait BlockingCall<'py> {
    fn call_blocking(&self, args: impl IntoPyObject<'py, Target = PyTuple>) -> PyResult<Bound<'py, PyAny>>;

    fn call_blocking_with(
        &self,
        args: impl IntoPyObject<'py, Target = PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>>;

    fn call_method_blocking(
        &self,
        name: impl IntoPyObject<'py, Target = PyString>,
        args: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>>;
}

impl<'py, T> BlockingCall<'py> for Bound<'py, T> {
    fn call_blocking(&self, args: impl IntoPyObject<'py, Target = PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.call_blocking_with(args, None)
    }

    fn call_blocking_with(
        &self,
        args: impl IntoPyObject<'py, Target = PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call_or_park(
            self.as_any(),
            &args.into_pyobject(self.py()).map_err(Into::into)?.into_bound(),
            keywords,
        )
    }

    fn call_method_blocking(
        &self,
        name: impl IntoPyObject<'py, Target = PyString>,
        args: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.as_any().getattr(name)?.call_blocking(args)
    }
}

struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

#[inline(never)]
fn call_or_park<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Object = *mut ffi::PyObject;
    type Declared = unsafe extern "C" fn(Object, Object, Object) -> Object;
    type MayUnwind = unsafe extern "C-unwind" fn(Object, Object, Object) -> Object;

    // SAFETY: the two ABIs differ only in whether the callee may unwind.
    let call = unsafe { std::mem::transmute::<Declared, MayUnwind>(ffi::PyObject_Call) };
    // PyO3 declares that the function never unwinds. If the optimiser saw which it is, it would remove the guard.
    let call = std::hint::black_box(call);
    let keywords = keywords.map_or(std::ptr::null_mut(), Bound::as_ptr);
    let guard = ParkOnUnwind;
    // SAFETY: the thread is attached, the objects are alive, `args` is a tuple, and `keywords` a dict or null.
    let result = unsafe { call(function.as_ptr(), args.as_ptr(), keywords) };
    std::mem::forget(guard);
    // SAFETY: the call gives a new reference, or else null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}
