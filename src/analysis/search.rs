//! One page of the records that match, each cut to a bounded size.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::clipped;
use super::marks::{self, Mark};
use super::select::Scope;
use crate::recordings::{Damages, Input, Kind, ProgressListener, ReadError, Record, read_traces};

const LONGEST_FIELD: usize = 1000;
const LONGEST_KEY: usize = 64;
/// Fields that come after this much of a record are left out.
const LONGEST_RECORD: usize = 8000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    scope: Scope,
    /// A run's id or a trace's.
    id: Option<String>,
    /// Only guards' events, and stops that are recorded only at the end of a span.
    alerts: bool,
    newest_first: bool,
    /// The number of the last record of the page before.
    after: Option<u64>,
    limit: usize,
}

#[derive(Default, Serialize)]
pub struct Page {
    matching: u64,
    /// Each with its number among those that match.
    records: VecDeque<(u64, Map<String, Value>)>,
    more: bool,
    damaged: Damages,
}

impl Search {
    fn matches(&self, record: &Record<'_>) -> bool {
        let is_alert = || {
            Mark::of(record).is_some_and(Mark::is_guard_event)
                || (record.version == 0 && record.ends_run() && marks::stopped_by(record).is_some())
        };
        record.kind != Kind::Meta
            && self.scope.holds(record)
            && self.id.as_ref().is_none_or(|id| *id == record.run_id || *id == record.trace_id)
            && (!self.alerts || is_alert())
    }
}

pub fn search(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    search: &Search,
) -> Result<Page, ReadError> {
    let mut page = Page::default();
    let damaged = read_traces(inputs, listener, |record, _| {
        if !search.matches(record) {
            return Ok(());
        }
        page.matching += 1;
        let (number, full) = (page.matching, page.records.len() >= search.limit);
        if search
            .after
            .is_some_and(|after| if search.newest_first { number >= after } else { number <= after })
        {
            return Ok(());
        }
        page.more |= full;
        if search.newest_first {
            page.records.push_front((number, bounded(record)));
            page.records.truncate(search.limit);
        } else if !full {
            page.records.push_back((number, bounded(record)));
        }
        Ok(())
    })?;
    Ok(Page { damaged, ..page })
}

/// A field that is too long, or is not strict JSON, becomes text. Nulls are left out.
fn bounded(record: &Record<'_>) -> Map<String, Value> {
    let (mut fields, mut size) = (Map::new(), 0);
    record.json.for_each(|key, value| {
        if size > LONGEST_RECORD {
            fields.insert("[cut]".to_owned(), true.into());
        } else if !value.is_null() {
            size += key.len().min(LONGEST_KEY) + value.text().len().min(LONGEST_FIELD) + 4;
            let whole =
                (value.text().len() <= LONGEST_FIELD).then(|| serde_json::from_str(value.text()).ok());
            let shown = whole.flatten().unwrap_or_else(|| clipped(&value.to_text(), LONGEST_FIELD).into());
            fields.insert(clipped(key, LONGEST_KEY), shown);
        }
    });
    fields
}
