//! Counts a call against its rate limits, and corrects them with its response.

use std::sync::Arc;

use super::place::Blocked;
use super::{Admission, Obstacle, distinct};
use crate::ledger::rate::{Delay, Demand, Limiter, Load, Reason, Slot};
use crate::ledger::{Amount, HostError, Queue, QueueTurn};
use crate::run::chain::Placed;
use crate::run::findings::{Event, Finding, Findings};
use crate::run::{Chain, Host};

/// What only rate limits need to know of a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateRequest {
    /// The hash of the model's name.
    pub model: Option<u64>,
    /// How many replies it asks for, if it has no output cap. Otherwise zero.
    pub uncapped_replies: u64,
    /// The provider works on it later, so its tokens are not this minute's.
    pub is_job: bool,
}

/// What a response tells rate limits, besides its total of tokens.
#[derive(Clone, Copy, Default)]
pub struct RateFeedback {
    /// As the provider has reported them.
    pub output_tokens: Option<u64>,
    /// The total is a worst case, since no usage came.
    pub is_estimate: bool,
    /// The provider has rejected the call, and asks for this delay.
    pub retry_after_ns: Option<u64>,
}

/// One rate limit's part in a hold.
pub struct RateHold {
    depth: usize,
    position: usize,
    limiter: Arc<Limiter>,
    request: RateRequest,
    slot: Slot,
    counts_tokens: bool,
}

pub type RateHolds = Vec<RateHold>;

impl RateHold {
    pub fn settle(self, tokens: u64, feedback: RateFeedback) -> Option<Finding> {
        let Self { depth, position, .. } = self;
        let failure = self.tell_limiter(tokens, feedback).err()?;
        Some(Finding { depth, position, event: Event::StoreFailure(failure) })
    }

    fn tell_limiter(&self, tokens: u64, feedback: RateFeedback) -> Result<(), HostError> {
        let (limiter, RateRequest { model, uncapped_replies, .. }) = (&self.limiter, self.request);
        // The pause comes first, since tokens that are given back wake the next call.
        if let Some((model, delay_ns)) = model.zip(feedback.retry_after_ns) {
            limiter.pause(model, delay_ns)?;
        }
        if !self.counts_tokens {
            return Ok(());
        }
        if let Some(each) = feedback.output_tokens.and_then(|all| all.checked_div(uncapped_replies)) {
            limiter.note_reply(model.unwrap_or(0), each);
        }
        // A worst case may be the model's greatest output, which would fill the minute for nothing.
        limiter
            .settle(&self.slot, if feedback.is_estimate { tokens.min(self.slot.load.tokens) } else { tokens })
    }
}

/// The tightest limits among the guards of a chain that count where `limiter` does.
fn limits<H: Host>(chain: Chain<'_, H>, limiter: &Limiter) -> Load {
    let same = chain.limiters().filter(|other| other.guard.backing.identity() == limiter.backing.identity());
    same.fold(Load::UNLIMITED, |limits, other| limits.zip(other.guard.settings.limits, u64::min))
}

impl<H: Host> Chain<'_, H> {
    /// Counts tokens that had no hold. `share` gives those that a limit has yet to count.
    #[inline(never)]
    pub(in crate::run) fn charge_rate_limits(self, share: &dyn Fn(u64) -> u64, findings: &mut Findings) {
        let limiters = self.limiters().filter(|route| route.guard.limits_tokens());
        for route in distinct(limiters, |limiter| limiter.backing.identity()) {
            let failure = route.guard.add(share(route.guard.backing.identity())).err();
            findings.extend(failure.map(|failure| route.finding(Event::StoreFailure(failure))));
        }
    }
}

