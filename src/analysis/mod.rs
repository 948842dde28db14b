//! Figures and findings over recordings, all of which are read as trace records.
//! Each is one pass, in memory that does not grow with the input.

mod by_hash;
mod export;
mod items;
mod latency;
mod loops;
mod marks;
mod occurrences;
mod replayed;
mod run_summary;
mod runs;
mod search;
mod select;
mod series;
mod summary;
mod table;
mod timeline;

pub use export::{Format, export};
pub use loops::find_loops;
pub use replayed::ReplayedStop;
pub use search::search;
pub use summary::summarize;
pub use timeline::timelines;

use crate::base::money::Money;
use crate::recordings::start_of;

/// The tracer cuts names to this many bytes. Other writers may not.
const LONGEST_NAME: usize = crate::trace::encode::NAME_BYTES;

/// At most `most` bytes of a text, and a mark if there was more.
fn clipped(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    format!("{}...", start_of(text, most))
}

fn label(text: &str) -> String {
    clipped(text, LONGEST_NAME)
}

fn as_usd<S: serde::Serializer>(money: &Money, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(money.usd())
}
