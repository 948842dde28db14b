//! A run as bytes, from which another process can go on. `docs/snapshots.md` describes the format.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calls::OpenCalls;
use super::turns::TurnTable;
use super::{Host, Run, flag};
use crate::base::sync::lock;
use crate::base::verdict::Nudge;
use crate::guards::pipeline::{Pipeline, SavedPipeline};
use crate::ledger::{Amount, Budget, Kind, SavedBudget};

const VERSION: u64 = 1;
/// Far above any real one, which is a few dozen KiB with the default guards.
const LARGEST_BYTES: usize = 256 << 20;

/// An error as a snapshot keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedError {
    /// The nearest of our own classes that it is an instance of.
    pub class: String,
    pub message: String,
    pub guard: Option<String>,
    pub code: String,
    pub limit: Option<f64>,
    pub observed: Option<f64>,
    pub evidence: Vec<(u64, f64)>,
}

/// The field names are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    stepguard_snapshot: u64,
    /// The classes of the guards that the run was made with.
    pub guard_classes: Vec<String>,
    /// The ids of the run's trace and of the run, in hexadecimal, if it is recorded.
    pub trace: Option<(String, String)>,
    /// `None` if the run had yet to begin.
    elapsed_ns: Option<u64>,
    spent: Amount,
    stopped: Option<SavedError>,
    would_stop: Option<SavedError>,
    nudges: Vec<Nudge>,
    nudges_are_fetched: bool,
    asked_to_wrap_up: bool,
    /// Model calls that were counted before they were sent, and have yet to be reported.
    forecasts: usize,
    /// Those in memory, in the order of the list.
    budgets: Vec<SavedBudget>,
    /// The limits of each budget in a store that has given its warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warned: Vec<Amount>,
    /// All the ceilings of a run have counted the same.
    ceiling: Option<SavedBudget>,
    guards: SavedPipeline,
    /// A [`TurnTable`]. Like detection history, it is dropped if it cannot be read.
    turns: Value,
}

#[derive(Debug)]
pub enum SnapshotError {
    TooLarge,
    NotASnapshot,
    Newer(u64),
    Damaged(String),
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => write!(out, "this is no snapshot: one has at most {} MiB", LARGEST_BYTES >> 20),
            Self::NotASnapshot => write!(out, "this is no snapshot; pass the bytes that run.snapshot() gave"),
            Self::Newer(version) => write!(
                out,
                "this snapshot has format version {version}, and this stepguard reads up to version {VERSION}; \
                 upgrade stepguard"
            ),
            Self::Damaged(cause) => {
                write!(out, "this snapshot is damaged or cut short ({cause}); store its bytes unchanged")
            }
        }
    }
}

/// The last field begins so. JSON that has been written anew, as by a database, cannot be checked.
const CHECKSUM: &[u8] = br#","checksum":""#;

/// The rest of that field, and the end of the snapshot.
fn checksum_of(before: &[u8]) -> String {
    format!("{:016x}\"}}", crate::base::hash::bytes(before))
}

