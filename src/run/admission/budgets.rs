//! Takes a call's holds on its budgets, or decides that it must wait, shorten its output or be refused.

use smallvec::SmallVec;

use super::place::Blocked;
use super::{Admission, Obstacle, Request, distinct};
use crate::base::clock::to_seconds;
use crate::base::verdict::Stop;
use crate::collections::sort;
use crate::ledger::{Amount, Budget, Denial, Denied, Dimension, QueueTurn, Totals, WaitStatus};
use crate::run::chain::Placed;
use crate::run::findings::{Event, Findings};
use crate::run::hold::{BudgetHold, cancel};
use crate::run::{Chain, Host};

/// A refused call that allows more than this is told what it would gain by allowing less.
const LONG_OUTPUT_TOKENS: u64 = 4096;
/// Full-size holds leave one part in this many of the remaining budget for trials (see `meter::trials`).
/// Until there are replies to learn from, that is also about the most that trials can waste.
const SHARE_FOR_TRIALS: u64 = 5;

type Holds = SmallVec<[BudgetHold; 2]>;
type Gates<'a> = SmallVec<[Gate<'a>; 4]>;

/// One budget, with its limits and the call's turn in its queue at the start of an attempt.
pub(super) struct Gate<'a> {
    route: Placed<'a, Budget>,
    /// By the guards' own limits.
    room: Amount,
    turn: QueueTurn,
    /// Its queue's count of changes, from before the attempt.
    changes: u64,
}

impl Gate<'_> {
    fn room_in_force(&self) -> Amount {
        self.route.guard.steering().over(self.room)
    }
}

