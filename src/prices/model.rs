//! One model's prices, and the arithmetic on them.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::Deserialize;

use super::usage::{Counts, Media, Tier, Unit, Usage};

const DAY_S: i64 = 86_400;
/// How long after its quote a call may still be running, and so be billed at that hour's prices.
const LONGEST_CALL_S: i64 = 3_600;
/// Dollars per thousand searches for a model that lists no price for them: what most others list.
const USUAL_SEARCH_PRICE: f64 = 10.0;
/// What Claude costs in one region, as a multiple of its list price.
const CLAUDE_REGIONAL: f64 = 1.1;

/// Pairs of input size and price, in rising order. A call whose input is above a size pays that price for
/// every token. Tokens and characters are priced by the million, and all else by the thousand.
type Steps = Vec<(u64, f64)>;

#[derive(Debug, Deserialize)]
#[serde(from = "BTreeMap<Unit, Steps>")]
struct Rates([Steps; Unit::COUNT]);

impl From<BTreeMap<Unit, Steps>> for Rates {
    fn from(given: BTreeMap<Unit, Steps>) -> Rates {
        let mut rates = Rates(Default::default());
        for (unit, steps) in given {
            rates.0[unit as usize] = steps;
        }
        rates
    }
}

/// In seconds, UTC.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum When {
    Since(i64),
    Daily(i64, i64),
}

#[derive(Debug, Deserialize)]
struct PriceSheet {
    rates: Rates,
    when: Option<When>,
    #[serde(default)]
    tier: Tier,
}

impl PriceSheet {
    /// Reads the clock only if it matters, and then keeps the reading in `at`.
    #[inline]
    fn applies(&self, at: &mut Option<i64>) -> bool {
        match self.when {
            None => true,
            Some(When::Since(start)) => *at.get_or_insert_with(now) >= start,
            Some(When::Daily(start, end)) => {
                (*at.get_or_insert_with(now) - start).rem_euclid(DAY_S) < (end - start).rem_euclid(DAY_S)
            }
        }
    }
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64)
}

#[derive(Debug, Deserialize)]
pub struct Model {
    #[serde(skip)]
    pub id: String,
    #[serde(skip)]
    pub provider: Option<String>,
    /// The user's own price, not the snapshot's.
    #[serde(skip)]
    pub registered: bool,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    /// The last one that applies holds the standard prices.
    periods: Vec<PriceSheet>,
    /// That period, if no later one is to come. It spares most calls a look at the clock.
    #[serde(skip)]
    final_period: Option<usize>,
    /// For each unit, the first one of the call's tier that applies replaces the standard price.
    #[serde(default)]
    variants: Vec<PriceSheet>,
    /// For tiers without a variant, the multiple of the standard price that tokens cost.
    #[serde(default)]
    tiers: BTreeMap<Tier, f64>,
    /// The same for a call that is kept in one region.
    regional: Option<f64>,
}

/// What is known of a call before it is sent. Give the most that each count can come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub input_tokens: u64,
    /// See [`Tier::named`].
    pub tier: Tier,
    /// Claude's `inference_geo` is not `global`, or the URL [`super::is_regional`].
    pub regional: bool,
    pub web_searches: u64,
    /// The input may be written to a cache.
    pub cache_write: bool,
    /// The input holds audio.
    pub audio: bool,
    pub media: Media,
}

/// A call costs at most `fixed_usd`, and `usd_per_output_token` for each token that it writes. Images and
/// speech that are billed by the token count as output, so the caller has to bound their tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quote {
    pub fixed_usd: f64,
    pub usd_per_output_token: f64,
}

/// The prices of one tier at one time.
struct Tariff<'a> {
    standard: &'a Rates,
    variants: &'a [PriceSheet],
    tier: Tier,
    at: Option<i64>,
    /// What the prices of tokens are multiplied by, for the tier and for the region.
    for_tier: f64,
    for_region: f64,
}