fn fails_checksum(bytes: &[u8]) -> bool {
    let start = bytes.len().saturating_sub(CHECKSUM.len() + checksum_of(b"").len());
    let (before, field) = bytes.split_at(start);
    before.starts_with(br#"{"stepguard_snapshot""#)
        && field.strip_prefix(CHECKSUM).is_some_and(|stated| stated != checksum_of(before).as_bytes())
}

impl Snapshot {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.pop();
        let checksum = checksum_of(&bytes);
        [&bytes, CHECKSUM, checksum.as_bytes()].concat()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        #[derive(Deserialize)]
        struct Header {
            stepguard_snapshot: Option<u64>,
        }
        if bytes.len() > LARGEST_BYTES {
            return Err(SnapshotError::TooLarge);
        }
        let damaged = |cause: serde_json::Error| SnapshotError::Damaged(cause.to_string());
        match serde_json::from_slice(bytes).map(|header: Header| header.stepguard_snapshot) {
            Ok(Some(..=VERSION)) if fails_checksum(bytes) => {
                Err(SnapshotError::Damaged("wrong checksum".into()))
            }
            Ok(Some(..=VERSION)) => serde_json::from_slice(bytes).map_err(damaged),
            Ok(Some(version)) => Err(SnapshotError::Newer(version)),
            Err(cause) if bytes.starts_with(br#"{"stepguard_snapshot""#) => Err(damaged(cause)),
            Ok(None) | Err(_) => Err(SnapshotError::NotASnapshot),
        }
    }
}

impl<H: Host> Run<H> {
    fn budgets_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<Budget>> {
        let budgets = self.guards().budgets.iter().map(|(_, budget)| budget);
        budgets.filter(move |budget| budget.settings.kind == kind && budget.backing.store.is_none())
    }

    fn budgets_in_stores(&self) -> impl Iterator<Item = &Arc<Budget>> {
        self.guards().budgets.iter().map(|(_, budget)| budget).filter(|budget| budget.backing.store.is_some())
    }

    /// The host fills in `guard_classes` and `trace`. A stop by an ancestor is saved as the run's own.
    pub fn snapshot(
        &self,
        save: impl Fn(&H::Error) -> Result<SavedError, H::Error>,
    ) -> Result<Snapshot, H::Error> {
        let stopped = self.chain(None, |chain| chain.stopped()).as_ref().map(&save).transpose()?;
        let would_stop = self.would_stop()?.as_ref().map(&save).transpose()?;
        let (nudges, nudges_are_fetched) = self.with_nudges(|nudges| {
            (nudges.waiting.iter().map(|(nudge, _)| (**nudge).clone()).collect(), nudges.fetched)
        });
        let budgets = self.budgets_of(Kind::Budget).filter_map(|budget| budget.snapshot()).collect();
        let ceiling = self.budgets_of(Kind::Ceiling).next().and_then(|ceiling| ceiling.snapshot());
        let warned = self.budgets_in_stores().filter(|budget| budget.has_warned());
        let (warned, elapsed_ns) = (warned.map(|budget| budget.settings.limits).collect(), self.lasted_ns());
        let state = lock(&self.state);
        Ok(Snapshot {
            stepguard_snapshot: VERSION,
            guard_classes: Vec::new(),
            trace: None,
            elapsed_ns,
            spent: state.spent,
            stopped,
            would_stop,
            nudges,
            nudges_are_fetched,
            asked_to_wrap_up: self.asked_to_wrap_up.load(Relaxed),
            forecasts: state.calls.forecasts(),
            budgets,
            warned,
            ceiling,
            guards: state.pipeline.snapshot(),
            turns: serde_json::to_value(state.table.saved()).unwrap_or_default(),
        })
    }

    /// Makes a new run go on from a snapshot. The time in between does not count.
    pub fn restore(
        &mut self,
        saved: &Snapshot,
        revive: impl Fn(&SavedError) -> Result<H::Error, H::Error>,
    ) -> Result<(), H::Error> {
        let stopped = saved.stopped.as_ref().map(&revive).transpose()?;
        let would_stop = saved.would_stop.as_ref().map(&revive).transpose()?;
        (self.earlier_ns, self.was_entered) =
            (saved.elapsed_ns.unwrap_or_default().into(), saved.elapsed_ns.is_some().into());
        self.asked_to_wrap_up = saved.asked_to_wrap_up.into();

        let budgets: Vec<_> = self.budgets_of(Kind::Budget).collect();
        match budgets.len() == saved.budgets.len() {
            true => budgets.iter().zip(&saved.budgets).for_each(|(budget, saved)| budget.restore(saved)),
            // Which is which cannot be told, but each must know at least what this run has spent.
            false => budgets.iter().for_each(|budget| budget.restore(&SavedBudget::spent(saved.spent))),
        }
        for budget in self.budgets_in_stores().filter(|budget| saved.warned.contains(&budget.settings.limits))
        {
            // Only the store can tell whether the warning still stands. If it is down, the warning comes again.
            let _given_before = budget.totals().map(|_| budget.warning());
        }
        for ceiling in self.budgets_of(Kind::Ceiling) {
            ceiling.restore(saved.ceiling.as_ref().unwrap_or(&SavedBudget::spent(saved.spent)));
        }

        let (enforcing, pipeline) =
            (self.options.enforcing, Pipeline::restore(&self.guards().plan, &saved.guards));
        self.with_table(|state| {
            state.table = TurnTable::deserialize(&saved.turns)
                .unwrap_or_else(|_| TurnTable::after(pipeline.steps_taken()));
            state.table.rehash(&self.guards().plan);
            state.pipeline = pipeline;
            state.pipeline.unheard &= !enforcing;
            state.spent = saved.spent;
            state.calls = OpenCalls::with_forecasts(saved.forecasts);
        });
        self.with_nudges(|nudges| {
            saved.nudges.iter().for_each(|nudge| nudges.issue(Arc::new(nudge.clone())));
            nudges.fetched = saved.nudges_are_fetched;
        });
        self.set(flag::STOPPED, stopped.is_some());
        let announced = stopped.clone();
        let mut links = lock(&self.links);
        (links.stopped, links.announced, links.would_stop) = (stopped, announced, would_stop);
        Ok(())
    }
}
