//! Tokens, calls and dollars, counted together.

use serde::{Deserialize, Serialize};

use crate::base::money::Money;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Cost,
    Tokens,
    Calls,
}

impl Dimension {
    pub const ALL: [Dimension; 3] = [Dimension::Cost, Dimension::Tokens, Dimension::Calls];

    /// The name of the limit's argument, which is also the code of its stop.
    pub fn setting(self) -> &'static str {
        match self {
            Dimension::Cost => "max_cost_usd",
            Dimension::Tokens => "max_tokens",
            Dimension::Calls => "max_calls",
        }
    }

    /// A quantity in the unit that users give it in.
    pub fn number(self, quantity: u64) -> f64 {
        if self == Dimension::Cost { Money(quantity).usd() } else { quantity as f64 }
    }

    pub fn words(self, quantity: u64) -> String {
        let plural = if quantity == 1 { "" } else { "s" };
        match self {
            Dimension::Cost => Money(quantity).to_string(),
            Dimension::Tokens => format!("{quantity} token{plural}"),
            Dimension::Calls => format!("{quantity} call{plural}"),
        }
    }
}

/// All arithmetic saturates. The field names are part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub calls: u64,
    pub cost: Money,
}

impl Amount {
    pub const ZERO: Amount = Amount { tokens: 0, calls: 0, cost: Money(0) };
    /// As a limit, this means no limit.
    pub const UNLIMITED: Amount = Amount { tokens: u64::MAX, calls: u64::MAX, cost: Money(u64::MAX) };

    #[inline]
    pub fn get(self, dimension: Dimension) -> u64 {
        match dimension {
            Dimension::Cost => self.cost.0,
            Dimension::Tokens => self.tokens,
            Dimension::Calls => self.calls,
        }
    }

    #[inline]
    #[must_use]
    pub fn zip(self, other: Amount, combine: impl Fn(u64, u64) -> u64) -> Amount {
        Amount {
            tokens: combine(self.tokens, other.tokens),
            calls: combine(self.calls, other.calls),
            cost: Money(combine(self.cost.0, other.cost.0)),
        }
    }

    #[inline]
    #[must_use]
    pub fn plus(self, other: Amount) -> Amount {
        self.zip(other, u64::saturating_add)
    }

    #[inline]
    #[must_use]
    pub fn minus(self, other: Amount) -> Amount {
        self.zip(other, u64::saturating_sub)
    }

    /// The first dimension in which this is above `limits`.
    #[inline]
    pub fn above(self, limits: Amount) -> Option<Dimension> {
        Dimension::ALL.into_iter().find(|&dimension| self.get(dimension) > limits.get(dimension))
    }

    /// The threshold for `share` of these limits: a total is above it once it has reached that share.
    #[must_use]
    pub fn mark(self, share: Option<f64>) -> Amount {
        let Some(share) = share else { return Amount::UNLIMITED };
        self.zip(self, |limit, _| match limit {
            u64::MAX => limit,
            // The slack keeps 0.07 of 100 at 7, although in floats that product is just above it.
            _ => ((limit as f64 * share * (1.0 - 1e-14)).ceil() as u64).saturating_sub(1),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub used: Amount,
    /// The worst cases of calls in flight.
    pub held: Amount,
}

impl Totals {
    /// Replaces a hold by what was spent.
    #[inline]
    pub(super) fn settle(&mut self, held: Amount, actual: Amount) {
        *self = Totals { used: self.used.plus(actual), held: self.held.minus(held) };
    }
}
