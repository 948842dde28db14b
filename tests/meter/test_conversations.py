"""A request's run is the open one or its conversation's, and only a conversation can repeat itself."""

import contextlib
import copy
import gc
import json
import random
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepguard import (
    BudgetExceeded,
    CostCeilingGuard,
    GuardError,
    JsonlFileSink,
    LoopDetected,
    LoopGuard,
    MaxStepsGuard,
    Run,
    StepLimitExceeded,
    Tracer,
    default_guards,
    patch_http,
    trace_tool,
    unpatch_http,
)
from stepguard.cli import main
from stepguard.testing import CapturingSink
from tests.meter.agents import AGENTS, LOOKUP, NOT_FOUND, Chat, Gemini, Responses
from tests.support.model_server import Reply
from tests.support.pace import MANY, STOPPED_AT

every_agent = pytest.mark.parametrize("agent", AGENTS)
# The others let added messages push the model's last reply out, and so begin a new conversation.
keeping_the_reply = pytest.mark.parametrize(
    "agent", [agent for agent in AGENTS if agent.__name__ not in ("Windowed", "LastTurnOnly", "Summarising")]
)


@pytest.fixture(params=[False, True], ids=["outside", "inside"])
def scope(request):
    """Patches with these guards, and gives a block that is a trace or nothing."""

    def scope(guards=None, sink=None):
        scope.tracer = Tracer(sink, guards=default_guards() if guards is None else guards)
        patch_http(scope.tracer)
        return scope.tracer.trace("task") if request.param else contextlib.nullcontext()

    return scope


def one_lookup(request):
    return Reply("Done.") if NOT_FOUND in json.dumps(request.body) else LOOKUP


@every_agent
def test_a_loop_is_stopped_and_its_request_refused_again(server, client, scope, agent):
    server.default = LOOKUP
    with scope():
        looping = agent(client)
        with pytest.raises(LoopDetected):
            looping.run()
        sent = len(server.requests)
        with pytest.raises(LoopDetected):
            looping.turn()
    assert len(server.requests) == sent <= STOPPED_AT + 1


@every_agent
@pytest.mark.parametrize("task", ["Ticket {}", "One prompt"])
def test_tasks_and_rollouts_are_not_each_others_repeats(server, client, scope, agent, task):
    server.default = one_lookup
    with scope():
        for number in range(MANY):
            agent(client, task.format(number)).run()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda number: agent(client, task.format(number)).run(), range(MANY)))
    assert len(server.requests) == 4 * MANY


def stopped(server, agent):
    """Runs the agent outside any run until it is stopped, and gives the stop."""
    patch_http(Tracer(guards=default_guards()))
    server.default = LOOKUP
    with pytest.raises(LoopDetected) as caught:
        agent.run()
    return caught.value


def sent_after(server, agent, stop, react):
    """How many more requests get through for a program that catches each stop, and calls `react`."""
    sent = len(server.requests)
    for attempt in range(20):
        if stop:
            react(stop, attempt)
        try:
            stop = agent.turn() and None
        except LoopDetected as again:
            stop = again
    return len(server.requests) - sent


@keeping_the_reply
@pytest.mark.parametrize(
    "describe",
    [
        "Error: {}. Try again.".format,
        repr,
        lambda stop: json.dumps({"error": str(stop)[:100]}),
        lambda stop: "".join(traceback.format_exception(stop)),
    ],
    ids=["text", "repr", "cut short", "traceback"],
)
def test_a_stop_that_is_fed_back_stands(server, client, agent, describe):
    agent = agent(client)
    stop = stopped(server, agent)
    assert (
        sent_after(server, agent, stop, lambda stop, _: agent.history.append(agent.user(describe(stop)))) == 0
    )


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_a_stop_that_is_fed_back_in_another_role_stands(server, client, role):
    agent = Chat(client)
    stop = stopped(server, agent)

    def react(stop, _):
        agent.history.append({"role": role, "content": str(stop)})

    assert sent_after(server, agent, stop, react) == 0


@pytest.mark.parametrize("apologises", [False, True])
def test_a_stock_phrase_gets_past_a_stop_only_once(server, client, apologises):
    agent = Chat(client)
    stop = stopped(server, agent)

    def react(_, attempt):
        agent.history += [{"role": "assistant", "content": "Something went wrong."}] * apologises
        agent.history.append(agent.user(f"Attempt {attempt} failed. Try again."))

    assert sent_after(server, agent, stop, react) == 1


