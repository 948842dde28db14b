//! Dollars as integers, so that sums are exact.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Billionths of a US dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Money(pub u64);

impl Money {
    pub const ZERO: Money = Money(0);
    pub const NANOS_PER_USD: u64 = 1_000_000_000;

    /// Rounds to the nearest unit, but never down to free. `None` if negative, infinite or NaN.
    #[inline]
    pub fn from_usd(usd: f64) -> Option<Money> {
        let nanos = usd * Self::NANOS_PER_USD as f64 + 0.5;
        if (1.0..1e18).contains(&nanos) {
            // CPUs convert to a signed number in one instruction, and to an unsigned one in a dozen.
            return Some(Money(nanos as i64 as u64));
        }
        let nanos = nanos as u64;
        (usd >= 0.0 && usd.is_finite()).then_some(Money(nanos.max(u64::from(usd > 0.0))))
    }

    #[inline]
    pub fn usd(self) -> f64 {
        self.0 as f64 / Self::NANOS_PER_USD as f64
    }

    #[inline]
    #[must_use]
    pub fn plus(self, other: Money) -> Money {
        Money(self.0.saturating_add(other.0))
    }
}

/// Whole cents where that is exact, and otherwise as many decimals as it takes.
impl fmt::Display for Money {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % Self::NANOS_PER_USD);
        write!(out, "${}.{:0<2}", self.0 / Self::NANOS_PER_USD, fraction.trim_end_matches('0'))
    }
}
