//! A run: one task of one agent, with its guards' state, its totals, its latch and its turn table.
//!
//! Live runs and replay use this code alike. What differs between them is behind [`Host`].

mod admission;
mod calls;
mod chain;
mod conversations;
mod delegation;
mod events;
mod findings;
mod guard_list;
mod hold;
mod host;
mod latch;
mod nudges;
mod snapshot;
mod steps;
mod turns;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;

pub use crate::guards::step::RESPOND;
pub use admission::{Admission, Attempt, QueuePlace, RateFeedback, RateRequest, Request};
pub use calls::{CallSource, Declaration, ModelCall};
pub use chain::Chain;
pub use delegation::CallInProgress;
pub use events::{Announcement, Description, EventKind};
pub use guard_list::{GuardList, RunConfig};
pub use hold::{Hold, OpenHold};
pub use host::{Host, News, Notice, Question};
pub use snapshot::{SavedError, Snapshot, SnapshotError};
pub use steps::{AskCustomGuards, Recorded, Report};
pub use turns::{Numbers, OpenStep, Origin, RequestedCall, Source};

use crate::base::clock::{Clock, ROUGHNESS_NS};
use crate::base::sync::lock;
use crate::base::verdict::{Nudge, Stop};
use crate::guards::pipeline::Pipeline;
use crate::ledger::{Amount, Waiter, new_identity};
use calls::OpenCalls;
use delegation::CheckedCall;
use events::ToolEvents;
use nudges::Nudges;
use turns::TurnTable;

/// Every step visits every ancestor, so their number is bounded.
pub const DEEPEST_NESTING: usize = 500;

/// Reasons why a step needs more than the run's own guards. They mirror what the locks protect, so that
/// a plain step takes one lock only.
mod flag {
    pub const HAS_PARENT: u8 = 1;
    pub const STOPPED: u8 = 2;
    pub const TABLE_IN_USE: u8 = 4;
    pub const NUDGE_WAITING: u8 = 8;
    /// The host records the run's steps, or has guards of its own to ask.
    pub const WATCHED: u8 = 16;
    /// The run has a parent that the host has yet to take note of.
    pub const NEW_PARENT: u8 = 32;
    pub const SEVERAL_CONVERSATIONS: u8 = 64;
    /// There are calls in `State::more_checked`.
    pub const MORE_CHECKED: u8 = 128;
}

struct State {
    pipeline: Pipeline,
    /// By this run and its descendants.
    spent: Amount,
    table: TurnTable,
    calls: OpenCalls,
    events: ToolEvents,
    /// The checked calls in progress that `Run::checked` has no room for.
    more_checked: Vec<CallInProgress>,
}

/// What refers to the host's objects. Dropping one can run the host's code, so whatever is taken out of
/// here is dropped after the lock is.
struct Links<H: Host> {
    parent: Option<H::Ref>,
    stopped: Option<H::Error>,
    would_stop: Option<H::Error>,
    /// A `would_stop` that nobody has asked for yet, since making an error costs several steps' time.
    lazy_would_stop: Option<Box<Stop>>,
    /// The latest stop that the host has been told of, which may be an ancestor's.
    announced: Option<H::Error>,
    /// In a run that does not latch, a stop that a tool's own error displaced, with that tool's hash.
    displaced: Option<(u64, H::Error)>,
    nudges: Nudges,
    /// The calls of this run and those inside it that wait for a limit, by their numbers.
    waiters: BTreeMap<u64, Weak<Waiter>>,
}

impl<H: Host> Default for Links<H> {
    fn default() -> Self {
        let nudges = Nudges::default();
        Self {
            parent: None,
            stopped: None,
            would_stop: None,
            lazy_would_stop: None,
            announced: None,
            displaced: None,
            nudges,
            waiters: BTreeMap::new(),
        }
    }
}

#[derive(Clone)]
pub struct Options {
    /// False in observe mode, in which the run's own guards stop nothing and make no call wait or shrink.
    pub enforcing: bool,
    /// False for a run that outlives any one task. Its stops refuse one call each, and it has no parent.
    pub latching: bool,
    pub clock: Clock,
}

pub struct Run<H: Host> {
    pub options: Options,
    pub host: H::Data,
    /// Tells the run from all other runs and limits of the process.
    identity: u64,
    own_guards: GuardList<H>,
    flags: AtomicU8,
    started_ns: AtomicU64,
    /// The time that the run has spent outside this process.
    earlier_ns: AtomicU64,
    was_entered: AtomicBool,
    asked_to_wrap_up: AtomicBool,
    checked: CheckedCall,
    state: Mutex<State>,
    links: Mutex<Links<H>>,
}

