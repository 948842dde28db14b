//! Which requests are model calls, and the worst case of each.

use super::*;

fn body_for(model: &str, more: Value) -> Value {
    with(&json!({"model": model, "max_tokens": 10_000, "messages": hi()}), more)
}

#[test]
fn other_traffic_is_not_a_model_call() {
    for (method, url) in [
        ("GET", CHAT),
        ("POST", "https://example.com/orders?next=/v1/messages"),
        ("POST", "https://api.anthropic.com/v1/messages/count_tokens"),
        ("POST", "https://api.openai.com/v1/responses/input_tokens"),
        ("DELETE", "https://api.openai.com/v1/responses/r"),
        ("", ""),
    ] {
        assert!(!may_be_model_call(method, url), "{url}");
    }
    for (path, body) in [
        ("/v1/messages", json!({"to": "+1555", "messages": ["Hi"]})),
        ("/surveys/1/responses", json!({"input": "Good"})),
        ("/v1/models/iris:predict", json!({"instances": [[1, 2]]})),
        ("/threads/1/runs", json!({"assistant_id": "graph"})),
        ("/v1/sessions", json!({"user": "ann"})),
        ("/api/chat", json!({"messages": hi()})),
        ("/model/iris/invoke", json!({"inputs": [1]})),
        ("/v1/batches", json!({"requests": []})),
        ("/v1/files", json!({})),
    ] {
        let url = format!("https://example.com{path}");
        assert!(read_request("POST", &url, &no_headers, body.to_string().as_bytes()).is_none(), "{path}");
    }
}

