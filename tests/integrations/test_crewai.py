from concurrent.futures import ThreadPoolExecutor

import pytest

import stepguard as sg
from stepguard.testing import CapturingSink
from tests.support.frameworks import CrewAI
from tests.support.model_server import Reply

pytestmark = pytest.mark.crewai
SEARCH = Reply(tool_calls=[("search", {"query": "again"})])


def test_a_handler_guards_the_process_until_it_is_closed(server):
    from stepguard.integrations.crewai import AgentGuardCrewHandler

    crew = CrewAI(server, str).crew()
    server.default = SEARCH
    handler = AgentGuardCrewHandler(loop_guard=sg.LoopGuard())
    try:
        with pytest.raises(sg.LoopDetected):
            crew.kickoff()
    finally:
        handler.close()
    assert len(server.requests) == 3
    server.script(*[SEARCH] * 4, Reply("Done."))
    assert CrewAI(server, str).crew().kickoff().raw == "Done."


def test_a_block_outlasts_an_inner_one_and_can_be_carried_into_a_thread(server):
    from stepguard.integrations.crewai import AgentGuardCrewHandler

    server.script(*[SEARCH] * 4, Reply("Done."))
    with AgentGuardCrewHandler(loop_guard=sg.LoopGuard()) as handler, ThreadPoolExecutor() as pool:
        with handler:
            crew = CrewAI(server, str).crew()
        with pytest.raises(sg.LoopDetected):
            pool.submit(sg.carry_run(crew.kickoff)).result()


def test_an_agent_without_a_crew_is_a_run(server):
    server.default, sink = SEARCH, CapturingSink()
    framework = CrewAI(server, str, {"tracer": sg.Tracer(sink), "loop_guard": sg.LoopGuard()})
    for _ in range(2):
        with framework.guarded(), pytest.raises(sg.LoopDetected):
            framework.agent().kickoff("go")
    assert len(server.requests) == 6
    assert len({event["run_id"] for event in sink.events}) == 2


def test_a_direct_call_is_counted_once(server):
    budget = sg.BudgetGuard(max_calls=2)
    framework = CrewAI(server, str, {"budget_guard": budget})
    llm = framework.agent().llm
    with framework.guarded():
        assert [llm.call("hello"), llm.call("hello")] == ["Hello from the model."] * 2
        with pytest.raises(sg.BudgetExceeded):
            llm.call("hello")
    assert len(server.requests) == 2
    assert budget.state.cost_used == pytest.approx(float(server.bill))


def test_a_crew_in_a_flow_is_its_child(server):
    from crewai.flow.flow import Flow, start

    sink = CapturingSink()
    framework = CrewAI(server, str, {"tracer": sg.Tracer(sink)})

    class Research(Flow):
        @start()
        def search(self):
            return framework.crew().kickoff().raw

    with framework.guarded():
        assert Research().kickoff() == "Hello from the model."
    crew, flow = [event for event in sink.events if event["phase"] == "end" and "run" in event]
    assert crew["parent_id"] == flow["span_id"]
    assert flow["run"]["cost_usd"] == pytest.approx(float(server.bill))


def test_a_chanting_stream_is_cut(server):
    server.default = Reply("I will now check the archive once more. " * 200)
    framework = CrewAI(server, str, {"guards": [sg.StreamGuard()]})
    with framework.guarded(), pytest.raises(sg.LoopDetected):
        framework.crew(stream=True).kickoff()
    assert len(server.requests) == 1


def test_an_interrupted_crew_leaves_nothing_for_the_next(server):
    def interrupt(output):
        raise KeyboardInterrupt

    sink = CapturingSink()
    framework = CrewAI(server, str, {"tracer": sg.Tracer(sink)})
    crew = framework.crew()
    crew.task_callback = interrupt
    with framework.guarded(), pytest.raises(KeyboardInterrupt):
        crew.kickoff()
    assert sg.current_run() is None
    framework.run()
    assert [
        e["parent_id"] for e in sink.events if e["name"].startswith("agent.") and e["phase"] == "start"
    ] == [None] * 2
