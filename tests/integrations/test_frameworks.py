"""What is particular to one framework."""

import asyncio
import contextlib
import gc
from typing import TypedDict

import pytest

import stepguard as sg
from stepguard.testing import CapturingSink, ManualClock
from tests.support import frameworks
from tests.support.model_server import Reply

SEARCH = Reply(tool_calls=[("search", {"query": "again"})])
CHANT = Reply("I will now check the archive once more. " * 200)
TASK = {"messages": [("user", "go")]}


class TestLangChain:
    @pytest.fixture(autouse=True)
    def _nothing_is_left(self):
        from stepguard.integrations._langchain import runs

        yield
        gc.collect()
        assert runs.entries == {}
        assert sg.current_run() is None

    @pytest.mark.parametrize("place", [0, 1])
    def test_a_retrying_middleware_neither_hides_the_stop_nor_the_attempts(self, server, place):
        from langchain.agents.middleware import ModelRetryMiddleware

        from stepguard.integrations.langchain import AgentGuardMiddleware

        server.default = Reply(status=500)
        middleware = [ModelRetryMiddleware(max_retries=5, initial_delay=0, jitter=False)]
        middleware.insert(place, AgentGuardMiddleware(budget_guard=sg.BudgetGuard(max_calls=2)))
        with pytest.raises(sg.BudgetExceeded):
            frameworks.Middleware(server, str).agent(*middleware).invoke(TASK)
        assert len(server.requests) == 2

    @pytest.mark.filterwarnings("ignore:No price is known", "ignore:coroutine 'ahandle_event' was never")
    @pytest.mark.parametrize("is_async", [False, True])
    def test_only_a_stop_that_is_swallowed_is_logged_as_an_error(self, is_async, caplog):
        from langchain_core.callbacks import BaseCallbackHandler
        from langchain_core.language_models import FakeListChatModel

        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        class Theirs(BaseCallbackHandler):
            def on_llm_end(self, response, **details):
                raise sg.GuardError("swallowed")

        ours = AgentGuardCallbackHandler(budget_guard=sg.BudgetGuard(max_calls=1))
        model = FakeListChatModel(responses=["Hi"], callbacks=[ours, Theirs()])
        ask = (lambda text: asyncio.run(model.ainvoke(text))) if is_async else model.invoke
        ask("Hello")
        with pytest.raises(sg.BudgetExceeded):
            ask("Hello")
        assert "Error in Theirs.on_llm_end" in caplog.text and "Error in AgentGuard" not in caplog.text

    def test_a_model_that_is_swapped_further_in_is_priced_as_itself(self, server):
        from langchain.agents.middleware import wrap_model_call

        from stepguard.integrations.langchain import AgentGuardMiddleware

        mini = frameworks.Middleware(server, str, model="gpt-4o-mini").chat_model()
        swap = wrap_model_call(lambda request, handler: handler(request.override(model=mini)))
        budget = sg.BudgetGuard(max_cost_usd=1)
        frameworks.Middleware(server, str).agent(AgentGuardMiddleware(budget_guard=budget), swap).invoke(TASK)
        assert (budget.state.calls_used, budget.state.cost_held) == (1, 0)
        assert budget.state.cost_used == pytest.approx(float(server.bill))

    def test_a_cached_reply_costs_nothing(self, server):
        from langchain_core.caches import InMemoryCache

        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        budget, model = sg.BudgetGuard(max_cost_usd=1), frameworks.Handler(server, str).chat_model()
        model.cache = InMemoryCache()
        model.callbacks = [AgentGuardCallbackHandler(budget_guard=budget)]
        assert model.invoke("hello").content == model.invoke("hello").content
        assert len(server.requests) == 1
        assert budget.state.cost_used == pytest.approx(float(server.bill))

    @pytest.mark.parametrize("is_async", [False, True])
    def test_a_handler_on_the_model_alone_guards_the_agents_tools(self, server, is_async):
        from langchain.agents import create_agent
        from langchain_core.tools import Tool

        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        server.default, calls, budget = SEARCH, [], sg.BudgetGuard(max_calls=20)
        model = frameworks.Handler(server, str).chat_model()
        model.callbacks = [AgentGuardCallbackHandler(None, sg.LoopGuard(), budget)]
        agent = create_agent(model, [Tool("search", calls.append, "Searches.")])
        for _ in range(2):
            with pytest.raises(sg.LoopDetected):
                asyncio.run(agent.ainvoke(TASK)) if is_async else agent.invoke(TASK)
        assert (len(calls), budget.state.calls_used) == (4, 6)

    @pytest.mark.parametrize("as_middleware", [False, True])
    def test_a_nameless_model_is_priced_under_its_class(self, as_middleware):
        from langchain.agents import create_agent
        from langchain_core.language_models import FakeListChatModel

        from stepguard.integrations.langchain import AgentGuardCallbackHandler, AgentGuardMiddleware

        model, budget = FakeListChatModel(responses=["Done."]), sg.BudgetGuard(max_cost_usd=1)
        with pytest.raises(sg.UnknownModelError, match=r'register_price\("FakeListChatModel"'):
            if as_middleware:
                create_agent(model, middleware=[AgentGuardMiddleware(budget_guard=budget)]).invoke(TASK)
            else:
                model.invoke("hello", {"callbacks": [AgentGuardCallbackHandler(budget_guard=budget)]})

    def test_two_handlers_on_a_bare_model_both_count(self, server):
        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        budgets = [sg.BudgetGuard(max_calls=5), sg.BudgetGuard(max_calls=5)]
        handlers = [AgentGuardCallbackHandler(budget_guard=budget) for budget in budgets]
        frameworks.Handler(server, str).chat_model().invoke("hello", {"callbacks": handlers})
        for budget in budgets:
            assert (budget.state.calls_used, budget.state.cost_used) == (1, pytest.approx(float(server.bill)))

    @pytest.mark.parametrize("inside_a_run", [False, True])
    def test_a_hand_written_loop_is_seen(self, inside_a_run):
        from langchain_core.tools import Tool

        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        calls, config = [], {"callbacks": [AgentGuardCallbackHandler(loop_guard=sg.LoopGuard())]}
        tool = Tool("search", calls.append, "Searches.")
        with sg.Run([]) if inside_a_run else contextlib.nullcontext(), pytest.raises(sg.LoopDetected):
            for _ in range(5):
                tool.invoke("again", config)
        assert len(calls) == 2

    def test_a_sync_run_inside_an_event_loop_is_stopped(self, server):
        server.default = SEARCH

        async def notebook():
            frameworks.Handler(server, str, {"loop_guard": sg.LoopGuard()}).run()

        with pytest.raises(sg.LoopDetected):
            asyncio.run(notebook())

    @pytest.mark.parametrize("kind", [frameworks.Handler, frameworks.Middleware])
    def test_a_sub_agent_has_steps_of_its_own(self, server, kind):
        server.script(SEARCH, SEARCH, SEARCH, Reply("Inner."), Reply("Outer."))
        inner, budget = kind(server, str), sg.BudgetGuard(max_cost_usd=1)
        outer = kind(server, lambda query: inner.run(), {"guards": [sg.MaxStepsGuard(3), budget]})
        inner.config = None
        assert outer.run() == "Outer."
        assert (budget.state.calls_used, budget.state.cost_used) == (5, pytest.approx(float(server.bill)))

    @pytest.mark.parametrize("kind", [frameworks.Handler, frameworks.Middleware, frameworks.Nodes])
    def test_a_chanting_stream_is_cut(self, server, kind):
        server.default, agent = CHANT, kind(server, str, {"guards": [sg.StreamGuard()]})
        with pytest.raises(sg.LoopDetected):
            list(agent.graph.stream(TASK, agent.config, stream_mode="messages"))

    @pytest.mark.parametrize("kind", [frameworks.Handler, frameworks.Middleware, frameworks.Nodes])
    def test_an_abandoned_stream_ends_its_run(self, server, kind):
        server.default, sink = SEARCH, CapturingSink()
        agent = kind(server, str, {"tracer": sg.Tracer(sink)})
        stream = agent.graph.stream(TASK, agent.config, stream_mode="updates")
        next(stream)
        stream.close()
        assert sink.events[-1]["run"]["calls"] == 1


