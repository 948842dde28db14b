//! Usage in disjoint buckets, so that every token is priced once.

use std::ops::{Index, IndexMut};

use serde::Deserialize;

use super::parse::Reported;

/// Something with a price of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Input,
    InputAudio,
    InputImage,
    CacheRead,
    CacheReadAudio,
    CacheWrite,
    #[serde(rename = "cache_write_1h")]
    CacheWrite1h,
    Output,
    Reasoning,
    OutputAudio,
    OutputImage,
    WebSearch,
    /// This and the units below it are not in [`Counts`].
    Request,
    Image,
    Second,
    Character,
    Page,
}

impl Unit {
    pub const COUNT: usize = Unit::Page as usize + 1;
    pub const INPUTS: [Unit; 7] = {
        use Unit::*;
        [Input, InputAudio, InputImage, CacheRead, CacheReadAudio, CacheWrite, CacheWrite1h]
    };
    pub const OUTPUTS: [Unit; 4] = [Unit::Output, Unit::Reasoning, Unit::OutputAudio, Unit::OutputImage];

    /// Whose price applies when this unit has none.
    pub fn parent(self) -> Option<Unit> {
        use Unit::*;
        match self {
            InputAudio | InputImage | CacheRead | CacheWrite => Some(Input),
            CacheReadAudio => Some(CacheRead),
            CacheWrite1h => Some(CacheWrite),
            Reasoning | OutputAudio | OutputImage => Some(Output),
            Input | Output | WebSearch | Request | Image | Second | Character | Page => None,
        }
    }

    pub fn is_token(self) -> bool {
        self < Unit::WebSearch
    }
}

/// How a call is served, where that changes its price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    #[default]
    Standard,
    Flex,
    Priority,
    Fast,
    Ultrafast,
    Batch,
}

impl Tier {
    /// Reads any provider's name for a tier, in any case: a value of `service_tier`, `speed`, `trafficType`,
    /// `serviceTier.type` or `performanceConfig.latency`, or of the headers `X-Vertex-AI-LLM-Shared-Request-Type`,
    /// `X-Amzn-Bedrock-Service-Tier` and `X-Amzn-Bedrock-PerformanceConfig-Latency`.
    ///
    /// A request can name two, as with `service_tier: "auto"` and `speed: "fast"`. Quote the dearer.
    pub fn named(name: &[u8]) -> Option<Tier> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_prefix(b"on_demand_").unwrap_or(&name) {
            b"standard" | b"default" | b"auto" | b"on_demand" => Tier::Standard,
            // Capacity that is paid for in advance, and a discount whose size is not published.
            b"scale" | b"reserved" | b"provisioned_throughput" | b"offpeak" => Tier::Standard,
            b"flex" => Tier::Flex,
            b"priority" => Tier::Priority,
            b"fast" | b"optimized" => Tier::Fast,
            b"ultrafast" => Tier::Ultrafast,
            b"batch" => Tier::Batch,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        ["standard", "flex", "priority", "fast", "ultrafast", "batch"][self as usize]
    }
}

/// What some image, audio, video and document models bill in place of tokens.
///
/// Fill in all that is known, beside any tokens: a model ignores the measures that it does not bill by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Media {
    /// Images or music clips made.
    pub images: u64,
    /// Of audio transcribed or video made, rounded up.
    pub seconds: u64,
    /// Of text spoken.
    pub characters: u64,
    /// Of documents read.
    pub pages: u64,
}

impl Media {
    pub(super) fn counts(&self) -> [(Unit, u64); 4] {
        use Unit::*;
        [(Image, self.images), (Second, self.seconds), (Character, self.characters), (Page, self.pages)]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.images | self.seconds | self.characters | self.pages == 0
    }
}

/// Counts as people give them: `input` and `output` are totals, and the others are parts of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub input: u64,
    /// Includes `cache_read_audio`.
    pub input_audio: u64,
    pub input_image: u64,
    /// Includes `cache_read_audio`.
    pub cache_read: u64,
    pub cache_read_audio: u64,
    /// Includes `cache_write_1h`.
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub output: u64,
    pub reasoning: u64,
    pub output_audio: u64,
    pub output_image: u64,
    pub web_searches: u64,
}

impl Totals {
    /// The largest count. Sums of such counts cannot overflow.
    pub const LIMIT: u64 = 1 << 48;

    /// `None` if the parts are more than their total.
    #[inline]
    pub fn split(&self) -> Option<Counts> {
        let fresh = self.input.checked_sub(self.cache_read)?.checked_sub(self.cache_write)?;
        let visible = self.output.checked_sub(self.reasoning)?;
        // Not every API says how much of the audio was cached, so where the counts conflict, the cache counts
        // win.
        let cached_audio = self.cache_read_audio.min(self.cache_read);
        let audio_in = self.input_audio.saturating_sub(cached_audio).min(fresh);
        let images_in = self.input_image.min(fresh - audio_in);
        let audio_out = self.output_audio.min(visible);
        let images_out = self.output_image.min(visible - audio_out);
        let mut counts = Counts::default();
        counts[Unit::Input] = fresh - audio_in - images_in;
        counts[Unit::InputImage] = images_in;
        counts[Unit::InputAudio] = audio_in;
        counts[Unit::CacheRead] = self.cache_read - cached_audio;
        counts[Unit::CacheReadAudio] = cached_audio;
        counts[Unit::CacheWrite] = self.cache_write.checked_sub(self.cache_write_1h)?;
        counts[Unit::CacheWrite1h] = self.cache_write_1h;
        counts[Unit::Output] = visible - audio_out - images_out;
        counts[Unit::Reasoning] = self.reasoning;
        counts[Unit::OutputAudio] = audio_out;
        counts[Unit::OutputImage] = images_out;
        counts[Unit::WebSearch] = self.web_searches;
        Some(counts)
    }
}

