"""Analyses recorded runs: assertions for CI, summaries and export."""

from stepguard.analysis._export import export_csv, export_json, export_jsonl
from stepguard.analysis._gates import AssertionResult, EvalResult, EvalSuite
from stepguard.analysis._summary import summarize_trace

__all__ = [
    "AssertionResult",
    "EvalResult",
    "EvalSuite",
    "export_csv",
    "export_json",
    "export_jsonl",
    "summarize_trace",
]
