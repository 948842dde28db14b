//! The `stepguard._core` module: conversions and classes, and no guard logic.

mod analysis;
mod budgets;
mod clock;
mod errors;
mod fastcall;
mod front_ends;
mod governance;
mod guard_set;
mod guards;
mod interrupts;
mod meter;
mod nudge;
mod numbers;
mod prices;
mod provided;
mod rate_limits;
mod ready;
mod replay;
mod run;
mod sharing;
mod shutdown;
mod stores;
mod stream;
mod tracing;
mod value;
mod variable;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("STABLE_ABI", cfg!(Py_LIMITED_API))?;
    // Each guard adds its name as it is registered.
    module.add("GUARD_NAMES", pyo3::types::PyList::empty(module.py()))?;
    module.add_class::<clock::ManualClock>()?;
    module.add_class::<guard_set::GuardSet>()?;
    module.add_class::<nudge::PyNudge>()?;
    module.add_function(wrap_pyfunction!(value::value_text, module)?)?;
    provided::register(module)?;
    sharing::register(module)?;
    budgets::register(module)?;
    rate_limits::register(module)?;
    front_ends::register(module)?;
    guards::register(module)?;
    run::register(module)?;
    interrupts::register(module)?;
    module.add_class::<stores::LedgerBase>()?;
    prices::register(module)?;
    meter::register(module)?;
    tracing::register(module)?;
    replay::register(module)?;
    analysis::register(module)?;
    governance::register(module)
}
