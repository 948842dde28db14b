//! Decides what comes of findings: a stop that latches, a refusal, nudges and warnings.
//!
//! Frameworks swallow errors, so a stop stays on its run, and every later call raises it again.

use std::sync::{Arc, Weak};

use super::findings::{Event, Finding, Findings};
use super::{Chain, Host, Links, News, Notice, Run, flag};
use crate::base::sync::lock;
use crate::base::verdict::{Cause, Nudge, Stop};
use crate::ledger::Kind;

/// What a set of findings comes to. A stop has latched by now.
pub(super) struct Decision<H: Host> {
    pub stop: Option<H::Error>,
    pub refusal: Option<H::Error>,
    /// What the host raised in place of a warning.
    pub warned: Result<(), H::Error>,
    nudges: Vec<Nudge>,
}

impl<H: Host> Links<H> {
    fn would_have_stopped(&self) -> bool {
        self.would_stop.is_some() || self.lazy_would_stop.is_some()
    }
}

impl<H: Host> Run<H> {
    /// Stops the run and those inside it, whatever its mode. An earlier stop stands.
    pub fn latch(&self, error: H::Error) -> Result<(), H::Error> {
        let mut links = lock(&self.links);
        let kept = links.stopped.get_or_insert_with(|| error.clone()).clone();
        self.set(flag::STOPPED, true);
        let waiters: Vec<_> = links.waiters.values().cloned().collect();
        drop(links);
        waiters.iter().filter_map(Weak::upgrade).for_each(|waiter| waiter.wake());
        self.announce_stop(&kept)
    }

    /// Clears the stop and detection history, but no total.
    pub fn resume(&self) {
        lock(&self.state).pipeline.forget();
        let mut links = lock(&self.links);
        let _cleared = (links.stopped.take(), links.would_stop.take());
        links.lazy_would_stop = None;
        links.nudges.clear();
        self.set(flag::STOPPED, false);
        self.set(flag::NUDGE_WAITING, false);
        drop(links);
    }

    /// The first stop by a guard that is only observed.
    pub fn would_stop(&self) -> Result<Option<H::Error>, H::Error> {
        let lazy_would_stop = lock(&self.links).lazy_would_stop.clone();
        let made = lazy_would_stop.map(|stop| H::error(stop, None)).transpose()?;
        let mut links = lock(&self.links);
        if made.is_some() && links.lazy_would_stop.take().is_some() {
            links.would_stop = made.clone();
        }
        let error = links.would_stop.clone();
        drop(links);
        Ok(error)
    }

    /// Keeps a stop that could not be raised because the tool's own error was on its way out. A run that
    /// latches has kept it already; any other raises it at that tool's next call.
    pub fn defer_stop(&self, tool: &str, stop: H::Error) {
        if !self.options.latching {
            let _former =
                lock(&self.links).displaced.replace((crate::base::hash::bytes(tool.as_bytes()), stop));
        }
    }

    pub(super) fn raise_deferred(&self, tool_hash: u64) -> Result<(), H::Error> {
        if self.options.latching {
            return Ok(());
        }
        let due = lock(&self.links).displaced.take_if(|(tool, _)| *tool == tool_hash);
        due.map_or(Ok(()), |(_, stop)| Err(stop))
    }

    fn announce_stop(&self, error: &H::Error) -> Result<(), H::Error> {
        let former = lock(&self.links).announced.replace(error.clone());
        if former.as_ref() == Some(error) { Ok(()) } else { H::tell(self, News::Stop(error)) }
    }

    fn note_would_stop(&self, error: H::Error) -> Result<(), H::Error> {
        let mut links = lock(&self.links);
        if links.would_have_stopped() {
            return Ok(());
        }
        links.would_stop = Some(error.clone());
        drop(links);
        self.mute_observed_guards();
        H::tell(self, News::WouldStop(&error))
    }

    /// An observed run goes on for long after its first stop, and nobody hears its later verdicts.
    pub(super) fn mute_observed_guards(&self) {
        lock(&self.state).pipeline.unheard = !self.guards().enforces_any;
    }
}

impl<'a, H: Host> Chain<'a, H> {
    #[inline]
    pub fn is_stopped(self) -> bool {
        self.0.iter().any(|run| run.has(flag::STOPPED))
    }

    /// The stop of the nearest run that has one.
    pub fn stopped(self) -> Option<H::Error> {
        self.0.iter().filter(|run| run.has(flag::STOPPED)).find_map(|run| lock(&run.links).stopped.clone())
    }

    #[inline]
    pub(super) fn raise_if_stopped(self) -> Result<(), H::Error> {
        if self.is_stopped() { self.stopped().map_or(Ok(()), |error| Err(self.raise(error))) } else { Ok(()) }
    }

    /// Stops the run as one of its guards would: latches `error` and raises it, unless that guard is only
    /// observed, which by default follows from the run's mode.
    pub fn stop(self, error: H::Error, enforced: Option<bool>) -> Result<(), H::Error> {
        let stop = self.apply(0, enforced.unwrap_or(self.run().options.enforcing), error)?;
        stop.map_or(Ok(()), |error| Err(self.raise(error)))
    }

    /// Raises a stop, or else a refusal, or else gives the first nudge, which also waits on the run.
    #[inline(always)]
    pub(super) fn resolve(self, findings: Findings) -> Result<Option<Arc<Nudge>>, H::Error> {
        if findings.is_empty() { Ok(None) } else { self.act_on(findings) }
    }

