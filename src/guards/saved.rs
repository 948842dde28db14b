//! The state of a run's guards, as a snapshot stores it. It holds numbers, hashes and sketches, but no text
//! of the user's.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::verdict::Evidence;

/// Raise the last number when a guard changes what it saves, or what the saved values mean.
pub const HISTORY_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");
/// No run counts this far, and a count that starts here has room to go on without overflowing.
pub const LARGEST_COUNT: u64 = 1 << 62;

/// Everything but `history` is a stored format, which later releases must go on reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedPipeline {
    pub(crate) run: Totals,
    /// The totals of the guards in tools' policies, by the hash of the tool's name in hexadecimal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tools: BTreeMap<String, Totals>,
    /// A [`History`]. It stays untyped until it is used, so that a damaged one cannot lose the totals.
    #[serde(default)]
    pub(crate) history: Value,
}

/// What the limits of a run, or of one tool, have counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub steps: u64,
    /// The limits that have asked for a wrap-up, each as its name and settings.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub wrapped_up: BTreeSet<String>,
}

/// What the detectors remember. Only the release that wrote it reads it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub version: String,
    pub unheard: bool,
    /// By the hash of each guard's class, settings and policy, in hexadecimal.
    pub guards: BTreeMap<String, Value>,
}

/// Tuples make the shortest JSON. A float that may be infinite must be saved as its bits.
pub fn write(state: impl Serialize) -> Option<Value> {
    serde_json::to_value(state).ok()
}

pub fn read<T: DeserializeOwned>(saved: &Value) -> Option<T> {
    T::deserialize(saved).ok()
}

/// [`Evidence`] as it is saved.
pub type SavedEvidence = (u64, f32);

pub fn save_evidence(evidence: &Evidence) -> SavedEvidence {
    (evidence.step, evidence.similarity)
}

pub fn load_evidence((step, similarity): SavedEvidence) -> Evidence {
    Evidence { step, similarity }
}
