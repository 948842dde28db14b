//! Python as the host of core runs: its objects, its exceptions and its context variables.

mod admission;
pub mod context;
mod hold;
mod host;
mod latest;
mod lifecycle;
mod saved_errors;
mod tool_call;
mod turn;

use pyo3::prelude::*;

pub use admission::PyAdmission;
pub use context::current_iteration;
pub use hold::{PyHold, settle_dropped_holds};
pub use host::{AwaitedStep, Core, Live, Object, PyRun, Shared};
pub use latest::Latest;
pub use lifecycle::enforcing;
pub use saved_errors::save_error;
pub use tool_call::{Outcome, ToolCall, Verdict};
pub use turn::{Turn, open_turn};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyRun>()?;
    module.add_class::<PyAdmission>()?;
    module.add_class::<PyHold>()?;
    module.add_class::<Turn>()?;
    module.add_function(wrap_pyfunction!(open_turn, module)?)?;
    module.add("LATEST_CONVERSATION", latest::LATEST.object(module.py())?)?;
    context::register(module)
}