/// A run would have had more than [`DEEPEST_NESTING`] ancestors.
#[derive(Debug)]
pub struct TooDeep;

impl<H: Host> Run<H> {
    #[inline(always)]
    pub fn new(config: &RunConfig, options: Options, guards: H::Guards, host: H::Data) -> Self {
        let state = State {
            pipeline: Pipeline::new(&config.plan),
            spent: Amount::ZERO,
            table: TurnTable::default(),
            calls: OpenCalls::default(),
            events: ToolEvents::default(),
            more_checked: Vec::new(),
        };
        Self {
            host,
            identity: new_identity(),
            own_guards: GuardList::new(config, options.enforcing, guards),
            flags: AtomicU8::new(if config.watches_steps() { flag::WATCHED } else { 0 }),
            started_ns: AtomicU64::new(options.clock.now_ns()),
            earlier_ns: 0.into(),
            was_entered: false.into(),
            asked_to_wrap_up: false.into(),
            checked: CheckedCall::default(),
            state: Mutex::new(state),
            links: Mutex::default(),
            options,
        }
    }

    #[inline(always)]
    fn has(&self, flags: u8) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    #[inline]
    fn set(&self, flag: u8, on: bool) {
        match (on, self.has(flag)) {
            (true, false) => drop(self.flags.fetch_or(flag, Relaxed)),
            (false, true) => drop(self.flags.fetch_and(!flag, Relaxed)),
            _ => {}
        }
    }

