//! Times as recordings write them.

use speedate::MicrosecondsPrecisionOverflowBehavior::Truncate;
use speedate::{DateTime, TimeConfigBuilder};

use crate::json::Node;

/// Seconds that are fewer than this, some thirty years, count from a run's start and are no date.
pub const EARLIEST_DATE: f64 = 1e9;

/// The seconds since 1970 of an ISO 8601 time, which is UTC unless it says otherwise, or of a count of
/// seconds, milliseconds, microseconds or nanoseconds, which may be written as a string.
pub fn timestamp(value: Node<'_>) -> Option<f64> {
    let text = value.plain_text();
    if let Ok(count) = text.parse::<f64>() {
        let is_date = |seconds: &f64| (EARLIEST_DATE..100.0 * EARLIEST_DATE).contains(seconds);
        return [1.0, 1e3, 1e6, 1e9].map(|unit| count / unit).into_iter().find(is_date);
    }
    let truncating = TimeConfigBuilder::new().microseconds_precision_overflow_behavior(Truncate).build();
    let time = DateTime::parse_bytes_rfc3339_with_config(text.as_bytes(), &truncating).ok()?;
    let seconds = time.timestamp_tz() as f64 + f64::from(time.time.microsecond) / 1e6;
    (seconds >= EARLIEST_DATE).then_some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Outline;

    #[test]
    fn one_moment_has_many_spellings() {
        let read = |json| timestamp(Outline::parse(json).unwrap().root());
        for json in [
            r#""2026-01-01T00:00:00.5Z""#,
            r#""2026-01-01 00:00:00.500000000""#,
            r#""2026-01-01T02:00:00.500+02:00""#,
            "1767225600.5",
            "1767225600500",
            r#""1767225600500000000""#,
        ] {
            assert!(read(json).is_some_and(|seconds| (seconds - 1_767_225_600.5).abs() < 1e-5), "{json}");
        }
        assert_eq!(["0", "null", "NaN", r#""today""#, r#""0001-01-01T00:00:00Z""#].map(read), [None; 5]);
    }
}
