//! `Meter`: turns an HTTP request into a model call of the right run.

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use super::call::{Call, Ending, SharedState, Source};
use crate::base::hash;
use crate::base::sync::lock;
use crate::meter::{Conversation, Exchange, Outcome, Outgoing, Scope};
use crate::py::guard_set::GuardSet;
use crate::py::run::{Latest, Live, PyRun, Shared, context, open_turn};
use crate::py::shutdown::BlockingCall;
use crate::py::tracing::{self, Recorder};
use crate::py::value::name;
use crate::wire::{self, Kind, Request};

/// Meters the requests of one tracer's patch.
#[pyclass(frozen, module = "stepguard._core")]
pub struct Meter {
    recorder: Py<Recorder>,
    /// For the run of each conversation outside any open run.
    guards: Py<GuardSet>,
    shared_limits: Option<Py<PyRun>>,
    /// Stands for a conversation's run until that is known.
    no_run: Py<PyRun>,
    lowers_output_cap: bool,
    nudges: bool,
    memory: SharedState,
}

/// Reads headers through a Python function that takes a name in lower case.
pub fn header_reader<'a>(get: &'a Bound<'_, PyAny>) -> impl Fn(&str) -> Option<String> + 'a {
    |header| Some(name(get.call_blocking((header,)).ok()?.cast().ok()?).into_owned())
}

#[pymethods]
impl Meter {
    /// It goes on with the conversations and jobs of `earlier`.
    #[new]
    #[pyo3(signature = (recorder, guards, shared_limits, *, lower_output_cap, nudge, earlier))]
    fn new(
        recorder: Py<Recorder>,
        guards: Bound<'_, GuardSet>,
        shared_limits: Option<Py<PyRun>>,
        lower_output_cap: bool,
        nudge: bool,
        earlier: Option<&Bound<'_, Self>>,
    ) -> PyResult<Self> {
        let none = GuardSet::sort(pyo3::types::PyTuple::empty(guards.py()))?;
        Ok(Self {
            recorder,
            guards: guards.unbind(),
            shared_limits,
            no_run: PyRun::implicit(&none, true)?.unbind(),
            lowers_output_cap: lower_output_cap,
            nudges: nudge,
            memory: earlier.map(|earlier| earlier.get().memory.clone()).unwrap_or_default(),
        })
    }

    /// `None` for a request that is no model call. Without `may_edit`, as for a signed body, the request is
    /// sent unchanged or not at all. Without `may_cap` it gets no output cap.
    #[pyo3(signature = (method, url, header, body, may_edit=true, *, may_cap=true, is_list_price=false))]
    #[allow(clippy::too_many_arguments)]
    fn request<'py>(
        &self,
        method: &str,
        url: &Bound<'py, PyString>,
        header: &Bound<'py, PyAny>,
        body: &[u8],
        may_edit: bool,
        may_cap: bool,
        is_list_price: bool,
    ) -> PyResult<Option<Bound<'py, Call>>> {
        let (py, url) = (url.py(), name(url));
        let Some(request) = wire::read_request(method, &url, &header_reader(header), body) else {
            return Ok(None);
        };
        let source = match &request.kind {
            Kind::ReadJob { id } if !lock(&self.memory).has_job(id) => return Ok(None),
            Kind::Generation => "wire",
            _ => "separate",
        };
        let turn = self.open_turn(py, source, &request)?;
        let (turn, recorder) = (turn.get(), self.recorder.bind(py));
        let open_run = Some(turn.run.bind(py).clone()).filter(|run| !run.is(&self.no_run));
        let (run, conversation) = match request.kind {
            Kind::Generation => self.run_of(py, open_run, &request).map(|(run, found)| (run, Some(found)))?,
            _ => (open_run.map_or_else(|| self.new_run(py), Ok)?, None),
        };
        let server = hash::pair(hash::bytes(url.as_bytes()), hash::bytes(request.model.as_bytes()));
        let outgoing = Outgoing {
            request: &request,
            headers: &header_reader(header),
            server,
            tokens_used: run.get().core.spent().tokens,
            may_edit,
            may_cap: may_cap && self.lowers_output_cap,
        };
        let (worst, allowed) = outgoing.plan(&self.memory);
        let may_note = may_edit && self.nudges;
        let source = Source::Wire { memory: self.memory.clone(), server, may_note, is_list_price };
        let shared_limits = self.shared_limits.as_ref().map(|limits| limits.bind(py));
        let (own_holds, shared) = (context::own_holds(py)?, shared_limits.map(|limits| &limits.get().core));
        let draw = |cost| run.get().core.chain(shared, |chain| chain.draw_from(&own_holds, cost));
        let exchange = Exchange::new(request, worst, allowed, draw);
        let call = Call::open(exchange, source, turn, &run, shared_limits, recorder, None)?;
        lock(&call.get().state).conversation = conversation;
        Ok(Some(call))
    }

    /// The seconds until the deadline of the open run, if it has one.
    fn seconds_left(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        let run = context::current(py)?;
        let remaining = run.and_then(|run| run.get().core.chain(None, |chain| chain.remaining_ns()));
        Ok(remaining.map(crate::base::clock::to_seconds))
    }

    /// Forgets all conversations, and charges the jobs whose results were never read their whole holds.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let memory = std::mem::take(&mut *lock(&self.memory));
        memory.into_jobs().try_for_each(|job| job.get().settle(py, Ending::new(Outcome::Unfinished)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.recorder)?;
        visit.call(&self.guards)?;
        visit.call(&self.shared_limits)
    }
}

