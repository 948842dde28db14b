//! The parts that only Rust callers reach. The rest is tested in `tests/prices`.

use super::usage::Extra;
use super::*;

fn usage(input: u64, output: u64) -> Usage {
    Usage::new(Totals { input, output, ..Totals::default() }.split().unwrap(), Tier::Standard)
}

fn cost(model: &str, usage: &Usage) -> f64 {
    find(model, None, None).unwrap().cost(usage, None).unwrap()
}

#[test]
fn a_regional_endpoint_is_quoted_and_charged_a_tenth_more() {
    for (model, url, usd) in [
        (
            "claude-haiku-4-5",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/x",
            1.1,
        ),
        ("claude-haiku-4-5", "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/x", 1.1),
        ("claude-haiku-4-5", "https://aiplatform.googleapis.com/v1/projects/p/locations/global/x", 1.0),
        ("claude-opus-4-1", "https://us-east5-aiplatform.googleapis.com/v1/", 15.0),
        ("gpt-6-astra", "https://eu.api.openai.com/v1/responses", 11.0),
        ("gpt-6-astra", "https://api.openai.com/v1/responses", 10.0),
    ] {
        let (model, regional) = (find(model, None, Some(url)).unwrap(), is_regional(url));
        let quote =
            model.quote(&Request { input_tokens: 1000, regional, ..Request::default() }, None).unwrap();
        let cost = model.cost(&Usage { regional, ..usage(1000, 0) }, None).unwrap();
        assert!((quote.fixed_usd - usd / 1e3).abs() < 1e-12 && (cost - usd / 1e3).abs() < 1e-12, "{url}");
    }
}

#[test]
fn media_is_quoted_by_its_measure() {
    let request = Request { media: Media { seconds: 8, ..Media::default() }, ..Request::default() };
    assert_eq!(find("sora-2", None, None).unwrap().quote(&request, None).unwrap().fixed_usd, 0.8);
}

#[test]
fn each_result_of_a_batch_is_priced_by_its_model() {
    let mut batch = Usage { tier: Tier::Batch, ..Usage::default() };
    batch.add(Some("claude-opus-4-8"), usage(1000, 0));
    batch.add(None, usage(1000, 0));
    assert_eq!((batch.tokens(), cost("claude-haiku-4-5", &batch)), (2000, 0.003));
}

#[test]
fn a_refused_attempt_is_free_until_it_is_billed() {
    let mut served = usage(1000, 0);
    served.extras.push(Extra { model: Some("claude-opus-4-8".into()), counts: served.counts, billed: false });
    assert_eq!(cost("claude-haiku-4-5", &served), 0.001);
    served.bill_refused_attempts();
    assert_eq!(cost("claude-haiku-4-5", &served), 0.006);
}

#[test]
fn output_without_a_split_can_be_priced_as_an_image() {
    let mut images_out = usage(0, 1000);
    images_out.assume_image_output();
    assert_eq!(cost("gpt-image-1.5", &images_out), 0.032);
}

#[test]
fn a_local_model_is_free_unless_it_has_a_registered_price() {
    let record = r#"{"periods":[{"rates":{"input":[[0,2]]}}]}"#;
    register(&[("house:8b".into(), None, record.into())]).unwrap();
    let cost = |name| find_local(name).unwrap().cost(&usage(1000, 0), None);
    assert_eq!(
        [cost("house:8b"), cost("llama3.3"), cost("openai/gpt-4o")],
        [Some(0.002), Some(0.0), Some(0.0)]
    );
}