#[test]
fn a_malformed_request_does_not_lower_the_hold() {
    let worst = |body: &str| read_request("POST", CHAT, &no_headers, body.as_bytes()).unwrap().worst_case(0);
    let start = r#"{"model": "gpt-4o", "messages": [7, null, "\ud800"], "#;
    assert_eq!(worst(&format!(r#"{start}"max_tokens": 1, "max_tokens": "5000"}}"#)).output_tokens, 5000);
    assert_eq!(worst(&format!(r#"{start}"max_tokens": -1}}"#)).output_tokens, 16_384);
    assert!(
        worst(&format!(r#"{start}"tools": {}{}}}"#, "[".repeat(90_000), "]".repeat(90_000))).input_tokens
            > 180_000
    );
    let compressed =
        read_request("POST", CHAT, &|name| (name == "content-encoding").then(|| "gzip".into()), b"\x1f\x8b");
    assert_eq!(compressed.unwrap().worst_case(0).unpriced.unwrap(), "unreadable_request");
}

#[test]
fn azure_is_held_for_the_more_expensive_of_deployment_and_model() {
    let azure = |deployment, model| {
        hold_usd(&post(
            &format!("http://localhost/openai/deployments/{deployment}/chat/completions"),
            &body_for(model, json!({})),
        ))
    };
    for (deployment, model) in
        [("gpt-4o", "gpt-4o-mini"), ("gpt-4o-mini", "gpt-4o"), ("prod", "gpt-4o"), ("gpt-4o", "prod")]
    {
        assert_near(azure(deployment, model), 0.1);
    }
}

#[test]
fn fallbacks_are_held_and_their_caps_lowered() {
    let fallbacks =
        json!([{"model": "claude-opus-4-8", "max_tokens": 20_000}, {"model": "claude-haiku-4-5"}]);
    let body = body_for("claude-haiku-4-5", json!({"fallbacks": fallbacks}));
    assert_near(hold_usd(&post(MESSAGES, &body)), 3.0 * 20_000.0 * 25e-6);
    let lowered = edited(MESSAGES, &body, &capped_at(15_000));
    assert_eq!(
        (&lowered["max_tokens"], &lowered["fallbacks"][0]["max_tokens"]),
        (&json!(10_000), &json!(15_000))
    );

    let routed = |other| {
        post(
            "https://openrouter.ai/api/v1/chat/completions",
            &body_for("openai/gpt-4o-mini", json!({"models": [other]})),
        )
    };
    assert_near(hold_usd(&routed("openai/gpt-4o")), 0.1);
    assert_eq!(routed("house/model").worst_case(0).unpriced.unwrap(), "house/model");
}

#[test]
fn server_tools_multiply_input_and_output() {
    let search = json!({"tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}]});
    let worst = post(MESSAGES, &body_for("claude-opus-4-8", search)).worst_case(0);
    assert!(worst.outputs == 4 && worst.input_tokens > 30_000 && worst.fixed_usd > 0.18);
    let added = json!({"model": "gpt-4o", "input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]});
    assert!(post(RESPONSES, &added).worst_case(0).input_tokens > 30_000);

    let image_request = post(
        RESPONSES,
        &json!({"model": "gpt-4o-mini", "input": "A cat", "tools": [{"type": "image_generation"}]}),
    );
    let reply = json!({"output": [{"type": "image_generation_call", "result": "AAAA"}], "usage": {"input_tokens": 1, "output_tokens": 1}});
    assert!(
        (0.25..hold_usd(&image_request))
            .contains(&image_request.cost(&reply_to(&image_request, reply.to_string())).unwrap())
    );
}

#[test]
fn the_hold_covers_premium_tiers_and_regions() {
    let claude = |more| hold_usd(&post(MESSAGES, &body_for("claude-opus-4-8", more)));
    assert_near(claude(json!({"model": claude_in_regions(), "inference_geo": "us"})), 0.275);
    assert_near(claude(json!({"speed": "fast", "service_tier": "auto"})), 0.5);
    let url =
        "https://aiplatform.googleapis.com/v1/publishers/google/models/gemini-2.5-flash:generateContent";
    let vertex = |tier: &str| {
        let headers = |name: &str| (name == "x-vertex-ai-llm-shared-request-type").then(|| tier.into());
        hold_usd(&read_request("POST", url, &headers, br#"{"contents": []}"#).unwrap())
    };
    assert_near(vertex("priority"), 1.8 * vertex("shared"));
    let converse = |more| hold_usd(&post(CONVERSE, &with(&json!({"messages": []}), more)));
    assert_near(converse(json!({"serviceTier": {"type": "priority"}})), 1.75 * converse(json!({})));
}

#[test]
fn a_cap_is_added_by_the_name_that_the_server_knows_and_fits_the_window() {
    for (url, model, name) in [
        (CHAT, "gpt-5", "max_completion_tokens"),
        ("http://localhost/v1/chat/completions", "deepseek-chat", "max_tokens"),
        ("http://localhost:11434/v1/chat/completions", "gpt-4", "max_tokens"),
    ] {
        let body = json!({"model": model, "messages": hi()});
        assert_eq!(edited(url, &body, &capped_at(300)), with(&body, json!({name: 300})));
    }
    let worst =
        post(CHAT, &json!({"model": "gpt-4", "messages": [{"role": "user", "content": "A".repeat(6000)}]}))
            .worst_case(0);
    assert_eq!(worst.largest_added_cap, Some(8192 - worst.input_tokens));
    let thinking =
        body_for("claude-haiku-4-5", json!({"thinking": {"type": "enabled", "budget_tokens": 2000}}));
    assert_eq!(post(MESSAGES, &thinking).worst_case(0).least_output_tokens, 2256);
}

#[test]
fn usage_is_asked_for_only_where_the_server_accepts_the_option() {
    let lacks = |host, model| {
        post(&format!("https://{host}/v1/chat/completions"), &body_for(model, json!({"stream": true})))
            .lacks_usage_option
    };
    assert!(lacks("api.openai.com", "gpt-4o") && lacks("gpu:8000", "mistralai/Mistral-7B"));
    assert!(
        !lacks("api.mistral.ai", "any")
            && !lacks("gateway", "Mistral-Large")
            && !lacks("openrouter.ai", "openai/gpt-4o")
    );
}

#[test]
fn no_note_goes_where_losing_it_would_break_the_conversation() {
    let can_note = |model, more| post(MESSAGES, &body_for(model, more)).can_note;
    for model in [
        "claude-3-7-sonnet-20250219",
        "claude-sonnet-4-20250514",
        "claude-opus-4-8",
        "claude-opus-5",
        "claude-fable-5",
    ] {
        assert!(can_note(model, json!({"thinking": {"type": "adaptive"}})), "{model}");
    }
    for model in ["claude-opus-5-5", "anthropic/claude-haiku-5.5", "claude-fable-5-1", "claude-sonnet-6"] {
        assert!(!can_note(model, json!({})), "{model}");
        assert!(can_note(
            model,
            json!({"thinking": {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}})
        ));
    }
    let prefill = post(
        MESSAGES,
        &body_for("claude-opus-4-8", json!({"messages": [hi()[0], {"role": "assistant", "content": "{"}]})),
    );
    assert!(!prefill.can_note && prefill.history.last_reply.is_none());
}

#[test]
fn mistral_gets_its_note_inside_the_tools_result() {
    let body = body_for("mistral-large-latest", json!({"messages": [{"role": "tool", "content": "found"}]}));
    let noted = edited(CHAT, &body, &Edits { notes: vec![(0, "Stop.".into())], ..Edits::default() });
    assert_eq!(noted["messages"], json!([{"role": "tool", "content": "found\n\nStop."}]));
}

#[test]
fn a_result_that_lies_between_the_calls_of_a_reply_is_found() {
    let pair = |id| {
        [
            json!({"type": "function_call", "call_id": id, "name": "look"}),
            json!({"type": "function_call_output", "call_id": id, "output": id}),
        ]
    };
    let input = [pair("a"), pair("b")].concat();
    let body = json!({"model": "gpt-4o", "input": input});
    assert_eq!(post(RESPONSES, &body).result_of(body.to_string().as_bytes(), "a").unwrap().content, "\"a\"");
}

#[test]
fn an_image_counts_by_the_size_in_its_header() {
    let png =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &1600u32.to_be_bytes(), &1000u32.to_be_bytes()].concat();
    let jpeg = b"\xff\xd8\xff\xe0\0\x05abc\xff\xc2\0\x11\x08\x03\xe8\x06\x40";
    let webp = b"RIFF....WEBPVP8X........\x3f\x06\0\xe7\x03\0";
    for (header, expected) in
        [(&*png, 2800), (jpeg, 2800), (webp, 2800), (b"GIF89a\x10\0\x10\0", 1600), (b"other", 5000)]
    {
        let data = base64(&[header, &[7; 9000]].concat());
        for (url, body) in [
            (
                CHAT,
                body_for(
                    "gpt-4o",
                    json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}}]}]}),
                ),
            ),
            (
                MESSAGES,
                body_for(
                    "claude-opus-4-8",
                    json!({"messages": [{"role": "user", "content": [{"type": "image", "source": {"media_type": "image/png", "data": data}}]}]}),
                ),
            ),
            (
                GEMINI,
                json!({"contents": [{"parts": [{"inlineData": {"mimeType": "image/png", "data": data.replace('/', "_")}}]}]}),
            ),
            (
                CONVERSE,
                json!({"messages": [{"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": data}}}]}]}),
            ),
        ] {
            let tokens = post(url, &body).worst_case(0).input_tokens;
            assert!((expected..expected + 60).contains(&tokens), "{url}: {tokens}");
        }
    }
}

#[test]
fn a_local_ollama_model_is_free_and_a_cloud_one_is_not() {
    for path in ["/api/chat", "/v1/chat/completions", "/v1/messages"] {
        let local = |model| post(&format!("http://127.0.0.1:11434{path}"), &body_for(model, json!({})));
        assert_eq!((hold_usd(&local("gpt-oss:20b")), local("x").provider), (0.0, "ollama"));
        assert!(local("house:cloud").worst_case(0).unpriced.is_some());
    }
    assert!(
        post("https://ollama.com/api/chat", &body_for("house", json!({}))).worst_case(0).unpriced.is_some()
    );
}

#[test]
fn media_is_priced_where_the_prices_allow() {
    let openai = |path| format!("https://api.openai.com/v1{path}");
    let speech = post(
        &openai("/audio/speech"),
        &json!({"model": register_model("speaker", &[("character", 15.0)]), "input": "é".repeat(1000)}),
    );
    assert_near(hold_usd(&speech), 0.015);
    assert_near(speech.cost(&reply_to(&speech, b"ID3\x04")).unwrap(), 0.015);

    let image =
        post(&openai("/images/generations"), &json!({"model": "gpt-image-1.5", "prompt": "A cat", "n": 2}));
    let reply = reply_to(&image, json!({"usage": {"input_tokens": 2, "output_tokens": 10_000}}).to_string());
    assert!(reply.usage_is_final && image.kind == Kind::Media);
    assert_near(image.cost(&reply).unwrap(), 0.32);
    assert_near(hold_usd(&image), 0.512);

    let body = form(&[
        ("model", register_model("listener", &[("second", 0.1)]).as_bytes()),
        ("file", &[1; 1_200_000]),
    ]);
    let transcription = read_request("POST", &openai("/audio/transcriptions"), &no_headers, &body).unwrap();
    assert_near(hold_usd(&transcription), 0.06);
    assert_near(
        transcription
            .cost(&reply_to(&transcription, r#"{"usage": {"type": "duration", "seconds": 60}}"#))
            .unwrap(),
        0.006,
    );

    let tuning = post(&openai("/fine_tuning/jobs"), &json!({"model": "gpt-4o"}));
    assert_eq!(tuning.worst_case(0).unpriced.unwrap(), "fine_tuning");
}
