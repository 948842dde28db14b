//! What a model call used, and what that costs.
//!
//! Before a call, [`find`] its model, and ask for a [`Model::quote`] of the [`Request`]. After it, read the
//! reply with [`Usage::parse`], add what only the request shows ([`Usage::regional`], [`Usage::media`]), and
//! ask the model that served it for the [`Model::cost`]. `None` from any of them means that the price is
//! unknown, and never that the call is free.

mod catalog;
mod model;
mod names;
mod parse;
mod snapshot;
mod usage;

pub use catalog::{Record, find, find_local, first_miss, forget, invalidate_caches, register, set_fallback};
pub use model::{Model, Quote, Request};
pub use names::is_regional;
pub use snapshot::about;
pub use usage::{Media, Tier, Totals, Usage};

#[cfg(test)]
mod tests;
