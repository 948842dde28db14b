//! The core of stepguard. Everything here is plain Rust; `py` holds the Python bindings.

pub mod analysis;
pub mod base;
pub mod collections;
pub mod digest;
pub mod governance;
pub mod guards;
pub mod json;
pub mod ledger;
pub mod meter;
pub mod prices;
pub mod prompt;
pub mod recordings;
pub mod replay;
pub mod run;
pub mod text;
pub mod trace;
pub mod wire;

#[cfg(feature = "python")]
mod py;