class Count(TypedDict):
    count: int


class TestLangGraph:
    def test_an_interrupt_passes_and_is_no_failure(self):
        from langchain_core.runnables import RunnableConfig
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, StateGraph
        from langgraph.types import Command, interrupt

        from stepguard.integrations.langgraph import guarded_node

        sink = CapturingSink()

        @guarded_node(sg.Tracer(sink), guards=[sg.RetryGuard(max_retries=0)])
        def ask(state: Count, config: RunnableConfig):
            return Command(update={"count": interrupt(config["configurable"]["thread_id"])})

        graph = StateGraph(Count).add_node(ask).add_edge(START, "ask").compile(InMemorySaver())
        config = {"configurable": {"thread_id": "one"}}
        assert graph.invoke({"count": 0}, config)["__interrupt__"][0].value == "one"
        assert graph.invoke(Command(resume=7), config) == {"count": 7}
        assert [event["error"] for event in sink.events if event["error"]] == []

    def test_a_retry_policy_does_not_get_past_the_stop(self):
        from langgraph.graph import START, StateGraph
        from langgraph.types import RetryPolicy

        from stepguard.integrations.langgraph import guard_node

        attempts = []

        def fetch(state):
            attempts.append(state)
            raise ConnectionError("down")

        policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=9, retry_on=Exception)
        graph = StateGraph(Count).add_node(guard_node(fetch, guards=[sg.RetryGuard(1)]), retry_policy=policy)
        with pytest.raises(sg.RetryLimitExceeded):
            graph.add_edge(START, "fetch").compile().invoke({"count": 0})
        assert len(attempts) == 2

    @staticmethod
    def polling_graph(guards, plan, *, fails=False, has_tool_node=True):
        """A graph whose model calls the tools in `plan`, one in each turn, and then answers."""
        from langchain_core.messages import AIMessage
        from langchain_core.tools import tool
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        from stepguard.integrations.langgraph import guarded_node

        calls = ({"name": name, "args": {"job": "export"}, "id": f"c{n}"} for n, name in enumerate(plan))

        def agent(state):
            call = next(calls, None)
            return {"messages": [AIMessage("", tool_calls=[call]) if call else AIMessage("Done.")]}

        def answer(job: str) -> str:
            """Looks for a job."""
            if fails:
                raise ConnectionError("down")
            return "Nothing yet."

        known = {name: tool(name)(answer) for name in ("job_status", "search")}

        def by_hand(state):
            return {
                "messages": [known[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]
            }

        guarded = guarded_node(guards=guards)
        tools = ToolNode(known.values(), handle_tool_errors=True) if has_tool_node else by_hand
        graph = StateGraph(MessagesState).add_node(guarded(agent)).add_node("tools", guarded(tools))
        graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition)
        return graph.add_edge("tools", "agent").compile().with_config(recursion_limit=300)

    @pytest.mark.parametrize("setting", ["poll", "exempt"])
    @pytest.mark.parametrize("has_tool_node", [True, False])
    def test_nodes_that_pass_on_a_poll_are_not_stuck(self, setting, has_tool_node):
        detectors = [sg.StuckGuard(), sg.LoopGuard(), sg.FuzzyLoopGuard(), sg.LoopDetectionGuard()]
        guards = [*detectors, sg.ProgressGuard(), sg.ToolPolicy("job_status", **{setting: True})]
        graph = self.polling_graph(guards, ["job_status"] * 60, has_tool_node=has_tool_node)
        assert graph.invoke(TASK)["messages"][-1].content == "Done."

    @pytest.mark.parametrize(
        ("plan", "fails"),
        [
            (["search"], False),
            (["job_status", "search"], False),
            (["job_status"] * 3 + ["search"], False),
            (["job_status"], True),
        ],
    )
    def test_a_tool_that_may_poll_hides_no_other_loop(self, plan, fails):
        guards = [sg.StuckGuard(), sg.ToolPolicy("job_status", poll=True)]
        with pytest.raises(sg.LoopDetected):
            self.polling_graph(guards, plan * 30, fails=fails).invoke(TASK)

    def test_a_node_that_passes_on_a_poll_is_still_a_step(self):
        guards = [sg.StuckGuard(), sg.MaxStepsGuard(10), sg.ToolPolicy("job_status", poll=True)]
        with pytest.raises(sg.StepLimitExceeded):
            self.polling_graph(guards, ["job_status"] * 6).invoke(TASK)

    def test_a_counting_graph_runs_to_its_end(self):
        from langgraph.graph import END, START, StateGraph
        from pydantic import BaseModel

        from stepguard.integrations.langgraph import guard_node

        class State(BaseModel):
            count: int

        graph = StateGraph(State).add_node("add", guard_node(lambda state: {"count": state.count + 1}))
        graph.add_edge(START, "add").add_conditional_edges("add", lambda s: END if s.count == 60 else "add")
        assert graph.compile().invoke({"count": 0}) == {"count": 60}

    def test_misuse_is_explained(self):
        from stepguard.integrations.langgraph import guard_node, guarded_node

        with pytest.raises(TypeError, match="parentheses"):
            guarded_node(lambda state: state)
        with pytest.raises(TypeError, match="function that returns"):
            guard_node("think")
        with pytest.raises(TypeError, match="name must be text"):
            guarded_node(name=1)


