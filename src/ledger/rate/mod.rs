//! `RateLimitGuard`: at most so many calls and tokens in any minute, and none while the provider wants none.

mod pause;
mod replies;
mod window;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use window::{Delay, Demand, Load, Reason};

use self::replies::ReplyLengths;
use self::window::Window;
use super::shared_memory::{Record, ShareError, Shareable};
use super::{Backing, HostError, Queue};
use crate::base::clock::{Clock, to_seconds};
use crate::base::hash;
use crate::base::sync::lock;
use crate::base::verdict::{Cause, Stop};

/// One call counts as at most this many tokens, so that sums stay exact in every store.
const MOST_TOKENS: u64 = 1 << 40;

/// A [`Window`] that is kept outside this process. No lock is held while one is called.
pub trait WindowStore: Send + Sync {
    /// Counts a call if it fits, and gives its id. `None` if the store is out of reach and the guard fails open.
    fn take(&self, demand: &Demand) -> Result<Option<Result<String, Delay>>, HostError>;

    /// Counts tokens that were not reserved.
    fn add(&self, tokens: u64) -> Result<(), HostError>;

    /// Lowers a call's tokens to this many.
    fn lower(&self, call_id: &str, tokens: u64) -> Result<(), HostError>;

    /// Uncounts a call that was not sent after all.
    fn give_back(&self, call_id: &str) -> Result<(), HostError>;

    fn pause(&self, model: u64, delay_ns: u64) -> Result<(), HostError>;

    fn reset(&self) -> Result<(), HostError>;
}

enum State {
    Private(Window),
    Shared(Record),
    Unreachable(ShareError),
}

/// A counted call.
pub struct Slot {
    pub load: Load,
    /// When it was counted in memory, and its id in a store.
    time_ns: Option<u64>,
    id: Option<String>,
}

#[derive(Clone, Copy)]
pub struct RateSettings {
    pub limits: Load,
    pub wait: bool,
    pub fail_open: bool,
}

pub struct Limiter {
    pub settings: RateSettings,
    pub clock: Clock,
    pub backing: Backing<dyn WindowStore>,
    /// With a store that fails open, this process's own calls, which are all that it can count in an outage.
    state: Mutex<State>,
    queues: Mutex<HashMap<u64, Arc<Queue>>>,
    replies: Mutex<ReplyLengths>,
}

impl Limiter {
    pub fn new(settings: RateSettings, clock: Clock, backing: Backing<dyn WindowStore>) -> Self {
        let state = Mutex::new(State::Private(Window::default()));
        Self { settings, clock, backing, state, queues: Mutex::default(), replies: Mutex::default() }
    }

    pub fn limits_tokens(&self) -> bool {
        self.settings.limits.tokens != u64::MAX
    }

    /// Changes the window in memory, at the present time. `None` if only a store has one.
    #[inline]
    fn update<T>(&self, change: impl FnOnce(&mut Window, u64) -> T) -> Result<Option<T>, HostError> {
        if self.backing.is_shared() && !self.settings.fail_open {
            return Ok(None);
        }
        let outcome = match &mut *lock(&self.state) {
            State::Private(window) => Ok(change(window, self.clock.now_ns())),
            State::Shared(record) => record.lock().and_then(|locked| {
                let mut window = Window::load(&locked.read());
                let outcome = change(&mut window, self.clock.now_ns());
                locked.write(&window.save()).map(|()| outcome)
            }),
            State::Unreachable(cause) => Err(*cause),
        };
        outcome.map(Some).map_err(|cause| cause.error("RateLimitGuard"))
    }

    fn notify_store(
        &self,
        tell: impl FnOnce(&dyn WindowStore) -> Result<(), HostError>,
    ) -> Result<(), HostError> {
        self.backing.store.as_deref().map_or(Ok(()), tell)
    }

    /// Counts a call, if it fits.
    #[inline]
    pub fn take(&self, mut demand: Demand) -> Result<Result<Slot, Delay>, HostError> {
        demand.load.tokens = demand.load.tokens.min(MOST_TOKENS);
        match &self.backing.store {
            Some(store) => self.take_in_store(&**store, demand),
            None => self.take_in_memory(demand),
        }
    }

