//! Meters model calls from their bytes: whose they are, what to hold, what to edit and what to charge.
//!
//! Nothing here does I/O. A front end moves the bytes, and the run's budgets do the admitting.

mod affinity;
mod answers;
mod conversation;
mod exchange;
mod links;
mod memory;
mod notes;
mod pace;
mod prompts;
mod waiting;

pub use affinity::{keys_left, keys_sought};
pub use answers::{Answer, Content, requested};
pub use conversation::{Conversation, Place};
pub use exchange::{Charge, Exchange, Outcome, Permissions};
pub use links::Scope;
pub use memory::{JobChange, Memory, UNSEEN_UPLOAD};
pub use prompts::RecentPrompts;
