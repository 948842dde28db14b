//! What runs share: budgets and rate limits, in memory or in a store.

mod amount;
mod budget;
mod claims;
mod period;
mod queue;
pub mod rate;
pub mod shared_memory;
mod stall;
mod steering;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use amount::{Amount, Dimension, Totals};
pub use budget::{Budget, BudgetSettings, Denial, Denied, Kind, SavedBudget, Ticket};
pub use claims::WaitStatus;
pub use period::{Period, Schedule};
pub use queue::{Position, Queue, QueueTurn, Waiter, Waker};
pub use rate::{Limiter, WindowStore};
pub use stall::StallTimer;
pub use steering::Steering;

/// An error from the host language, carried through unopened.
pub type HostError = Box<dyn Any + Send>;

/// Totals kept outside this process. A store only adds and compares, atomically; what to do about a
/// full budget is decided here. No lock is held while one is called.
pub trait LedgerStore: Send + Sync {
    fn charge(&self, amount: Amount) -> Result<Totals, HostError>;

    /// Holds `amount` if the steering allows it, and it stays within `limits` together with what is used, held
    /// and claimed by older calls. Gives the hold's id. A first waiter that is denied leaves `claim`.
    fn hold(
        &self,
        amount: Amount,
        limits: Amount,
        standing: WaitStatus,
        claim: Amount,
    ) -> Result<(Option<String>, Totals), HostError>;

    /// Replaces a hold by what was spent. There are no totals if the store will be told of it later.
    fn settle(&self, hold_id: &str, actual: Amount) -> Result<Option<Totals>, HostError>;

    fn totals(&self) -> Result<Totals, HostError>;

    /// The steering that came with the latest totals. It does not ask the store.
    fn steering(&self) -> Result<Steering, HostError>;

    fn reset(&self) -> Result<(), HostError>;
}

/// A number that is unique in this process.
pub fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Where a shared guard keeps its state.
pub struct Backing<S: ?Sized> {
    pub store: Option<Box<S>>,
    /// Equal for guards that count in the same place, which one call must reach only once.
    identity: u64,
    pub queue: Arc<Queue>,
}

impl<S: ?Sized> Backing<S> {
    /// State in memory.
    pub fn private() -> Self {
        Self { store: None, identity: new_identity(), queue: Arc::default() }
    }

    /// `name` tells the store and the key from all others.
    pub fn shared(store: Box<S>, name: &str) -> Self {
        let identity = crate::base::hash::bytes(name.as_bytes()) | 1 << 63;
        Self { store: Some(store), identity, queue: Queue::of(identity) }
    }

    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// Whether the state is in a store.
    pub fn is_shared(&self) -> bool {
        self.store.is_some()
    }
}