    #[inline]
    fn take_in_memory(&self, mut demand: Demand) -> Result<Result<Slot, Delay>, HostError> {
        // Calls that nothing limits would take an entry each.
        if demand.limits.calls == u64::MAX {
            demand.load.calls = 0;
        }
        let taken = self.update(|window, now_ns| window.take(&demand, now_ns).map(|()| now_ns))?;
        Ok(taken.transpose().map(|time_ns| Slot { load: demand.load, time_ns, id: None }))
    }

    fn take_in_store(
        &self,
        store: &dyn WindowStore,
        demand: Demand,
    ) -> Result<Result<Slot, Delay>, HostError> {
        // The store does not know of the calls that were made in an outage, so memory is asked first.
        let own = match self.take_in_memory(Demand { model: None, ..demand })? {
            Ok(own) => own,
            delay => return Ok(delay),
        };
        match store.take(&demand) {
            Ok(Some(Ok(id))) => Ok(Ok(Slot { id: Some(id), ..own })),
            Ok(Some(Err(delay))) => {
                self.give_back(own);
                Ok(Err(delay))
            }
            // Now the pauses that this process knows of apply too.
            Ok(None) => {
                self.give_back(own);
                self.take_in_memory(demand)
            }
            Err(failure) => {
                self.give_back(own);
                Err(failure)
            }
        }
    }

    fn give_back_in_memory(&self, slot: &Slot, load: Load) -> Result<(), HostError> {
        let Some(then_ns) = slot.time_ns else { return Ok(()) };
        self.update(|window, now_ns| window.give_back(then_ns, load, now_ns)).map(drop)
    }

    /// Uncounts a call that was not sent after all. If that fails it counts for its minute, which is the safe side.
    pub fn give_back(&self, slot: Slot) {
        drop(self.give_back_in_memory(&slot, slot.load));
        drop(slot.id.map(|id| self.notify_store(|store| store.give_back(&id))));
    }

    /// Replaces a call's reservation by the tokens that it used. Any beyond it count from now.
    pub fn settle(&self, slot: &Slot, tokens: u64) -> Result<(), HostError> {
        let Some(unused @ 1..) = slot.load.tokens.checked_sub(tokens) else {
            return self.add(tokens - slot.load.tokens);
        };
        self.give_back_in_memory(slot, Load { calls: 0, tokens: unused })?;
        let told = slot.id.as_ref().map_or(Ok(()), |id| self.notify_store(|store| store.lower(id, tokens)));
        self.wake_waiters();
        told
    }

    /// Counts tokens that are spent already.
    pub fn add(&self, tokens: u64) -> Result<(), HostError> {
        if tokens == 0 {
            return Ok(());
        }
        let load = Load { calls: 0, tokens: tokens.min(MOST_TOKENS) };
        self.update(|window, now_ns| window.take(&Demand::new(load, Load::UNLIMITED), now_ns))?;
        self.notify_store(|store| store.add(load.tokens))
    }

    /// Holds back the calls to a model, as its provider has asked.
    pub fn pause(&self, model: u64, delay_ns: u64) -> Result<(), HostError> {
        let delay_ns = delay_ns.min(pause::LONGEST_DELAY_NS);
        self.update(|window, now_ns| window.pause(model, delay_ns, now_ns))?;
        self.notify_store(|store| store.pause(model, delay_ns))
    }

    pub fn reset(&self) -> Result<(), HostError> {
        self.update(|window, _| *window = Window::default())?;
        self.notify_store(|store| store.reset()).map(|()| self.wake_waiters())
    }

