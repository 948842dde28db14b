//! Calls that name a model and have no conversation: images, sound, video, ranking and reading documents.

use super::gemini::allow_for_vertex;
use super::{Api, HttpRequest};
use crate::json::Node;
use crate::prices::Usage;
use crate::wire::cost::{CostFactors, UNSEEN_TOKENS};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Headers, Request};
use crate::wire::target::Target;
use crate::wire::{MOST_TOKENS, as_text, count, multipart};

/// Speech takes about one and a half tokens for each character.
const SPOKEN_TOKENS_PER_CHARACTER: u64 = 3;
const INPUT_TOKENS_PER_SECOND: u64 = 32;
const TRANSCRIBED_TOKENS_PER_SECOND: u64 = 10;
/// 16 kbit/s. Few recordings are compressed further.
const LEAST_BYTES_PER_SECOND: u64 = 2_000;
/// The largest of the usual sizes.
const USUAL_PIXELS: u64 = 1536 * 1024;

/// Adds the measures of a request to its demand, and gives the most tokens of its output.
type Measure = fn(&Form<'_>, &mut CostFactors) -> u64;

/// The end of the path, the API's name, a field that a call must have, the default model, and the measure.
const ENDPOINTS: &[(&str, &str, &str, Option<&str>, Measure)] = &[
    ("/images/generations", "images", "prompt", Some("dall-e-2"), images),
    ("/images/edits", "images", "prompt", Some("dall-e-2"), images),
    ("/images/variations", "images", "image", Some("dall-e-2"), images),
    ("/audio/speech", "speech", "input", None, speech),
    ("/audio/transcriptions", "transcriptions", "model", None, transcription),
    ("/audio/translations", "translations", "model", None, transcription),
    ("/v1/videos", "videos", "prompt", Some("sora-2"), |form, factors| {
        video(form.count("seconds"), 4, factors)
    }),
    ("/videos/edits", "videos", "prompt", Some("videos"), |_, _| 0),
    ("/videos/extensions", "videos", "prompt", Some("videos"), |_, _| 0),
    ("/rerank", "rerank", "query", None, |form, factors| {
        // The query is read again with each document.
        let documents = form.0.body.get("documents").items().count() as u64;
        factors.unseen_tokens += documents * form.text("query").len() as u64;
        0
    }),
    ("/ocr", "ocr", "document", None, |form, factors| {
        factors.media.pages = form.0.body.get("pages").items().count() as u64;
        0
    }),
    ("/decisions", "decisions", "questions", None, |_, factors| {
        if !factors.url.contains("google") {
            (factors.seller, factors.url) = (Some("openai-decisions".into()), String::new());
        }
        0
    }),
    (":predict", "predict", "instances", None, |form, factors| {
        factors.media.images = samples(form, 4);
        0
    }),
    (":predictLongRunning", "predict", "instances", None, |form, factors| {
        video(count(form.0.body.get("parameters").get("durationSeconds")), 8, factors);
        factors.media.seconds = factors.media.seconds.saturating_mul(samples(form, 1));
        0
    }),
];

pub struct Media;

/// The fields of a body that is JSON or a form.
struct Form<'a>(&'a HttpRequest<'a>);

impl Form<'_> {
    fn text(&self, key: &str) -> String {
        let field = multipart::fields(self.0.bytes, key).next();
        field.map_or_else(|| self.0.body.get(key).plain_text().into(), |field| as_text(field).into())
    }

    fn count(&self, key: &str) -> Option<u64> {
        self.text(key).parse().ok().filter(|count| (1..=MOST_TOKENS).contains(count))
    }
}

