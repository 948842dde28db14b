//! What an operator has set with `stepguard budget pause`, `stop` or `set`, as read from the store.

use super::{Amount, Denial};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    /// Why no call is admitted, if the budget is paused or stopped.
    pub halt: Option<Denial>,
    /// Limits that override the guard's own, except where they are unlimited.
    pub limits: Option<Amount>,
}

impl Steering {
    /// The limits in force for a guard that has `own`.
    pub fn over(self, own: Amount) -> Amount {
        self.limits.map_or(own, |set| set.zip(own, |set, own| if set == u64::MAX { own } else { set }))
    }
}
