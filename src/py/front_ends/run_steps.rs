//! `Run.check` and `Run.step`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::digest::Excerpt;
use crate::ledger::Amount;
use crate::py::fastcall::{Argument, add_method};
use crate::py::nudge::PyNudge;
use crate::py::numbers::{self, dollars};
use crate::py::run::{Outcome, PyRun, ToolCall};
use crate::py::tracing::{self, convert};
use crate::py::value::{self, PyValue};
use crate::run::Origin;
use crate::trace::record::Spending;

pub fn register(py: Python<'_>) -> PyResult<()> {
    add_method!(
        py,
        PyRun,
        "Run.check",
        c"check($self, tool, args=None, *, call_id=None)\n--\n\n\
          Raises if the run may not make this call. Records no step.",
        |run, tool, args; call_id| check(run, tool, args, call_id).map(|()| None::<()>)
    )?;
    add_method!(
        py,
        PyRun,
        "Run.step",
        c"step($self, tool, args=None, result=None, *, error=False, tokens=0, cost_usd=0.0, \
          progress_score=None, call_id=None, turn=None)\n--\n\n\
          Shows a finished call to every guard. Raises if one trips.",
        |run, tool, args, result; error, tokens, cost_usd, progress_score, call_id, turn| {
            let failed = error.given().map_or(Ok(false), value::truth)?;
            let cost = cost(tokens, cost_usd)?;
            let progress = match progress_score.unless_none() {
                Some(score) => Some(numbers::real("progress_score", score)?),
                None => None,
            };
            let outcome = || Outcome { result: result.unless_none(), failed, progress, cost, ..Outcome::default() };
            step(run, tool, args, outcome, error, call_id, turn)
        }
    )
}

#[inline(always)]
fn check<'py>(
    run: &Bound<'py, PyRun>,
    tool: &Bound<'py, PyString>,
    args: Argument<'_, 'py>,
    call_id: Argument<'_, 'py>,
) -> PyResult<()> {
    let (core, tool, args) = (&run.get().core, &value::name(tool), &*args.or_none(run.py()));
    if !core.is_plain() || call_id.unless_none().is_some() {
        return tracing::check_call(run, tool, args, origin(call_id, Argument(&None))?);
    }
    let (args, mut excerpt) = (PyValue::of(args), Excerpt::default());
    Ok(core.check_plain(&core.guards().plan.call_to_check(tool, args, &mut excerpt), args)?)
}

#[inline(always)]
fn cost(tokens: Argument<'_, '_>, cost_usd: Argument<'_, '_>) -> PyResult<Amount> {
    let mut amount = Amount::ZERO;
    if let Some(tokens) = tokens.given() {
        amount.tokens = numbers::tokens(tokens)?;
    }
    if let Some(cost_usd) = cost_usd.given() {
        amount.cost = dollars("cost_usd", numbers::real("cost_usd", cost_usd)?)?;
    }
    Ok(amount)
}

/// Each path makes its own `outcome`, so that the plain one can keep it in registers.
#[inline(always)]
fn step<'a, 'py: 'a>(
    run: &Bound<'py, PyRun>,
    tool: &Bound<'py, PyString>,
    args: Argument<'_, 'py>,
    outcome: impl Fn() -> Outcome<'a, 'py>,
    error: Argument<'_, 'py>,
    call_id: Argument<'_, 'py>,
    turn: Argument<'_, 'py>,
) -> PyResult<Option<PyNudge>> {
    let (core, args) = (&run.get().core, &*args.or_none(run.py()));
    let Some(tool) = value::valid_text(tool).filter(|_| core.is_plain() && call_id.unless_none().is_none())
    else {
        return report(
            ToolCall::new(run, &value::name(tool), args, origin(call_id, turn)?),
            &outcome(),
            error,
        );
    };
    let (turn, outcome) = (turn_number(turn)?, outcome());
    let nudge = ToolCall::digested(
        run,
        tool,
        args,
        &outcome,
        #[inline(always)]
        |step| core.step_plain(step, turn, outcome.cost),
    )?;
    Ok(nudge.map(PyNudge))
}

#[inline(always)]
fn turn_number(turn: Argument<'_, '_>) -> PyResult<Option<u64>> {
    match turn.unless_none() {
        Some(turn) => Ok(Some(numbers::count("turn", turn)?)),
        None => Ok(None),
    }
}

/// `step`, where more than the run's own guards is involved.
#[inline(never)]
fn report<'py>(
    call: ToolCall<'_, 'py>,
    outcome: &Outcome<'_, 'py>,
    error: Argument<'_, 'py>,
) -> PyResult<Option<PyNudge>> {
    let details = || {
        (
            error.given().filter(|_| outcome.failed).and_then(convert::failure),
            Spending::of(outcome.cost.tokens, outcome.cost.cost),
        )
    };
    let nudge = tracing::report_call(call, outcome, None, details)?;
    Ok(call.run.get().core.deliver_nudge(nudge).map(PyNudge))
}

#[cold]
fn origin(call_id: Argument<'_, '_>, turn: Argument<'_, '_>) -> PyResult<Origin> {
    let turn = turn_number(turn)?;
    let not_text = |_| PyTypeError::new_err("call_id must be a string: the provider's id for the call");
    let call_id = call_id.unless_none().map(|id| id.cast::<PyString>().map_err(not_text)).transpose()?;
    Ok(Origin { turn, ..Origin::DIRECT.with_call_id(call_id.map(value::name).as_deref()) })
}
