//! Follows a task that is handed down: a call that is made inside a call of the same tool, for the same task.
//!
//! A call is *in progress* from its check, or from the reply that asks for it, until its step. An ordinary
//! call leaves only its hashes. Arguments are read only if a call of the same tool is in progress around it.

mod task;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::findings::{Findings, note};
use super::{Chain, Host, OpenStep, Run, flag};
use crate::base::sync::lock;
use crate::base::value::Value;
use crate::base::verdict::{Nudge, Verdict};
use crate::guards::step::Call;
use task::{Relation, Task};

/// How many enclosing calls a task is compared with, so that agents which take turns are seen too.
const TASKS_KEPT: usize = 16;
/// How many of one run's calls are followed at once. A call may be checked and never made.
const MOST_CALLS: usize = 32;
/// A framework may put a run or two of its own between a call and its sub-agent.
const NUDGE_REACH: usize = 3;

/// What is known of a call that is made inside another call of its tool.
pub struct Delegation {
    /// How many nested calls have asked for its task, itself included.
    levels: u32,
    /// The identity of the run that made the first of them.
    top: u64,
    /// Its own task comes last.
    tasks: Vec<Arc<Task>>,
    /// The level at which one of them was stopped, or zero. The others then may not try again, even in a run
    /// that does not latch.
    stopped_at: Arc<AtomicU32>,
    /// For the sub-agent, since the caller's model hears nothing until the call is over.
    nudge: OnceLock<Arc<Nudge>>,
}

#[derive(Clone)]
pub struct CallInProgress {
    pub(super) tool_hash: u64,
    pub(super) hash: u64,
    pub(super) delegation: Option<Arc<Delegation>>,
}

/// The hashes of a call that has been checked, where the tool's is zero for none. They are outside the
/// run's locks, so that an ordinary check only stores them.
#[derive(Default)]
pub struct CheckedCall {
    tool_hash: AtomicU64,
    hash: AtomicU64,
}

impl CheckedCall {
    #[inline(always)]
    pub fn set(&self, call: &Call<'_>) {
        self.tool_hash.store(call.tool_hash, Relaxed);
        self.hash.store(call.hash, Relaxed);
    }

    /// False if the call was not of this tool.
    #[inline(always)]
    pub fn end(&self, tool_hash: u64) -> bool {
        let is_of_tool = self.is_of(tool_hash);
        if is_of_tool {
            self.tool_hash.store(0, Relaxed);
        }
        is_of_tool
    }

    #[inline(always)]
    fn is_of(&self, tool_hash: u64) -> bool {
        self.tool_hash.load(Relaxed) == tool_hash
    }
}

impl Delegation {
    /// Goes on from a call that is in progress in the run `outer`, with one that the run `own` makes.
    fn below(enclosing: &CallInProgress, outer: u64, own: u64, call: &Call<'_>, task: &Arc<Task>) -> Self {
        let (mut levels, mut top, mut tasks, mut stopped_at) = (1, own, Vec::new(), None);
        if let Some(above) = &enclosing.delegation {
            let relation = task.relation_to(&above.tasks);
            if relation != Relation::Different || above.stopped_at.load(Relaxed) != 0 {
                levels = above.levels.saturating_add((relation == Relation::Repeated).into());
                (top, stopped_at) = (above.top, Some(above.stopped_at.clone()));
            }
            tasks.extend_from_slice(&above.tasks[above.tasks.len().saturating_sub(TASKS_KEPT - 1)..]);
        } else if enclosing.hash == call.hash {
            (levels, top) = (2, outer);
        }
        tasks.push(task.clone());
        Self { levels, top, tasks, stopped_at: stopped_at.unwrap_or_default(), nudge: OnceLock::new() }
    }
}

impl<H: Host> Run<H> {
    pub fn call_in_progress(&self, open: OpenStep) -> Option<CallInProgress> {
        lock(&self.state).table.call_in_progress(open)
    }

    #[inline(always)]
    fn may_be_calling(&self, tool_hash: u64) -> bool {
        self.checked.is_of(tool_hash) || self.has(flag::TABLE_IN_USE | flag::MORE_CHECKED)
    }

    /// Those that are `wanted`, apart from the call in [`Self::checked`].
    fn listed_calls(&self, wanted: impl Fn(&CallInProgress) -> bool) -> Vec<CallInProgress> {
        if !self.has(flag::TABLE_IN_USE | flag::MORE_CHECKED) {
            return Vec::new();
        }
        let state = lock(&self.state);
        let calls = state.more_checked.iter().cloned().chain(state.table.calls_in_progress());
        calls.filter(wanted).take(MOST_CALLS).collect()
    }

    fn calls_of(&self, tool_hash: u64) -> Vec<CallInProgress> {
        let mut calls = self.listed_calls(|call| call.tool_hash == tool_hash);
        if self.checked.is_of(tool_hash) {
            calls.push(CallInProgress { tool_hash, hash: self.checked.hash.load(Relaxed), delegation: None });
        }
        calls
    }

    #[cold]
    fn list_checked(&self, call: &Call<'_>, delegation: Option<Arc<Delegation>>) {
        let calls = &mut lock(&self.state).more_checked;
        calls.retain(|listed| listed.hash != call.hash);
        if calls.len() == MOST_CALLS {
            calls.remove(0);
        }
        calls.push(CallInProgress { tool_hash: call.tool_hash, hash: call.hash, delegation });
        self.set(flag::MORE_CHECKED, true);
    }

