//! Decides whether a model call may be sent now, later, shortened, or not at all.
//!
//! A call takes its holds one budget at a time and gives all of them back before it waits, so two calls
//! never wait for each other. It waits in the queue of the limit that is in its way.

mod budgets;
mod place;
mod rates;
mod request;

use std::sync::Arc;

use smallvec::SmallVec;

pub use place::QueuePlace;
pub(super) use rates::RateHolds;
pub use rates::{RateFeedback, RateRequest};
pub use request::Request;

use super::chain::Placed;
use super::findings::Findings;
use super::hold::{Hold, OpenHold, cancel};
use super::{Chain, Host, ModelCall};
use crate::base::clock::Clock;
use crate::ledger::Amount;

pub enum Attempt {
    Granted(Box<Hold>),
    /// Try again when the call's waiter is woken, or else after this many nanoseconds on this clock.
    Wait(u64, Clock),
}

/// One attempt of a call to get through a chain's budgets and rate limits.
pub struct Admission<'a> {
    pub request: Request,
    /// Knows which limits have counted the call already.
    pub call: Option<&'a ModelCall>,
    /// The request is sent once more, and so is another call to every limit.
    pub is_resent: bool,
    /// Holds that cannot settle until this call is over, because its caller made them.
    pub own_holds: &'a [Arc<OpenHold>],
    /// Whether waiting blocks the caller's thread, and with it every hold made there.
    pub blocks_thread: bool,
    pub place: &'a QueuePlace,
}

/// Why a call does not go now.
enum Obstacle {
    /// Try again at once, with this much output.
    Shorter(u64),
    Wait(u64, Clock),
    /// The findings say why.
    Refused,
}

/// Several guards of a chain may count in the same place. This keeps one of each such group, preferring an
/// enforced one.
fn distinct<'a, G>(
    guards: impl Iterator<Item = Placed<'a, G>>,
    identity: impl Fn(&G) -> u64,
) -> SmallVec<[Placed<'a, G>; 4]> {
    let mut routes = SmallVec::<[Placed<'a, G>; 4]>::new();
    for route in guards {
        match routes.iter_mut().find(|known| identity(known.guard) == identity(route.guard)) {
            Some(known) if route.enforced && !known.enforced => *known = route,
            Some(_) => {}
            None => routes.push(route),
        }
    }
    routes
}

impl Admission<'_> {
    /// Raises if the call is refused. Unless it is to wait, it has left its queue.
    pub fn attempt<H: Host>(&self, chain: Chain<'_, H>) -> Result<Attempt, H::Error> {
        self.place.waiter.begin_attempt();
        let attempt = chain.check_limits().and_then(|()| {
            let mut findings = Findings::new();
            let outcome = self.hold(chain, &mut findings);
            self.decide(chain, findings, outcome)
        });
        self.conclude(chain, attempt)
    }

    /// Makes the attempt only if it is not the call's turn. That asks no store, so an event loop can make it.
    pub fn attempt_if_behind<H: Host>(&self, chain: Chain<'_, H>) -> Result<Option<Attempt>, H::Error> {
        if chain.is_stopped() || chain.remaining_ns() == Some(0) {
            return Ok(None);
        }
        self.place.waiter.begin_attempt();
        let mut findings = Findings::new();
        let turn =
            self.await_rate_queues(chain).and_then(|()| self.await_budget_queues(chain, &mut findings));
        turn.err()
            .map(|obstacle| self.conclude(chain, self.decide(chain, findings, Err(obstacle))))
            .transpose()
    }

    fn conclude<H: Host>(
        &self,
        chain: Chain<'_, H>,
        attempt: Result<Attempt, H::Error>,
    ) -> Result<Attempt, H::Error> {
        match attempt {
            Ok(Attempt::Wait(..)) => self.place.wake_on_stop(chain),
            _ => self.place.leave(chain),
        }
        attempt
    }

    fn decide<H: Host>(
        &self,
        chain: Chain<'_, H>,
        findings: Findings,
        outcome: Result<Hold, Obstacle>,
    ) -> Result<Attempt, H::Error> {
        match (chain.resolve(findings), outcome) {
            (Err(error), Ok(hold)) => hold.settle(chain, Amount::ZERO).and(Err(error)),
            (Err(error), Err(_)) => Err(error),
            (Ok(_), Ok(hold)) => {
                self.call.inspect(|call| call.note_admitted(chain.identities()));
                Ok(Attempt::Granted(Box::new(hold)))
            }
            // A wait ends by the deadline, so that the next attempt meets it.
            (Ok(_), Err(Obstacle::Wait(pause_ns, clock))) => {
                Ok(Attempt::Wait(pause_ns.min(chain.remaining_ns().unwrap_or(u64::MAX)), clock))
            }
            // Unreachable in practice, since `resolve` returns an error for a refusal.
            (Ok(_), Err(_)) => Ok(Attempt::Wait(place::LONGEST_POLL_NS, chain.run().options.clock.clone())),
        }
    }

    fn hold<H: Host>(&self, chain: Chain<'_, H>, findings: &mut Findings) -> Result<Hold, Obstacle> {
        self.await_rate_queues(chain)?;
        let (granted, budget_holds) = self.hold_budgets(chain, findings)?;
        let rate_holds = match self.pass_rate_limits(chain, granted, findings) {
            Ok(rate_holds) => rate_holds,
            Err(obstacle) => {
                cancel(budget_holds.into_iter());
                return Err(obstacle);
            }
        };
        let run_calls = chain.0.iter().map(|run| self.calls_for(run.identity)).collect();
        Ok(Hold::new(
            self.request.amount(granted),
            granted,
            self.call.is_none(),
            budget_holds,
            rate_holds,
            run_calls,
        ))
    }

    /// How many calls this is to a run or a limit.
    fn calls_for(&self, identity: u64) -> u64 {
        let is_counted = !self.is_resent && self.call.is_some_and(|call| call.is_counted_by(identity));
        if is_counted { 0 } else { self.request.fixed.calls }
    }
}
