//! Shows the stops that a replay has found as if guards had recorded them, in observe mode.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::by_hash::ByHash;
use crate::recordings::{Damages, Input, Kind, Place, ProgressListener, Raw, ReadError, Record, read_traces};
use crate::replay::Replayed;

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayedStop {
    run_key: u64,
    /// Counted from 1.
    step: u64,
    /// The `data` of a `guard.would_stop`, as JSON.
    data: String,
}

impl ReplayedStop {
    pub fn of(run: &Replayed) -> Option<Self> {
        let halt = run.halt.as_ref()?;
        let stop = &halt.stop;
        let evidence: Vec<_> = stop.evidence.iter().map(|item| (item.step, item.similarity)).collect();
        let data = json!({
            "type": stop.cause.error_name(), "guard": stop.guard, "code": stop.code, "message": stop.message,
            "evidence": evidence,
        });
        let step = (halt.steps + u64::from(halt.refused)).clamp(1, run.extent.work.steps.max(1));
        Some(Self { run_key: run.label.key(), step, data: data.to_string() })
    }
}

/// As [`read_traces`], with an event for each of `stops` where the trace's own writer would have put it.
pub fn read_with_stops(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    stops: &[ReplayedStop],
    mut visit: impl FnMut(&Record<'_>, Place<'_>) -> Result<(), ReadError> + Send,
) -> Result<Damages, ReadError> {
    let mut awaited: ByHash<_> = stops.iter().map(|stop| (stop.run_key, (stop, 0))).collect();
    read_traces(inputs, listener, |record, place| {
        if awaited.is_empty() || record.tool().is_none() {
            return visit(record, place);
        }
        let due = awaited.get_mut(&record.run_key()).and_then(|(stop, steps)| {
            *steps += 1;
            (*steps == stop.step).then_some(*stop)
        });
        let Some(stop) = due else { return visit(record, place) };
        let event = Record {
            version: record.version,
            format: record.format,
            kind: Kind::Event,
            name: "guard.would_stop".into(),
            service: record.service.clone(),
            trace_id: record.trace_id.clone(),
            run_id: record.run_id.clone(),
            ts: record.ts,
            elapsed_ms: record.elapsed_ms,
            data: Raw::parse(&stop.data).unwrap_or_default(),
            ..Record::default()
        };
        let both = if record.version > 0 { [&event, record] } else { [record, &event] };
        both.into_iter().try_for_each(|record| visit(record, place))
    })
}
