//! Shows recorded runs to the guards, as a live run would, and finds the settings that suit them.

mod period;
mod player;
mod report;
mod search;
mod tally;
mod trials;

pub use period::Period;
pub use player::{Halt, Player, Replayed};
pub use report::{Report, replay};
pub use search::{Space, Tuning, tune};
