//! Methods on the per-step path, which match their arguments to their parameters themselves.
//!
//! PyO3 compares each keyword as text, which came to a tenth of a step. Python interns the keywords of a call
//! that is written out, so comparing addresses nearly always finds them.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{PyClass, ffi};

use super::numbers::wrong_type;

/// `N` parameters, of which so many may be given by position. The first is the tool's name, and the only one
/// without a default.
pub struct Signature<const N: usize, const POSITIONAL: usize> {
    /// With its class, as in `Run.step`.
    name: &'static str,
    parameters: [&'static str; N],
    /// The addresses of their interned names, which are never freed.
    interned: [AtomicUsize; N],
}

type Slots<'a, 'py, const N: usize> = [Option<Borrowed<'a, 'py, PyAny>>; N];

/// A parameter's slot, which is read only where its value is needed.
#[derive(Clone, Copy)]
pub struct Argument<'a, 'py>(pub &'a Option<Borrowed<'a, 'py, PyAny>>);

impl<'a, 'py> Argument<'a, 'py> {
    #[inline(always)]
    pub fn given(self) -> Option<&'a Bound<'py, PyAny>> {
        self.0.as_deref()
    }

    #[inline(always)]
    pub fn unless_none(self) -> Option<&'a Bound<'py, PyAny>> {
        self.given().filter(|value| !value.is_none())
    }

    /// The value, for a parameter whose default is `None`.
    #[inline(always)]
    pub fn or_none(self, py: Python<'py>) -> Borrowed<'a, 'py, PyAny> {
        // SAFETY: `None` is never freed.
        self.0.unwrap_or(unsafe { Borrowed::from_ptr(py, ffi::Py_None()) })
    }
}

impl<const N: usize, const POSITIONAL: usize> Signature<N, POSITIONAL> {
    pub const fn new(name: &'static str, parameters: [&'static str; N]) -> Self {
        Self { name, parameters, interned: [const { AtomicUsize::new(0) }; N] }
    }

    /// Makes `function` a method of `Class`. `doc` begins with the signature, in CPython's notation.
    pub fn add_to<Class: PyClass>(
        &self,
        py: Python<'_>,
        function: ffi::PyCFunctionFastWithKeywords,
        doc: &'static CStr,
    ) -> PyResult<()> {
        for (address, name) in self.interned.iter().zip(self.parameters) {
            address.store(PyString::intern(py, name).into_ptr().addr(), Relaxed);
        }
        let name = self.name.rsplit('.').next().unwrap_or_default();
        let definition = Box::leak(Box::new(ffi::PyMethodDef {
            ml_name: CString::new(name)?.into_raw(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: function },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: doc.as_ptr(),
        }));
        let class = py.get_type::<Class>();
        // SAFETY: the thread is attached, and the definition and its strings are never freed. The call gives
        // a new reference, or null with an error set.
        let method = unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))?
        };
        class.setattr(name, method)
    }

    /// Gives each parameter its argument.
    ///
    /// # Safety
    /// `keywords` is null or a tuple, and `values` has an object for each of the `given` positional arguments and
    /// then for each keyword. All of them live for `'a`.
    #[inline(always)]
    pub unsafe fn bind<'a, 'py>(
        &self,
        py: Python<'py>,
        (values, given): (*const *mut ffi::PyObject, usize),
        keywords: *mut ffi::PyObject,
        slots: &mut Slots<'a, 'py, N>,
    ) -> PyResult<()> {
        // SAFETY: the caller vouches for the values, and each index below is that of one.
        let value = |index: usize| unsafe { Borrowed::from_ptr_or_opt(py, *values.add(index)) };
        if given > POSITIONAL {
            return Err(self.too_many(given));
        }
        for (place, slot) in slots.iter_mut().enumerate().take(POSITIONAL) {
            if place < given {
                *slot = value(place);
            }
        }
        // SAFETY: the caller vouches for the tuple.
        let keywords =
            unsafe { Borrowed::from_ptr_or_opt(py, keywords).map(|it| it.cast_unchecked::<PyTuple>()) };
        let Some(keywords) = keywords else { return Ok(()) };
        for index in 0..keywords.len() {
            // SAFETY: the index is within the tuple.
            let keyword = unsafe { keywords.get_borrowed_item_unchecked(index) };
            let is_named = |place: &usize| self.interned[*place].load(Relaxed) == keyword.as_ptr().addr();
            let place = match (POSITIONAL..N).find(is_named).or_else(|| (0..POSITIONAL).find(is_named)) {
                Some(place) => place,
                None => self.place_by_text(keyword)?,
            };
            if slots[place].is_some() {
                return Err(self.error("got multiple values for argument", self.parameters[place]));
            }
            slots[place] = value(given + index);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn tool<'a, 'py>(&self, argument: Argument<'a, 'py>) -> PyResult<&'a Bound<'py, PyString>> {
        let Some(tool) = argument.given() else {
            return Err(self.error("is missing the argument", self.parameters[0]));
        };
        tool.cast().map_err(|_| wrong_type(self.parameters[0], "a string", tool))
    }

    #[cold]
    fn place_by_text(&self, keyword: Borrowed<'_, '_, PyAny>) -> PyResult<usize> {
        let keyword = keyword.cast::<PyString>()?;
        let keyword = keyword.to_string_lossy();
        let place = self.parameters.iter().position(|name| *name == keyword);
        place.ok_or_else(|| self.error("got an unexpected keyword argument", &keyword))
    }

    #[cold]
    fn too_many(&self, given: usize) -> PyErr {
        let name = self.name;
        PyTypeError::new_err(format!(
            "{name}() takes at most {POSITIONAL} positional arguments, but {given} were given"
        ))
    }

    #[cold]
    fn error(&self, problem: &str, parameter: &str) -> PyErr {
        PyTypeError::new_err(format!("{}() {problem} '{parameter}'", self.name))
    }
}

/// Adds a method to a class. `$body` gets the object, the tool's name and each further parameter's
/// [`Argument`], and gives a `PyResult` of an `Option`.
macro_rules! add_method {
    (
        $py:expr, $class:ty, $name:literal, $doc:expr,
        |$this:ident, $tool:ident $(, $positional:ident)* $(; $($keyword:ident),+)?| $body:expr
    ) => {{
        use pyo3::{Borrowed, IntoPyObjectExt, PyResult, Python, ffi};
        use $crate::py::fastcall::Argument;

        const POSITIONAL: usize = [stringify!($tool) $(, stringify!($positional))*].len();
        const COUNT: usize = POSITIONAL $(+ [$(stringify!($keyword)),+].len())?;
        static SIGNATURE: $crate::py::fastcall::Signature<COUNT, POSITIONAL> =
            $crate::py::fastcall::Signature::new(
                $name,
                [stringify!($tool) $(, stringify!($positional))* $($(, stringify!($keyword))+)?],
            );

        /// # Safety
        /// The arguments are those of a `METH_FASTCALL | METH_KEYWORDS` method of the class.
        unsafe fn call(
            py: Python<'_>,
            this: *mut ffi::PyObject,
            values: *const *mut ffi::PyObject,
            given: ffi::Py_ssize_t,
            keywords: *mut ffi::PyObject,
        ) -> PyResult<*mut ffi::PyObject> {
            let mut slots = [None; COUNT];
            // SAFETY: the calling convention is what `bind` asks for, and the method's descriptor has checked
            // the class of `this`.
            let this = unsafe {
                SIGNATURE.bind(py, (values, given as usize), keywords, &mut slots)?;
                Borrowed::from_ptr(py, this).cast_unchecked::<$class>()
            };
            let [$tool $(, $positional)* $($(, $keyword)+)?] = &slots;
            let ($this, $tool) = (&*this, SIGNATURE.tool(Argument($tool))?);
            $(let $positional = Argument($positional);)*
            $($(let $keyword = Argument($keyword);)+)?
            let outcome: PyResult<Option<_>> = $body;
            match outcome? {
                None => Ok(py.None().into_ptr()),
                Some(value) => Ok(value.into_bound_py_any(py)?.into_ptr()),
            }
        }

        // PyO3 hides this macro from its manual. It is what `#[pymethods]` uses to turn a panic into an
        // exception and to note that the thread is attached.
        let function = pyo3::get_trampoline_function!(fastcall_cfunction_with_keywords, call);
        SIGNATURE.add_to::<$class>($py, function, $doc)
    }};
}

pub(crate) use add_method;
