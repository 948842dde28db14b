"""The same small agent in each real framework: one model on the loopback server, one tool named `search`."""

import asyncio
import contextlib

from stepguard import trace_tool


class Framework:
    """`run` gives the final answer. `tool(query)` is the tool's body."""

    nudges = lowers_cap = cancels = True
    #: Steps that are no tool call, for each model call.
    node_steps = 0

    def __init__(
        self, server, tool, adapter=None, *, model="gpt-4o", max_tokens=None, traced_by=None, twice=None
    ):
        def search(query: str) -> str:
            """Searches the archive."""
            return tool(query)

        async def asearch(query: str) -> str:
            """Searches the archive."""
            return await tool(query)

        asearch.__name__ = "search"
        function = asearch if asyncio.iscoroutinefunction(tool) else search
        self.search = trace_tool(traced_by)(function) if traced_by else function
        self.url, self.model, self.max_tokens = f"{server.url}/v1", model, max_tokens
        self.build([settings for settings in (adapter, twice) if settings is not None])

    def run(self, task="go"):
        return asyncio.run(self.arun(task))

    def chat_model(self):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(
            # Its HTTP client is shared by the process, and would outlive each test's event loop.
            default_headers={"Connection": "close"},
            model=self.model,
            base_url=self.url,
            api_key="test",
            max_retries=0,
            max_tokens=self.max_tokens,
        )

    def client(self):
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.url, api_key="test", max_retries=0)


class Graph(Framework):
    config = None

    def run(self, task="go"):
        return self.graph.invoke({"messages": [("user", task)]}, self.config)["messages"][-1].content

    async def arun(self, task="go"):
        return (await self.graph.ainvoke({"messages": [("user", task)]}, self.config))["messages"][-1].content

    def agent(self, *middleware):
        from langchain.agents import create_agent
        from langchain.agents.middleware import ToolRetryMiddleware

        swallows_errors = ToolRetryMiddleware(max_retries=0)
        return create_agent(self.chat_model(), [self.search], middleware=[*middleware, swallows_errors])


class Handler(Graph):
    nudges = lowers_cap = cancels = False

    def build(self, adapters):
        from stepguard.integrations.langchain import AgentGuardCallbackHandler

        self.config = {"callbacks": [AgentGuardCallbackHandler(**settings) for settings in adapters]}
        self.graph = self.agent()


class Middleware(Graph):
    def build(self, adapters):
        from stepguard.integrations.langchain import AgentGuardCallbackHandler, AgentGuardMiddleware

        self.config = {"callbacks": [AgentGuardCallbackHandler(**settings) for settings in adapters[1:]]}
        self.graph = self.agent(*(AgentGuardMiddleware(**settings) for settings in adapters[:1]))


class Nodes(Graph):
    lowers_cap = False
    node_steps = 1

    def build(self, adapters):
        from langchain_core.runnables import RunnableLambda
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        from stepguard.integrations.langchain import AgentGuardCallbackHandler
        from stepguard.integrations.langgraph import guard_node, take_nudge

        model = self.chat_model().bind_tools([self.search])

        def messages(state):
            return state["messages"] + ([("user", nudge)] if (nudge := take_nudge()) else [])

        def think(state):
            return {"messages": [model.invoke(messages(state))]}

        async def athink(state):
            return {"messages": [await model.ainvoke(messages(state))]}

        def guarded(node, name=None):
            return guard_node(node, name=name, **adapters[0]) if adapters else node

        builder = StateGraph(MessagesState)
        builder.add_node("think", RunnableLambda(guarded(think), guarded(athink, "think")))
        builder.add_node("tools", guarded(ToolNode([self.search], handle_tool_errors=True)))
        builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge(
            "tools", "think"
        )
        self.config = {"callbacks": [AgentGuardCallbackHandler(**settings) for settings in adapters[1:]]}
        self.graph = builder.compile()


class OpenAIAgents(Framework):
    lowers_cap = False

    def build(self, adapters):
        from stepguard.integrations.openai_agents import AgentGuardRunHooks

        self.hooks = AgentGuardRunHooks(**adapters[0]) if adapters else None

    def agent(self):
        from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, function_tool

        return Agent(
            "researcher",
            model=OpenAIChatCompletionsModel(self.model, self.client()),
            model_settings=ModelSettings(max_tokens=self.max_tokens),
            tools=[function_tool(self.search)],
        )

    async def arun(self, task="go"):
        from agents import Runner

        return (await Runner.run(self.agent(), task, hooks=self.hooks, max_turns=100)).final_output


class PydanticAI(Framework):
    def build(self, adapters):
        from stepguard.integrations.pydantic_ai import AgentGuardCapability

        self.capabilities = [AgentGuardCapability(**settings) for settings in adapters]

    def chat_model(self):
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIChatModel(self.model, provider=OpenAIProvider(openai_client=self.client()))

    def agent(self):
        from pydantic_ai import Agent, ModelRetry
        from pydantic_ai.capabilities import AbstractCapability

        class SwallowsErrors(AbstractCapability):
            async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
                raise ModelRetry(str(error))

        return Agent(
            self.chat_model(),
            tools=[self.search],
            retries=100,
            model_settings={"max_tokens": self.max_tokens} if self.max_tokens else None,
            capabilities=[*self.capabilities, SwallowsErrors()],
        )

    async def arun(self, task="go"):
        return (await self.agent().run(task)).output


class CrewAI(Framework):
    lowers_cap = cancels = False

    def build(self, adapters):
        from stepguard.integrations.crewai import AgentGuardCrewHandler

        self.handlers = [AgentGuardCrewHandler(**settings) for settings in adapters]
        for handler in self.handlers:
            handler.close()

    def agent(self, **options):
        from crewai import LLM, Agent
        from crewai.tools import tool

        llm = LLM(
            model=f"openai/{self.model}",
            base_url=self.url,
            api_key="test",
            max_retries=0,
            max_tokens=self.max_tokens,
            **options,
        )
        return Agent(
            role="researcher", goal="find", backstory="none", llm=llm, tools=[tool("search")(self.search)]
        )

    def crew(self, task="go", **options):
        from crewai import Crew, Task

        agent = self.agent(**options)
        return Crew(
            agents=[agent], tasks=[Task(description=task, expected_output="text", agent=agent)], cache=False
        )

    def guarded(self):
        stack = contextlib.ExitStack()
        for handler in self.handlers:
            stack.enter_context(handler)
        return stack

    def run(self, task="go"):
        with self.guarded():
            return self.crew(task).kickoff().raw

    async def arun(self, task="go"):
        with self.guarded():
            return (await self.crew(task).akickoff()).raw
