//! The methods by which a guard is called directly. A guard gets those of `Detector`, unless it is named here.

/// What the classes that these macros make have in scope.
pub mod prelude {
    pub use pyo3::prelude::*;
    pub use pyo3::types::{PyDict, PyString, PyTuple};

    pub use crate::guards::settings::{Level, MEDIUM};
    pub use crate::py::clock::{ManualClock, given};
    pub use crate::py::guards::direct::{Detector, Direct, Stopwatch};
    pub use crate::py::guards::{BuiltIn, Role};
    pub use crate::py::nudge::PyNudge;
    pub use crate::py::value::name;
}

/// A class that inherits `check` and `reset` from `Detector`.
macro_rules! detector_class {
    ($class:ident $doc:tt $template:ident $settings:tt $signature:tt $shown:tt) => {
        define_class! { $class $doc $template $settings $signature $shown; extends Detector; }

        impl $class {
            fn build(settings: Bound<'_, PyDict>, template: $template) -> PyClassInitializer<Self> {
                Direct::start(settings, template.into(), Detector).add_subclass(Self())
            }
        }
    };
}

/// A class whose direct calls carry no step, and are only counted.
macro_rules! counter_class {
    ($class:ident $doc:tt $template:ident $settings:tt $signature:tt $shown:tt; $($methods:tt)*) => {
        define_class! {
            $class $doc $template $settings $signature $shown; extends BuiltIn, holds Direct;
            $($methods)*

            /// Forgets the direct calls so far.
            fn reset(&self) {
                self.0.reset();
            }
        }

        impl $class {
            fn build(settings: Bound<'_, PyDict>, template: $template) -> PyClassInitializer<Self> {
                Direct::start(settings, template.into(), Self)
            }
        }
    };
}

macro_rules! class_with_methods {
    (RetryGuard $($declaration:tt)+) => {
        counter_class! {
            RetryGuard $($declaration)+;

            /// Counts an attempt, and raises if it is one too many.
            fn check(&self, tool: &Bound<'_, PyString>) -> PyResult<()> {
                self.0.record_bare(tool.py(), &name(tool), 0, true).map(drop)
            }

            /// Clears the tool's attempts.
            fn record_success(&self, tool: &Bound<'_, PyString>) -> PyResult<()> {
                self.0.record_bare(tool.py(), &name(tool), 0, false).map(drop)
            }
        }
    };
    (MaxStepsGuard $($declaration:tt)+) => {
        counter_class! {
            MaxStepsGuard $($declaration)+;

            /// Counts a step that was taken, and raises if it was the last.
            fn check(&self, py: Python<'_>) -> PyResult<Option<PyNudge>> {
                self.0.record_bare(py, "", 0, false)
            }
        }
    };
    (TimeoutGuard $($declaration:tt)+) => {
        define_class! {
            TimeoutGuard $($declaration)+, clock: Option<&Bound<'_, ManualClock>>;
            extends BuiltIn, holds Stopwatch;

            /// Starts the guard's own timer. A run that lists the guard keeps its own time.
            fn start(&self) {
                self.0.start();
            }

            /// Raises if the time since `start()` is up.
            fn check(&self, py: Python<'_>) -> PyResult<()> {
                self.0.check(py)
            }

            /// Stops the guard's own timer.
            fn reset(&self) {
                self.0.reset();
            }

            fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
                this.get().start();
                this
            }

            #[pyo3(signature = (*exception))]
            fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
                if exception.iter().all(|part| part.is_none()) { self.check(exception.py()) } else { Ok(()) }
            }
        }

        impl TimeoutGuard {
            fn build(
                settings: Bound<'_, PyDict>,
                deadline: Deadline,
                clock: Option<&Bound<'_, ManualClock>>,
            ) -> PyClassInitializer<Self> {
                let stopwatch = Stopwatch::new(deadline, given(clock).unwrap_or_default());
                BuiltIn::start(settings, Role::Template(deadline.into()), given(clock)).add_subclass(Self(stopwatch))
            }
        }
    };
    ($($declaration:tt)+) => {
        detector_class! { $($declaration)+ }
    };
}
