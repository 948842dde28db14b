//! Writes trace records.
