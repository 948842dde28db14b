//! Percentiles of any number of durations.

use serde::Serialize;

/// Leaves 6 bits of an `f32`'s fraction: 64 buckets to an octave, so that a bucket spans under 1.6%.
const DROPPED_BITS: u32 = 17;
/// With these ends there are at most about 2,800 buckets.
const SHORTEST_MS: f32 = 1e-3;
const LONGEST_MS: f32 = 1e10;

/// A sparse histogram. A bucket keeps the longest duration that fell into it, so a percentile is always
/// one that was observed, never too low, and exact where durations are few.
#[derive(Clone, Debug, Default)]
pub struct Latency(Vec<(f32, u32)>);

#[derive(Serialize)]
struct Percentiles {
    count: u64,
    p50: f32,
    p90: f32,
    p95: f32,
    p99: f32,
    max: f32,
}

impl Latency {
    #[inline]
    pub fn add(&mut self, ms: f64) {
        self.put((ms as f32).clamp(0.0, f32::MAX).abs(), 1);
    }

    pub fn merge(&mut self, other: &Latency) {
        other.0.iter().for_each(|(ms, count)| self.put(*ms, *count));
    }

    #[inline]
    fn put(&mut self, ms: f32, count: u32) {
        let bucket =
            |ms: f32| ms.to_bits().clamp(SHORTEST_MS.to_bits(), LONGEST_MS.to_bits()) >> DROPPED_BITS;
        match self.0.binary_search_by_key(&bucket(ms), |(longest, _)| bucket(*longest)) {
            Ok(place) => self.0[place] = (self.0[place].0.max(ms), self.0[place].1.saturating_add(count)),
            Err(place) => self.0.insert(place, (ms, count)),
        }
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let max = self.0.last()?.0;
        let count: u64 = self.0.iter().map(|(_, count)| u64::from(*count)).sum();
        let nearest_rank = |percent: u64| {
            let (rank, mut seen) = ((count * percent).div_ceil(100), 0);
            let reached = self.0.iter().find(|(_, count)| {
                seen += u64::from(*count);
                seen >= rank
            });
            reached.map_or(max, |(ms, _)| *ms)
        };
        let [p50, p90, p95, p99] = [50, 90, 95, 99].map(nearest_rank);
        Some(Percentiles { count, p50, p90, p95, p99, max })
    }
}

impl Serialize for Latency {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.percentiles().serialize(out)
    }
}
