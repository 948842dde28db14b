//! Shares a budget or rate limit that has no store between the processes of one machine.
//!
//! Its state stays in ordinary memory until the process forks or the guard is pickled. Then it moves, for
//! good, to a [`Record`] in memory that those processes share. No process serves the others, so any of them
//! may end first.

mod memory;
mod record;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, Weak};

pub use record::{Locked, Record};

use super::HostError;
use crate::base::sync::lock;

/// Why this process cannot reach state that others have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareError {
    NotFound,
    NoMemory,
    Closed,
}

/// A guard that cannot count together with its other processes, and so refuses to count at all.
#[derive(Debug)]
pub struct Unreachable(&'static str, ShareError);

impl ShareError {
    pub fn error(self, guard: &'static str) -> HostError {
        Box::new(Unreachable(guard, self))
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.1 {
            ShareError::NotFound if cfg!(target_os = "linux") => {
                "that process has ended, or is another user's, or is on another host or in another container"
            }
            ShareError::NotFound => "on this system only a forked process can do that",
            ShareError::NoMemory => "no shared memory could be set aside for it",
            ShareError::Closed => "this process has closed the file descriptor that leads to it",
        };
        let remedy = if self.0 == "CostCeilingGuard" { "BudgetGuard" } else { self.0 };
        write!(
            out,
            "This {} cannot count together with the process that it came from: {why}. Keep the limit in a \
             store, as in {remedy}(..., store='sqlite:///budget.db', key='fleet'), or in Redis for several \
             hosts. If it came from stepguard.init or stepguard run, list that guard in stepguard.json, or \
             leave child processes unguarded with children=False or --no-children.",
            self.0
        )
    }
}

/// A limit whose state can move to a record.
pub trait Shareable: Any + Send + Sync {
    /// Moves the state, unless it has moved already.
    fn share(&self) -> Result<Record, ShareError>;

    /// Takes the state of another process in place of its own, or refuses all use if that is out of reach.
    fn join(&self, record: Result<Record, ShareError>);
}

/// The limits that are still private, and that a fork would therefore duplicate.
static PRIVATE: Mutex<Vec<Weak<dyn Shareable>>> = Mutex::new(vec![]);
/// A process has one limit for each record, so that a call that reaches it twice still counts once.
static SHARED: LazyLock<Mutex<HashMap<record::Key, Weak<dyn Shareable>>>> = LazyLock::new(Mutex::default);

/// Registers `limit` to be moved to shared memory before the next fork.
pub fn watch_forks<L: Shareable>(limit: &Arc<L>) {
    let mut private = lock(&PRIVATE);
    if private.len() == private.capacity() {
        private.retain(|limit| limit.strong_count() > 0);
        let alive = private.len();
        private.reserve(alive.max(16));
    }
    private.push(Arc::<L>::downgrade(limit));
}

pub fn before_fork() {
    lock(&PRIVATE).retain(|limit| limit.upgrade().is_some_and(|limit| share(&limit).is_err()));
}

/// A limit that could not be shared stays with the parent, so the child refuses to use its copy.
pub fn after_fork_in_child() {
    for limit in lock(&PRIVATE).drain(..).filter_map(|limit| limit.upgrade()) {
        limit.join(Err(ShareError::NoMemory));
    }
}

fn share(limit: &Arc<dyn Shareable>) -> Result<Record, ShareError> {
    let mut shared = lock(&SHARED);
    limit.share().inspect(|record| remember(&mut shared, record, limit))
}

fn remember(
    shared: &mut HashMap<record::Key, Weak<dyn Shareable>>,
    record: &Record,
    limit: &Arc<dyn Shareable>,
) {
    if shared.len() == shared.capacity() {
        shared.retain(|_, limit| limit.strong_count() > 0);
        shared.reserve(shared.len());
    }
    shared.insert(record.key(), Arc::downgrade(limit));
}

/// The address by which [`find`] opens the limit in another process. It is empty if the limit cannot be
/// shared.
pub fn address<L: Shareable>(limit: &Arc<L>) -> String {
    share(&(limit.clone() as _)).map(|record| record.address()).unwrap_or_default()
}

/// The limit at `address`: the one that this process has already, or else `blank`, joined to it.
pub fn find<L: Shareable>(address: &str, blank: Arc<L>) -> Arc<L> {
    let mut shared = lock(&SHARED);
    let record = Record::open(address);
    if let Ok(record) = &record {
        let known = shared.get(&record.key()).and_then(Weak::upgrade);
        if let Some(known) = known.and_then(|known| (known as Arc<dyn Any + Send + Sync>).downcast().ok()) {
            return known;
        }
        remember(&mut shared, record, &(blank.clone() as _));
    }
    blank.join(record);
    blank
}