@keeping_the_reply
@pytest.mark.parametrize("is_fed_back", [False, True])
def test_a_user_who_says_something_new_goes_on_after_a_stop(server, client, agent, is_fed_back):
    agent = agent(client)
    stop = stopped(server, agent)
    if is_fed_back:
        agent.history.append(agent.user(f"Error: {stop}"))
        with pytest.raises(LoopDetected):
            agent.turn()
    server.default = Reply("It is in the post.")
    agent.history.append(agent.user("Never mind. Where is my other parcel?"))
    assert agent.turn() is False


def test_a_loop_that_a_traced_tool_has_found_stops_its_conversation(server, client):
    tracer = Tracer(guards=default_guards())
    patch_http(tracer)
    server.default, lookup = LOOKUP, trace_tool(tracer, "lookup")(lambda order: NOT_FOUND)

    def forgiving(order):
        try:
            return lookup(order=order)
        except GuardError as stop:
            return f"Error: {stop}"

    agent = Chat(client, tool=forgiving)
    with pytest.raises(LoopDetected):
        agent.run()
    assert len(server.requests) == STOPPED_AT
    agent.history.append(agent.user("Never mind. Where is my other parcel?"))
    agent.ask()


def test_a_stopped_conversation_leaves_the_others_alone(server, client):
    patch_http(Tracer(guards=default_guards()))
    server.default = LOOKUP
    with pytest.raises(LoopDetected):
        Chat(client).run()
    server.default = one_lookup
    assert Chat(client).run() is False


@pytest.mark.parametrize("agent", [Chat, Gemini])
@pytest.mark.parametrize("turns", [1, 2])
def test_samples_of_one_history_are_not_repeats(server, client, scope, agent, turns):
    server.default = LOOKUP
    with scope():
        first = agent(client)
        first.run(turns)
        for _ in range(20):
            first.ask()
    assert len(server.requests) == turns + 20


def test_stored_histories_with_one_ending_are_not_repeats(server, client, scope):
    server.default, example = LOOKUP, Gemini(client)
    example.run(2)
    with scope():
        for number in range(20):
            item = copy.copy(example)
            item.history = [example.user(f"Task {number}"), *example.history[1:]]
            item.ask()
    assert len(server.requests) == 22


@pytest.mark.parametrize("reply", ["Let me check the config file.", ""])
@pytest.mark.parametrize("keeps_reply", [True, False])
def test_a_loop_without_tool_calls_is_stopped(server, client, scope, reply, keeps_reply):
    server.default, agent = Reply(reply, output_tokens=5), Chat(client)
    said = [{"role": "assistant", "content": reply}] if keeps_reply or reply else []
    with scope(), pytest.raises(LoopDetected):
        for _ in range(30):
            agent.ask()
            agent.history += [*said, agent.user("Go on.")]


@pytest.mark.parametrize("varies", [False, True])
def test_prompts_with_examples_are_not_one_conversation(server, client, scope, varies):
    labels = random.Random(1)
    server.default = lambda _: Reply(labels.choice(["Yes.", "No."]))
    with scope([MaxStepsGuard(1)]):
        for number in range(30):
            agent = Chat(client, f"Example {number * varies}")
            label = labels.choice(["Yes.", "No."]) if varies else "Yes."
            agent.history += [{"role": "assistant", "content": label}, agent.user(f"Item {number}")]
            agent.ask()
    assert len(server.requests) == 30


def test_a_chat_that_moves_on_is_left_alone(server, client, scope):
    server.default, agent = Reply("Noted."), Chat(client)
    words = random.Random(1)
    with scope():
        for _ in range(30):
            agent.turn()
            agent.history.append(
                agent.user(" ".join("".join(words.choices("abcdefgh", k=6)) for _ in range(6)))
            )
    assert len(server.requests) == 30


def test_a_prompt_that_grows_is_one_conversation(server, client, scope):
    server.default, so_far = Reply("Action: lookup A-17"), ""
    with scope(), pytest.raises(LoopDetected):
        for _ in range(30):
            reply = Chat(client, f"Find the order.\n{so_far}\nWhat next?").ask()
            so_far += f"{reply['choices'][0]['message']['content']}\nObservation: {NOT_FOUND}\n"


def test_a_prompt_that_grows_by_other_text_is_not(server, client, scope):
    server.default = Reply("It is about orders.")
    with scope([LoopGuard(2)]):
        for pages in range(8):
            Chat(client, "Summarise this: " + "another page of text. " * pages).ask()
    assert len(server.requests) == 8


def test_a_call_in_text_that_a_traced_tool_makes_is_one_step(server, client):
    tracer, agent = Tracer(), Chat(client)
    patch_http(tracer)
    lookup = trace_tool(tracer, "lookup")(lambda number: f"order {number}")
    with tracer.trace("task") as root:
        for number in range(4):
            agent.turn()
            agent.history.append(agent.user(lookup(number)))
    assert root.run.steps_taken == 4