impl Meter {
    /// Reports the call to the open run, which from now on has the tracer's guards. It may join an adapter's.
    fn open_turn<'py>(
        &self,
        py: Python<'py>,
        source: &str,
        request: &Request,
    ) -> PyResult<Bound<'py, crate::py::run::Turn>> {
        let current = context::current(py)?;
        current.iter().try_for_each(|run| tracing::use_in(self.recorder.bind(py), run))?;
        let run = current.as_ref().unwrap_or(self.no_run.bind(py));
        open_turn(run, source, Some(&PyString::new(py, &request.model)), None, None)
    }

    fn new_run<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyRun>> {
        let run = PyRun::implicit(self.guards.bind(py), self.recorder.get().enforcing)?;
        tracing::make_own(self.recorder.bind(py), &run).map(|()| run)
    }

    /// The run that pays, which is the open one or else the conversation's, and the request's conversation.
    fn run_of<'py>(
        &self,
        py: Python<'py>,
        open_run: Option<Bound<'py, PyRun>>,
        request: &Request,
    ) -> PyResult<(Bound<'py, PyRun>, Box<Conversation<Live>>)> {
        // The recorder's address is a safe scope: each conversation's run keeps the recorder alive, so it is
        // not reused.
        let scope =
            open_run.as_ref().map_or(!(self.recorder.as_ptr() as u64), |run| run.get().core.identity());
        let (latest, is_inside_step) = (Latest::get(py)?, tracing::is_inside_step(py, None)?);
        let mut prompts = latest.as_ref().map(|latest| latest.get().prompts.clone()).unwrap_or_default();
        let mut conversation =
            lock(&self.memory).conversations.take(Scope(scope), &request.history, &mut prompts);
        let run = match (open_run, &conversation.run) {
            (Some(run), _) => {
                conversation.enter(&run.get().core);
                run
            }
            (None, Some(own)) => own.0.bind(py).clone(),
            (None, None) => conversation.run.insert(Shared::from(&self.new_run(py)?)).0.bind(py).clone(),
        };
        let earlier = latest.iter().flat_map(|latest| latest.get().awaiting_results(py));
        let runs = conversation
            .run
            .clone()
            .map(|own| own.0)
            .into_iter()
            .chain(earlier.filter(|other| !other.is(&run)))
            .collect();
        // A model call from inside a tool must not replace the conversation that asked for that tool.
        let place = latest.filter(|_| is_inside_step).map_or(conversation.place(), |outer| outer.get().place);
        Latest { runs, place, prompts }.set(py).map(|()| (run, conversation))
    }
}
