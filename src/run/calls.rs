//! Tells which reports are of the same model call, so that every limit counts each call once.
//!
//! A call may pass the ReAct runner, an adapter and a patched SDK in turn, each of which knows it better
//! than the one before. A later report joins the earlier one and takes over what limits have counted.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::delegation::Start;
use super::{Chain, Host, RequestedCall, Run};
use crate::base::hash;
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::ledger::Amount;

/// Calls whose front end never ends them must not pile up.
const MOST_OPEN: usize = 4096;

/// How many calls that another could join exist in the process. While none does, nobody looks for one.
static JOINABLE: AtomicUsize = AtomicUsize::new(0);

/// Who reports a model call. Each may join those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallSource {
    /// An iteration of the ReAct runner, whose `StepOutput` counts only if nothing better is reported.
    Runner,
    /// A hook that runs before the request is put together.
    Forecast,
    Adapter,
    /// The request itself, or the provider's record of it.
    Wire,
    /// A call that no adapter knows of, such as an embedding or `cost.add`. It joins only an iteration.
    Separate,
}

impl CallSource {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "runner" => CallSource::Runner,
            "forecast" => CallSource::Forecast,
            "adapter" => CallSource::Adapter,
            "wire" => CallSource::Wire,
            "separate" => CallSource::Separate,
            _ => return None,
        })
    }
}

/// Whether a report of so many tokens can be of a request of `tokens`, which two sources may count a
/// little differently.
fn covers(reported: u64, tokens: u64) -> bool {
    reported > 0 && reported >= tokens - tokens / 10
}

/// The runs and limits that have counted a call.
#[derive(Clone, Default)]
struct Counted {
    identities: SmallVec<[u64; 6]>,
    /// The call comes from a snapshot, and identities mean nothing outside their process.
    by_all: bool,
}

#[derive(Default)]
struct CallState {
    counted: Counted,
    is_admitted: bool,
    is_joined: bool,
    is_over: bool,
    /// The number of its turn, once any front end has reported the reply.
    turn: Option<u64>,
    /// Of an iteration: a patch or an adapter has charged a request inside it.
    is_metered: bool,
    /// Of an iteration: the tokens of the calls that the program has reported with `cost.add`.
    added_tokens: u64,
    /// Of an iteration: what the program has charged directly to each budget.
    paid: Vec<(u64, Amount)>,
}

pub struct ModelCall {
    pub source: CallSource,
    model: String,
    /// The hash of the framework's own id for the call.
    id: Option<u64>,
    /// The call that this one has joined, or whose request it tries again.
    pub outer: Option<Arc<ModelCall>>,
    /// The host's way back to its own object for the call. Dropping it must run none of the host's code.
    pub host: Mutex<Option<Box<dyn Any + Send>>>,
    state: Mutex<CallState>,
}

impl Drop for ModelCall {
    fn drop(&mut self) {
        if self.source < CallSource::Wire {
            JOINABLE.fetch_sub(1, Relaxed);
        }
    }
}

impl ModelCall {
    fn new(
        source: CallSource,
        model: &str,
        id: Option<u64>,
        outer: Option<Arc<Self>>,
        counted: Counted,
    ) -> Self {
        if source < CallSource::Wire {
            JOINABLE.fetch_add(1, Relaxed);
        }
        // It may go on with the hold of the call that it has joined, and so never be admitted by itself.
        let is_admitted = outer.is_some() && !counted.identities.is_empty();
        let state = Mutex::new(CallState { counted, is_admitted, ..CallState::default() });
        Self { source, model: model.to_owned(), id, outer, host: Mutex::default(), state }
    }

    #[inline]
    pub fn any_joinable() -> bool {
        JOINABLE.load(Relaxed) > 0
    }

    pub fn is_over(&self) -> bool {
        lock(&self.state).is_over
    }

    /// Of an iteration: whether a request of so many tokens has been charged inside it.
    pub fn is_metered(&self, tokens: u64) -> bool {
        let state = lock(&self.state);
        state.is_metered || covers(state.added_tokens, tokens)
    }

    /// Takes over what has been counted, if no other report has.
    fn take_over(&self) -> Option<Counted> {
        let mut state = lock(&self.state);
        let is_free = state.is_admitted && !state.is_joined && !state.is_over;
        state.is_joined |= is_free;
        is_free.then(|| std::mem::take(&mut state.counted))
    }

    /// Frameworks add prefixes, as in `openai/gpt-4o`, and some do not know the name at all.
    fn may_be_of(&self, model: &str) -> bool {
        self.model.ends_with(model) || model.ends_with(&self.model)
    }

    pub(super) fn is_counted_by(&self, identity: u64) -> bool {
        let counted = &lock(&self.state).counted;
        counted.by_all || counted.identities.contains(&identity)
    }

    pub(super) fn note_admitted(&self, identities: impl Iterator<Item = u64>) {
        let mut state = lock(&self.state);
        state.is_admitted = true;
        if self.source < CallSource::Wire {
            state.counted.identities.extend(identities);
        }
    }

