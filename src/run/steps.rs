//! A step's way through its run: the check before the call, and the record after it.

use std::sync::Arc;

use super::delegation::{CallInProgress, Start};
use super::findings::{Event, Finding, Findings, note};
use super::turns::Needs;
use super::{Chain, Host, ModelCall, Numbers, OpenStep, Origin, Question, Run, Source, State, flag};
use crate::base::sync::lock;
use crate::base::value::Value;
use crate::base::verdict::Nudge;
use crate::guards::step::{Call, Observation, Step};
use crate::ledger::{Amount, HostError};

/// The step by which a cap has surely been told of something, unless nothing will ever tell it.
const STEPS_TO_BE_METERED: u64 = 20;

/// Asks the host's custom guards, and gives the position and the error of each that stops the run.
pub trait AskCustomGuards<H: Host>: Fn(Question) -> Result<Vec<(usize, HostError)>, H::Error> {}

impl<H: Host, F: Fn(Question) -> Result<Vec<(usize, HostError)>, H::Error>> AskCustomGuards<H> for F {}

/// A call that has been made, as one front end saw it.
pub struct Report<'a> {
    pub step: &'a Step<'a>,
    /// Its claim, if it opened the step before the call.
    pub open: Option<OpenStep>,
    pub origin: Origin,
    pub cost: Amount,
    /// The model call that `cost` is for, which limits may have counted in part.
    pub model_call: Option<&'a ModelCall>,
    /// The agent has its answer, so the run's own guards have nothing left to stop.
    pub is_final: bool,
}

impl<'a> Report<'a> {
    pub fn direct(step: &'a Step<'a>, cost: Amount) -> Self {
        Self { step, open: None, origin: Origin::DIRECT, cost, model_call: None, is_final: false }
    }
}

pub struct Recorded<H: Host> {
    /// For the step's one record. `None` if another front end has reported the call already.
    pub numbers: Option<Numbers>,
    pub verdict: Result<Option<Arc<Nudge>>, H::Error>,
}

impl<H: Host> Run<H> {
    /// [`Chain::check`] and [`Chain::begin_checked`] for a run that [`is_plain`](Self::is_plain).
    #[inline(always)]
    pub fn check_plain(&self, call: &Call<'_>, args: &impl Value) -> Result<(), H::Error> {
        match self.has(flag::HAS_PARENT) {
            true => self.check_nested(call, args),
            false => Chain(&[self]).check_plain(call).map(|()| self.checked.set(call)),
        }
    }

    #[inline(never)]
    fn check_nested(&self, call: &Call<'_>, args: &impl Value) -> Result<(), H::Error> {
        self.chain(None, |chain| {
            chain.raise_if_stopped()?;
            chain.check_plain(call)?;
            chain.begin_checked(call, args)
        })
    }

    /// [`Chain::record`] for a run that [`is_plain`](Self::is_plain).
    #[inline(always)]
    pub fn step_plain(
        &self,
        step: &Step<'_>,
        turn: Option<u64>,
        cost: Amount,
    ) -> Result<Option<Arc<Nudge>>, H::Error> {
        match self.has(flag::HAS_PARENT) {
            true => self.step_nested(step, turn, cost),
            false => Chain(&[self]).step_plain(step, turn, cost),
        }
    }

    #[inline(never)]
    fn step_nested(
        &self,
        step: &Step<'_>,
        turn: Option<u64>,
        cost: Amount,
    ) -> Result<Option<Arc<Nudge>>, H::Error> {
        self.chain(None, |chain| match chain.is_stopped() {
            true => chain.charge(cost, None).map(|()| None),
            false => chain.step_plain(step, turn, cost),
        })
    }

    /// Whether a report that is made inside a running step of its tool is of that same call.
    pub fn joins_enclosing(&self, origin: &Origin) -> bool {
        lock(&self.state).table.joins_enclosing(origin)
    }

    /// Gives up a step whose call never ran.
    pub fn cancel_step(&self, open: OpenStep) {
        self.with_table(|state| state.table.cancel(open));
    }