class TestOpenAIAgents:
    def test_a_streamed_run_is_stopped(self, server):
        from agents import Runner

        server.default, agent = SEARCH, frameworks.OpenAIAgents(server, str, {"loop_guard": sg.LoopGuard()})

        async def stream():
            async for _ in Runner.run_streamed(agent.agent(), "go", hooks=agent.hooks).stream_events():
                pass

        with pytest.raises(sg.LoopDetected):
            asyncio.run(stream())
        assert len(server.requests) == 3
        assert agent.hooks._runs == {}

    def test_a_hung_stream_is_cancelled_at_the_deadline(self, server):
        from agents import Runner

        clock = ManualClock()
        server.default = lambda request: clock.advance(1) or Reply(hang=True, after_events=1)
        agent = frameworks.OpenAIAgents(server, str, {"guards": [sg.TimeoutGuard(0.05, clock=clock)]})

        async def stream():
            async for _ in Runner.run_streamed(agent.agent(), "go", hooks=agent.hooks).stream_events():
                pass

        with pytest.raises(sg.TimeoutExceeded):
            asyncio.run(stream())

    def test_the_run_configs_model_is_the_one_priced(self, server):
        from agents import OpenAIResponsesModel, RunConfig, Runner

        budget = sg.BudgetGuard(max_cost_usd=1)
        agent = frameworks.OpenAIAgents(server, str, {"budget_guard": budget}, model="gpt-4o-mini")
        config = RunConfig(model=OpenAIResponsesModel("gpt-4o", agent.client()))
        asyncio.run(Runner.run(agent.agent(), "go", hooks=agent.hooks, run_config=config))
        assert budget.state.cost_used == pytest.approx(float(server.bill))

    def test_agents_that_hand_a_task_back_and_forth_are_stopped(self, server):
        from agents import Runner

        framework = frameworks.OpenAIAgents(server, str, {"loop_guard": sg.LoopGuard()})
        one, two = framework.agent().clone(name="one"), framework.agent().clone(name="two")
        one.handoffs, two.handoffs = [two], [one]
        server.default = lambda request: Reply(
            tool_calls=[(request.body["tools"][-1]["function"]["name"], {})]
        )
        with pytest.raises(sg.LoopDetected):
            asyncio.run(Runner.run(one, "go", hooks=framework.hooks))

    def test_with_the_sdks_tracing_on_a_reworded_failure_is_seen(self, server):
        import agents

        def broken(query):
            raise ConnectionError("down")

        server.default = SEARCH
        framework = frameworks.OpenAIAgents(server, broken, {"guards": [sg.RetryGuard(1)]})
        tool = agents.function_tool(framework.search, failure_error_function=lambda context, error: "Sorry.")
        # With no processor, nothing is exported.
        agents.set_trace_processors([])
        agents.set_tracing_disabled(False)
        try:
            with pytest.raises(sg.RetryLimitExceeded):
                asyncio.run(
                    agents.Runner.run(framework.agent().clone(tools=[tool]), "go", hooks=framework.hooks)
                )
        finally:
            agents.set_tracing_disabled(True)
        assert framework.hooks._runs == {}

    def test_a_shell_tools_commands_reach_the_guards(self):
        import agents
        from openai.types.responses.response_output_item import LocalShellCall

        from stepguard.integrations.openai_agents import AgentGuardRunHooks

        commands, ran = iter(enumerate("abcddd")), []

        class Scripted(agents.Model):
            model, stream_response = "gpt-4o", None

            async def get_response(self, *args, **kwargs):
                number, command = next(commands)
                action = {"type": "exec", "command": [command], "env": {}}
                ids = {"id": str(number), "call_id": str(number)}
                call = LocalShellCall(type="local_shell_call", status="completed", action=action, **ids)
                return agents.ModelResponse([call], agents.Usage(), None)

        shell = agents.LocalShellTool(lambda request: ran.extend(request.data.action.command) or "ok")
        agent = agents.Agent("coder", model=Scripted(), tools=[shell])
        with pytest.raises(sg.LoopDetected):
            asyncio.run(agents.Runner.run(agent, "go", hooks=AgentGuardRunHooks(loop_guard=sg.LoopGuard())))
        assert ran == list("abcdd")

    def test_the_shell_commands_of_one_reply_are_one_turn(self):
        import agents
        from openai.types.responses.response_output_item import LocalShellCall

        from stepguard.integrations.openai_agents import AgentGuardRunHooks

        replies, sink = iter(enumerate(["abc", "ab"])), CapturingSink()

        class Scripted(agents.Model):
            model, stream_response = "gpt-4o", None

            async def get_response(self, *args, **kwargs):
                number, commands = next(replies)
                calls = [
                    LocalShellCall(
                        type="local_shell_call",
                        status="completed",
                        action={"type": "exec", "command": [command], "env": {}},
                        id=f"{number}{command}",
                        call_id=f"{number}{command}",
                    )
                    for command in commands
                ]
                return agents.ModelResponse(calls, agents.Usage(), None)

        agent = agents.Agent("coder", model=Scripted(), tools=[agents.LocalShellTool(lambda request: "ok")])
        with pytest.raises(agents.MaxTurnsExceeded):
            asyncio.run(
                agents.Runner.run(agent, "go", hooks=AgentGuardRunHooks(sg.Tracer(sink)), max_turns=2)
            )
        assert [step["turn"] for step in sink.steps] == [1, 1, 1, 2, 2]

    def test_an_agent_that_is_its_own_tool_is_stopped(self, server):
        from agents import Runner

        handing_down = Reply(tool_calls=[("delegate", {"input": "Find where retries are configured."})])
        server.default = lambda request: (
            Reply("Done.") if "tool_call_id" in str(request.body) else handing_down
        )
        sink = CapturingSink()
        framework = frameworks.OpenAIAgents(server, str, {"tracer": sg.Tracer(sink)})
        agent = framework.agent()
        agent.tools = [agent.as_tool("delegate", "Hands a task on.", hooks=framework.hooks)]
        assert asyncio.run(Runner.run(agent, "go", hooks=framework.hooks)).final_output == "Done."
        assert len(server.requests) == 11
        assert "stuck_delegating" in str(sink.events)

    def test_a_run_that_is_out_of_turns_is_forgotten(self, server):
        from agents import MaxTurnsExceeded, Runner

        server.default, sink = SEARCH, CapturingSink()
        agent = frameworks.OpenAIAgents(server, str, {"tracer": sg.Tracer(sink)})
        with contextlib.suppress(MaxTurnsExceeded):
            asyncio.run(Runner.run(agent.agent(), "go", hooks=agent.hooks, max_turns=2))
        gc.collect()
        gc.collect()
        assert agent.hooks._runs == {}
        assert sink.events[-1]["run"]["steps"] == 2


