import asyncio
import enum
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import NotRequired, TypedDict

from stepguard.governance import ToolDenied, ToolRegistry


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    y: int = 0


class Options(TypedDict):
    x: "int"
    y: "NotRequired[str]"


class Inner(pydantic.BaseModel):
    size: int = pydantic.Field(gt=0)


class Outer(pydantic.BaseModel):
    inner: Inner


def taking(hint):
    def tool(value):
        """Returns its argument."""
        return value

    tool.__annotations__["value"] = hint
    registry = ToolRegistry()
    registry.register(tool, permission="read")
    return registry


HINTS = [str, int, float, bool, None, Any, Path, list[int], dict[str, bool], dict, int | None, Colour, Point]
HINTS += [Options, Literal[1, "red"], Annotated[list[str | bool], "Some words."]]
values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 1.5, "red", "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("hint", HINTS, ids=str)
@settings(max_examples=60)
@given(
    args=st.fixed_dictionaries({"value": values}) | st.dictionaries(st.sampled_from(["value", "x"]), values)
)
def test_arguments_are_accepted_exactly_if_the_schema_allows(hint, args):
    registry = taking(hint)
    if jsonschema.Draft202012Validator(registry.schemas()[0]["parameters"]).is_valid(args):
        registry.call("tool", args)
    else:
        with pytest.raises(ToolDenied, match="arguments are invalid"):
            registry.call("tool", args)


@pytest.mark.parametrize("value", [Colour.RED, Point(1, 2), Path("a"), Outer(inner=Inner(size=1))], ids=str)
def test_typed_values_arrive_as_copies_of_their_type(value):
    registry = taking(Path if isinstance(value, Path) else type(value))
    assert registry.callables()[0](value) == value


def test_models_check_themselves():
    registry, args = taking(Outer), {"value": {"inner": {"size": 0}}}
    with pytest.raises(jsonschema.ValidationError, match="minimum"):
        jsonschema.validate(args, registry.schemas()[0]["parameters"])
    with pytest.raises(ToolDenied, match="greater than 0"):
        registry.call("tool", args)


def nested(depth, width=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), 0)


BAD_ARGUMENTS = {
    "not valid JSON": "{'value': 1}",
    "occurs twice": '{"value": 1, "value": 2}',
    "must be an object": "[1]",
    "more than 30 deep": "[" * 100_000,
    "nested": {"value": nested(31)},
    "over 1000000 values": {"value": nested(25, 10)},
    "not a JSON number": {"value": float("nan")},
    "must be strings": {"value": {1: 2}},
    "bytes is not JSON": {"value": b""},
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_arguments_that_are_not_json_are_denied(message):
    with pytest.raises(ToolDenied, match=message) as denied:
        taking(Any).call("tool", BAD_ARGUMENTS[message])
    assert denied.value.code == "invalid_arguments"


@pytest.mark.parametrize(
    "hint", [set[int], dict[int, str], "Missing", Annotated[int, pydantic.Field(gt=0)], Literal[b""]]
)
def test_a_type_that_cannot_be_checked_is_refused_at_registration(hint):
    with pytest.raises(TypeError, match="tool tool: "):
        taking(hint)


def test_what_a_partial_fixes_cannot_be_replaced():
    def fetch(name: str, owner: str):
        return owner

    registry = ToolRegistry()
    registry.register(functools.partial(fetch, owner="me"), permission="read", name="fetch")
    assert registry.call("fetch", {"name": "a"}) == "me"
    with pytest.raises(ToolDenied, match="unknown name 'owner'"):
        registry.call("fetch", {"name": "a", "owner": "you"})


def test_langchain_takes_the_callables(log):
    tools = pytest.importorskip("langchain_core.tools")
    registry = ToolRegistry(audit=log)

    @registry.tool(permission="read")
    def move(point: "Point", by: int = 1) -> int:
        """Moves a point."""
        return point.x + by

    tool = tools.tool(registry.callables()[0])
    assert (tool.name, tool.description, list(tool.args)) == ("move", "Moves a point.", ["point", "by"])
    assert tool.invoke({"point": {"x": 1}}) == 2
    assert asyncio.run(tools.tool(registry.callables(asynchronous=True)[0]).ainvoke({"point": {"x": 2}})) == 3
    assert log.kinds() == ["tool_call", "tool_result"] * 2


def test_pydantic_ai_and_openai_agents_take_the_callables():
    pydantic_ai, agents = pytest.importorskip("pydantic_ai"), pytest.importorskip("agents")
    (function,) = taking(Point).callables()
    assert pydantic_ai.Agent("test", tools=[function]).run_sync("go").output == '{"tool":{"x":0,"y":0}}'
    assert list(agents.function_tool(function).params_json_schema["properties"]) == ["value"]