    /// The part of this call's `amount` that a run or a budget has yet to count. What the program has paid
    /// directly may as well be for a tool, so it stands for the whole only if it has the tokens to show.
    pub(super) fn uncounted(&self, identity: u64, amount: Amount) -> Amount {
        let calls = if self.is_counted_by(identity) { 0 } else { amount.calls };
        let state = lock(&self.state);
        let paid = || state.paid.iter().filter(|(budget, _)| *budget == identity).map(|(_, paid)| *paid);
        let with_tokens = paid().filter(|paid| paid.tokens > 0).fold(Amount::ZERO, Amount::plus);
        let is_described = covers(with_tokens.tokens, amount.tokens);
        let is_its_price = |paid: &Amount| paid.cost.0.abs_diff(amount.cost.0) <= amount.cost.0 / 100;
        let without = paid().filter(|paid| paid.tokens == 0 && (paid.calls > 0 || is_its_price(paid)));
        let cost = match is_described && with_tokens.cost > Money::ZERO {
            true => Money::ZERO,
            false => without.fold(amount, Amount::minus).cost,
        };
        Amount { tokens: if is_described { 0 } else { amount.tokens }, calls, cost }
    }

    /// Of so many calls that the program counts directly on a budget in this iteration, those that the
    /// iteration has not counted there already.
    pub fn direct_calls(&self, budget: u64, calls: u64) -> u64 {
        let counted = &mut lock(&self.state).counted.identities;
        let was_counted = calls > 0 && counted.contains(&budget);
        counted.retain(|identity| !was_counted || *identity != budget);
        calls - u64::from(was_counted)
    }

    /// Notes what the program has charged directly to a budget in this iteration.
    pub fn note_paid(&self, budget: u64, amount: Amount) {
        let paid = &mut lock(&self.state).paid;
        if paid.len() < MOST_OPEN {
            paid.push((budget, amount));
        }
    }
}

/// A run's calls that another report could join.
#[derive(Default)]
pub struct OpenCalls {
    iteration: Option<Arc<ModelCall>>,
    /// The oldest comes first.
    others: Vec<Arc<ModelCall>>,
}

impl OpenCalls {
    #[inline]
    pub fn note_metered(&self, is_metered: bool) {
        if let Some(iteration) = self.iteration.as_ref().filter(|_| is_metered) {
            lock(&iteration.state).is_metered = true;
        }
    }

    pub fn note_added(&self, tokens: u64) {
        if let Some(iteration) = &self.iteration {
            let mut state = lock(&iteration.state);
            state.added_tokens = state.added_tokens.saturating_add(tokens);
        }
    }

    /// How many calls have been counted and have yet to be reported.
    pub fn forecasts(&self) -> usize {
        let awaits = |call: &ModelCall| {
            let state = lock(&call.state);
            call.source == CallSource::Forecast && state.is_admitted && !state.is_joined
        };
        self.others.iter().filter(|call| awaits(call)).count()
    }

    pub fn with_forecasts(count: usize) -> Self {
        let restore = |_| {
            let counted = Counted { by_all: true, ..Counted::default() };
            let call = ModelCall::new(CallSource::Forecast, "", None, None, counted);
            call.note_admitted(std::iter::empty());
            Arc::new(call)
        };
        Self { iteration: None, others: (0..count.min(MOST_OPEN)).map(restore).collect() }
    }
}

/// What a front end knows of a model call when it begins.
pub struct Declaration<'a, H: Host> {
    pub source: CallSource,
    pub model: &'a str,
    pub id: Option<&'a str>,
    /// The call that this thread or task has opened last, and its run.
    pub enclosing: Option<(&'a Arc<ModelCall>, &'a Run<H>)>,
    /// The run that is open in this thread or task.
    pub current: Option<&'a Run<H>>,
}

impl<H: Host> Run<H> {
    /// The innermost iteration of the ReAct runner that this run is part of.
    pub fn iteration(&self) -> Option<Arc<ModelCall>> {
        self.chain(None, |chain| chain.0.iter().find_map(|run| lock(&run.state).calls.iteration.clone()))
    }

    /// Finds the earlier report of a call, if there is one. Its run is the one to [open](Self::open_call)
    /// the call in, if the request is made outside that run.
    pub fn declare_call(&self, declared: &Declaration<'_, H>) -> ModelCall {
        let id = declared.id.map(|id| hash::bytes(id.as_bytes()));
        let (mut outer, mut counted) = (None, None);
        if declared.source != CallSource::Runner && ModelCall::any_joinable() {
            if declared.source != CallSource::Separate {
                (outer, counted) = self.find_earlier(declared, id);
            }
            // Some of an iteration's limits may have been paid directly, so it is never quite taken over.
            let of_iteration = |call: Arc<ModelCall>| std::mem::take(&mut lock(&call.state).counted);
            counted = counted.or_else(|| self.iteration().map(of_iteration));
        }
        ModelCall::new(declared.source, declared.model, id, outer, counted.unwrap_or_default())
    }

