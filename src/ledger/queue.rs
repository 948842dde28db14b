//! The calls of this process that wait for one limit, in the order of their arrival.
//!
//! Only the first waiter may try the limit, so that a large call is not starved and a long queue puts no load
//! on a store. It is woken when the limit may have room, and wakes the next waiter when it leaves.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread::ThreadId;

use super::{Amount, new_identity};
use crate::base::clock::{Clock, SECOND_NS};
use crate::base::fork::Home;
use crate::base::sync::lock;

/// If the first waiter has not retried this long after it was due, its event loop is blocked or gone.
const GRACE_NS: u64 = 2 * SECOND_NS;
/// The same limit for a first waiter on the asking call's own thread. An event loop is evidently running
/// there, and is most likely just busy.
const SAME_THREAD_GRACE_NS: u64 = 30 * SECOND_NS;

/// Ends one wait. It may run the host's code, so it is never called or dropped under a lock.
pub type Waker = Box<dyn FnOnce() + Send>;

/// One call's place in line. It keeps its number from one queue to the next.
pub struct Waiter {
    pub number: u64,
    pub thread: ThreadId,
    state: Mutex<WaiterState>,
}

#[derive(Default)]
struct WaiterState {
    queue: Option<Arc<Queue>>,
    waker: Option<Waker>,
    /// It has been woken since its last attempt began.
    is_woken: bool,
}

impl Waiter {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            number: new_identity(),
            thread: std::thread::current().id(),
            state: Mutex::default(),
        })
    }

    pub fn begin_attempt(&self) {
        let mut state = lock(&self.state);
        state.is_woken = false;
        let unused = state.waker.take();
        drop(state);
        drop(unused);
    }

    /// Has `waker` called when the next attempt is due, which may be at once.
    pub fn on_wake(&self, waker: Waker) {
        let mut state = lock(&self.state);
        let (is_woken, former) = (state.is_woken, state.waker.replace(waker));
        drop(state);
        drop(former);
        if is_woken {
            self.wake();
        }
    }

    pub fn wake(&self) {
        let mut state = lock(&self.state);
        state.is_woken = true;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(|waker| waker());
    }

    /// When the limit that it waits for was last found to be paused.
    pub fn paused_at_ns(&self) -> Option<u64> {
        let queue = lock(&self.state).queue.clone();
        queue?.paused_at_ns()
    }

    pub fn is_queued(&self) -> bool {
        lock(&self.state).queue.is_some()
    }

    pub fn leave(&self) {
        let mut state = lock(&self.state);
        let (queue, _unused) = (state.queue.take(), state.waker.take());
        drop(state);
        queue.inspect(|queue| queue.remove(self.number));
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave();
    }
}

struct Entry {
    waiter: Weak<Waiter>,
    thread: ThreadId,
    needs: Amount,
    /// When it is to make its next attempt, by the real clock.
    due_ns: u64,
    /// It may make one attempt out of turn.
    may_pass: bool,
}

impl Entry {
    fn make_due(&mut self, now_ns: u64) -> Weak<Waiter> {
        self.due_ns = self.due_ns.min(now_ns);
        self.waiter.clone()
    }
}

#[derive(Default)]
struct Waiters {
    entries: BTreeMap<u64, Entry>,
    /// How many entries each thread has.
    threads: HashMap<ThreadId, usize>,
    /// The number of the waiter that is [`Position::Watching`].
    watcher: Option<u64>,
    /// The user has been told of this wait. It lasts until the queue is empty.
    is_announced: bool,
    /// When the limit was last found to be paused, by the waiters' clock.
    paused_at_ns: Option<u64>,
}

#[derive(Default)]
pub struct Queue {
    waiters: Mutex<Waiters>,
    /// The number of entries again, so that a call that meets no queue takes no lock.
    length: AtomicUsize,
    /// How often the limit may have gained room.
    changes: AtomicU64,
    home: Home,
}

/// What a call may do, for its place in a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueTurn {
    First,
    /// The first waiter has yielded to it.
    Passing,
    Behind,
}

