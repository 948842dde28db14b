//! Makes a Python class of each guard that the core declares.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::{BuiltIn, Role, add_guard};
use crate::guards::settings::{Level, LevelValue, MEDIUM};
use crate::guards::{CLASSES, Purpose};

/// Takes a declaration, with the base class, state, further keyword and methods that `methods.rs` gives it.
macro_rules! define_class {
    (
        $class:ident [$($doc:tt)+] $template:ident($($name:ident: $type:ty,)*) [$($signature:tt)*] [$($shown:tt)?]
        $(, $keyword:ident: $keyword_type:ty)?;
        extends $base:ident $(, holds $state:ty)?;
        $($methods:tt)*
    ) => {
        $($doc)+
        #[pyclass(frozen, extends = $base, module = "stepguard._core")]
        pub struct $class($($state)?);
        pub type PyGuard = $class;

        #[pymethods]
        impl $class {
            #[new]
            #[pyo3(signature = ($($signature)* $($keyword = None)?) $(, text_signature = $shown)?)]
            pub fn new(py: Python<'_>, $($name: $type,)* $($keyword: $keyword_type)?) -> PyResult<PyClassInitializer<Self>> {
                let settings = settings!(py $(, $name)* $(, $keyword)?);
                Ok(Self::build(settings, $template::checked($($name),*)? $(, $keyword)?))
            }

            $($methods)*
        }
    };
}

macro_rules! define_classes {
    ($($file:ident),+) => {
        $(pub(super) mod $file {
            use crate::guards::$file::*;
            use crate::py::guards::methods::prelude::*;

            declaration!(class_with_methods);
        })+

        pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(add_guard::<$file::PyGuard>(module)?;)+
            module.add_function(wrap_pyfunction!(default_guards, module)?)?;
            module.add_function(wrap_pyfunction!(declared_settings, module)?)?;
            module.add_function(wrap_pyfunction!(looks_for_loops, module)?)
        }
    };
}

crate::guards::every_guard!(define_classes);

pub fn defaults(py: Python<'_>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, [Bound::new(py, stuck::PyGuard::new(py, MEDIUM)?)?])
}

/// A new list of the guards that are safe to leave on.
#[pyfunction]
fn default_guards(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    defaults(py).map(|guards| guards.to_list())
}

/// For each declared guard, the name and the kind of each setting, and whether it is required.
#[pyfunction]
fn declared_settings(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let classes = PyDict::new(py);
    for class in CLASSES {
        let settings = class.settings.iter().map(|setting| (setting.name, setting.kind, setting.required));
        classes.set_item(class.name, PyList::new(py, settings)?)?;
    }
    Ok(classes)
}

/// Whether this is a built-in guard that looks for loops or stalls.
#[pyfunction]
fn looks_for_loops(guard: &Bound<'_, PyAny>) -> bool {
    let role = guard.cast::<BuiltIn>().map(|guard| &guard.get().role);
    matches!(role, Ok(Role::Template(spec)) if spec.class.traits.purpose == Purpose::Loops)
}

impl FromPyObject<'_, '_> for Level {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if given.is_none() {
            return Ok(MEDIUM);
        }
        let value = (given.extract().map(|name: String| LevelValue::Preset(name.into())))
            .or_else(|_| given.extract().map(LevelValue::Whole))
            .or_else(|_| given.extract().map(LevelValue::Number));
        Ok(Level { value: value.unwrap_or(LevelValue::Neither), shown: given.repr()?.to_string().into() })
    }
}

impl<'py> IntoPyObject<'py> for &Level {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = std::convert::Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        Ok(match &self.value {
            LevelValue::Preset(name) => PyString::new(py, name).into_any(),
            LevelValue::Whole(number) => PyInt::new(py, *number).into_any(),
            LevelValue::Number(number) => PyFloat::new(py, *number).into_any(),
            LevelValue::Neither => py.None().into_bound(py),
        })
    }
}
