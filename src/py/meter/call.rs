//! Drives a model call from its hold to its charge, and keeps the Python objects that go with it.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::history_steps;
use crate::base::sync::lock;
use crate::guards::stream::Channels;
use crate::meter::{
    Charge, Conversation, Exchange, JobChange, MeterState, Outcome, RaisedStop, StopKind, requested,
};
use crate::py::errors::class;
use crate::py::numbers::dollars;
use crate::py::prices::{unpriced_error, warn_unpriced};
use crate::py::run::{Live, Object, PyAdmission, PyHold, PyRun, Turn};
use crate::py::tracing::{self, Recorder, Role, Span};
use crate::run::{Chain, Host, ModelCall};
use crate::trace::record::{self, Spending};
use crate::wire::{Channel, Reply};

pub type SharedState = Arc<Mutex<MeterState<Live, Py<Call>>>>;

/// Where the call was seen: in an HTTP request, or by a framework's adapter.
pub enum Source {
    Wire {
        memory: SharedState,
        server: u64,
        may_note: bool,
        /// A subscription pays for it, so its dollars are what it would have cost.
        is_list_price: bool,
    },
    /// Later reports find the call through its turn, for as long as that lives.
    Adapter { turn: Py<Turn>, provider: Option<String> },
}

/// What a `StreamGuard` has seen of this call, the run to stop when it trips, and whether it is enforced.
pub type StreamWatch = (Channels<Channel>, Py<PyRun>, bool);

/// Whatever is taken out of this is dropped after the lock is released, since dropping an object can run
/// Python code.
#[derive(Default)]
pub struct State {
    pub hold: Option<Py<PyHold>>,
    pub span: Option<Py<Span>>,
    /// The earlier report of the same request that this one has joined, and the hold that it had.
    pub joined: Option<Py<Call>>,
    pub joined_hold: Option<Py<PyHold>>,
    pub conversation: Option<Box<Conversation<Live>>>,
    pub stream_watches: Option<Vec<StreamWatch>>,
    pub is_closed: bool,
    turn: Option<u64>,
}

/// One attempt at a model call. It is admitted before it is sent, and only its first ending counts.
#[pyclass(frozen, weakref, name = "ModelCall", module = "stepguard._core")]
pub struct Call {
    pub exchange: Exchange,
    pub source: Source,
    pub report: Arc<ModelCall>,
    /// The run that pays.
    pub run: Py<PyRun>,
    pub shared_limits: Option<Py<PyRun>>,
    pub recorder: Py<Recorder>,
    pub parent: Option<Py<Span>>,
    pub admission: Option<Py<PyAdmission>>,
    pub state: Mutex<State>,
}

pub struct Ending<'a, 'py> {
    pub outcome: Outcome,
    pub error: Option<&'a Bound<'py, PyAny>>,
    /// A job's results, which a later request has read.
    pub results: Option<&'a Reply>,
}

impl Ending<'_, '_> {
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, error: None, results: None }
    }
}

/// `None` for an error that is not a guard's.
fn raised_stop(py: Python<'_>, error: &PyErr) -> Option<RaisedStop<Object>> {
    let is = |name: &&str| class(py, name).is_ok_and(|class| error.is_instance(py, &class));
    let kinds: [(&[&str], _); 3] = [
        (&["LoopDetected", "NoProgress", "RetryLimitExceeded"], StopKind::Stuck),
        (&["BudgetExceeded", "StoreError"], StopKind::Spending),
        (&["GuardError"], StopKind::Other),
    ];
    let (_, kind) = kinds.into_iter().find(|(classes, _)| classes.iter().any(is))?;
    Some(RaisedStop { error: error.clone_ref(py).into(), message: error.value(py).to_string(), kind })
}