/// Where a waiter is in its queue, which decides how long it sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    First,
    /// The earliest waiter on a different thread from the first waiter. It polls, to notice if that thread is
    /// blocked.
    Watching,
    /// Behind about this many.
    Behind(usize),
}

impl Queue {
    /// Guards that count in one store share a queue.
    pub fn of(identity: u64) -> Arc<Self> {
        static QUEUES: LazyLock<Mutex<HashMap<u64, Weak<Queue>>>> = LazyLock::new(Mutex::default);
        let mut queues = lock(&QUEUES);
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        queues.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.insert(identity, Arc::downgrade(&queue));
            queue
        })
    }

    #[inline]
    pub fn waiting(&self) -> usize {
        self.length.load(SeqCst)
    }

    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    /// Changes the waiters under the lock, and afterwards wakes those that `change` has listed.
    fn update<T>(&self, change: impl FnOnce(&mut Waiters, u64, &mut Vec<Weak<Waiter>>) -> T) -> T {
        let (mut waiters, mut to_wake) = (lock(&self.waiters), Vec::new());
        if self.home.moved() {
            // The parent's threads and tasks do not go on in a forked child.
            *waiters = Waiters::default();
        }
        let outcome = change(&mut waiters, Clock::Monotonic.now_ns(), &mut to_wake);
        to_wake.extend(waiters.replace_watcher());
        waiters.is_announced &= !waiters.entries.is_empty();
        self.length.store(waiters.entries.len(), SeqCst);
        drop(waiters);
        to_wake.iter().filter_map(Weak::upgrade).for_each(|waiter| waiter.wake());
        outcome
    }

    /// Says that the limit may have room now.
    #[inline]
    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
        if self.waiting() > 0 {
            self.update(|waiters, now_ns, to_wake| to_wake.extend(waiters.make_first_due(now_ns)));
        }
    }

    /// `blocks_thread` says that no other waiter of its thread can move while this one waits.
    #[inline]
    pub fn turn_of(&self, waiter: &Waiter, blocks_thread: bool) -> QueueTurn {
        if self.waiting() == 0 { QueueTurn::First } else { self.find_turn(waiter, blocks_thread) }
    }

    #[cold]
    fn find_turn(&self, waiter: &Waiter, blocks_thread: bool) -> QueueTurn {
        self.update(|waiters, now_ns, to_wake| {
            if blocks_thread {
                waiters.drop_waiters_of(waiter.thread, waiter, now_ns, to_wake);
            }
            while let Some((_, first)) = waiters.entries.range(..waiter.number).next()
                && now_ns.saturating_sub(first.due_ns)
                    > if first.thread == waiter.thread { SAME_THREAD_GRACE_NS } else { GRACE_NS }
            {
                // Its thread is blocked, so that thread's other waiters cannot retry either.
                waiters.drop_waiters_of(first.thread, waiter, now_ns, to_wake);
            }
            let is_first = waiters.entries.range(..waiter.number).next().is_none();
            let own = waiters.entries.get_mut(&waiter.number);
            let may_pass = own.is_some_and(|own| {
                // An attempt may take as long as its store does.
                own.due_ns = u64::MAX;
                own.may_pass
            });
            match (is_first, may_pass) {
                (true, _) => QueueTurn::First,
                (_, true) => QueueTurn::Passing,
                _ => QueueTurn::Behind,
            }
        })
    }

    /// Puts a waiter in line, or keeps it there. `pause_ns` is given its position, and says
    /// how long it is to sleep unless it is woken. `changes` is what [`Self::changes`] was before its attempt.
    pub fn join(
        self: &Arc<Self>,
        waiter: &Arc<Waiter>,
        needs: Amount,
        (turn, changes): (QueueTurn, u64),
        pause_ns: impl FnOnce(Position) -> u64,
    ) -> u64 {
        let former = lock(&waiter.state).queue.replace(self.clone());
        former.filter(|former| !Arc::ptr_eq(former, self)).inspect(|former| former.remove(waiter.number));
        let (pause_ns, is_first) = self.update(|waiters, now_ns, _| {
            let is_first = waiters.entries.range(..waiter.number).next().is_none();
            let pause_ns = pause_ns(match waiters.watcher {
                _ if is_first => Position::First,
                Some(number) if number == waiter.number => Position::Watching,
                _ => Position::Behind(waiters.entries.len()),
            });
            let (due_ns, thread) = (now_ns.saturating_add(pause_ns), waiter.thread);
            let may_pass = turn == QueueTurn::Behind
                && waiters.entries.get(&waiter.number).is_some_and(|entry| entry.may_pass);
            waiters.insert(
                waiter.number,
                Entry { waiter: Arc::downgrade(waiter), thread, needs, due_ns, may_pass },
            );
            (pause_ns, is_first)
        });
        // Its turn, or room, may have come between its attempt and now.
        if is_first && (turn == QueueTurn::Behind || self.changes() != changes) {
            waiter.wake();
        }
        pause_ns
    }

    fn remove(&self, number: u64) {
        self.update(|waiters, now_ns, to_wake| {
            if waiters.remove(number).is_some() && waiters.entries.range(..number).next().is_none() {
                to_wake.extend(waiters.make_first_due(now_ns));
            }
        });
    }

    /// Lets the waiters behind the first go by, as far as they fit in `free` together. False if none does.
    pub fn let_pass(&self, mut free: Amount) -> bool {
        self.update(|waiters, now_ns, to_wake| {
            for entry in waiters.entries.values_mut().skip(1) {
                if entry.needs.above(free).is_none() {
                    (free, entry.may_pass) = (free.minus(entry.needs), true);
                    to_wake.push(entry.make_due(now_ns));
                }
            }
            !to_wake.is_empty()
        })
    }

    /// True only once until the queue has emptied, so that a long wait is logged once.
    pub fn announce(&self) -> bool {
        !std::mem::replace(&mut lock(&self.waiters).is_announced, true)
    }

    pub fn note_paused(&self, now_ns: u64) {
        lock(&self.waiters).paused_at_ns = Some(now_ns);
    }

    pub fn paused_at_ns(&self) -> Option<u64> {
        lock(&self.waiters).paused_at_ns
    }
}

