//! One turn of a tool loop in each API: the reply, whole and streamed, and the request that follows it.

use super::*;

pub struct Turn {
    pub url: &'static str,
    pub first: Value,
    /// The URL of a stream, if the body does not ask for it.
    pub stream_url: Option<&'static str>,
    pub whole: Value,
    pub stream: Vec<u8>,
    pub next: Value,
}

impl Turn {
    pub fn streamed(&self) -> Request {
        post(self.stream_url.unwrap_or(self.url), &with(&self.first, json!({"stream": true})))
    }
}

fn chat() -> Turn {
    let call = |arguments| json!({"id": "c1", "type": "function", "function": {"name": "look", "arguments": arguments}});
    let usage = json!({"prompt_tokens": 11, "completion_tokens": 7});
    let delta = |delta| json!({"model": "gpt-4o", "choices": [{"index": 0, "delta": delta}], "usage": null});
    let message =
        json!({"role": "assistant", "content": "Voilà {", "tool_calls": [call(r#"{"q":"é","n":1}"#)]});
    Turn {
        url: CHAT,
        first: json!({"model": "gpt-4o", "messages": hi()}),
        stream_url: None,
        whole: json!({"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}),
        stream: events(&[
            delta(json!({"content": "Voi"})),
            delta(json!({"content": "là {"})),
            delta(json!({"tool_calls": [with(&call(r#"{"q":"#), json!({"index": 0}))]})),
            delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": r#""é","n":1}"#}}]})),
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}),
            json!({"choices": [], "usage": usage}),
            json!("[DONE]"),
        ]),
        next: json!({"model": "gpt-4o", "messages": [
            {"content": [{"type": "text", "text": "Hi"}], "role": "user"},
            {"role": "assistant", "content": null, "tool_calls": [call(r#"{"n": 1, "q": "\u00e9"}"#)]},
            {"role": "tool", "tool_call_id": "c1", "content": "found"},
        ]}),
    }
}

fn responses() -> Turn {
    let call =
        json!({"type": "function_call", "call_id": "c1", "name": "look", "arguments": r#"{"q":"é","n":1}"#});
    let text = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Voilà {"}]});
    let thought = json!({"type": "reasoning", "id": "rs_1"});
    let whole = json!({"id": "resp_1", "status": "completed", "output": [thought, text, call],
        "usage": {"input_tokens": 11, "output_tokens": 7}});
    Turn {
        url: RESPONSES,
        first: json!({"model": "gpt-4o", "input": "Hi"}),
        stream_url: None,
        stream: events(&[
            json!({"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}}),
            json!({"type": "response.output_text.delta", "delta": "Voi"}),
            json!({"type": "response.output_text.delta", "delta": "là {"}),
            json!({"type": "response.output_item.done", "item": call}),
            json!({"type": "response.completed", "response": whole}),
        ]),
        whole,
        next: json!({"model": "gpt-4o", "input": [
            hi()[0], thought, text, call, {"type": "function_call_output", "call_id": "c1", "output": "found"},
        ]}),
    }
}

fn message_events() -> Vec<Value> {
    let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    vec![
        json!({"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 11, "output_tokens": 1}}}),
        start(0, json!({"type": "text", "text": ""})),
        delta(0, json!({"text": "Voi"})),
        delta(0, json!({"text": "là {"})),
        start(1, json!({"type": "tool_use", "id": "c1", "name": "look", "input": {}})),
        delta(1, json!({"partial_json": r#"{"q":"#})),
        delta(1, json!({"partial_json": r#""é","n":1}"#})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_stop"}),
    ]
}

fn messages() -> Turn {
    let content = json!([{"type": "text", "text": "Voilà {"},
        {"type": "tool_use", "id": "c1", "name": "look", "input": {"q": "é", "n": 1}}]);
    let first = json!({"model": "claude-sonnet-4-5", "max_tokens": 9000, "messages": hi()});
    Turn {
        url: MESSAGES,
        stream_url: None,
        whole: json!({"type": "message", "content": content, "stop_reason": "tool_use",
            "usage": {"input_tokens": 11, "output_tokens": 7}}),
        stream: events(&message_events()),
        next: with(
            &first,
            json!({"messages": [
                {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]},
                {"role": "assistant", "content": content},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "found"}]},
            ]}),
        ),
        first,
    }
}

/// Bedrock and Vertex name the model in the URL, not in the body.
fn with_model_in_url(mut turn: Turn) -> Turn {
    for body in [&mut turn.first, &mut turn.next] {
        body.as_object_mut().unwrap().remove("model");
        body["anthropic_version"] = json!("2023-05-31");
    }
    turn
}

fn claude_on_bedrock() -> Turn {
    Turn {
        url: "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke",
        stream_url: Some("http://localhost/model/claude-sonnet-4-5/invoke-with-response-stream"),
        stream: message_events().iter().flat_map(bedrock_chunk).collect(),
        ..with_model_in_url(messages())
    }
}

fn claude_on_vertex() -> Turn {
    let url = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5@20250929:rawPredict";
    Turn { url, ..with_model_in_url(messages()) }
}

fn gemini(as_array: bool) -> Turn {
    let call =
        json!({"functionCall": {"name": "look", "args": {"q": "é", "n": 1}}, "thoughtSignature": "c2ln"});
    let event = |parts, reason, output_tokens| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": output_tokens},
        })
    };
    let all =
        [event(json!([{"text": "Voi"}]), None, 1), event(json!([{"text": "là {"}, call]), Some("STOP"), 7)];
    let question = json!({"role": "user", "parts": [{"text": "Hi"}]});
    Turn {
        url: GEMINI,
        first: json!({"contents": [question]}),
        stream_url: Some(
            "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
        ),
        whole: event(json!([{"text": "Voilà {"}, call]), Some("STOP"), 7),
        stream: if as_array { serde_json::to_vec_pretty(&all).unwrap() } else { events(&all) },
        next: json!({"generation_config": {"max_output_tokens": 9000}, "contents": [
            question,
            {"role": "model", "parts": [{"text": "Voi"}]},
            {"role": "model", "parts": [{"function_call": {"id": "mine", "name": "look", "args": {"n": 1.0, "q": "é"}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"result": "found"}}}]},
        ]}),
    }
}

fn interactions() -> Turn {
    let call = json!({"type": "function_call", "id": "c1", "name": "look", "arguments": {"q": "é", "n": 1}});
    let text = json!({"type": "model_output", "content": [{"type": "text", "text": "Voilà {"}]});
    let end = json!({"id": "i1", "status": "requires_action", "usage": {"total_input_tokens": 11, "total_output_tokens": 7}});
    let delta = |index, delta| json!({"event_type": "step.delta", "index": index, "delta": delta});
    Turn {
        url: "https://generativelanguage.googleapis.com/v1beta/interactions",
        first: json!({"model": "gemini-2.5-flash", "input": "Hi"}),
        stream_url: None,
        whole: with(&end, json!({"steps": [text, call]})),
        stream: events(&[
            json!({"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}}),
            json!({"event_type": "step.start", "index": 0, "step": {"type": "model_output"}}),
            delta(0, json!({"type": "text", "text": "Voilà {"})),
            json!({"event_type": "step.start", "index": 1, "step": with(&call, json!({"arguments": {}}))}),
            delta(1, json!({"arguments": r#"{"q":"é","n":1}"#})),
            json!({"event_type": "interaction.completed", "interaction": end}),
            json!("[DONE]"),
        ]),
        next: json!({"model": "gemini-2.5-flash", "input": [
            {"type": "user_input", "content": [{"type": "text", "text": "Hi"}]},
            text, call, {"type": "function_result", "call_id": "c1", "result": "found"},
        ]}),
    }
}

fn converse() -> Turn {
    let message = json!({"role": "assistant", "content": [{"text": "Voilà {"},
        {"toolUse": {"toolUseId": "c1", "name": "look", "input": {"q": "é", "n": 1}}}]});
    let usage = json!({"inputTokens": 11, "outputTokens": 7, "totalTokens": 18});
    let delta =
        |index, delta| aws_frame("contentBlockDelta", &json!({"contentBlockIndex": index, "delta": delta}));
    Turn {
        url: CONVERSE,
        first: json!({"messages": [{"role": "user", "content": [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]}]}),
        stream_url: Some("http://localhost/model/amazon.nova-pro-v1%3A0/converse-stream"),
        whole: json!({"output": {"message": message}, "stopReason": "tool_use", "usage": usage}),
        stream: [
            aws_frame("messageStart", &json!({"role": "assistant"})),
            delta(0, json!({"text": "Voilà {"})),
            aws_frame(
                "contentBlockStart",
                &json!({"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c1", "name": "look"}}}),
            ),
            delta(1, json!({"toolUse": {"input": r#"{"q":"é","n":1}"#}})),
            aws_frame("messageStop", &json!({"stopReason": "tool_use"})),
            aws_frame("metadata", &json!({"usage": usage})),
        ]
        .concat(),
        next: json!({"messages": [{"role": "user", "content": [{"text": "Hi"}]}, message,
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "found"}]}}]}]}),
    }
}

fn ollama() -> Turn {
    let call = json!({"function": {"name": "look", "arguments": {"q": "é", "n": 1}}});
    let message =
        json!({"role": "assistant", "content": "Voilà {", "tool_calls": [with(&call, json!({"id": "x"}))]});
    let end = json!({"done": true, "done_reason": "stop", "prompt_eval_count": 11, "eval_count": 7});
    Turn {
        url: "http://localhost:11434/api/chat",
        first: json!({"model": "qwen3:8b", "messages": hi(), "stream": false}),
        stream_url: None,
        whole: with(&end, json!({"message": message})),
        stream: format!("{}\n{end}\n", json!({"message": message, "done": false})).into(),
        next: json!({"model": "qwen3:8b", "options": {"num_predict": -1}, "messages": [
            hi()[0], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "found"}]}),
    }
}

/// In the order of the first entries of `properties::URLS`.
pub fn turns() -> Vec<Turn> {
    vec![
        chat(),
        responses(),
        messages(),
        claude_on_bedrock(),
        claude_on_vertex(),
        gemini(false),
        gemini(true),
        interactions(),
        converse(),
        ollama(),
    ]
}

#[test]
fn a_reply_is_read_and_then_recognised_in_the_next_request() {
    for turn in turns() {
        let (first, next) = (post(turn.url, &turn.first), post(turn.url, &turn.next).history);
        let (streamed, forwarded, prose) =
            read(turn.streamed().reader(200, &no_headers, &Edits::default()), [&*turn.stream]);
        assert_eq!((forwarded, prose.concat()), (turn.stream, "Voilà {".into()), "{}", turn.url);
        assert_eq!((&*first.history.text, first.history.last_reply), ("Hi", None));
        assert_eq!(first.history.hashes, next.hashes[..1]);
        for reply in [reply_to(&first, turn.whole.to_string()), streamed] {
            assert!(reply.usage_is_final && reply.stopped && reply.ended && !reply.cut_short, "{reply:?}");
            assert_eq!(tokens(&reply), (11, 7));
            let worst = first.worst_case(0);
            assert!(
                first.cost(&reply).unwrap() <= worst.fixed_usd + 7.0 * worst.usd_per_output_token + 1e-9,
                "{}",
                turn.url
            );
            let [Choice { text, tool_calls, fingerprint }] = &reply.choices[..] else { panic!("{reply:?}") };
            assert_eq!((&**text, tool_calls.len(), &*tool_calls[0].tool), ("Voilà {", 1, "look"));
            assert_eq!(
                serde_json::from_str::<Value>(&tool_calls[0].arguments).unwrap(),
                json!({"q": "é", "n": 1})
            );
            assert_eq!(next.last_reply, Some((1, *fingerprint)), "{}", turn.url);
            assert_eq!((next.results.len(), &next.results[0].call_id), (1, &tool_calls[0].id));
            assert!(next.results[0].content.contains("found"));
        }
    }
}

#[test]
fn an_edited_request_has_its_cap_and_its_note() {
    for turn in turns() {
        let before = post(turn.url, &turn.next);
        let notes = vec![(before.history.hashes.len() - 1, "Stop \"now\".".to_owned())];
        let body = edited(turn.url, &turn.next, &Edits { output_cap: Some(300), ask_for_usage: true, notes });
        let after = post(turn.url, &body);
        assert!(before.can_cap && before.can_note, "{}", turn.url);
        assert_eq!(after.worst_case(0).output_tokens, 300);
        assert_eq!(after.history.last_reply, before.history.last_reply);
        assert_eq!(body.to_string().matches(r#"Stop \"now\"."#).count(), 1, "{body}");
    }
}

#[test]
fn the_caller_never_sees_a_usage_event_that_only_we_asked_for() {
    let (turn, edits) = (chat(), Edits { ask_for_usage: true, ..Edits::default() });
    let body = with(&turn.first, json!({"stream": true, "stream_options": null}));
    assert_eq!(edited(CHAT, &body, &edits)["stream_options"], json!({"include_usage": true}));
    let (reply, forwarded, _) = read(turn.streamed().reader(200, &no_headers, &edits), [&*turn.stream]);
    let forwarded = String::from_utf8(forwarded).unwrap();
    assert!(!forwarded.contains("prompt_tokens") && forwarded.ends_with("}\n\ndata: [DONE]\n\n"));
    assert_eq!(tokens(&reply), (11, 7));
}