    #[cold]
    fn act_on(self, findings: Findings) -> Result<Option<Arc<Nudge>>, H::Error> {
        let (run, Decision { stop, refusal, warned, nudges }) = (self.run(), self.decide(findings)?);
        if let Some(error) = stop {
            return Err(self.raise(self.stopped().unwrap_or(error)));
        }
        if let Some(error) = refusal {
            H::tell(run, News::Refusal(&error))?;
            return Err(error);
        }
        warned?;
        let nudges: Vec<_> = nudges.into_iter().map(Arc::new).collect();
        for nudge in &nudges {
            run.with_nudges(|waiting| waiting.issue(nudge.clone()));
            H::tell(run, News::Nudge(nudge))?;
        }
        Ok(nudges.into_iter().next())
    }

    /// Among findings of one kind, the nearest run and then the order of its list decide.
    pub(super) fn decide(self, mut findings: Findings) -> Result<Decision<H>, H::Error> {
        findings.sort_by_key(|finding| (finding.depth, finding.position));
        let (mut stop, mut refusal, mut warned, mut nudges) = (None, None, Ok(()), Vec::<Nudge>::new());
        let mut interrupt = None;
        for Finding { depth, position, event } in findings {
            let guards = self.0[depth].guards();
            let enforced = guards.enforces(position);
            let warn = |notice| H::warn(&guards.host, position, notice);
            match event {
                Event::Stop(_) | Event::Refusal(..)
                    if !enforced && lock(&self.latch_owner(depth).links).would_have_stopped() => {}
                Event::Stop(found) => stop = stop.or(self.apply_built_in(depth, position, found)?),
                Event::CustomStop(error) => stop = stop.or(self.apply(depth, enforced, H::unwrap(error))?),
                Event::Refusal(found, retry_after_ns) => match H::error(found, retry_after_ns)? {
                    error if enforced => refusal = refusal.or(Some(error)),
                    error => self.latch_owner(depth).note_would_stop(error)?,
                },
                Event::StoreFailure(failure) => match H::unwrap(failure) {
                    error if H::is_interrupt(&error) => interrupt = interrupt.or(Some(error)),
                    error if enforced => refusal = refusal.or(Some(error)),
                    error => H::tolerate(error, "An observed guard's store failed")?,
                },
                Event::Nudge(found) if enforced && nudges.iter().all(|nudge| nudge.kind != found.kind) => {
                    nudges.push(*found)
                }
                Event::Nudge(_) => {}
                Event::Warning(text) => {
                    H::tell(self.run(), News::BudgetWarning(&text))?;
                    warned = warned.and(H::warn(&guards.host, position, Notice::BudgetWarning(&text)));
                }
                Event::LongWait(text) => warned = warned.and(warn(Notice::LongWait(&text))),
                Event::Unmetered => warned = warned.and(warn(Notice::Unmetered)),
            }
        }
        // A stop has latched, and so will be raised again; an interrupt would be lost.
        interrupt.map_or(Ok(Decision { stop, refusal, warned, nudges }), Err)
    }

    /// The run that keeps the stops of the guards at `depth`. Shared limits stop the run that met them.
    fn latch_owner(self, depth: usize) -> &'a Run<H> {
        if self.0[depth].options.latching { self.0[depth] } else { self.run() }
    }

    /// As [`Self::apply`], but makes no error that nobody is waiting for.
    fn apply_built_in(
        self,
        depth: usize,
        position: usize,
        mut found: Box<Stop>,
    ) -> Result<Option<H::Error>, H::Error> {
        let (guards, latch_owner) = (self.0[depth].guards(), self.latch_owner(depth));
        let is_ceiling = guards
            .budgets
            .iter()
            .any(|(at, budget)| *at == position && budget.settings.kind == Kind::Ceiling);
        if !self.0[depth].options.latching
            && (is_ceiling || matches!(found.cause, Cause::StepLimit | Cause::Timeout))
        {
            found.message += " Outside a trace this limit counts from the start of a conversation, or from the first \
                              use in a thread or task; open a trace per task, with `tracer.trace(name)`.";
        }
        if guards.enforces(position) || H::is_listening(latch_owner) {
            return self.apply(depth, guards.enforces(position), H::error(found, None)?);
        }
        lock(&latch_owner.links).lazy_would_stop.get_or_insert(found);
        latch_owner.mute_observed_guards();
        Ok(None)
    }

    /// Latches the stop of a guard at `depth`, and gives it back unless that guard is only observed.
    fn apply(self, depth: usize, enforced: bool, error: H::Error) -> Result<Option<H::Error>, H::Error> {
        let latch_owner = self.latch_owner(depth);
        if !enforced {
            return latch_owner.note_would_stop(error).map(|()| None);
        }
        if latch_owner.options.latching {
            latch_owner.latch(error.clone())?;
        }
        Ok(Some(error))
    }

    /// The error to raise for a stop, once the innermost run's host has heard of it.
    #[cold]
    pub(super) fn raise(self, error: H::Error) -> H::Error {
        self.announce(&error).map_or_else(|failure| failure, |()| H::raise_again(error))
    }

    pub(super) fn announce(self, error: &H::Error) -> Result<(), H::Error> {
        self.run().announce_stop(error)
    }
}