impl Admission<'_> {
    /// The call's budgets, unless it is behind other calls at one of them. It asks no store.
    pub(super) fn await_budget_queues<'a, H: Host>(
        &self,
        chain: Chain<'a, H>,
        findings: &mut Findings,
    ) -> Result<Gates<'a>, Obstacle> {
        let mut routes = distinct(chain.budgets(), |budget| budget.backing.identity());
        // Budgets in memory come first, so that a refusal or a lower output is found before any store is
        // asked.
        sort::by_key(&mut routes, |route| route.guard.backing.store.is_some());
        let mut gates = Gates::new();
        for route in routes {
            let gate = self.gate(chain, route);
            if gate.turn == QueueTurn::Behind {
                return Err(self.wait_at(chain, &gate, None, findings));
            }
            gates.push(gate);
        }
        Ok(gates)
    }

    /// Gives the output that is held, and the holds.
    pub(super) fn hold_budgets<H: Host>(
        &self,
        chain: Chain<'_, H>,
        findings: &mut Findings,
    ) -> Result<(u64, Holds), Obstacle> {
        let gates = self.await_budget_queues(chain, findings)?;
        let trial = gates.iter().filter(|gate| gate.route.enforced).find_map(|gate| {
            self.trial(gate.route.guard.last_totals(), gate.room_in_force(), gate.route.guard)
        });
        let (mut output_tokens, mut holds) = (trial.unwrap_or(self.request.output_tokens), Holds::new());
        while let Err(obstacle) = gates.iter().try_for_each(|gate| {
            self.hold_one(chain, gate, output_tokens, findings).map(|hold| holds.push(hold))
        }) {
            cancel(holds.drain(..));
            match obstacle {
                Obstacle::Shorter(tokens) => output_tokens = tokens,
                obstacle => return Err(obstacle),
            }
        }
        Ok((output_tokens, holds))
    }

    fn gate<'a, H: Host>(&self, chain: Chain<'a, H>, route: Placed<'a, Budget>) -> Gate<'a> {
        let (budget, waiter) = (route.guard, &self.place.waiter);
        let room = budgets_with_same_totals(chain, budget)
            .fold(budget.own_room(), |room, other| room.zip(other.own_room(), u64::min));
        let queue = &budget.backing.queue;
        let changes = queue.changes();
        let turn =
            match if route.enforced { queue.turn_of(waiter, self.blocks_thread) } else { QueueTurn::First } {
                // Those in front may be waiting for the caller's own hold, which will not end before this call does.
                QueueTurn::Behind if !waiter.is_queued() && self.held_by_caller(budget) != Amount::ZERO => {
                    QueueTurn::Passing
                }
                turn => turn,
            };
        Gate { route, room, turn, changes }
    }

    /// The smaller output to try the call with, if its whole hold would crowd other calls out.
    fn trial(&self, Totals { used, held }: Totals, room: Amount, budget: &Budget) -> Option<u64> {
        let trial = self.request.trial_output_tokens?;
        let (whole, left) = (self.request.affordable(used, room).ok()?, room.minus(used));
        let for_whole_holds = left.zip(left, |left, _| left - left / SHARE_FOR_TRIALS);
        // A number of calls is the same whatever their output.
        let is_crowded =
            Amount { calls: 0, ..held.plus(self.request.amount(whole)) }.above(for_whole_holds).is_some();
        let has_other_calls =
            held != Amount::ZERO || budget.backing.queue.waiting() > self.place.waiter.is_queued().into();
        (is_crowded && has_other_calls && trial <= whole / 2).then_some(trial)
    }

    fn hold_one<H: Host>(
        &self,
        chain: Chain<'_, H>,
        gate: &Gate<'_>,
        output_tokens: u64,
        findings: &mut Findings,
    ) -> Result<BudgetHold, Obstacle> {
        let (route, budget) = (&gate.route, gate.route.guard);
        let calls = self.calls_for(budget.backing.identity());
        let request =
            Request { fixed: Amount { calls, ..self.request.fixed }, output_tokens, ..self.request };
        let ticket = if route.enforced {
            let waiting = budget.backing.queue.waiting() as u64;
            let standing = WaitStatus {
                waiting,
                is_first: gate.turn == QueueTurn::First,
                // Another process's claim, too, may be waiting for the caller's own hold.
                may_pass: gate.turn == QueueTurn::Passing
                    || (budget.spans_processes() && self.held_by_caller(budget) != Amount::ZERO),
                now_ns: if waiting > 0 { chain.run().options.clock.now_ns() } else { 0 },
            };
            match budget.hold(request.amount(output_tokens), gate.room, self.place.waiter.thread, standing) {
                Ok(Ok(ticket)) => {
                    // Only now is it known what other threads and processes hold in a store.
                    if budget.backing.is_shared()
                        && self.request.trial_output_tokens.is_some_and(|trial| trial < output_tokens)
                    {
                        let Totals { used, held } = budget.last_totals();
                        if let Some(trial) = self.trial(
                            Totals { used, held: held.minus(ticket.amount) },
                            gate.room_in_force(),
                            budget,
                        ) {
                            // If the store fails here, the hold expires and is charged, which errs on the safe side.
                            drop(budget.cancel(ticket));
                            return Err(Obstacle::Shorter(trial));
                        }
                    }
                    Some(ticket)
                }
                Ok(Err(denied)) => return Err(self.obstacle(chain, gate, &request, denied, findings)),
                Err(failure) => {
                    findings.push(route.finding(Event::StoreFailure(failure)));
                    return Err(Obstacle::Refused);
                }
            }
        } else {
            let used = budget.last_totals().used;
            if let Err(dimension) = request.affordable(used, budget.room()) {
                findings.push(route.finding(Event::Stop(unaffordable(budget, dimension, used, &request))));
            }
            None
        };
        Ok(BudgetHold { depth: route.depth, position: route.position, budget: budget.clone(), calls, ticket })
    }

    /// What to do about a request that was denied its hold.
    #[cold]
    fn obstacle<H: Host>(
        &self,
        chain: Chain<'_, H>,
        gate: &Gate<'_>,
        request: &Request,
        denied: Denied,
        findings: &mut Findings,
    ) -> Obstacle {
        let (budget, Denied { totals, room, why }) = (&**gate.route.guard, denied);
        let mut refuse = |event| {
            findings.push(gate.route.finding(event));
            Obstacle::Refused
        };
        match why {
            Denial::Stopped => return refuse(Event::Stop(budget.stopped_from_outside())),
            Denial::Paused => return self.wait_at(chain, gate, Some((request, denied)), findings),
            Denial::Full | Denial::Behind => {}
        }
        if let Err(dimension) = request.affordable(totals.used, room) {
            return refuse(Event::Stop(unaffordable(
                tightest(chain, budget, dimension),
                dimension,
                totals.used,
                request,
            )));
        }
        if let Some(trial) = self.trial(totals, room, budget).filter(|trial| *trial < request.output_tokens) {
            return Obstacle::Shorter(trial);
        }
        let own = self.held_by_caller(budget).zip(totals.held, u64::min);
        match request.affordable(totals.used.plus(own), room) {
            Err(dimension) => {
                let what = format!(
                    "the caller itself holds {} that this call needs, so waiting would not help; settle that \
                     hold, finish that stream or read that job's results first, and in async code use the async call",
                    dimension.words(own.get(dimension))
                );
                refuse(blocked_by_holds(
                    tightest(chain, budget, dimension),
                    dimension,
                    wanted(totals, request),
                    "own_hold",
                    &what,
                ))
            }
            Ok(tokens) if tokens < request.output_tokens => Obstacle::Shorter(tokens),
            Ok(_) => self.wait_at(chain, gate, Some((request, denied)), findings),
        }
    }

    /// Waits in the budget's queue, unless the call has waited long enough. Without a denial, it is not its turn.
    #[cold]
    fn wait_at<H: Host>(
        &self,
        chain: Chain<'_, H>,
        gate: &Gate<'_>,
        denial: Option<(&Request, Denied)>,
        findings: &mut Findings,
    ) -> Obstacle {
        let (budget, clock) = (&**gate.route.guard, &chain.run().options.clock);
        let totals = denial.map_or_else(|| budget.last_totals(), |(_, denied)| denied.totals);
        let (request, room) =
            denial.map_or((&self.request, gate.room_in_force()), |(request, denied)| (request, denied.room));
        let is_paused = denial.is_some_and(|(_, denied)| denied.why == Denial::Paused);
        let least = request.trial_output_tokens.unwrap_or(request.output_tokens).min(request.output_tokens);
        let blocked = Blocked {
            queue: &budget.backing.queue,
            turn: gate.turn,
            changes: gate.changes,
            needs: request.amount(least),
            free: (!is_paused).then(|| room.minus(totals.used).minus(totals.held)),
            is_paused,
            retry_ns: None,
            max_wait_ns: Some(budget.settings.max_wait_ns),
        };
        let dimension = wanted(totals, request).above(room).unwrap_or(Dimension::Cost);
        let held = || dimension.words(totals.held.get(dimension));
        let describe = || match is_paused {
            true => format!("{} is paused. `stepguard budget resume` lets them go on", budget.name()),
            false => format!(
                "{} has {} of {} used, and {} held by calls in flight. A lower max_tokens makes each call's hold smaller",
                budget.name(),
                dimension.words(totals.used.get(dimension)),
                dimension.words(room.get(dimension)),
                held()
            ),
        };
        match self.place.wait(
            blocked,
            clock,
            |text| findings.push(gate.route.finding(Event::LongWait(text))),
            describe,
        ) {
            Ok(pause_ns) => Obstacle::Wait(pause_ns, clock.clone()),
            Err(waited_ns) => {
                let what = format!(
                    "other calls in flight still hold {} after a wait of {:.1} s (max_wait_seconds)",
                    held(),
                    to_seconds(waited_ns)
                );
                let refusal = blocked_by_holds(
                    tightest(chain, budget, dimension),
                    dimension,
                    wanted(totals, request),
                    "hold_timeout",
                    &what,
                );
                findings.push(gate.route.finding(refusal));
                Obstacle::Refused
            }
        }
    }

    /// What the caller itself holds of a budget.
    fn held_by_caller(&self, budget: &Budget) -> Amount {
        let here = self
            .own_holds
            .iter()
            .filter(|hold| hold.is_open() && hold.identities.contains(&budget.backing.identity()));
        let in_context = here.fold(Amount::ZERO, |sum, hold| sum.plus(hold.amount));
        if self.blocks_thread {
            in_context.zip(budget.held_by(self.place.waiter.thread), u64::max)
        } else {
            in_context
        }
    }
}