    fn find_earlier(
        &self,
        declared: &Declaration<'_, H>,
        id: Option<u64>,
    ) -> (Option<Arc<ModelCall>>, Option<Counted>) {
        let Declaration { source, model, enclosing, current, .. } = *declared;
        let take = |run: &Self, fits: &dyn Fn(&ModelCall) -> bool| {
            run.chain(None, |chain| {
                chain.0.iter().find_map(|run| {
                    let others = &mut lock(&run.state).calls.others;
                    others.retain(|call| !lock(&call.state).is_joined);
                    others
                        .iter()
                        .filter(|call| fits(call))
                        .find_map(|call| Some((call.clone(), call.take_over()?)))
                })
            })
        };
        let enclosing = enclosing.filter(|(call, run)| {
            let is_related = current.is_none_or(|current| current.is_within(run) || run.is_within(current));
            // Two wrappers of one request each have a run, the inner one inside the outer one's.
            let wraps = source == CallSource::Forecast
                && call.source == source
                && run.identity != self.identity
                && self.is_within(run);
            !call.is_over() && is_related && (call.source < source || wraps)
        });
        let of_this_model = |call: &ModelCall| call.source < source && call.may_be_of(model);
        let found = id
            .and_then(|id| take(self, &|call| call.id == Some(id)))
            .or_else(|| enclosing.and_then(|(call, _)| Some((call.clone(), call.take_over()?))))
            // A batch opens all its calls before it sends any, and some hooks run in a task of their own.
            .or_else(|| enclosing.and_then(|(_, run)| take(run, &of_this_model)))
            .or_else(|| take(self, &of_this_model));
        match found {
            Some((call, counted)) => (Some(call), Some(counted)),
            // An earlier attempt has taken the call over, but its run pays for this one too.
            None => (enclosing.map(|(call, _)| call.clone()), None),
        }
    }

    /// Whether this run pays for a request that is made while `current` is open, and has joined a call of
    /// this run. A run that the program has opened inside this one pays for itself.
    pub fn pays_for_joined(&self, current: Option<&Self>) -> bool {
        current.is_none_or(|current| current.identity == self.identity || !current.is_within(self))
    }

    /// Lets later reports find the call, until [`Self::close_call`].
    pub fn open_call(&self, call: &Arc<ModelCall>) {
        if call.source >= CallSource::Wire {
            return;
        }
        self.with_table(|state| {
            if call.source == CallSource::Runner {
                state.table.begin_iteration();
                state.calls.iteration = Some(call.clone());
                return;
            }
            if state.calls.others.len() == MOST_OPEN {
                state.calls.others.remove(0);
            }
            state.calls.others.push(call.clone());
        });
    }

    pub fn close_call(&self, call: &Arc<ModelCall>) {
        if std::mem::replace(&mut lock(&call.state).is_over, true) || call.source >= CallSource::Wire {
            return;
        }
        self.with_table(|state| {
            if state.calls.iteration.take_if(|iteration| Arc::ptr_eq(iteration, call)).is_some() {
                state.table.end_iteration();
            }
            state.calls.others.retain(|open| !Arc::ptr_eq(open, call));
        });
    }

    /// Begins the turn of a call's reply, with a slot for each tool call and its id, and gives the turn's
    /// number. The first front end to report the reply is the nearest to it, and the only one that counts.
    pub fn note_reply(
        &self,
        call: &ModelCall,
        conversation: u32,
        requested: Vec<(String, RequestedCall)>,
    ) -> u64 {
        if let Some(turn) = lock(&call.state).turn {
            return turn;
        }
        let turn = self.begin_turn(conversation, requested);
        for report in std::iter::successors(Some(call), |report| report.outer.as_deref()) {
            lock(&report.state).turn = Some(turn);
        }
        turn
    }

    /// As [`Self::note_reply`], for a reply that only one front end can know of.
    pub fn begin_turn(&self, conversation: u32, requested: Vec<(String, RequestedCall)>) -> u64 {
        let turn = self.with_table(|state| state.table.begin_turn());
        for (id, request) in requested {
            let id = (!id.is_empty()).then(|| hash::bytes(id.as_bytes()));
            request.clone().as_call(&self.guards().plan, |asked, args| {
                // A stop latches, and the run's next request or tool call raises it.
                let followed = self.chain(None, |chain| chain.follow_task(asked, args, Start::Requested));
                let delegation = followed.unwrap_or_default();
                self.with_table(|state| {
                    state.table.request(turn, conversation, id, asked, request, delegation)
                });
            });
        }
        turn
    }
}

impl<H: Host> Chain<'_, H> {
    /// The identity of every run and limit.
    pub(super) fn identities(self) -> impl Iterator<Item = u64> {
        let budgets = self.budgets().map(|budget| budget.guard.backing.identity());
        let limiters = self.limiters().map(|limiter| limiter.guard.backing.identity());
        self.0.iter().map(|run| run.identity).chain(budgets).chain(limiters)
    }
}
