//! How a call is billed, for each way in which it can end.

use super::*;

fn chat(more: Value) -> Request {
    post(CHAT, &with(&json!({"model": "gpt-4o", "messages": hi()}), more))
}

fn claude(more: Value) -> Request {
    post(MESSAGES, &with(&json!({"model": "claude-opus-4-8", "max_tokens": 1000, "messages": hi()}), more))
}

fn rejection(status: u16, edits: &Edits, body: &str) -> Reply {
    read(chat(json!({"stream": true})).reader(status, &no_headers, edits), [body.as_bytes()]).0
}

#[test]
fn an_error_status_is_free_unless_the_model_may_have_run() {
    let billing = |status, body| rejection(status, &Edits::default(), body).billing;
    assert_eq!([400, 401, 429, 500].map(|status| billing(status, "{}")), [Billing::Nothing; 4]);
    assert_eq!([408, 499, 504, 524].map(|status| billing(status, "")), [Billing::Unknown; 4]);
    assert_eq!(billing(400, r#"{"error": {"code": "content_filter"}}"#), Billing::InputAtMost);
}

#[test]
fn a_rejection_blames_only_an_edit_that_could_have_caused_it() {
    let capped = capped_at(19_000);
    let asked = Edits { ask_for_usage: true, ..Edits::default() };
    let too_long = rejection(400, &capped, "This model's maximum context length is 8192 tokens");
    assert_eq!((too_long.blames_edit, too_long.cap_is_too_large), (true, true));
    assert!(rejection(422, &asked, "stream_options: not permitted").blames_edit);
    assert!(!rejection(400, &asked, "temperature is too high").blames_edit);
    assert!(!rejection(429, &capped, "too many tokens per minute").blames_edit);
    assert!(!rejection(400, &Edits::default(), "maximum context length is 8192").blames_edit);
}

#[test]
fn an_error_inside_a_200_is_free_only_before_any_output() {
    let error = json!({"error": {"message": "Rate limit"}});
    let streamed = chat(json!({"stream": true}));
    assert_eq!(reply_to(&chat(json!({})), error.to_string()).billing, Billing::Nothing);
    let output = json!({"choices": [{"delta": {"content": "A"}}]});
    assert_eq!(reply_to(&streamed, events(&[output, error.clone()])).billing, Billing::Unknown);

    let responses = post(RESPONSES, &json!({"model": "gpt-5.5", "input": "Hi", "stream": true}));
    let failed =
        json!({"type": "response.failed", "response": {"status": "failed", "output": [], "usage": null}});
    assert_eq!(reply_to(&responses, events(std::slice::from_ref(&failed))).billing, Billing::Nothing);
    let thinking = json!({"type": "response.output_item.added", "item": {"type": "reasoning"}});
    assert_eq!(reply_to(&responses, events(&[thinking, failed])).billing, Billing::Unknown);

    let start =
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}});
    let overloaded = reply_to(&claude(json!({"stream": true})), events(&[start, error]));
    assert!(overloaded.billing == Billing::Nothing && overloaded.usage.is_none());
}

#[test]
fn an_empty_reply_with_zero_usage_costs_its_input_at_most() {
    let billing = |text, reason, tokens: Value| {
        let usage = json!({"input_tokens": tokens, "output_tokens": tokens});
        let reply =
            json!({"content": [{"type": "text", "text": text}], "stop_reason": reason, "usage": usage});
        reply_to(&claude(json!({})), reply.to_string()).billing
    };
    assert_eq!(billing("", "end_turn", json!(0)), Billing::InputAtMost);
    assert_eq!(billing("Hello", "end_turn", json!(0)), Billing::Unknown);
    assert_eq!(billing("", "max_tokens", json!(0)), Billing::Unknown);
    assert_eq!(billing("", "end_turn", json!(-5)), Billing::Unknown);
    assert_eq!(billing("", "end_turn", json!(null)), Billing::Unknown);
}

#[test]
fn a_refusal_before_any_output_is_billed_only_in_some_categories() {
    let refusal = |category| {
        let usage = json!({"input_tokens": 900, "output_tokens": 0});
        let reply = json!({"content": [], "stop_reason": "refusal", "stop_details": {"category": category}, "usage": usage});
        reply_to(&claude(json!({})), reply.to_string())
    };
    assert!(refusal("cyber").billing == Billing::Nothing && refusal("cyber").usage.is_none());
    assert_eq!(tokens(&refusal("bio")), (900, 0));
}

#[test]
fn several_choices_have_stopped_only_when_all_have() {
    let mut reader = chat(json!({"stream": true, "n": 2})).reader(200, &no_headers, &Edits::default());
    let mut prose = [String::new(), String::new()];
    for (index, text) in ["first", "second"].into_iter().enumerate() {
        assert!(!reader.reply().stopped);
        let event =
            json!({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": "length"}]});
        reader.feed(&events(&[event]), &mut Vec::new(), &mut |channel, text| prose[channel.choice] += text);
    }
    let reply = reader.reply();
    assert!(reply.stopped && reply.cut_short && !reply.ended && prose == ["first", "second"]);
    assert_ne!(reply.choices[0].fingerprint, reply.choices[1].fingerprint);
}

#[test]
fn a_reply_is_priced_by_the_model_tier_and_region_that_served_it() {
    let cost = |request: &Request, more| {
        let reply = with(&json!({"usage": {"input_tokens": 0, "output_tokens": 1_000_000}}), more);
        request.cost(&reply_to(request, reply.to_string())).unwrap()
    };
    assert_near(cost(&chat(json!({})), json!({"model": "gpt-4o-2024-08-06"})), 10.0);
    assert_near(cost(&chat(json!({})), json!({"model": "gpt-4o-mini"})), 0.6);
    assert_near(cost(&chat(json!({"model": "gpt-4o-mini"})), json!({"model": "gpt-4o"})), 10.0);
    let tiered = |asked, served: Option<&str>| {
        cost(&chat(json!({"model": "gpt-5.4", "service_tier": asked})), json!({"service_tier": served}))
    };
    assert_eq!([tiered("priority", None), tiered("priority", Some("default"))], [30.0, 15.0]);
    assert_eq!([tiered("flex", None), tiered("flex", Some("flex"))], [15.0, 7.5]);
    assert_near(cost(&claude(json!({"model": claude_in_regions(), "inference_geo": "us"})), json!({})), 27.5);
}

#[test]
fn invoke_model_uses_bedrocks_token_counts_if_the_reply_has_none() {
    let (url, body) =
        ("http://localhost/model/meta.llama3-3-70b-instruct-v1:0/invoke", json!({"prompt": "Hi"}));
    assert_eq!(edited(url, &body, &capped_at(300))["max_gen_len"], 300);
    let headers = |name: &str| match name {
        "x-amzn-bedrock-input-token-count" => Some("11".into()),
        "x-amzn-bedrock-output-token-count" => Some("7".into()),
        _ => None,
    };
    let end = json!({"generation": "Hello", "stop_reason": "length"});
    let whole =
        read(post(url, &body).reader(200, &headers, &Edits::default()), [end.to_string().as_bytes()]).0;
    let end = with(
        &end,
        json!({"amazon-bedrock-invocationMetrics": {"inputTokenCount": 11, "outputTokenCount": 7}}),
    );
    let stream = bedrock_chunk(&end);
    for reply in [whole, reply_to(&post(&format!("{url}-with-response-stream"), &body), stream)] {
        assert!(reply.usage_is_final && reply.cut_short && reply.choices[0].text == "Hello");
        assert_eq!(tokens(&reply), (11, 7));
    }
}
