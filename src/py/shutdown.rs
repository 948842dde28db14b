//! Calls into Python that are safe while the interpreter exits.
//!
//! Before Python 3.14, a daemon thread that asks for the GIL during finalization is ended with `pthread_exit`.
//! With glibc that unwinds the thread's stack, and the process aborts when the unwinding meets PyO3's frames.
//! Any Python code may give up the GIL, and code that sleeps or does I/O always does. The calls here park such
//! a thread for ever instead, as Python 3.14 does itself.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{BoundObject, ffi};

/// Use these in place of PyO3's `call1` and `call_method1` for Python code that may block.
pub trait BlockingCall<'py> {
    fn call_blocking(&self, args: impl IntoPyObject<'py, Target = PyTuple>) -> PyResult<Bound<'py, PyAny>>;

    fn call_method_blocking(
        &self,
        name: impl IntoPyObject<'py, Target = PyString>,
        args: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>>;
}

impl<'py, T> BlockingCall<'py> for Bound<'py, T> {
    fn call_blocking(&self, args: impl IntoPyObject<'py, Target = PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        call_or_park(self.as_any(), &args.into_pyobject(self.py()).map_err(Into::into)?.into_bound())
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
) -> PyResult<Bound<'py, PyAny>> {
    type Object = *mut ffi::PyObject;
    type Declared = unsafe extern "C" fn(Object, Object) -> Object;
    type MayUnwind = unsafe extern "C-unwind" fn(Object, Object) -> Object;

    // SAFETY: the two ABIs differ only in whether the callee may unwind.
    let call = unsafe { std::mem::transmute::<Declared, MayUnwind>(ffi::PyObject_CallObject) };
    // PyO3 declares that the function never unwinds. If the optimiser saw which it is, it would remove the guard.
    let call = std::hint::black_box(call);
    let guard = ParkOnUnwind;
    // SAFETY: the thread is attached, both objects are alive, and `args` is a tuple.
    let result = unsafe { call(function.as_ptr(), args.as_ptr()) };
    std::mem::forget(guard);
    // SAFETY: the call gives a new reference, or else null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}