/// How many of each unit. No token is in two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; Unit::Request as usize]);

impl Index<Unit> for Counts {
    type Output = u64;

    fn index(&self, unit: Unit) -> &u64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Counts {
    fn index_mut(&mut self, unit: Unit) -> &mut u64 {
        &mut self.0[unit as usize]
    }
}

impl Counts {
    #[inline]
    pub(super) fn sum(&self, units: &[Unit]) -> u64 {
        units.iter().fold(0, |sum, &unit| sum.saturating_add(self[unit]))
    }
}

/// Work on the provider's side that a call's own counts leave out, such as compacting its context.
#[derive(Clone, Debug)]
pub struct Extra {
    /// Set if another model did it.
    pub model: Option<String>,
    pub counts: Counts,
    /// False for an attempt that was refused before any output.
    pub billed: bool,
}

/// What one call used. `Usage::default()` is enough for a model with only a price for each call.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub counts: Counts,
    pub tier: Tier,
    /// The call was kept in one region, which some models charge more for. [`Usage::parse`] sets it for
    /// Claude's `inference_geo`. No reply tells of a regional endpoint, so add [`super::is_regional`].
    pub regional: bool,
    /// [`Usage::parse`] reads the seconds and pages that replies report. Add the rest from the request.
    pub media: Media,
    /// The provider's own figure, which wins over any price.
    pub reported_cost_usd: Option<f64>,
    pub(super) extras: Vec<Extra>,
    /// What was read, for a stream's next event to update.
    pub(super) reported: Option<Box<Reported>>,
}

impl Usage {
    #[inline]
    pub fn new(counts: Counts, tier: Tier) -> Usage {
        Usage { counts, tier, ..Usage::default() }
    }

    /// Adds one result of a batch, which is priced as a call of its own to `model`, at `self.tier`.
    pub fn add(&mut self, model: Option<&str>, result: Usage) {
        self.regional |= result.regional;
        let own = Extra { model: None, counts: result.counts, billed: true };
        for extra in [own].into_iter().chain(result.extras) {
            self.extras.push(Extra { model: extra.model.or_else(|| model.map(Into::into)), ..extra });
        }
    }

    /// Counts the attempts that Claude refused before any output and then passed to a fallback model. They
    /// are free, unless the `fallback` block's category is `bio`, `frontier_llm` or `reasoning_extraction`.
    pub fn bill_refused_attempts(&mut self) {
        self.extras.iter_mut().for_each(|extra| extra.billed = true);
    }

    /// For OpenAI's image endpoints, which do not always split their output: without a split, all is image.
    pub fn assume_image_output(&mut self) {
        if self.counts[Unit::OutputImage] == 0 {
            self.counts[Unit::OutputImage] = std::mem::take(&mut self.counts[Unit::Output]);
        }
    }

    pub(super) fn billed_extras(&self) -> impl Iterator<Item = &Extra> {
        self.extras.iter().filter(|extra| extra.billed)
    }

    pub fn tokens(&self) -> u64 {
        self.sum(&Unit::INPUTS).saturating_add(self.sum(&Unit::OUTPUTS))
    }

    pub fn totals(&self) -> Totals {
        use Unit::*;
        Totals {
            input: self.sum(&Unit::INPUTS),
            input_audio: self.sum(&[InputAudio, CacheReadAudio]),
            input_image: self.sum(&[InputImage]),
            cache_read: self.sum(&[CacheRead, CacheReadAudio]),
            cache_read_audio: self.sum(&[CacheReadAudio]),
            cache_write: self.sum(&[CacheWrite, CacheWrite1h]),
            cache_write_1h: self.sum(&[CacheWrite1h]),
            output: self.sum(&Unit::OUTPUTS),
            reasoning: self.sum(&[Reasoning]),
            output_audio: self.sum(&[OutputAudio]),
            output_image: self.sum(&[OutputImage]),
            web_searches: self.sum(&[WebSearch]),
        }
    }

    /// The counts that a trace records, under names that [`Usage::parse`] reads back.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let totals = self.totals();
        let parts = [
            ("cache_read_tokens", totals.cache_read),
            ("cache_write_tokens", totals.cache_write),
            ("cache_write_1h_tokens", totals.cache_write_1h),
            ("reasoning_tokens", totals.reasoning),
            ("input_audio_tokens", totals.input_audio),
            ("input_image_tokens", totals.input_image),
            ("cache_audio_read_tokens", totals.cache_read_audio),
            ("output_audio_tokens", totals.output_audio),
            ("output_image_tokens", totals.output_image),
            ("web_searches", totals.web_searches),
            ("images", self.media.images),
            ("seconds", self.media.seconds),
            ("characters", self.media.characters),
            ("pages", self.media.pages),
        ];
        let wholes = [("input_tokens", totals.input), ("output_tokens", totals.output)];
        wholes.into_iter().chain(parts.into_iter().filter(|&(_, count)| count > 0))
    }

    fn sum(&self, units: &[Unit]) -> u64 {
        let own = self.counts.sum(units);
        self.billed_extras().fold(own, |sum, extra| sum.saturating_add(extra.counts.sum(units)))
    }
}
