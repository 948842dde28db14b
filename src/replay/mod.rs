//! Shows recorded runs to the guards, as a live run would, and finds the settings that suit them.

mod choice;
mod conformal;
mod detail;
mod excerpts;
mod ladders;
mod lengths;
mod period;
mod player;
mod progress;
mod report;
mod scoring;
mod search;
mod tally;
mod unlabelled;
mod work;

pub use ladders::{Ladder, Measure, Rungs, SearchSpace};
pub use player::{Player, Replay, Replayed};
pub use report::replay;
pub use search::tune;