impl Admission<'_> {
    /// The rate limits that apply to the call, each with the load that the call puts on it.
    fn demands<'a, H: Host>(
        &self,
        chain: Chain<'a, H>,
        output_tokens: u64,
    ) -> impl Iterator<Item = (Placed<'a, Limiter>, Demand)> {
        let routes = distinct(chain.limiters(), |limiter| limiter.backing.identity());
        routes.into_iter().filter_map(move |route| {
            let (limiter, rate) = (route.guard, self.request.rate);
            let (calls, limits) = (self.calls_for(limiter.backing.identity()), limits(chain, limiter));
            let counts_tokens = limits.tokens != u64::MAX && !rate.is_job;
            let expected_output = || match rate.uncapped_replies {
                0 => output_tokens,
                replies => {
                    let typical = limiter.typical_reply_tokens(rate.model.unwrap_or(0));
                    typical.saturating_mul(replies).min(output_tokens)
                }
            };
            let tokens =
                if counts_tokens { self.request.fixed.tokens.saturating_add(expected_output()) } else { 0 };
            let demand = Demand {
                load: Load { calls, tokens },
                limits: Load { tokens: if counts_tokens { limits.tokens } else { u64::MAX }, ..limits },
                model: rate.model.filter(|_| route.enforced),
                arrived_us: (route.enforced && limiter.settings.wait).then(|| self.place.arrived_us()),
            };
            (calls > 0 || counts_tokens || rate.model.is_some()).then_some((route, demand))
        })
    }

    /// Checks the rate limits' queues first, so that a call which must wait there takes no budget holds.
    pub(super) fn await_rate_queues<H: Host>(&self, chain: Chain<'_, H>) -> Result<(), Obstacle> {
        for (route, demand) in self.demands(chain, 0).filter(|(route, _)| route.enforced) {
            let queue = route.guard.queue(&demand);
            if queue.turn_of(&self.place.waiter, self.blocks_thread) == QueueTurn::Behind {
                return Err(self.wait_for_rate(
                    &route,
                    (&queue, queue.changes()),
                    None,
                    &mut Findings::new(),
                ));
            }
        }
        Ok(())
    }

    /// `output_tokens` is what the budgets have granted.
    pub(super) fn pass_rate_limits<H: Host>(
        &self,
        chain: Chain<'_, H>,
        output_tokens: u64,
        findings: &mut Findings,
    ) -> Result<RateHolds, Obstacle> {
        let mut holds = RateHolds::new();
        for (route, demand) in self.demands(chain, output_tokens) {
            let (limiter, queue) = (route.guard, route.guard.queue(&demand));
            let changes = queue.changes();
            let obstacle = match limiter.take(demand) {
                Ok(Ok(slot)) => {
                    holds.push(RateHold {
                        depth: route.depth,
                        position: route.position,
                        limiter: limiter.clone(),
                        request: self.request.rate,
                        slot,
                        counts_tokens: demand.limits.tokens != u64::MAX,
                    });
                    continue;
                }
                Ok(Err(_)) if limiter.settings.wait && !route.enforced => continue,
                // Even a guard that refuses waits out a pause. A refusal would end calls that the SDK would retry.
                Ok(Err(delay)) if limiter.settings.wait || delay.reason == Reason::Pause => {
                    self.wait_for_rate(&route, (&queue, changes), Some((delay, &demand)), findings)
                }
                Ok(Err(delay)) => {
                    findings
                        .push(route.finding(Event::Refusal(delay.refusal(&demand), Some(delay.retry_ns))));
                    Obstacle::Refused
                }
                Err(failure) => {
                    findings.push(route.finding(Event::StoreFailure(failure)));
                    Obstacle::Refused
                }
            };
            if route.enforced {
                holds.into_iter().for_each(|hold| hold.limiter.give_back(hold.slot));
                return Err(obstacle);
            }
        }
        Ok(holds)
    }

    /// `changes` is the queue's count from before the attempt. Without a delay, it is not the call's turn.
    #[cold]
    fn wait_for_rate(
        &self,
        route: &Placed<'_, Limiter>,
        (queue, changes): (&Arc<Queue>, u64),
        delay: Option<(Delay, &Demand)>,
        findings: &mut Findings,
    ) -> Obstacle {
        let blocked = Blocked {
            queue,
            turn: if delay.is_some() { QueueTurn::First } else { QueueTurn::Behind },
            changes,
            needs: Amount::ZERO,
            free: None,
            is_paused: false,
            retry_ns: delay.map(|(delay, _)| delay.retry_ns),
            max_wait_ns: None,
        };
        let describe = || delay.map(|(delay, demand)| delay.describe(demand)).unwrap_or_default();
        let announce = |text| findings.push(route.finding(Event::LongWait(text)));
        let pause_ns = self.place.wait(blocked, &route.guard.clock, announce, describe);
        Obstacle::Wait(pause_ns.unwrap_or_default(), route.guard.clock.clone())
    }
}
