//! What tool governance decides natively.

pub mod audit;
pub mod command;
pub mod workspace;
