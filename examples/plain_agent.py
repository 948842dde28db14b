"""An ordinary tool-calling agent that knows nothing of stepguard. Needs `openai` and OPENAI_API_KEY.

Nothing ends its loop but the model's own choice, so run it under a guard:

    stepguard run --budget 5 examples/plain_agent.py
"""

import json

import openai

SEARCH = {
    "name": "search",
    "description": "Searches the archive.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}


def search(query: str) -> str:
    result = "No documents match."
    print(f"search({query!r}) -> {result}")
    return result


client = openai.OpenAI()
messages = [{"role": "user", "content": "Find the 1998 audit."}]
while True:
    reply = client.chat.completions.create(
        model="gpt-6.2-sol", messages=messages, tools=[{"type": "function", "function": SEARCH}]
    )
    message = reply.choices[0].message
    if not message.tool_calls:
        print(message.content)
        break
    messages.append(message.to_dict())
    for call in message.tool_calls:
        result = search(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