class TestPydanticAI:
    def stream(self, agent):
        async def read():
            async with agent.run_stream("go") as reply:
                return await reply.get_output()

        return asyncio.run(read())

    def test_a_stream_is_charged_its_usage(self, server):
        budget = sg.BudgetGuard(max_cost_usd=1)
        server.script(SEARCH, Reply("Done."))
        assert self.stream(frameworks.PydanticAI(server, str, {"budget_guard": budget}).agent()) == "Done."
        assert (budget.state.calls_used, budget.state.cost_used) == (2, pytest.approx(float(server.bill)))

    def test_a_chanting_stream_is_cut(self, server):
        server.default = CHANT
        with pytest.raises(sg.LoopDetected):
            self.stream(frameworks.PydanticAI(server, str, {"guards": [sg.StreamGuard()]}).agent())

    def test_each_fallback_is_an_attempt_at_its_own_price(self, server):
        from pydantic_ai.models.fallback import FallbackModel

        budget = sg.BudgetGuard(max_cost_usd=1)
        first = frameworks.PydanticAI(server, str, {"budget_guard": budget})
        second = frameworks.PydanticAI(server, str, model="gpt-4o-mini")
        server.script(Reply(status=503))
        asyncio.run(first.agent().run("go", model=FallbackModel(first.chat_model(), second.chat_model())))
        assert (budget.state.calls_used, budget.state.cost_used) == (2, pytest.approx(float(server.bill)))

    def test_invalid_arguments_are_failures(self, server):
        server.default = Reply(tool_calls=[("search", {"wrong": 1})])
        with pytest.raises(sg.RetryLimitExceeded):
            frameworks.PydanticAI(server, str, {"guards": [sg.RetryGuard(1)]}).run()
        assert len(server.requests) == 2

    def test_a_wait_for_approval_is_no_failure(self, server):
        from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests

        def ask(query):
            raise ApprovalRequired

        server.default, made = SEARCH, frameworks.PydanticAI(server, ask, {"guards": [sg.RetryGuard(0)]})
        outputs = [str, DeferredToolRequests]
        agent = Agent(
            made.chat_model(), tools=[made.search], output_type=outputs, capabilities=made.capabilities
        )
        assert len(asyncio.run(agent.run("go")).output.approvals) == 1