/// The enforced guards of a chain that count where `budget` does.
fn budgets_with_same_totals<'a, H: Host>(
    chain: Chain<'a, H>,
    budget: &Budget,
) -> impl Iterator<Item = &'a Budget> {
    let identity = budget.backing.identity();
    chain
        .budgets()
        .filter(move |other| other.enforced && other.guard.backing.identity() == identity)
        .map(|other| &**other.guard)
}

fn tightest<'a, H: Host>(chain: Chain<'a, H>, budget: &'a Budget, dimension: Dimension) -> &'a Budget {
    budgets_with_same_totals(chain, budget)
        .min_by_key(|other| other.own_room().get(dimension))
        .unwrap_or(budget)
}

fn wanted(totals: Totals, request: &Request) -> Amount {
    totals.used.plus(totals.held).plus(request.amount(request.output_tokens))
}

/// Refuses a call that would fit but for other holds. The refusal does not latch, since those holds will end.
fn blocked_by_holds(
    budget: &Budget,
    dimension: Dimension,
    wanted: Amount,
    code: &'static str,
    what: &str,
) -> Event {
    let mut stop = budget.stop_for(dimension, wanted.get(dimension), what);
    stop.code = code;
    Event::Refusal(stop, None)
}

#[cold]
fn unaffordable(budget: &Budget, dimension: Dimension, used: Amount, request: &Request) -> Box<Stop> {
    let (used, needed) = (used.get(dimension), request.amount(request.least_output_tokens).get(dimension));
    let what = match dimension {
        Dimension::Calls => format!("{} made, and no more are allowed", dimension.words(used)),
        _ => format!("{} used, and the next call needs {}", dimension.words(used), dimension.words(needed)),
    };
    let is_for_output = dimension != Dimension::Calls && request.least_output_tokens > LONG_OUTPUT_TOKENS;
    let advice =
        if is_for_output { " for all the output that it allows; a lower max_tokens needs less" } else { "" };
    budget.stop_for(dimension, used.saturating_add(needed), &(what + advice))
}
