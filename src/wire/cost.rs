//! The properties of a request that decide its cost, and the worst case that follows from them.

use std::sync::Arc;

use crate::prices::{self, Media, Model, Tier, Usage};
use crate::prompt::PromptSize;

/// For a file or a stored prompt whose size nothing reveals.
pub const UNSEEN_TOKENS: u64 = 20_000;
/// The instructions that a provider adds to explain tools, and again for each tool that it defines itself.
pub const TOOL_PREAMBLE_TOKENS: u64 = 700;
/// Uses of a tool that runs on the provider's side, unless the request limits them.
pub const SERVER_TOOL_USES: u64 = 3;
/// What one such use reads.
pub const SERVER_TOOL_TOKENS: u64 = 10_000;
/// A reply that had to be shorter than this is refused instead.
const LEAST_OUTPUT_TOKENS: u64 = 256;
/// The most output of a model whose price does not say.
const ASSUMED_OUTPUT_TOKENS: u64 = 32_768;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorstCase {
    pub input_tokens: u64,
    /// The input and the fees, at the dearest prices that may apply.
    pub fixed_usd: f64,
    pub usd_per_output_token: f64,
    /// The cap that the request has, or else the model's greatest output.
    pub output_tokens: u64,
    /// How often that much may be written, by several choices, rounds of server tools or fallbacks.
    pub outputs: u64,
    /// A cap may not be lowered below this. It is never above `output_tokens`.
    pub least_output_tokens: u64,
    /// For a request without a cap, the largest one that surely fits the model, if that is known.
    pub largest_added_cap: Option<u64>,
    /// The model or endpoint that has no known price. The dollars above leave it out.
    pub unpriced: Option<String>,
}

/// A model that may serve a request in place of the one that it names.
#[derive(Clone, Debug)]
pub struct Fallback {
    pub model: String,
    pub cap: Option<u64>,
    pub tier: Tier,
}

#[derive(Clone, Debug, Default)]
pub struct CostFactors {
    /// Where to look for prices first, and the URL that may overrule it.
    pub seller: Option<String>,
    pub url: String,
    /// Azure's deployment. Its name is the user's choice, so it need not be a model's.
    pub deployment: Option<String>,
    pub fallbacks: Vec<Fallback>,
    /// How many further attempts may be billed as well as the first.
    pub retries: u64,
    pub prompt: PromptSize,
    /// Input that the body does not show.
    pub unseen_tokens: u64,
    /// Uses of the provider's own tools. After each, the model reads everything again.
    pub tool_uses: u64,
    pub searches: u64,
    pub cap: Option<u64>,
    /// How often one attempt may write up to the cap. Zero counts as one.
    pub outputs: u64,
    /// The cap must exceed this.
    pub thinking_tokens: u64,
    pub tier: Tier,
    pub writes_cache: bool,
    pub audio: bool,
    pub regional: bool,
    pub media: Media,
    /// The model that a server tool makes images with, and the most tokens of one.
    pub image_tool: Option<(String, u64)>,
    /// The model runs on the user's own server.
    pub is_local: bool,
    /// Overrides all other fields, for a request that is a batch of calls or no call at all.
    pub known: Option<WorstCase>,
}

impl CostFactors {
    fn find(&self, model: &str) -> Option<Arc<Model>> {
        if self.is_local {
            prices::find_local(model)
        } else {
            prices::find(model, self.seller.as_deref(), Some(&self.url))
        }
    }

    /// Keeps the dearer of two tiers that a request names.
    pub fn allow_tier(&mut self, tier: Option<Tier>) {
        self.tier = self.tier.max(tier.filter(|&tier| tier != Tier::Batch).unwrap_or_default());
    }