impl Call {
    /// Takes over the hold of any earlier report at once, before a wait lets its owner settle it.
    pub fn open<'py>(
        exchange: Exchange,
        source: Source,
        turn: &Turn,
        run: &Bound<'py, PyRun>,
        shared_limits: Option<&Bound<'py, PyRun>>,
        recorder: &Bound<'py, Recorder>,
        parent: Option<Py<Span>>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, report) = (run.py(), turn.call.clone());
        let admit =
            || Py::new(py, PyAdmission::new(run, shared_limits, exchange.demand(), Some(report.clone()))?);
        let admission = exchange.is_paid().then(admit).transpose()?;
        let joined = turn.joined(py).and_then(|joined| joined.cast_into::<Self>().ok());
        let joined_hold = joined.as_ref().and_then(|joined| lock(&joined.get().state).hold.take());
        let in_same_run = joined.as_ref().map(Bound::get).filter(|joined| joined.run.is(run));
        let parent = parent.or_else(|| Some(in_same_run?.parent.as_ref()?.clone_ref(py)));
        let call = Self {
            exchange,
            source,
            report,
            run: run.clone().unbind(),
            shared_limits: shared_limits.map(|limits| limits.clone().unbind()),
            recorder: recorder.clone().unbind(),
            parent,
            admission,
            state: Mutex::new(State { joined: joined.map(Bound::unbind), joined_hold, ..State::default() }),
        };
        Bound::new(py, call)
    }

    pub fn chain<T>(&self, work: impl FnOnce(Chain<'_, Live>) -> T) -> T {
        self.run.get().core.chain(self.shared_limits.as_ref().map(|limits| &limits.get().core), work)
    }

    fn provider(&self) -> Option<&str> {
        match &self.source {
            Source::Wire { .. } => Some(self.exchange.request.provider),
            Source::Adapter { provider, .. } => provider.as_deref(),
        }
    }

    /// Does `work` on the conversation, outside the lock.
    fn with_conversation<T>(&self, work: impl FnOnce(&mut Conversation<Live>) -> T) -> Option<T> {
        let mut conversation = lock(&self.state).conversation.take()?;
        let outcome = work(&mut conversation);
        lock(&self.state).conversation = Some(conversation);
        Some(outcome)
    }

    /// All that comes before the hold, which may ask a store. True if the call is yet to be admitted.
    pub fn prepare(&self, py: Python<'_>, body: &[u8]) -> PyResult<bool> {
        if self.admission.as_ref().is_some_and(|admission| admission.get().is_resent()) {
            return Ok(true);
        }
        let mut state = lock(&self.state);
        let (hold, joined) = (state.joined_hold.take(), state.joined.as_ref().map(|call| call.clone_ref(py)));
        drop(state);
        match (hold, joined.as_ref().map(Py::get)) {
            (Some(hold), Some(joined)) if self.is_held_by(joined) => {
                self.exchange.inherit_cap(&joined.exchange);
                return self.start(py, hold, joined.exchange.held_output_tokens(), &[]).map(|()| false);
            }
            (Some(hold), _) => hold.get().release()?,
            _ => {}
        }
        self.with_conversation(|conversation| self.report_history_steps(py, conversation, body))
            .transpose()?;
        if let Some(what) = self.exchange.unpriced().filter(|_| self.exchange.is_paid())
            && self.chain(|chain| chain.has_cost_cap())
        {
            let stop = unpriced_error(py, what);
            self.chain(|chain| {
                chain.check_limits().and_then(|()| chain.stop(stop.clone_ref(py).into(), None))
            })?;
            return Err(stop);
        }
        Ok(self.admission.is_some())
    }

    /// Whether `joined`, an earlier report of this request, holds enough for it. It does if it has put its
    /// own output cap into the request.
    fn is_held_by(&self, joined: &Self) -> bool {
        let is_same =
            joined.run.is(&self.run) && joined.exchange.request.model == self.exchange.request.model;
        matches!(self.source, Source::Adapter { .. }) && joined.exchange.may_cap() && is_same
    }

    /// Reports the tool calls that have run since the last request, as its history shows them.
    fn report_history_steps(
        &self,
        py: Python<'_>,
        conversation: &mut Conversation<Live>,
        body: &[u8],
    ) -> PyResult<()> {
        let (run, history) = (self.run.bind(py), &self.exchange.request.history);
        let core = &run.get().core;
        if let Some(stop) = core.take_raised_stop().and_then(|stop| raised_stop(py, &stop.into())) {
            conversation.note_tool_stop(stop);
        }
        if let Some(stop) = conversation.refusal(history) {
            return Err(Live::raise_again(stop).into());
        }
        let steps = conversation.claim_steps(core, &self.exchange.request, body);
        history_steps::report(run, &self.recorder, steps).inspect_err(|stop| {
            drop(core.take_raised_stop());
            if let Some(stop) = raised_stop(py, stop) {
                conversation.note_request_stop(stop, history);
            }
        })
    }

    /// The notes for the request. A nudge that the program has put in `body` itself is not added again.
    fn notes(&self, py: Python<'_>, body: &[u8]) -> PyResult<Vec<(usize, String)>> {
        let (request, run) = (&self.exchange.request, &self.run.get().core);
        let Source::Wire { may_note: true, .. } = self.source else { return Ok(Vec::new()) };
        let notes = self.with_conversation(|conversation| {
            if request.can_note
                && (conversation.is_continued() || !tracing::is_inside_step(py, Some(&self.run))?)
            {
                conversation.fetch_nudges(run, body);
            }
            Ok(conversation.notes(&request.history))
        });
        notes.unwrap_or(Ok(Vec::new()))
    }

    /// Takes the hold, and starts the span.
    pub fn start(&self, py: Python<'_>, hold: Py<PyHold>, output_tokens: u64, body: &[u8]) -> PyResult<()> {
        let mut state = lock(&self.state);
        let (_none, joined) = (state.hold.replace(hold), state.joined.take());
        drop(state);
        let is_trial = self.admission.as_ref().is_some_and(|admission| admission.get().is_trial());
        self.exchange.start(output_tokens, is_trial, self.notes(py, body)?);
        let span = match joined.and_then(|joined| lock(&joined.get().state).span.take()) {
            Some(span) => span,
            None => {
                let (run, parent) = (self.run.bind(py), self.parent.as_ref().map(Py::get));
                let recorder = self.recorder.bind(py);
                let Some(place) = tracing::place_of_call(run, parent, recorder)? else { return Ok(()) };
                let (request, data) = (&self.exchange.request, PyDict::new(py));
                data.set_item("model", Some(&request.model).filter(|model| !model.is_empty()))?;
                data.set_item("api", request.api)?;
                if let Some(cap) = self.exchange.output_cap() {
                    data.set_item("output_cap", cap)?;
                }
                if self.exchange.is_trial() {
                    data.set_item("trial", true)?;
                }
                if let Source::Wire { is_list_price: true, .. } = self.source {
                    data.set_item("list_price", true)?;
                }
                let name = format!("llm.{}", self.provider().unwrap_or("call"));
                let span = Py::new(py, Span::new(name, Some(data.into_any().unbind()), place, Role::Inner))?;
                span.get().start(py).map(|()| span)?
            }
        };
        lock(&self.state).span = Some(span);
        Ok(())
    }

    /// Begins the turn of the reply.
    pub fn note_reply(&self, reply: &Reply, conversation: u32) -> u64 {
        let calls = reply.choices.first().map(requested).unwrap_or_default();
        let turn = self.run.get().core.note_reply(&self.report, conversation, calls);
        *lock(&self.state).turn.insert(turn)
    }

    /// Ends the attempt. A job that has started keeps its hold.
    pub fn close(this: &Bound<'_, Self>, ending: Ending<'_, '_>) -> PyResult<()> {
        let (py, call) = (this.py(), this.get());
        let mut state = lock(&call.state);
        if std::mem::replace(&mut state.is_closed, true) {
            return Ok(());
        }
        let (conversation, unused_hold, was_admitted) =
            (state.conversation.take(), state.joined_hold.take(), state.hold.is_some());
        drop(state);
        unused_hold.iter().try_for_each(|hold| hold.get().release())?;
        call.run.get().core.close_call(&call.report);
        let Source::Wire { memory, server, .. } = &call.source else { return call.settle(py, ending) };
        let (request, reply) = (&call.exchange.request, call.exchange.reply(Reply::clone));
        let (rejects_usage_option, attempt) =
            (call.exchange.server_rejects_usage_option(), call.exchange.attempt());
        let mut remembered = lock(memory);
        remembered.trials.note(*server, &attempt);
        remembered.note_reply(request, &call.exchange.worst, &reply);
        if rejects_usage_option {
            remembered.note_rejects_usage_option(*server);
        }
        let change = remembered.follow_jobs(&request.kind, &reply, || this.clone().unbind());
        drop(remembered);
        let unfinished = |results| Ending { results, ..Ending::new(Outcome::Unfinished) };
        match change {
            JobChange::Started(displaced) => {
                return displaced.iter().try_for_each(|job| job.get().settle(py, unfinished(None)));
            }
            JobChange::Over(job) => return job.get().settle(py, unfinished(Some(&reply))),
            JobChange::None => {}
        }
        if let Some(mut conversation) = conversation {
            let may_be_billed = was_admitted && ending.outcome.may_be_billed(&reply);
            let has_reply = may_be_billed && reply.has_begun();
            if has_reply {
                let (turn, notes) =
                    (call.note_reply(&reply, conversation.number), call.exchange.edits().notes);
                conversation.replied(&call.run.get().core, turn, &request.history, &notes, reply);
            }
            if has_reply || conversation.failed(may_be_billed) {
                let displaced = lock(memory).conversations.put(conversation, &request.history);
                drop(displaced);
            }
        }
        call.settle(py, ending)
    }

    /// Charges a failed trial. Its reply begins no turn, and the call is to be admitted again.
    pub fn start_over(&self, py: Python<'_>) -> PyResult<()> {
        if let Source::Wire { memory, server, .. } = &self.source {
            let attempt = self.exchange.attempt();
            lock(memory).trials.note(*server, &attempt);
        }
        let was_cut = self.exchange.cut_at().is_some();
        let settled = self.settle(py, Ending::new(if was_cut { Outcome::Finished } else { Outcome::Free }));
        self.exchange.start_over();
        self.admission.iter().for_each(|admission| admission.get().resend());
        settled
    }

    /// Charges the call in place of its hold, and ends its span.
    pub fn settle(&self, py: Python<'_>, ending: Ending<'_, '_>) -> PyResult<()> {
        let mut state = lock(&self.state);
        let (hold, span, turn) = (state.hold.take(), state.span.take(), state.turn);
        drop(state);
        // A later report has taken the call over. If that was refused, the span never passed to it.
        let Some(hold) = hold else {
            return span.iter().try_for_each(|span| span.get().end(py, ending.error, None));
        };
        let reply = ending.results.cloned().unwrap_or_else(|| self.exchange.reply(Reply::without_choices));
        let has_cost_cap = self.chain(|chain| chain.has_cost_cap());
        let Charge { usage, cost_usd, is_estimate } =
            self.exchange.charge(&reply, ending.outcome, has_cost_cap);
        let cost = cost_usd.map(|usd| dollars("cost_usd", usd)).transpose()?;
        hold.get().note_feedback(self.exchange.rate_feedback(&reply));
        let settled =
            hold.get().settle_at(usage.as_ref().map_or(0, |usage| usage.tokens()), cost.unwrap_or_default());
        if cost.is_none() {
            warn_unpriced(py, &self.exchange.request.model);
        }
        let Some(span) = span else { return settled };
        let model = self.exchange.request.billed_model(&reply);
        let spending = Spending {
            model: Some(model.into()),
            provider: self.provider().map(Into::into),
            usage: Some(usage.as_ref().map_or_else(|| record::NO_USAGE.into(), record::usage)),
            cost,
            estimated: is_estimate,
        };
        settled.and(span.get().end(py, ending.error, Some(tracing::Reply { spending: &spending, turn })))
    }
}