impl<'a> Tariff<'a> {
    /// Empty if neither `unit` nor a parent has a price, as with an embedding model's output.
    #[inline]
    fn steps(&mut self, mut unit: Unit) -> &'a [(u64, f64)] {
        loop {
            let listed =
                |sheet: &&PriceSheet| sheet.tier == self.tier && !sheet.rates.0[unit as usize].is_empty();
            let variant = self.variants.iter().filter(listed).find(|sheet| sheet.applies(&mut self.at));
            let steps = &variant.map_or(self.standard, |sheet| &sheet.rates).0[unit as usize];
            match unit.parent() {
                Some(parent) if steps.is_empty() => unit = parent,
                None if steps.is_empty() && unit == Unit::WebSearch => return &[(0, USUAL_SEARCH_PRICE)],
                _ => return steps,
            }
        }
    }

    /// Millionths of a dollar for one of `unit`, at a listed `price`.
    #[inline]
    fn each(&self, unit: Unit, price: f64) -> f64 {
        match unit {
            // Not every provider's discount covers cached tokens.
            Unit::CacheRead | Unit::CacheReadAudio => price * self.for_tier.max(1.0) * self.for_region,
            Unit::Character => price,
            _ if unit.is_token() => price * self.for_tier * self.for_region,
            _ => price * 1e3,
        }
    }

    /// Millionths of a dollar for `count` of `unit`, in a call with that much input.
    #[inline]
    fn charge(&mut self, unit: Unit, count: u64, input_tokens: u64) -> f64 {
        let step = self.steps(unit).iter().rfind(|(above, _)| input_tokens.max(1) > *above);
        step.map_or(0.0, |&(_, price)| count as f64 * self.each(unit, price))
    }

    /// Millionths of a dollar for one of `unit`, at the most that calls of up to `input_tokens` can pay.
    #[inline]
    fn highest_price(&mut self, unit: Unit, input_tokens: u64) -> f64 {
        let reached = self.steps(unit).iter().filter(|(above, _)| input_tokens.max(1) > *above);
        self.each(unit, reached.fold(0.0, |most, &(_, price)| price.max(most)))
    }

    /// Whether a call is known in a measure that the model bills by. If not, it would come out as free.
    #[inline]
    fn covers(&self, has_tokens: impl FnOnce() -> bool, media: &Media) -> bool {
        let lists = |unit: Unit| !self.standard.0[unit as usize].is_empty();
        let mut billed = media.counts().into_iter().filter(|&(unit, _)| lists(unit));
        if lists(Unit::Input) {
            media.is_empty() || has_tokens() || billed.any(|(_, count)| count > 0)
        } else {
            billed.all(|(_, count)| count > 0)
        }
    }
}

impl Model {
    pub(super) fn from_json(id: &str, provider: Option<&str>, record: &str) -> Result<Model, String> {
        let model: Model = serde_json::from_str(record).map_err(|problem| problem.to_string())?;
        if model.periods.is_empty() {
            return Err("it has no prices".into());
        }
        let last = model.periods.len() - 1;
        let final_period = match model.periods[last].when {
            None => Some(last),
            Some(When::Since(start)) if start <= now() => Some(last),
            Some(_) => None,
        };
        Ok(Model { id: id.into(), provider: provider.map(Into::into), final_period, ..model })
    }

    /// Takes what a user's own price leaves out from the model's other record, if it has one.
    pub(super) fn inherit(&mut self, known: Option<&Model>) {
        self.regional = known.map_or(self.is_claude().then_some(CLAUDE_REGIONAL), |known| known.regional);
        self.context_window = self.context_window.or(known.and_then(|known| known.context_window));
        self.max_output_tokens = self.max_output_tokens.or(known.and_then(|known| known.max_output_tokens));
    }

    /// Dollars for a call made `at` that Unix time, or now. `None` if the model bills by a measure that
    /// `usage` lacks, such as seconds.
    ///
    /// `self` is the model that wrote the reply. Claude's other iterations are priced by their own models,
    /// which are looked up with [`super::find`], so hold no lock.
    #[inline]
    pub fn cost(&self, usage: &Usage, at: Option<i64>) -> Option<f64> {
        if usage.reported_cost_usd.is_some() {
            return usage.reported_cost_usd;
        }
        let mut tariff = self.tariff(usage.tier, usage.regional, at);
        if !tariff.covers(|| usage.tokens() > 0, &usage.media) {
            return None;
        }
        let mut micros = micro_dollars(&mut tariff, &usage.counts);
        if !usage.media.is_empty() {
            micros +=
                usage.media.counts().map(|(unit, count)| tariff.charge(unit, count, 0)).iter().sum::<f64>();
        }
        for extra in usage.billed_extras() {
            let other =
                extra.model.as_ref().and_then(|name| super::find(name, self.provider.as_deref(), Some("")));
            let mut tariff = other.as_deref().unwrap_or(self).tariff(usage.tier, usage.regional, at);
            micros += micro_dollars(&mut tariff, &extra.counts);
        }
        Some(dollars(micros))
    }

