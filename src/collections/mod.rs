//! Containers and algorithms that several modules share.

mod recent;
pub mod sort;

pub use recent::RecentMap;
