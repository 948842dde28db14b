//! Meters model calls from their bytes: whose they are, what to hold, what to edit and what to charge.
//!
//! Nothing here does I/O. A front end moves the bytes, and the run's budgets do the admitting.

mod affinity;
mod conversation;
mod exchange;
mod links;
mod memory;
mod notes;
mod planning;
mod prompts;
mod refusal;
mod steps;
mod table;
mod trials;

pub use affinity::{keys_left, keys_sought};
pub use conversation::{Conversation, ConversationPlace};
pub use exchange::{AllowedEdits, Charge, Exchange, Outcome};
pub use links::Scope;
pub use memory::{JobChange, MeterState, UNSEEN_UPLOAD};
pub use planning::Outgoing;
pub use prompts::RecentPrompts;
pub use refusal::{RaisedStop, StopKind};
pub use steps::{ClaimedStep, Content, requested};