    /// Where a call waits. Each model has its own queue, so that a paused one holds up no other. So do requests
    /// whose call has been counted already, which must not wait behind those that the call limit keeps out.
    pub fn queue(&self, demand: &Demand) -> Arc<Queue> {
        let kind = u64::from(demand.load.calls == 0) | u64::from(!self.settings.wait) << 1;
        if (demand.model, kind) == (None, 0) {
            return self.backing.queue.clone();
        }
        let key = hash::pair(hash::pair(self.backing.identity(), kind), demand.model.unwrap_or(0));
        let mut queues = lock(&self.queues);
        if queues.len() >= 64 {
            queues.retain(|_, queue| queue.waiting() > 0);
        }
        queues.entry(key).or_insert_with(|| Queue::of(key)).clone()
    }

    fn wake_waiters(&self) {
        let queues: Vec<_> = lock(&self.queues).values().cloned().collect();
        queues.iter().chain([&self.backing.queue]).for_each(|queue| queue.note_change());
    }

    pub fn typical_reply_tokens(&self, model: u64) -> u64 {
        lock(&self.replies).typical(model)
    }

    pub fn note_reply(&self, model: u64, output_tokens: u64) {
        lock(&self.replies).note(model, output_tokens);
    }

    /// Whether it is known to have counted nothing of late.
    pub fn is_idle(&self) -> bool {
        !self.backing.is_shared() && matches!(self.update(|window, _| window.is_empty()), Ok(Some(true)))
    }
}

fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Delay {
    /// What a call is waiting for.
    pub fn describe(self, demand: &Demand) -> String {
        match self.reason {
            Reason::Calls => {
                format!("RateLimitGuard allows {} a minute", counted(demand.limits.calls, "call"))
            }
            Reason::Tokens => {
                format!("RateLimitGuard allows {} a minute", counted(demand.limits.tokens, "token"))
            }
            Reason::Pause => {
                "their model's provider asked for a delay, and after it they are let through gradually".into()
            }
        }
    }

    #[cold]
    pub fn refusal(self, demand: &Demand) -> Box<Stop> {
        let (Load { calls, tokens }, needed) = (demand.limits, demand.load.tokens.max(1));
        let (limit, unit, what) = match self.reason {
            Reason::Tokens if needed > tokens => (
                tokens,
                "tokens",
                format!("this call may use {needed} tokens, so it can go only after a minute without any"),
            ),
            Reason::Tokens => {
                (tokens, "tokens", format!("the last minute's tokens leave no room for {needed} more"))
            }
            _ if calls == 1 => (calls, "calls", "1 call was made in the last minute".into()),
            _ => (calls, "calls", format!("{calls} calls were made in the last minute")),
        };
        let message = format!(
            "Rate limit: {what}; retry in {:.1} s. Set by RateLimitGuard(max_{unit}_per_minute={limit}).",
            to_seconds(self.retry_ns)
        );
        Stop::limit(
            Cause::RateLimit,
            "RateLimitGuard",
            "rate_limit",
            limit as f64,
            limit as f64 + 1.0,
            message,
        )
    }
}

impl Shareable for Limiter {
    fn share(&self) -> Result<Record, ShareError> {
        let mut state = lock(&self.state);
        let window = match &*state {
            State::Private(window) => window,
            State::Shared(record) => return Ok(*record),
            State::Unreachable(cause) => return Err(*cause),
        };
        // Outside Linux the clock starts when it is first read, which has to be before a fork.
        self.clock.now_ns();
        let record = Record::create()?;
        // Loading groups the calls.
        record.lock()?.write(&Window::load(&window.save()).save())?;
        *state = State::Shared(record);
        Ok(record)
    }

    fn join(&self, record: Result<Record, ShareError>) {
        let mut state = lock(&self.state);
        if matches!(*state, State::Private(_)) {
            *state = record.map_or_else(State::Unreachable, State::Shared);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_one_is_singular() {
        let one = Load { calls: 1, tokens: 1 };
        let (demand, delay) = (Demand::new(one, one), Delay { reason: Reason::Calls, retry_ns: 1 });
        assert_eq!(delay.describe(&demand), "RateLimitGuard allows 1 call a minute");
        assert!(delay.refusal(&demand).message.contains("1 call was made"));
    }
}