impl Api for Media {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.is_post && ENDPOINTS.iter().any(|(end, ..)| target.posts_to(end))
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let (target, form) = (sent.target, Form(sent));
        let &(end, api, needed, default, measure) =
            ENDPOINTS.iter().find(|(end, ..)| target.posts_to(end))?;
        let (named, deployment) = (form.text("model"), target.after("/deployments/"));
        // Many services have videos, and a prompt.
        let is_openais = || target.is_at("openai.com") || (sent.headers)("x-stainless-lang").is_some();
        let default = default.filter(|_| api != "videos" || is_openais());
        let (provider, model) = match end.starts_with(':') {
            true => ("gemini", target.is_googles().then(|| target.resource())?),
            false => ("openai", Some(&*named).filter(|name| !name.is_empty()).or(deployment).or(default)?),
        };
        if sent.body.get(needed).is_null()
            && multipart::fields(sent.bytes, needed).next().is_none()
            && deployment.is_none()
        {
            return None;
        }
        let mut request = Request::new(&Media, (provider, api), model, sent);
        allow_for_vertex(sent, &mut request.factors);
        let output_tokens = measure(&form, &mut request.factors);
        Some(request.into_media(output_tokens))
    }

    /// Where the request's own measures make up the whole price, the reply need not report anything.
    fn prepare(&self, request: &Request, _: Headers<'_>, draft: &mut ReplyBuilder) {
        let (worst, mut usage) = (request.worst_case(0), Usage::default());
        usage.media = request.factors.media;
        let cost = request.factors.cost(&request.model, None, &usage);
        let is_exact = !request.factors.audio && worst.usd_per_output_token == 0.0;
        if is_exact && cost.is_some_and(|cost| cost + 1e-9 >= worst.fixed_usd) {
            draft.settle(usage);
        }
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        if draft.failed && !draft.began {
            return draft.reply.usage_is_final = false;
        }
        draft.began = true;
        let usage = event.any(["usage", "usage_info", "usageMetadata"]);
        draft.reply.stopped |= !usage.is_null();
        draft.report(usage, Node::NULL);
        if let Some(usage) = draft.reply.usage.as_mut().filter(|usage| usage.media.images > 0) {
            usage.assume_image_output();
        }
    }
}

/// The most tokens of an image that is billed by the token.
pub fn image_tokens(quality: &str, size: &str) -> u64 {
    let usual = match quality {
        "low" => 1_000,
        "medium" => 3_000,
        "xhigh" | "max" => 32_000,
        _ => 8_000,
    };
    let side = |side: &str| side.parse::<u16>().map_or(0, u64::from);
    let pixels = size.split_once('x').map_or(0, |(width, height)| side(width) * side(height));
    usual * pixels.max(USUAL_PIXELS) / USUAL_PIXELS
}

fn images(form: &Form<'_>, factors: &mut CostFactors) -> u64 {
    factors.media.images = form.count("n").unwrap_or(1) * form.count("frame_count").unwrap_or(1);
    if form.0.body.is_null() {
        factors.prompt.add_text(form.text("prompt").as_bytes());
        factors.prompt.images += ["image", "mask"]
            .map(|key| multipart::fields(form.0.bytes, key).count() as u64)
            .iter()
            .sum::<u64>();
    }
    factors.media.images.saturating_mul(image_tokens(&form.text("quality"), &form.text("size")))
}

fn speech(form: &Form<'_>, factors: &mut CostFactors) -> u64 {
    factors.media.characters = form.text("input").chars().count() as u64;
    let slowness = 1.0 / form.text("speed").parse().unwrap_or(1.0f64).clamp(0.25, 1.0);
    ((factors.media.characters * SPOKEN_TOKENS_PER_CHARACTER) as f64 * slowness) as u64
}

fn transcription(form: &Form<'_>, factors: &mut CostFactors) -> u64 {
    factors.audio = true;
    let Some(file) = multipart::fields(form.0.bytes, "file").next() else {
        factors.unseen_tokens += UNSEEN_TOKENS;
        return UNSEEN_TOKENS;
    };
    let is_wave = file.get(8..16) == Some(b"WAVEfmt ");
    let rate = file
        .get(28..)
        .and_then(<[u8]>::first_chunk)
        .filter(|_| is_wave)
        .map(|rate| u32::from_le_bytes(*rate));
    let seconds =
        1 + file.len() as u64 / rate.filter(|&rate| rate > 0).map_or(LEAST_BYTES_PER_SECOND, u64::from);
    factors.media.seconds = seconds;
    factors.prompt.add_text(form.text("prompt").as_bytes());
    factors.unseen_tokens += seconds * INPUT_TOKENS_PER_SECOND;
    seconds * TRANSCRIBED_TOKENS_PER_SECOND
}

fn video(seconds: Option<u64>, default: u64, factors: &mut CostFactors) -> u64 {
    factors.media.seconds = seconds.unwrap_or(default).max(1);
    0
}

fn samples(form: &Form<'_>, default: u64) -> u64 {
    let [instances, parameters] = form.0.body.pick(["instances", "parameters"]);
    instances.items().count().max(1) as u64 * count(parameters.get("sampleCount")).unwrap_or(default).max(1)
}
