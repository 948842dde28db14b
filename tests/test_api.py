"""The public API is a promise, so this list only grows."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import stepguard

PROMISED = {
    "stepguard": """
        AgentGuardError AgentResult AgentState AssertionResult AsyncTraceContext AsyncTracer BaseGuard
        BudgetAwareEscalation BudgetExceeded BudgetGuard BudgetWarning CostCeilingGuard EscalationRequired
        EscalationSignal EvalResult EvalSuite FuzzyLoopGuard GuardError GuardedReActAgent Hold HttpSink
        JsonlFileSink LoopDetected LoopDetectionGuard LoopGuard MaxStepsGuard NoProgress Nudge OtelTraceSink
        ProgressGuard RateLimitExceeded RateLimitGuard RetryGuard RetryLimitExceeded Run StdoutSink
        StepLimitExceeded StepOutput StoreError StreamGuard StuckGuard TimeoutExceeded TimeoutGuard ToolDenied
        ToolPolicy TraceContext TraceSink Tracer UnknownModelError async_trace_agent async_trace_tool
        carry_run current_run default_guards estimate_cost export_csv export_json export_jsonl
        get_budget_guard get_tracer init load_guards load_prices patch_anthropic patch_anthropic_async
        patch_gemini patch_gemini_async patch_openai patch_openai_async register_price shutdown
        summarize_trace trace_agent trace_tool unpatch_anthropic unpatch_anthropic_async
        unpatch_gemini unpatch_gemini_async unpatch_openai unpatch_openai_async
    """,
    "stepguard.batch": "AsyncBatch Batch TaskResult",
    "stepguard.governance": """
        ApprovalPolicy ApprovalRequest AuditLog AuditReport Shell ToolDenied ToolRegistry Workspace
        classify_command terminal_approver verify_audit_log
    """,
    "stepguard.stores": "BudgetStatus read_budgets",
    "stepguard.testing": "CapturingSink ManualClock",
}
ADAPTERS = {
    "claude_code": ["ClaudeAgentHooks"],
    "crewai": ["AgentGuardCrewHandler"],
    "langchain": ["AgentGuardCallbackHandler", "AgentGuardMiddleware"],
    "langgraph": ["guard_node", "guarded_node", "take_nudge"],
    "openai_agents": ["AgentGuardRunHooks"],
    "pydantic_ai": ["AgentGuardCapability"],
}


@pytest.mark.parametrize("name", PROMISED)
def test_exports(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PROMISED[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


def test_the_adapters_exports():
    """Read from the source, as no one environment holds all the frameworks."""
    found = {}
    for path in Path(stepguard.__path__[0], "integrations").glob("[!_.]*"):
        source = (path / "__init__.py" if path.is_dir() else path).read_text("utf-8")
        (found[path.stem],) = (
            ast.literal_eval(statement.value)
            for statement in ast.parse(source).body
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"
        )
    assert found == ADAPTERS


def test_type_checkers_see_the_names_that_programs_do():
    for home, names in stepguard._HOMES.items():
        exported = getattr(importlib.import_module(f"stepguard.{home}"), "__all__", ["TraceSink"])
        assert sorted(exported) == sorted(names.split())


def test_names_and_subpackages_load_on_first_use():
    assert stepguard.testing.ManualClock().seconds == 0
    assert "Tracer" in dir(stepguard)
    with pytest.raises(AttributeError, match="Tracker"):
        stepguard.Tracker  # noqa: B018


def test_the_whole_api_needs_no_other_package_and_starts_no_thread():
    program = f"""
import sys
sys.path.insert(0, {stepguard.__path__[0]!r} + "/..")
import stepguard
print(sorted(name for name in sys.modules if name.startswith("stepguard")))
from stepguard import *
import stepguard.governance, stepguard.stores, threading
print(threading.active_count())
"""
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True)
    assert output.splitlines() == ["['stepguard', 'stepguard._core']", "1"]
