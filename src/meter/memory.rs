//! What the meter remembers from one request to the next. All of it is bounded.

use std::collections::{HashMap, VecDeque};

use super::table::ConversationTable;
use super::trials::TrialPolicy;
use crate::base::hash;
use crate::collections::RecentMap;
use crate::run::Host;
use crate::wire::{Billing, Kind, Reply, Request, WorstCase};

/// The size of a history on the provider's side that nothing reveals.
const UNSEEN_HISTORY_TOKENS: u64 = 20_000;
/// Stands in [`WorstCase::unpriced`] for a batch whose file we have not seen.
pub const UNSEEN_UPLOAD: &str = "a batch whose file was uploaded unseen";
const MOST_JOBS: usize = 65_536;

fn key(id: &str) -> u64 {
    hash::bytes(id.as_bytes())
}

/// What a reply means for jobs.
pub enum JobChange<Job> {
    None,
    /// The call has started one, and keeps its hold. These had to make room, and are charged theirs.
    Started(Vec<Job>),
    /// The reply has this one's results.
    Over(Job),
}

/// A `Job` is the host's object for a batch or a background response, which has its hold.
pub struct MeterState<H: Host, Job> {
    pub conversations: ConversationTable<H>,
    pub trials: TrialPolicy,
    /// The tokens of each history that a provider keeps.
    history_sizes: RecentMap<u64, 16_384>,
    uploads: RecentMap<WorstCase, 4_096>,
    /// The servers and models that have answered only without `stream_options`.
    reject_usage_option: RecentMap<(), 256>,
    jobs: HashMap<u64, Job>,
    /// The keys of the jobs, the oldest first. Some may be over.
    job_order: VecDeque<u64>,
    /// The job whose results each file has.
    result_files: RecentMap<u64, MOST_JOBS>,
}

impl<H: Host, Job> Default for MeterState<H, Job> {
    fn default() -> Self {
        Self {
            conversations: ConversationTable::default(),
            trials: TrialPolicy::default(),
            history_sizes: RecentMap::default(),
            uploads: RecentMap::default(),
            reject_usage_option: RecentMap::default(),
            jobs: HashMap::new(),
            job_order: VecDeque::new(),
            result_files: RecentMap::default(),
        }
    }
}

impl<H: Host, Job> MeterState<H, Job> {
    /// The tokens that the provider adds to a request. A history never seen may hold all that the run has used.
    pub(super) fn stored_tokens(&self, request: &Request, tokens_used: u64) -> u64 {
        let Some(id) = &request.history.stored_under else { return 0 };
        self.history_sizes.get(key(id)).copied().unwrap_or(tokens_used.max(UNSEEN_HISTORY_TOKENS))
    }

    /// The worst case of a batch whose requests are in a file. Nothing is known of one that we did not see.
    pub(super) fn uploaded(&self, request: &Request) -> Option<WorstCase> {
        let Kind::StartJob { file: Some(file) } = &request.kind else { return None };
        let unseen = || WorstCase { unpriced: Some(UNSEEN_UPLOAD.into()), ..WorstCase::default() };
        Some(self.uploads.get(key(file)).cloned().unwrap_or_else(unseen))
    }

    pub fn note_reply(&mut self, request: &Request, worst: &WorstCase, reply: &Reply) {
        if let (Kind::Upload, Some(file)) = (&request.kind, &reply.id) {
            self.uploads.insert(key(file), worst.clone());
        } else if let Some(usage) = &reply.usage {
            let ids = [&reply.id, &request.history.stored_under].into_iter().flatten();
            ids.for_each(|id| self.history_sizes.insert(key(id), usage.tokens()));
        }
    }

    pub(super) fn rejects_usage_option(&self, server: u64) -> bool {
        self.reject_usage_option.get(server).is_some()
    }

    pub fn note_rejects_usage_option(&mut self, server: u64) {
        self.reject_usage_option.insert(server, ());
    }

    /// Keeps `call` until its results are read, if it has started a job.
    #[must_use]
    pub fn follow_jobs(&mut self, kind: &Kind, reply: &Reply, call: impl FnOnce() -> Job) -> JobChange<Job> {
        match (kind, &reply.id) {
            (Kind::StartJob { .. }, Some(id)) if !reply.job_is_over && reply.billing == Billing::Unknown => {
                self.job_order.push_back(key(id));
                let oldest = (self.job_order.len() > MOST_JOBS).then(|| self.job_order.pop_front()).flatten();
                let oldest = oldest.and_then(|oldest| self.jobs.remove(&oldest));
                JobChange::Started(oldest.into_iter().chain(self.jobs.insert(key(id), call())).collect())
            }
            (Kind::ReadJob { id }, _) if reply.job_is_over => {
                self.jobs.remove(&self.job_key(id)).map_or(JobChange::None, JobChange::Over)
            }
            (Kind::ReadJob { id }, _) => {
                reply.results_under.iter().for_each(|file| self.result_files.insert(key(file), key(id)));
                JobChange::None
            }
            _ => JobChange::None,
        }
    }

    fn job_key(&self, id: &str) -> u64 {
        self.result_files.get(key(id)).copied().unwrap_or(key(id))
    }

    pub fn has_job(&self, id: &str) -> bool {
        self.jobs.contains_key(&self.job_key(id))
    }

    pub fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.jobs.into_values()
    }
}