def test_traced_tools_belong_to_their_conversations(server, client, scope):
    server.default, sink = one_lookup, CapturingSink()
    with scope(sink=sink):
        lookup = trace_tool(scope.tracer, "lookup")(lambda order: NOT_FOUND)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda number: Chat(client, f"Ticket {number}", lookup).run(), range(18)))
    assert sum("step" in event for event in sink.events) == 18


def test_results_straight_after_their_calls_are_all_steps(server, client):
    server.default = Reply(tool_calls=[("lookup", {"order": order}) for order in "abc"])
    patch_http(Tracer(guards=[]))
    agent = Responses(client)
    with Run([]) as run:
        for _ in range(3):
            calls, results = agent.answer(agent.ask())
            agent.history += [item for pair in zip(calls, results, strict=True) for item in pair]
    assert run.steps_taken == 6


def test_a_failed_request_keeps_its_conversation(server, client, scope):
    server.default = lambda request: Reply(status=500) if len(server.requests) % 2 else LOOKUP
    agent = Chat(client)
    with scope([MaxStepsGuard(3)]), pytest.raises(StepLimitExceeded):
        for _ in range(20):
            with contextlib.suppress(httpx.HTTPStatusError):
                agent.turn()
    assert len(server.requests) == 6


def test_limits_count_each_conversation_outside_a_run_and_all_inside(server, client):
    server.default = Reply(tool_calls=LOOKUP.tool_calls, output_tokens=250)
    tracer = Tracer(guards=[CostCeilingGuard(0.02)])
    patch_http(tracer)
    for number in range(6):
        Chat(client, f"Ticket {number}").run(2)
    with pytest.raises(BudgetExceeded):
        Chat(client).run()
    with tracer.trace("batch"), pytest.raises(BudgetExceeded):
        for number in range(6):
            Chat(client, f"Ticket {number}").run(2)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("ab")), max_size=20),
    st.booleans(),
    st.sampled_from([Chat, Gemini]),
)
def test_interleaved_conversations_are_judged_as_if_alone(server, client, turns, in_run, agent):
    def play(turns):
        """The place of the first turn that is refused."""
        unpatch_http()
        patch_http(tracer := Tracer(guards=[LoopGuard(3, 4)]), nudge=False)
        agents = [agent(client, f"Task {number}") for number in range(3)]
        with tracer.trace("all") if in_run else contextlib.nullcontext():
            for place, (number, order) in turns:
                server.script(Reply(tool_calls=[("lookup", {"order": order})]))
                try:
                    agents[number].turn()
                except GuardError:
                    server.reset()
                    return place
        return len(placed)

    placed = list(enumerate(turns))
    assert play(placed) == min(play([turn for turn in placed if turn[1][0] == number]) for number in range(3))


def test_replay_keeps_the_conversations_of_a_run_apart(server, client, tmp_path, capsys):
    server.default = one_lookup
    with Tracer(JsonlFileSink(tmp_path / "trace.jsonl")) as tracer:
        patch_http(tracer)
        with tracer.trace("batch"):
            for number in range(MANY):
                Chat(client, f"Ticket {number}").run()
    main(["replay", str(tmp_path / "trace.jsonl"), "--json"])
    total = json.loads(capsys.readouterr().out)["total"]
    assert (total["runs"], total["steps"], total["stopped"]) == (1, MANY, 0)


def test_finished_conversations_do_not_pile_up():
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    reply = {
        "choices": [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}],
        "usage": usage,
    }
    client = httpx.Client(
        base_url="http://model", transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    )
    patch_http(Tracer(guards=[]))
    try:
        gc.collect()  # Earlier tests leave runs in cycles.
        before = sum(isinstance(it, Run) for it in gc.get_objects())
        for number in range(4_500):
            Chat(client, f"Task {number}").ask()
        assert 4_000 < sum(isinstance(it, Run) for it in gc.get_objects()) - before < 4_200
    finally:
        unpatch_http()


def test_branches_of_a_stored_history_are_not_one_conversation(server, client, scope):
    server.default = Reply("Positive.")
    with scope([MaxStepsGuard(3), *default_guards()]):
        document = Responses(client, "Here is a document.").ask()["id"]
        for _ in range(MANY):
            Responses(client, "Its sentiment?", previous_response_id=document).ask()
    assert len(server.requests) == 1 + MANY