    /// The most that `request` can cost. `None` if the model bills by a measure that `request` lacks.
    pub fn quote(&self, request: &Request, at: Option<i64>) -> Option<Quote> {
        let start = at.unwrap_or_else(now);
        let possible = |unit: &Unit| match unit {
            Unit::CacheWrite | Unit::CacheWrite1h => request.cache_write,
            Unit::InputAudio | Unit::CacheReadAudio => request.audio,
            _ => true,
        };
        // A provider may serve any tier as standard, except a batch.
        let tiers = match request.tier {
            Tier::Standard | Tier::Batch => &[request.tier][..],
            _ => &[request.tier, Tier::Standard],
        };
        let mut worst = Quote::default();
        for at in [start, start + LONGEST_CALL_S] {
            for &tier in tiers {
                let mut tariff = self.tariff(tier, request.regional, Some(at));
                if !tariff.covers(|| request.input_tokens > 0, &request.media) {
                    return None;
                }
                let mut highest_price = |units: &[Unit]| {
                    let units = units.iter().copied().filter(possible);
                    units.map(|unit| tariff.highest_price(unit, request.input_tokens)).fold(0.0, f64::max)
                };
                let fees = [(Unit::WebSearch, request.web_searches), (Unit::Request, 1)];
                let fees = fees.into_iter().chain(request.media.counts()).filter(|&(_, count)| count > 0);
                let fees: f64 = fees.map(|(unit, count)| count as f64 * highest_price(&[unit])).sum();
                let fixed_usd = (request.input_tokens as f64 * highest_price(&Unit::INPUTS) + fees) / 1e6;
                worst.fixed_usd = worst.fixed_usd.max(fixed_usd);
                worst.usd_per_output_token =
                    worst.usd_per_output_token.max(highest_price(&Unit::OUTPUTS) / 1e6);
            }
        }
        Some(worst)
    }

    #[inline]
    fn tariff(&self, tier: Tier, regional: bool, mut at: Option<i64>) -> Tariff<'_> {
        let period = match self.final_period {
            Some(final_period) if at.is_none() => &self.periods[final_period],
            _ => self.periods.iter().rfind(|sheet| sheet.applies(&mut at)).unwrap_or(&self.periods[0]),
        };
        let (variants, for_tier) =
            if tier == Tier::Standard { (&[][..], 1.0) } else { (&self.variants[..], self.multiple(tier)) };
        let for_region = self.regional.filter(|_| regional).unwrap_or(1.0);
        Tariff { standard: &period.rates, variants, tier, at, for_tier, for_region }
    }

    /// A dearer tier without a listed price costs what it does for most models. No discount is assumed.
    fn multiple(&self, tier: Tier) -> f64 {
        if self.variants.iter().any(|sheet| sheet.tier == tier) {
            return 1.0;
        }
        self.tiers.get(&tier).copied().unwrap_or_else(|| match (tier, self.provider.as_deref()) {
            (Tier::Priority, Some("aws")) => 1.75,
            (Tier::Priority, Some("google" | "vertex")) => 1.8,
            // Anthropic's priority tier is capacity that is paid for in advance.
            (Tier::Priority, _) if self.is_claude() => 1.0,
            (Tier::Priority | Tier::Fast, _) => 2.0,
            (Tier::Ultrafast, _) => 6.0,
            (Tier::Standard | Tier::Flex | Tier::Batch, _) => 1.0,
        })
    }

    fn is_claude(&self) -> bool {
        self.id.contains("claude")
    }
}

/// For one call with these counts.
#[inline]
fn micro_dollars(tariff: &mut Tariff<'_>, counts: &Counts) -> f64 {
    let input_tokens = counts.sum(&Unit::INPUTS);
    let units = Unit::INPUTS.into_iter().chain(Unit::OUTPUTS).chain([Unit::WebSearch]);
    let used = units.map(|unit| (unit, counts[unit])).filter(|&(_, count)| count > 0);
    used.chain([(Unit::Request, 1)]).map(|(unit, count)| tariff.charge(unit, count, input_tokens)).sum()
}

/// To twelve decimals, so that 0.0135 comes out as 0.0135 and not as its neighbour.
#[inline]
fn dollars(micros: f64) -> f64 {
    // `round` is a library call on baseline x86-64. From 2^52 up, floats are whole already.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let picos = micros * 1e6;
    (if picos < WHOLE { (picos + WHOLE) - WHOLE } else { picos }) / 1e12
}
