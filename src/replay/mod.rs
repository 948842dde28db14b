//! Shows recorded runs to the guards, as a live run would.

mod player;

pub use player::{Halt, Player, Replayed};
