//! Python objects as [`Value`]s.
//!
//! Looking at a value must not change it, so none of its methods, properties or hooks is called. Objects are
//! read from what they store (`stored`), and the only code that runs is that of known libraries (`trusted`).

mod class;
mod identity;
mod object;
mod stored;
mod string;
mod text;
mod trusted;

use std::ops::ControlFlow::{self, Continue};

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
};
use pyo3::{PyTypeInfo, ffi, intern};

use self::object::Object;
pub use self::string::{name, utf8, valid_text};
pub use self::text::value_text;
use crate::base::code_points::CodePoints;
use crate::base::value::{Expansion, Value, View};

#[derive(Clone)]
#[repr(transparent)]
pub struct PyValue<'py>(pub Bound<'py, PyAny>);

impl<'py> PyValue<'py> {
    /// Borrows, since under the stable ABI every change of a reference count is a function call.
    #[inline]
    pub fn of<'a>(value: &'a Bound<'py, PyAny>) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper of that type, and the lifetimes are kept.
        unsafe { &*std::ptr::from_ref(value).cast() }
    }
}

/// `bool(value)`, for `from_py_with`.
#[inline(always)]
pub fn truth(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    if value.is(PyBool::new(value.py(), false)) { Ok(false) } else { value.is_truthy() }
}

/// The value of an `int`, if it fits.
#[inline(always)]
fn small_int(number: &Bound<'_, PyInt>) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: the thread is attached and `number` is a live `int`, for which this call sets no error.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(number.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(value)
}

/// The value of an `int` of 0 or more, if it is of exactly that type and not huge.
#[inline(always)]
pub fn plain_count(value: &Bound<'_, PyAny>) -> Option<u64> {
    small_int(value.cast_exact().ok()?)?.try_into().ok()
}

#[inline(always)]
fn integer(number: &Bound<'_, PyInt>) -> View<'static> {
    #[cold]
    fn digits(number: &Bound<'_, PyInt>) -> String {
        let py = number.py();
        let digits = py.get_type::<PyInt>().call_method1(intern!(py, "__format__"), (number, "#x"));
        digits.and_then(|digits| digits.extract()).unwrap_or_default()
    }
    small_int(number).map_or_else(|| View::BigInt(digits(number)), View::Int)
}

impl Value for PyValue<'_> {
    #[inline(always)]
    fn view(&self) -> View<'_> {
        // Exact types first: under the stable ABI a subclass test is a function call.
        let value = &self.0;
        if let Ok(text) = value.cast_exact::<PyString>() {
            View::Text(utf8(text))
        } else if value.is_exact_instance_of::<PyDict>() {
            View::Map
        } else if let Ok(number) = value.cast_exact::<PyInt>() {
            integer(number)
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            View::Bool(flag.is_true())
        } else if value.is_none() {
            View::Null
        } else {
            self.rarer_view()
        }
    }

    #[inline(always)]
    fn code_points(&self) -> Option<CodePoints<'_>> {
        // Under the stable ABI even the test of the type is a call, and the answer is always `None`.
        if cfg!(Py_LIMITED_API) { None } else { string::code_points(self.0.cast().ok()?) }
    }

    fn items(&self, mut visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        if let Ok(list) = self.0.cast::<PyList>() {
            list.iter().try_for_each(|item| visit(PyValue(item)))
        } else if let Ok(tuple) = self.0.cast::<PyTuple>() {
            tuple.iter().try_for_each(|item| visit(PyValue(item)))
        } else {
            // A subclass may define its own iterator, so the base's is used.
            let base =
                if self.0.is_instance_of::<PySet>() { PySet::type_object } else { PyFrozenSet::type_object };
            let items = stored::iterate(&base(self.0.py()), &self.0).into_iter().flatten();
            items.map_while(Result::ok).try_for_each(|item| visit(PyValue(item)))
        }
    }

    #[inline]
    fn entries(&self, mut visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()> {
        // pyo3's iterator panics if the dict changes, as it can in another thread or in a finalizer.
        let (dict, py) = (&self.0, self.0.py());
        let mut position = 0;
        let mut next = || {
            let (mut key, mut member) = (std::ptr::null_mut(), std::ptr::null_mut());
            // SAFETY: the thread is attached and `dict` is alive. `PyDict_Next` checks the type and the
            // position itself. Its borrowed results become owned before the critical section ends.
            unsafe {
                (ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut member) != 0)
                    .then(|| (Bound::from_borrowed_ptr(py, key), Bound::from_borrowed_ptr(py, member)))
            }
        };
        for _ in 0..dict.cast_exact::<PyDict>().or_else(|_| dict.cast()).map_or(0, |dict| dict.len()) {
            let Some((key, member)) = with_critical_section(dict, &mut next) else { break };
            visit(PyValue(key), PyValue(member))?;
        }
        Continue(())
    }

    fn expand(&self) -> Option<Expansion<Self>> {
        Object::new(&self.0)?.expand()
    }

    fn shown(&self) -> Option<Self> {
        Object::new(&self.0)?.shown().map(PyValue)
    }

    fn serial(&self) -> Option<u64> {
        Object::new(&self.0)?.serial()
    }

    fn describe(&self) -> String {
        text::describe(&self.0)
    }

    fn identity(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

impl PyValue<'_> {
    #[inline(never)]
    fn rarer_view(&self) -> View<'_> {
        let value = &self.0;
        if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            View::List
        } else if let Ok(number) = value.cast::<PyFloat>() {
            View::Float(number.value())
        } else if let Ok(text) = value.cast::<PyString>() {
            View::Text(utf8(text))
        } else if value.is_instance_of::<PyDict>() {
            View::Map
        } else if let Ok(number) = value.cast::<PyInt>() {
            integer(number)
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            View::Bytes(bytes.as_bytes().into())
        } else if let Ok(bytes) = value.cast::<PyByteArray>() {
            View::Bytes(bytes.to_vec().into())
        } else if value.is_instance_of::<PySet>() || value.is_instance_of::<PyFrozenSet>() {
            View::Set
        } else {
            View::Object
        }
    }
}
