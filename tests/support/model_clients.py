"""One way to call every API of the real SDKs, sync or async, so that a test can run against them all."""

import asyncio
import json

import stepguard


class Api:
    """`call` gives the SDK's own reply or stream; `turn` extends a history with tool calls and results."""

    def __init__(self, url, *, is_async=False, retries=0, timeout=30, **client_options):
        self.is_async = is_async
        self.client = self.connect(url, retries, timeout, client_options)

    def call(self, prompt="Say hello", *, cap=None, stream=False, **options):
        history = self.start(prompt) if isinstance(prompt, str) else prompt
        return self.send(history, cap, stream, {"model": self.model} | options)

    def start(self, prompt):
        return [{"role": "user", "content": prompt}]

    @classmethod
    def patch(cls, tracer, *arguments, **options):
        getattr(stepguard, f"patch_{cls.sdk}")(tracer, *arguments, **options)

    async def aclose(self):
        await self.client.close()


class Chat(Api):
    sdk, model, price_in, price_out = "openai", "gpt-4o", 2.5e-6, 10e-6

    def connect(self, url, retries, timeout, options):
        import openai

        kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        return kind(base_url=f"{url}/v1", api_key="test", max_retries=retries, timeout=timeout, **options)

    def send(self, history, cap, stream, options):
        options |= {"max_tokens": cap} if cap else {}
        return self.client.chat.completions.create(messages=history, stream=stream, **options)

    def text(self, reply):
        return reply.choices[0].message.content

    def piece(self, event):
        return event.choices[0].delta.content

    def turn(self, history, calls):
        asked = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for id, name, args, _ in calls
        ]
        results = [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in calls]
        return [*history, {"role": "assistant", "tool_calls": asked}, *results]


class Responses(Chat):
    def send(self, history, cap, stream, options):
        options |= {"max_output_tokens": cap} if cap else {}
        return self.client.responses.create(input=history, stream=stream, **options)

    def text(self, reply):
        return reply.output_text

    def piece(self, event):
        return event.delta if event.type == "response.output_text.delta" else None

    def turn(self, history, calls):
        asked = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args, _ in calls
        ]
        results = [
            {"type": "function_call_output", "call_id": id, "output": result} for id, *_, result in calls
        ]
        return [*history, *asked, *results]


class Messages(Api):
    sdk, model, price_in, price_out = "anthropic", "claude-haiku-4-5", 1e-6, 5e-6

    def connect(self, url, retries, timeout, options):
        import anthropic

        kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        return kind(base_url=url, api_key="test", max_retries=retries, timeout=timeout, **options)

    def send(self, history, cap, stream, options):
        return self.client.messages.create(
            messages=history, max_tokens=cap or 64_000, stream=stream, **options
        )

    def text(self, reply):
        return reply.content[0].text

    def piece(self, event):
        return getattr(event.delta, "text", None) if event.type == "content_block_delta" else None

    def turn(self, history, calls):
        asked = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args, _ in calls]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, *_, result in calls]
        return [*history, {"role": "assistant", "content": asked}, {"role": "user", "content": results}]


class Generate(Api):
    sdk, model, price_in, price_out = "gemini", "gemini-2.5-flash", 0.3e-6, 2.5e-6

    def connect(self, url, retries, timeout, options):
        from google import genai

        options |= {"base_url": url, "timeout": int(timeout * 1000)}
        options["retry_options"] = self.retry_options(retries)
        # The async client does not keep its owner alive.
        self.owner = genai.Client(api_key="test", http_options=options)
        return self.owner.aio if self.is_async else self.owner

    def retry_options(self, retries):
        return {"attempts": retries + 1, "initial_delay": 0.001, "max_delay": 0.001, "jitter": 0.001}

    def start(self, prompt):
        return [{"role": "user", "parts": [{"text": prompt}]}]

    def send(self, history, cap, stream, options):
        models = self.client.models
        model = options.pop("model")
        config = {"max_output_tokens": cap, "automatic_function_calling": {"disable": True}} | options
        method = models.generate_content_stream if stream else models.generate_content
        return method(model=model, contents=history, config=config)

    def text(self, reply):
        return reply.text

    piece = text

    def turn(self, history, calls):
        asked = [{"function_call": {"name": name, "args": args}} for _, name, args, _ in calls]
        results = [
            {"function_response": {"name": name, "response": {"result": result}}}
            for _, name, _, result in calls
        ]
        return [*history, {"role": "model", "parts": asked}, {"role": "user", "parts": results}]

    async def aclose(self):
        await self.client.aclose()


class Interactions(Generate):
    def start(self, prompt):
        return [{"type": "user_input", "content": [{"type": "text", "text": prompt}]}]

    def send(self, history, cap, stream, options):
        options |= {"generation_config": {"max_output_tokens": cap}} if cap else {}
        return self.client.interactions.create(input=history, stream=stream, **options)

    def text(self, reply):
        return reply.steps[0].content[0].text

    def piece(self, event):
        return getattr(event.delta, "text", None) if event.event_type == "step.delta" else None

    def turn(self, history, calls):
        asked = [
            {"type": "function_call", "id": id, "name": name, "arguments": args}
            for id, name, args, _ in calls
        ]
        results = [{"type": "function_result", "call_id": id, "result": result} for id, *_, result in calls]
        return [*history, *asked, *results]


APIS = [Chat, Responses, Messages, Generate, Interactions]


class Driver:
    """Runs an Api's calls to their end from a plain test, on a loop of its own if the client is async."""

    def __init__(self, api):
        self.api = api
        self._loop = asyncio.new_event_loop()

    def __getattr__(self, name):
        return getattr(self.api, name)

    def wait(self, outcome):
        return self._loop.run_until_complete(outcome) if self.api.is_async else outcome

    def call(self, *arguments, **options):
        return self.wait(self.api.call(*arguments, **options))

    def stream(self, *arguments, into=None, leave_after=None, **options):
        """The text of a streamed reply. With `leave_after`, the stream is dropped after that many pieces."""
        pieces = [] if into is None else into

        def take(event):
            if piece := self.api.piece(event):
                pieces.append(piece)
            return len(pieces) == leave_after

        async def read():
            async for event in await self.api.call(*arguments, stream=True, **options):
                if take(event):
                    break

        if self.api.is_async:
            self.wait(read())
            self.wait(asyncio.sleep(0.02 if leave_after else 0))
        else:
            any(map(take, self.api.call(*arguments, stream=True, **options)))
        return "".join(pieces)

    def close(self):
        if self.api.is_async:
            self.wait(self.api.aclose())
            self.wait(self._loop.shutdown_asyncgens())
        else:
            self.api.client.close()
        self._loop.close()