    /// Ends the checked call that a step is of. The step's arguments may differ from those of its check.
    #[inline]
    pub(super) fn end_checked(&self, call: &Call<'_>) {
        if !self.has(flag::MORE_CHECKED) {
            self.checked.end(call.tool_hash);
            return;
        }
        let calls = &mut lock(&self.state).more_checked;
        let place = calls.iter().position(|listed| listed.hash == call.hash).or_else(|| {
            let has_ended = self.checked.end(call.tool_hash);
            calls.iter().position(|listed| !has_ended && listed.tool_hash == call.tool_hash)
        });
        drop(place.map(|place| calls.remove(place)));
        self.set(flag::MORE_CHECKED, !calls.is_empty());
    }

    /// Gives a new sub-run the nudge that the call around it has left, if there is one.
    pub(super) fn inherit_nudge(&self, ancestors: &[H::Ref], parent: &Self) {
        let nudge_of = |call: &CallInProgress| call.delegation.as_ref()?.nudge.get().cloned();
        let mut runs = std::iter::once(parent).chain(ancestors.iter().map(|run| &**run)).take(NUDGE_REACH);
        let caller = runs.find(|run| run.has(flag::TABLE_IN_USE | flag::MORE_CHECKED));
        let calls = caller.map(|run| run.listed_calls(|call| nudge_of(call).is_some())).unwrap_or_default();
        if let Some(nudge) = calls.first().and_then(nudge_of).filter(|_| self.options.enforcing) {
            self.with_nudges(|nudges| nudges.issue(nudge));
        }
    }
}

/// How a call has come to be in progress.
pub(super) enum Start {
    /// It is about to be made, and the front end may know which call of its tool it is inside.
    Checked(Option<CallInProgress>),
    /// A reply has asked for it. Unless it holds prose, it is more likely structured output than a task.
    Requested,
}

impl<H: Host> Chain<'_, H> {
    /// Notes that a call which has passed its check is in progress. Raises if it hands a task down too far.
    #[inline]
    pub fn begin_checked(self, call: &Call<'_>, args: &impl Value) -> Result<(), H::Error> {
        let (run, delegation) = (self.run(), self.follow_task(call, args, Start::Checked(None))?);
        // A run without a parent can only be the first level, so nothing much is lost with an earlier call.
        let is_free =
            self.0.len() == 1 || run.checked.is_of(0) || run.checked.hash.load(Relaxed) == call.hash;
        if is_free && delegation.is_none() {
            run.checked.set(call)
        } else {
            run.list_checked(call, delegation)
        }
        Ok(())
    }

    /// Compares a call with those of its tool that are in progress around it, and has the guards judge it.
    #[inline]
    pub(super) fn follow_task(
        self,
        call: &Call<'_>,
        args: &impl Value,
        start: Start,
    ) -> Result<Option<Arc<Delegation>>, H::Error> {
        let may_be_nested = matches!(start, Start::Checked(Some(_)))
            || self.0[1..].iter().any(|run| run.may_be_calling(call.tool_hash));
        if !may_be_nested {
            return Ok(None);
        }
        let read = || Task::read(args, call.args.hash(), self.run().guards().plan.ignored(call.tool));
        self.compare_task(call, &read, start)
    }

    #[inline(never)]
    fn compare_task(
        self,
        call: &Call<'_>,
        read: &dyn Fn() -> Option<Task>,
        start: Start,
    ) -> Result<Option<Arc<Delegation>>, H::Error> {
        let (run, needs_prose) = (self.run(), matches!(start, Start::Requested));
        let nearest = match start {
            Start::Checked(Some(enclosing)) => Some((run, vec![enclosing])),
            _ => {
                self.0[1..].iter().map(|run| (*run, run.calls_of(call.tool_hash))).find(|it| !it.1.is_empty())
            }
        };
        let Some((outer, calls)) = nearest else { return Ok(None) };
        let Some(task) = read().filter(|task| task.has_prose() || !needs_prose).map(Arc::new) else {
            return Ok(None);
        };
        // Nothing says which of an ancestor's parallel calls this one is inside.
        let below = |enclosing| Delegation::below(enclosing, outer.identity, run.identity, call, &task);
        let Some(delegation) = calls.iter().map(below).max_by_key(|it| (it.levels, it.tasks.len())) else {
            return Ok(None);
        };
        self.judge(call, &delegation, outer.identity == run.identity)?;
        Ok(Some(Arc::new(delegation)))
    }

    fn judge(self, call: &Call<'_>, delegation: &Delegation, is_same_run: bool) -> Result<(), H::Error> {
        let (run, levels) = (self.run(), delegation.levels.max(delegation.stopped_at.load(Relaxed)));
        if levels < 2 {
            return Ok(());
        }
        let mut findings = Findings::new();
        lock(&run.state).pipeline.judge_delegation(call, levels, |position, verdict| match verdict {
            Verdict::Nudge(nudge) if !is_same_run => {
                if run.guards().enforces(position) {
                    delegation.nudge.get_or_init(|| nudge.into());
                }
            }
            verdict => note(&mut findings, position, verdict),
        });
        let Err(stop) = self.resolve(findings) else { return Ok(()) };
        delegation.stopped_at.store(levels, Relaxed);
        // If each level could catch the stop and try again, the work would grow exponentially with the depth.
        let top = self.0.iter().position(|run| run.identity == delegation.top).unwrap_or(0);
        if let Some(outermost) = self.0[..top].iter().rfind(|run| run.guards().enforces_any) {
            outermost.latch(stop.clone())?;
        }
        Err(stop)
    }
}
