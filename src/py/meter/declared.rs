//! Model calls that a framework's adapter describes, since it sees no bytes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::call::{Call, Source};
use crate::meter::{AllowedEdits, Exchange};
use crate::prompt::{MAX_DEPTH, PromptSize};
use crate::py::prices::PyUsage;
use crate::py::run::{PyRun, context, open_turn};
use crate::py::tracing::{Recorder, Span};
use crate::py::value::{PyValue, name};
use crate::wire::{Choice, Reply, Request, ToolCall};

fn too_deep() -> PyErr {
    PyValueError::new_err(format!(
        "the request contains itself or is nested more than {MAX_DEPTH} levels deep, so its cost cannot be \
         estimated; flatten it"
    ))
}

/// The tokens of a prompt's text, generously.
#[pyfunction]
#[pyo3(signature = (prompt, /))]
pub fn prompt_tokens(prompt: &Bound<'_, PyAny>) -> PyResult<u64> {
    PromptSize::of(PyValue::of(prompt)).map(|size| size.tokens()).ok_or_else(too_deep)
}

/// With `least_output_tokens`, the hold may be lowered that far. With `can_cap`, the adapter puts the call's
/// `output_cap` into the request.
#[pyfunction]
#[pyo3(signature = (
    run, recorder, source, model, prompt, *, provider, max_output_tokens, least_output_tokens, can_cap, call_id,
    parent
))]
#[expect(clippy::too_many_arguments)]
pub fn declare_call<'py>(
    run: &Bound<'py, PyRun>,
    recorder: &Bound<'py, Recorder>,
    source: &str,
    model: &Bound<'py, PyString>,
    prompt: &Bound<'py, PyAny>,
    provider: Option<String>,
    max_output_tokens: Option<u64>,
    least_output_tokens: Option<u64>,
    can_cap: bool,
    call_id: Option<&str>,
    parent: Option<Py<Span>>,
) -> PyResult<Bound<'py, Call>> {
    let py = run.py();
    let request =
        Request::declared(&name(model), provider.as_deref(), PyValue::of(prompt), max_output_tokens);
    let request = request.ok_or_else(too_deep)?;
    let worst = request.worst_case(0);
    let allowed = AllowedEdits::declared(&worst, least_output_tokens, can_cap);
    let turn = open_turn(run, source, Some(model), call_id, None)?;
    let source = Source::Adapter { turn: turn.clone().unbind(), provider };
    let shared_limits = recorder.get().shared_limits.as_ref().map(|limits| limits.bind(py));
    let (own_holds, shared) = (context::own_holds(py)?, recorder.get().shared_limits());
    let draw = |cost| run.get().core.chain(shared, |chain| chain.draw_from(&own_holds, cost));
    let exchange = Exchange::new(request, worst, allowed, draw);
    let call = Call::open(exchange, source, turn.get(), run, shared_limits, recorder, parent)?;
    turn.get().belongs_to(&call).map(|()| call)
}

/// `output` has the tokens that were streamed, and the reply in any shape.
pub fn describe_reply(
    usage: Option<&Bound<'_, PyUsage>>,
    model: Option<&Bound<'_, PyString>>,
    cut_short: bool,
    output: (u64, &Bound<'_, PyAny>),
    tool_calls: &[[Bound<'_, PyString>; 3]],
) -> Reply {
    let tool_calls = tool_calls.iter().map(|call| {
        let [id, tool, arguments] = call.each_ref().map(|text| name(text).into_owned());
        ToolCall { id, tool, arguments }
    });
    let whole = || prompt_tokens(output.1).unwrap_or(u64::MAX);
    Reply {
        usage: usage.map(|usage| usage.get().0.clone()),
        usage_is_final: usage.is_some(),
        stopped: true,
        ended: true,
        cut_short,
        served_model: model.map(|model| name(model).into_owned()),
        choices: vec![Choice { tool_calls: tool_calls.collect(), ..Choice::default() }],
        output_seen_tokens: if output.0 > 0 || usage.is_some() { output.0 } else { whole() },
        ..Reply::default()
    }
}