def test_a_conversation_that_the_provider_keeps_is_one(server, client, scope):
    server.default = Reply("Let me check.")
    with scope(), pytest.raises(LoopDetected):
        for _ in range(30):
            Responses(client, "Go on.", conversation="conv_1").ask()


def test_a_scratchpad_of_tool_calls_is_one_conversation(server, client, scope):
    server.default, pad = LOOKUP, ""
    with scope(), pytest.raises(LoopDetected):
        lookup = trace_tool(scope.tracer, "lookup")(lambda order: NOT_FOUND)
        for _ in range(30):
            Chat(client, f"Find A-17. So far: {pad}").ask()
            pad += lookup("A-17")


@pytest.mark.parametrize("reply", [LOOKUP, Reply("Look up A-17.")])
def test_the_programs_own_steps_loop_whatever_its_prompts_are(server, client, reply):
    server.default = reply
    patch_http(Tracer())
    with Run() as run, pytest.raises(LoopDetected):
        for number in range(30):
            Chat(client, f"{number} tries so far.").ask()
            run.step("lookup", {"order": "A-17"}, NOT_FOUND)


def test_tasks_whose_calls_are_in_text_are_not_each_others_repeats(server, client):
    server.default, tracer = Reply("Action: lookup A-17"), Tracer(guards=default_guards())
    patch_http(tracer)
    lookup = trace_tool(tracer, "lookup")(lambda order: NOT_FOUND)

    def task(number, turns):
        agent = Chat(client, f"Ticket {number}")
        for _ in range(turns):
            agent.turn()
            agent.history.append(agent.user(lookup("A-17")))

    with tracer.trace("batch"):
        for number in range(MANY):
            task(number, 2)
        with pytest.raises(LoopDetected):
            task(MANY, 30)


@pytest.mark.parametrize("guards", [default_guards, lambda: [LoopGuard(3)]])
@pytest.mark.parametrize("differs", ["message", "image", "end of the reply"])
def test_one_reply_to_different_things_is_no_loop(server, client, guards, differs):
    letters, agent = random.Random(1), Chat(client, max_tokens=4000)
    patch_http(Tracer(guards=guards()))

    def words(count):
        return " ".join("".join(letters.choices("abcdefgh", k=6)) for _ in range(count))

    opening = words(700)
    server.default = lambda _: Reply(opening + words(700) if differs == "end of the reply" else "Noted.")
    for _ in range(MANY):
        agent.turn()
        image = [{"type": "text", "text": "Next."}, {"type": "image_url", "image_url": {"url": words(1)}}]
        agent.history.append(agent.user({"message": words(3), "image": image}.get(differs, "Go on.")))
    assert len(server.requests) == MANY


def test_an_adapters_steps_loop_whatever_its_prompts_are(server):
    pytest.importorskip("langchain_openai")
    from langchain_core.runnables import RunnableLambda
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    from stepguard.integrations.langchain import AgentGuardCallbackHandler

    server.default, tracer = LOOKUP, Tracer(guards=default_guards())
    patch_http(tracer)
    model = ChatOpenAI(model="gpt-4o", base_url=server.url + "/v1", api_key="test")
    lookup = StructuredTool.from_function(lambda order: NOT_FOUND, name="lookup", description="Finds one.")

    def work(_):
        for number in range(30):
            lookup.invoke(model.invoke(f"{number} tries so far.").tool_calls[0])

    with pytest.raises(LoopDetected):
        RunnableLambda(work).invoke(None, {"callbacks": [AgentGuardCallbackHandler(tracer=tracer)]})


def test_a_question_between_a_reply_and_its_tool_leaves_the_tool_in_its_conversation(server, client, scope):
    server.default = lambda request: (
        Reply("Safe.") if "safe?" in json.dumps(request.body) else one_lookup(request)
    )
    with scope(sink=(sink := CapturingSink())):
        lookup = trace_tool(scope.tracer, "lookup")(lambda order: NOT_FOUND)
        for number in range(MANY):
            Chat(
                client, f"Ticket {number}", lambda order: Chat(client, "Is it safe?").ask() and lookup(order)
            ).run()
    assert sum("step" in event for event in sink.events) == MANY


def test_a_ceiling_on_tokens_holds_for_a_model_that_has_no_price(server, client):
    patch_http(Tracer(guards=[CostCeilingGuard(max_tokens=2000)]))
    server.default = Reply(output_tokens=600)
    with Run() as run, pytest.raises(BudgetExceeded, match="max_tokens"):
        for number in range(10):
            messages = [{"role": "user", "content": f"Question {number}"}]
            client.post("/v1/chat/completions", json={"model": "in-house", "messages": messages})
    assert 1800 <= run.tokens_used <= 2000