impl Waiters {
    fn insert(&mut self, number: u64, entry: Entry) {
        let thread = entry.thread;
        if self.entries.insert(number, entry).is_none() {
            *self.threads.entry(thread).or_default() += 1;
        }
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        if let Some(count) = self.threads.remove(&entry.thread).filter(|count| *count > 1) {
            self.threads.insert(entry.thread, count - 1);
        }
        Some(entry)
    }

    /// Removes a thread's waiters, except `asking`. If they ever wake, they take their old places again.
    fn drop_waiters_of(
        &mut self,
        thread: ThreadId,
        asking: &Waiter,
        now_ns: u64,
        to_wake: &mut Vec<Weak<Waiter>>,
    ) {
        let stays = thread == asking.thread && self.entries.contains_key(&asking.number);
        if self.threads.get(&thread).is_none_or(|count| *count == usize::from(stays)) {
            return;
        }
        let late =
            self.entries.iter().filter(|(number, entry)| entry.thread == thread && **number != asking.number);
        for number in late.map(|(number, _)| *number).collect::<Vec<_>>() {
            to_wake.extend(self.remove(number).map(|entry| entry.waiter));
        }
        to_wake.extend(self.make_first_due(now_ns));
    }

    /// Finds a new watcher if the old one has left, or shares the first's thread. It must be woken, to sleep less.
    fn replace_watcher(&mut self) -> Option<Weak<Waiter>> {
        let first = self.entries.values().next()?.thread;
        let watcher = self.watcher.and_then(|number| self.entries.get(&number));
        if self.threads.len() == 1 || watcher.is_some_and(|watcher| watcher.thread != first) {
            return None;
        }
        let (number, entry) = self.entries.iter().find(|(_, entry)| entry.thread != first)?;
        self.watcher = Some(*number);
        Some(entry.waiter.clone())
    }

    fn make_first_due(&mut self, now_ns: u64) -> Option<Weak<Waiter>> {
        self.entries.values_mut().next().map(|first| first.make_due(now_ns))
    }
}
