//! Bindings for replay and tuning. Results cross as JSON, which is also what `--json` prints.

mod inputs;
mod progress_bar;
mod reading;

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
pub use reading::reading;

use super::guard_set::GuardSet;
use crate::base::clock::to_ns;
use crate::base::money::Money;
use crate::guards::pipeline::Plan;
use crate::ledger::Period;
use crate::recordings::Outcomes;
use crate::replay::{Ladder, Measure, Rungs, SearchSpace};

fn built_in<'py>(guards: &Bound<'py, PyAny>) -> PyResult<Bound<'py, GuardSet>> {
    let guard_set = GuardSet::of(guards.py(), Some(guards))?;
    match guard_set.get().customs.is_empty() {
        true => Ok(guard_set),
        false => Err(PyValueError::new_err("only built-in guards can be replayed")),
    }
}

/// Shows the runs in files to guards, and reports as JSON. If `detailed`, it reads them twice.
#[pyfunction]
#[pyo3(signature = (paths, guards, *, outcomes=None, detailed=false, progress=false))]
fn replay_files(
    paths: Vec<PathBuf>,
    guards: &Bound<'_, PyAny>,
    outcomes: Option<PathBuf>,
    detailed: bool,
    progress: bool,
) -> PyResult<String> {
    let (py, guard_set) = (guards.py(), built_in(guards)?);
    let GuardSet { guards, config, .. } = guard_set.get();
    let mut periods = Vec::new();
    for (position, _) in &config.budgets {
        let name: Option<String> = guards.bind(py).get_item(*position)?.getattr("period")?.extract()?;
        periods.extend(name.as_deref().and_then(Period::named).map(|period| (*position, period)));
    }
    reading(py, paths, progress, |inputs, listener| {
        let outcomes = Outcomes::load(outcomes.as_deref(), inputs)?;
        let report = crate::replay::replay(inputs, &outcomes, listener, config, &periods)?;
        if detailed { report.detailed(inputs, &outcomes, listener, &config.plan) } else { Ok(report) }
    })
}

/// As `tuning.ladders.Ladder`, with each detector's guard list built.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct GivenLadder<'py> {
    measure: Option<String>,
    rungs: Vec<Bound<'py, PyAny>>,
    weight: f64,
    default: Option<usize>,
    current: Option<usize>,
}

impl GivenLadder<'_> {
    fn checked(self) -> PyResult<Ladder> {
        let Self { measure, rungs, weight, default, current } = self;
        let limits = |measure, convert: fn(f64) -> u64| -> PyResult<Rungs> {
            let limits = rungs.iter().map(|limit| limit.extract().map(convert));
            Ok(Rungs::Limits(measure, limits.collect::<PyResult<_>>()?))
        };
        let ladder = Ladder {
            rungs: match measure.as_deref() {
                None => Rungs::Detectors(rungs.iter().map(plan).collect::<PyResult<_>>()?),
                Some("steps") => limits(Measure::Steps, |steps| steps as u64)?,
                Some("tokens") => limits(Measure::Tokens, |tokens| tokens as u64)?,
                Some("times") => limits(Measure::Time, to_ns)?,
                Some("cost") => {
                    limits(Measure::Cost, |usd| Money::from_usd(usd).map_or(u64::MAX, |cost| cost.0))?
                }
                Some(other) => return Err(PyValueError::new_err(format!("there is no limit on {other}"))),
            },
            weight,
            default,
            current,
        };
        match default.max(current) < Some(ladder.height()) {
            true => Ok(ladder),
            false => Err(PyValueError::new_err("default and current must be rungs of their ladder")),
        }
    }
}

fn plan(guards: &Bound<'_, PyAny>) -> PyResult<Arc<Plan>> {
    Ok(built_in(guards)?.get().config.plan.clone())
}

/// Chooses a rung of each ladder for the runs in files, and reports as JSON.
#[pyfunction]
#[pyo3(signature = (paths, ladders, *, current, is_current_chosen, fixed, max_false_stops, curve, outcomes=None, progress=false))]
#[expect(clippy::too_many_arguments)]
fn tune_files(
    paths: Vec<PathBuf>,
    ladders: Vec<GivenLadder<'_>>,
    current: &Bound<'_, PyAny>,
    is_current_chosen: bool,
    fixed: &Bound<'_, PyAny>,
    max_false_stops: f64,
    curve: Vec<f64>,
    outcomes: Option<PathBuf>,
    progress: bool,
) -> PyResult<String> {
    let ladders = ladders.into_iter().map(GivenLadder::checked).collect::<PyResult<_>>()?;
    let space = SearchSpace { current: plan(current)?, is_current_chosen, fixed: plan(fixed)?, ladders };
    reading(current.py(), paths, progress, |inputs, listener| {
        crate::replay::tune(
            inputs,
            &Outcomes::load(outcomes.as_deref(), inputs)?,
            listener,
            &space,
            (max_false_stops, &curve),
        )
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    inputs::register(module)?;
    module.add_function(wrap_pyfunction!(replay_files, module)?)?;
    module.add_function(wrap_pyfunction!(tune_files, module)?)
}