    /// Shows a step to the built-in guards, and gives the number of steps that they have seen.
    #[inline(always)]
    fn show(
        &self,
        state: &mut State,
        step: &Step<'_>,
        turn: u64,
        elapsed_ns: u64,
        findings: &mut Findings,
    ) -> u64 {
        let report = |position, verdict| note(findings, position, verdict);
        state.pipeline.record_each(step, turn, elapsed_ns, !self.guards().enforces_any, report);
        state.pipeline.steps_taken()
    }

    #[inline]
    pub(super) fn with_table<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = work(&mut state);
        self.set(flag::TABLE_IN_USE, state.table.is_in_use());
        outcome
    }
}

impl<H: Host> Chain<'_, H> {
    #[inline(always)]
    fn check_plain(self, call: &Call<'_>) -> Result<(), H::Error> {
        let mut findings = Findings::new();
        self.peek(Some(call), &mut findings);
        self.resolve(findings).map(drop)
    }

    #[inline(always)]
    fn step_plain(
        self,
        step: &Step<'_>,
        turn: Option<u64>,
        cost: Amount,
    ) -> Result<Option<Arc<Nudge>>, H::Error> {
        let (run, mut findings) = (self.run(), Findings::new());
        let elapsed_ns = run.guard_time_ns(run.guards());
        run.checked.end(step.call.tool_hash);
        let mut state = lock(&run.state);
        let turn = state.table.number_alone(turn).turn;
        let steps_taken = run.show(&mut state, step, turn, elapsed_ns, &mut findings);
        if cost == Amount::ZERO {
            drop(state);
        } else {
            state.spent = state.spent.plus(cost);
            drop(state);
            for ancestor in &self.0[1..] {
                let mut state = lock(&ancestor.state);
                state.spent = state.spent.plus(cost);
            }
            self.charge_budgets(|_| cost, &mut findings);
            // A run that has a token limit of its own is not plain.
            if Chain(&self.0[1..]).has_rate_limits() {
                let tokens = cost.tokens;
                self.charge_rate_limits(&move |_| tokens, &mut findings);
            }
        }
        self.review_step(steps_taken, &mut findings);
        if findings.capacity() == 0 {
            // There is nothing to free, and a call to find that out takes 25 instructions.
            std::mem::forget(findings);
            return Ok(None);
        }
        self.resolve(findings).map(|nudge| run.deliver_nudge(nudge))
    }

    /// Raises if the run may not make this call. It records no step.
    pub fn check(
        self,
        call: &Call<'_>,
        origin: &Origin,
        ask: impl AskCustomGuards<H>,
    ) -> Result<(), H::Error> {
        let (run, mut findings) = (self.run(), Findings::new());
        self.raise_if_stopped()?;
        run.raise_deferred(call.tool_hash)?;
        let mut look_up = || {
            let mut state = lock(&run.state);
            let needs = state.table.look_up(call, origin);
            state.pipeline.switch_conversation(needs.conversation);
            if !needs.is_under_way
                && let Some((position, stop)) =
                    state.pipeline.peek_beside(call, || state.table.running_calls(call.tool_hash))
            {
                findings.push(Finding { depth: 0, position, event: Event::Stop(stop) });
            }
            needs
        };
        let needs = if run.has_open_steps() { look_up() } else { Needs::ALL };
        self.peek(needs.built_in_guards.then_some(call), &mut findings);
        if needs.custom_guards
            && run.guards().has_custom_guards
            && self.ask(&ask, Question::Call, &mut findings)?
        {
            run.with_table(|state| state.table.note_vetted(call, origin));
        }
        self.resolve(findings)?;
        if origin.source == Source::Direct && origin.call_id.is_some() {
            run.with_table(|state| state.table.note_checked(call, origin));
        }
        Ok(())
    }

    /// Checks a call, and claims its slot until [`Self::record`] or [`Run::cancel_step`]. `enclosing` is a
    /// call of the same tool around it, other than those of its ancestors.
    pub fn open_step(
        self,
        call: &Call<'_>,
        args: &impl Value,
        enclosing: Option<CallInProgress>,
        origin: &Origin,
        ask: impl AskCustomGuards<H>,
    ) -> Result<OpenStep, H::Error> {
        self.check(call, origin, ask)?;
        let run = self.run();
        let open = run.with_table(|state| state.table.claim(call, origin));
        if open.is_first {
            let followed = self.follow_task(call, args, Start::Checked(enclosing));
            if let Some(delegation) = followed.inspect_err(|_| run.cancel_step(open))? {
                lock(&run.state).table.note_delegation(open, delegation);
            }
        }
        Ok(open)
    }

    /// Shows a call that has been made to every guard, unless another front end has, and charges its cost.
    pub fn record(self, report: &Report<'_>, ask: impl AskCustomGuards<H>) -> Recorded<H> {
        let Report { step, open, ref origin, cost, model_call, is_final } = *report;
        let (run, mut findings) = (self.run(), Findings::new());
        let (is_stopped, elapsed_ns) = (self.is_stopped(), run.guard_time_ns(run.guards()));
        run.end_checked(&step.call);
        let (recorded, steps_taken) = run.with_table(|state| {
            let is_alone = !state.table.is_in_use() && origin.call_id.is_none();
            let recorded = match open {
                None if is_alone => Some((state.table.number_alone(origin.turn), None)),
                _ => {
                    let open = open.unwrap_or_else(|| state.table.claim(&step.call, origin));
                    state.table.finish(open)
                }
            };
            if let Some((numbers, _)) = recorded {
                state.events.note_step(step, numbers.step);
                state.pipeline.switch_conversation(numbers.conversation);
            }
            let shown = recorded.filter(|_| !is_stopped);
            (
                recorded,
                shown.map(|(numbers, _)| run.show(state, step, numbers.turn, elapsed_ns, &mut findings)),
            )
        });
        let judge = || {
            if is_stopped {
                // The money is gone whether or not the run was allowed to spend it.
                return self.charge(cost, model_call).map(|()| None);
            }
            if let (None, Some(score)) = (recorded, step.progress) {
                self.show_observation(&Observation::Score(score), &mut findings);
            }
            if cost != Amount::ZERO {
                self.spend(cost, model_call, &mut findings);
            }
            self.review_step(steps_taken.unwrap_or_default(), &mut findings);
            if let Some((_, vetted)) = recorded.filter(|_| run.guards().has_custom_guards) {
                if vetted != Some(step.call.hash) {
                    self.ask(&ask, Question::Call, &mut findings)?;
                }
                self.ask(&ask, Question::State, &mut findings)?;
            }
            if is_final {
                let is_verdict =
                    |event: &Event| matches!(event, Event::Stop(_) | Event::CustomStop(_) | Event::Nudge(_));
                findings.retain(|finding| finding.depth > 0 || !is_verdict(&finding.event));
            }
            let nudge = self.resolve(findings)?;
            if let (Some(_), Some((numbers, _))) = (&nudge, recorded)
                && !numbers.is_loose
            {
                run.with_nudges(|nudges| nudges.address(numbers.conversation));
            }
            Ok(nudge)
        };
        Recorded { numbers: recorded.map(|(numbers, _)| numbers), verdict: { judge }() }
    }

    /// Tells the guards something that is no step.
    pub fn observe(self, observation: &Observation<'_>) -> Result<(), H::Error> {
        let mut findings = Findings::new();
        if !self.is_stopped() {
            self.show_observation(observation, &mut findings);
        }
        self.resolve(findings).map(drop)
    }

    fn show_observation(self, observation: &Observation<'_>, findings: &mut Findings) {
        let elapsed_ns = self.run().elapsed_ns();
        let report = |position, verdict| note(findings, position, verdict);
        lock(&self.run().state).pipeline.observe(observation, elapsed_ns, report);
    }

    #[inline(always)]
    fn review_step(self, steps_taken: u64, findings: &mut Findings) {
        self.review(true, findings);
        if steps_taken == STEPS_TO_BE_METERED {
            self.find_unmetered(findings);
        }
    }

    /// True if every custom guard lets it pass.
    fn ask(
        self,
        ask: &impl AskCustomGuards<H>,
        question: Question,
        findings: &mut Findings,
    ) -> Result<bool, H::Error> {
        let stops = ask(question)?;
        let passed = stops.is_empty();
        let finding = |(position, error)| Finding { depth: 0, position, event: Event::CustomStop(error) };
        findings.extend(stops.into_iter().map(finding));
        Ok(passed)
    }
}
