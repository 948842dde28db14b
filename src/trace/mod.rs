//! Writing traces: redaction, bounded JSON, records, and the file that they are appended to.

pub mod encode;
mod escape;
pub mod file;
pub mod ids;
pub mod record;
pub mod redact;
