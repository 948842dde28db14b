//! Finds the result files that speak of a run, in a folder that may hold several experiments.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Rows, Verdict};
use crate::recordings::Input;

/// In the name of every trajectory of SWE-bench's agents. Among a folder's names, it stands for any such.
const TRAJECTORY: &str = ".traj";

#[derive(Default)]
pub struct NearbyReports {
    pub reports: Vec<Rows>,
    /// The reports that list each id.
    listing: HashMap<String, Vec<usize>>,
    /// The reports that also judge what they do not list.
    omitting_unsolved: Vec<usize>,
    /// Each folder that has a report somewhere in it, with the names of all the files in there.
    folders: HashMap<PathBuf, HashSet<PathBuf>>,
}

impl NearbyReports {
    pub fn new(reports: Vec<Rows>, inputs: &[Input]) -> Self {
        let mut nearby = Self::default();
        for (index, report) in reports.iter().enumerate() {
            report.ids().for_each(|id| nearby.listing.entry(id.to_owned()).or_default().push(index));
            nearby.omitting_unsolved.extend(report.omits_unsolved.then_some(index));
            for folder in Path::new(&report.file).ancestors().skip(1) {
                nearby.folders.entry(folder.to_owned()).or_default();
            }
        }
        for file in inputs.iter().map(|input| PathBuf::from(input.name())) {
            for folder in file.ancestors().skip(1) {
                if let Some(names) = nearby.folders.get_mut(folder) {
                    let name = file.file_name().unwrap_or_default();
                    names.insert(name.into());
                    names.extend(name.to_string_lossy().contains(TRAJECTORY).then(|| TRAJECTORY.into()));
                }
            }
        }
        Self { reports, ..nearby }
    }

    /// What the reports say that lie in the nearest folder around `file` that has any.
    pub fn verdicts(&self, file: &Path, keys: &[&str]) -> Vec<Verdict> {
        let Some(around) = file.ancestors().skip(1).find(|folder| self.folders.contains_key(*folder)) else {
            return Vec::new();
        };
        let name = Path::new(file.file_name().unwrap_or_default());
        let applies = |report: &&Rows| {
            let path = Path::new(&report.file);
            // A report that is nearer to a namesake of the file, or to other trajectories, is another experiment's.
            let branch = path.ancestors().find(|branch| branch.parent() == Some(around));
            let is_other =
                |names: &HashSet<PathBuf>| names.contains(name) || names.contains(Path::new(TRAJECTORY));
            branch.is_some_and(|branch| !self.folders.get(branch).is_some_and(is_other))
        };
        let candidates =
            keys.iter().filter_map(|key| self.listing.get(*key)).flatten().chain(&self.omitting_unsolved);
        candidates
            .map(|&index| &self.reports[index])
            .filter(applies)
            .filter_map(|rows| rows.find(keys))
            .collect()
    }
}