    pub fn worst_case(&self, model: &str, stored_tokens: u64) -> WorstCase {
        if let Some(known) = &self.known {
            return known.clone();
        }
        let shown =
            self.prompt.tokens() + self.prompt.image_tokens(model) + self.prompt.files * UNSEEN_TOKENS;
        let prompt = (shown + self.unseen_tokens).saturating_add(stored_tokens);
        let reread = self.tool_uses.saturating_mul(prompt.saturating_add(SERVER_TOOL_TOKENS));
        let (input_tokens, attempts) = (prompt.saturating_add(reread), 1 + self.retries);
        let mut worst = WorstCase {
            input_tokens: input_tokens.saturating_mul(attempts),
            outputs: self.outputs.max(1).saturating_mul(attempts),
            ..WorstCase::default()
        };
        let mut allow_for = |name: &str, price: Option<Arc<Model>>, cap: Option<u64>, tier| {
            let request = prices::Request {
                input_tokens,
                tier,
                regional: self.regional,
                web_searches: self.searches,
                cache_write: self.writes_cache,
                audio: self.audio,
                media: self.media,
            };
            let Some((quote, price)) = price.and_then(|price| Some((price.quote(&request, None)?, price)))
            else {
                worst.unpriced.get_or_insert_with(|| name.into());
                worst.output_tokens = worst.output_tokens.max(cap.unwrap_or(ASSUMED_OUTPUT_TOKENS));
                return;
            };
            worst.fixed_usd = worst.fixed_usd.max(quote.fixed_usd * attempts as f64);
            worst.usd_per_output_token = worst.usd_per_output_token.max(quote.usd_per_output_token);
            let window = price.context_window;
            let most =
                price.max_output_tokens.unwrap_or(ASSUMED_OUTPUT_TOKENS).min(window.unwrap_or(u64::MAX));
            worst.output_tokens = worst.output_tokens.max(cap.unwrap_or(most));
            if cap.is_none() {
                // The estimate is generous, so a prompt that seems to fill the window may leave room.
                let room = window.map(|window| window.saturating_sub(prompt).max(LEAST_OUTPUT_TOKENS));
                let limits = [room, price.max_output_tokens, worst.largest_added_cap];
                worst.largest_added_cap = limits.into_iter().flatten().min();
            }
        };
        let (named, deployed) = (self.find(model), self.deployment.as_ref().and_then(|name| self.find(name)));
        if named.is_some() || deployed.is_none() {
            allow_for(model, named, self.cap, self.tier);
        }
        if deployed.is_some() {
            allow_for(model, deployed, self.cap, self.tier);
        }
        for Fallback { model, cap, tier } in &self.fallbacks {
            allow_for(model, self.find(model), cap.or(self.cap), *tier);
        }
        if let Some((model, tokens)) = &self.image_tool {
            match self.find(model).and_then(|price| price.quote(&prices::Request::default(), None)) {
                Some(quote) => {
                    worst.fixed_usd += self.tool_uses as f64 * *tokens as f64 * quote.usd_per_output_token
                }
                None => drop(worst.unpriced.get_or_insert_with(|| model.clone())),
            }
        }
        worst.least_output_tokens = worst.output_tokens.min(LEAST_OUTPUT_TOKENS + self.thinking_tokens);
        worst
    }

    pub fn cost(&self, asked: &str, served: Option<&str>, usage: &Usage) -> Option<f64> {
        if usage.reported_cost_usd.is_some() {
            return usage.reported_cost_usd;
        }
        self.billed_as(asked, served).1?.cost(usage, None)
    }

    /// The name of the model whose price applies, and that price.
    pub fn billed_as<'a>(&'a self, asked: &'a str, served: Option<&'a str>) -> (&'a str, Option<Arc<Model>>) {
        let deployed = self.deployment.as_deref().and_then(|name| Some((name, self.find(name)?)));
        let (asked, price) =
            deployed.map_or_else(|| (asked, self.find(asked)), |(name, price)| (name, Some(price)));
        // The request's name keeps its price if the reply only adds a date or drops a prefix, such as a region.
        // A router, a fallback or a deployment names another model altogether, whose list price applies unless
        // the user has given one for the name that was asked for.
        let is_same = |served: &str| {
            asked.ends_with(served)
                || asked
                    .split_once(served)
                    .is_some_and(|(_, rest)| rest.starts_with("-v") || rest.starts_with("-20"))
                || served.strip_prefix(asked).is_some_and(|rest| rest.starts_with("-20"))
        };
        let other =
            served.filter(|served| price.is_none() || !is_same(served)).and_then(|name| self.find(name));
        let other =
            other.filter(|other| other.registered || !price.as_ref().is_some_and(|own| own.registered));
        served.zip(other).map_or((asked, price), |(name, price)| (name, Some(price)))
    }
}
