"""A pydantic-ai agent whose scripted model repeats itself until it is nudged. It needs no key."""

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from stepguard import register_price
from stepguard.integrations.pydantic_ai import AgentGuardCapability


def model(messages, info):
    latest = messages[-1].parts[-1]
    if len(messages) > 1 and isinstance(latest, UserPromptPart):
        print("Nudged:", latest.content)
        return ModelResponse([TextPart("The archive does not have it.")])
    return ModelResponse([ToolCallPart("search", {"query": "1998 audit"})])


def search(query: str) -> str:
    """Searches the archive."""
    print("search:", query)
    return "No documents in the archive match that request."


register_price("scripted", input_per_mtok=0, output_per_mtok=0)
agent = Agent(
    FunctionModel(model, model_name="scripted"), tools=[search], capabilities=[AgentGuardCapability()]
)
print(agent.run_sync("Find the 1998 audit.").output)