    /// Whether [`Self::check_plain`] and [`Self::step_plain`] do all that a step without an id needs.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        !self.has(!flag::HAS_PARENT)
    }

    /// Says that the host must see every step from now on.
    pub fn watch(&self) {
        self.set(flag::WATCHED, true);
    }

    /// Whether a step could be part of one that is under way.
    #[inline]
    pub fn has_open_steps(&self) -> bool {
        self.has(flag::TABLE_IN_USE)
    }

    pub fn parent(&self) -> Option<H::Ref> {
        self.has(flag::HAS_PARENT).then(|| lock(&self.links).parent.clone()).flatten()
    }

    /// The nearest comes first.
    #[inline]
    pub fn ancestors(&self) -> SmallVec<[H::Ref; 3]> {
        let mut ancestors = SmallVec::new();
        let mut next = self.parent();
        while let Some(ancestor) = next {
            next = ancestor.parent();
            ancestors.push(ancestor);
        }
        ancestors
    }

    /// Whether this is `outer`, or a run inside it.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.identity == outer.identity || self.ancestors().iter().any(|run| run.identity == outer.identity)
    }

    /// Makes the run a child of `parent`, unless it does not latch or that would close a circle.
    pub fn nest_in(&self, parent: H::Ref) -> Result<(), TooDeep> {
        let ancestors = parent.ancestors();
        if ancestors.len() + 1 >= DEEPEST_NESTING {
            return Err(TooDeep);
        }
        if self.options.latching && !parent.is_within(self) {
            let identity = parent.identity;
            let former = lock(&self.links).parent.replace(parent.clone());
            self.set(flag::HAS_PARENT, true);
            if former.is_none_or(|former| former.identity != identity) {
                self.set(flag::NEW_PARENT, true);
                self.inherit_nudge(&ancestors, &parent);
            }
        }
        Ok(())
    }

    /// True once after each change of parent.
    #[inline]
    pub fn take_new_parent(&self) -> bool {
        self.has(flag::NEW_PARENT) && self.flags.fetch_and(!flag::NEW_PARENT, Relaxed) & flag::NEW_PARENT != 0
    }

    /// Opens the run inside `outer`. One that was made ahead of time begins now.
    pub fn enter(&self, outer: Option<H::Ref>) -> Result<(), TooDeep> {
        outer.map_or(Ok(()), |outer| self.nest_in(outer))?;
        if !self.was_entered.swap(true, Relaxed) && self.steps_taken() == 0 {
            self.started_ns.store(self.options.clock.now_ns(), Relaxed);
        }
        Ok(())
    }

    /// Does `work` on the run, its ancestors and, last, the run that holds `shared_limits`.
    #[inline]
    pub fn chain<T>(&self, shared_limits: Option<&Self>, work: impl FnOnce(Chain<'_, H>) -> T) -> T {
        let ancestors = self.ancestors();
        let mut runs = SmallVec::<[&Self; 4]>::new();
        runs.push(self);
        ancestors.iter().for_each(|ancestor| runs.push(ancestor));
        if let Some(shared) = shared_limits.filter(|shared| shared.identity != self.identity) {
            runs.push(shared);
        }
        work(Chain(&runs))
    }

    #[inline]
    fn since_start_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.started_ns.load(Relaxed)).saturating_add(self.earlier_ns.load(Relaxed))
    }

    #[inline]
    pub fn elapsed_ns(&self) -> u64 {
        self.since_start_ns(self.options.clock.now_ns())
    }

    /// How long the run has lasted, unless it has yet to begin.
    pub fn lasted_ns(&self) -> Option<u64> {
        (self.was_entered.load(Relaxed) || self.steps_taken() > 0).then(|| self.elapsed_ns())
    }

    /// Makes the run at least this old, for a front end whose run goes on while no process holds it.
    pub fn advance_to(&self, elapsed_ns: u64) {
        self.was_entered.store(true, Relaxed);
        self.earlier_ns.fetch_add(elapsed_ns.saturating_sub(self.elapsed_ns()), Relaxed);
    }

    /// The time for guards, which is exact only where a deadline is near.
    #[inline(always)]
    fn guard_time_ns(&self, guards: &GuardList<H>) -> u64 {
        let rough_ns = self.since_start_ns(self.options.clock.roughly_ns());
        let near = |deadline_ns: u64| rough_ns.saturating_add(ROUGHNESS_NS) >= deadline_ns;
        if guards.deadline_ns.is_some_and(near) { self.elapsed_ns() } else { rough_ns }
    }

    /// Whether the run's own deadline has passed.
    #[inline]
    fn is_late(&self) -> bool {
        let guards = self.guards();
        guards.deadline_ns.is_some_and(|deadline_ns| self.guard_time_ns(guards) >= deadline_ns)
    }

    pub fn steps_taken(&self) -> u64 {
        lock(&self.state).pipeline.steps_taken()
    }

    pub fn spent(&self) -> Amount {
        lock(&self.state).spent
    }

    /// Hands the model the nudge that has waited longest. From now on nudges wait for this call, even
    /// if [`Self::deliver_nudge`] has shown them to the program.
    pub fn fetch_nudge(&self) -> Option<Arc<Nudge>> {
        self.with_nudges(|nudges| nudges.fetch(None))
    }

    /// The nudge that the program gets in answer to a step, given the one that the step brought on.
    #[inline]
    pub fn deliver_nudge(&self, new: Option<Arc<Nudge>>) -> Option<Arc<Nudge>> {
        if self.has(flag::NUDGE_WAITING) { self.with_nudges(|nudges| nudges.deliver(new)) } else { new }
    }

    /// The nudge that the program would get in answer to a step.
    #[inline]
    pub fn peek_nudge(&self) -> Option<Arc<Nudge>> {
        self.has(flag::NUDGE_WAITING).then(|| lock(&self.links).nudges.peek()).flatten()
    }

    /// Says that the program has read this nudge, and so will pass it on.
    pub fn note_nudge_read(&self, nudge: &Arc<Nudge>) {
        self.with_nudges(|nudges| nudges.note_read(nudge));
    }

    /// How often the run has been told that it is repeating itself, or zero if not since it was resumed.
    pub fn loop_nudges(&self) -> u64 {
        lock(&self.links).nudges.loop_nudges()
    }

    fn with_nudges<T>(&self, work: impl FnOnce(&mut Nudges) -> T) -> T {
        let mut links = lock(&self.links);
        let outcome = work(&mut links.nudges);
        self.set(flag::NUDGE_WAITING, links.nudges.any_waiting());
        outcome
    }

    /// Shows a garbage collector what the run refers to. It never runs while a lock is held.
    pub fn visit<E>(
        &self,
        run: impl Fn(&H::Ref) -> Result<(), E>,
        error: impl Fn(&H::Error) -> Result<(), E>,
        guards: impl Fn(&H::Guards) -> Result<(), E>,
    ) -> Result<(), E> {
        self.own_guards.versions().try_for_each(|version| guards(&version.host))?;
        let Ok(links) = self.links.try_lock() else { return Ok(()) };
        links.parent.iter().try_for_each(run)?;
        let displaced = links.displaced.iter().map(|(_, stop)| stop);
        [&links.stopped, &links.would_stop, &links.announced]
            .into_iter()
            .flatten()
            .chain(displaced)
            .try_for_each(error)
    }

    /// Lets go of the parent and the errors, to break a cycle of references.
    pub fn unlink(&self) {
        let _links = std::mem::take(&mut *lock(&self.links));
    }
}
