//! Small types and tools that every other module may use, and that use no other module.

pub mod clock;
pub mod code_points;
pub(crate) mod cores;
pub mod cpu;
pub mod fast_hash;
pub mod fork;
pub mod hash;
mod lanes;
pub mod memo;
pub mod money;
pub mod sync;
pub mod value;
pub mod verdict;
