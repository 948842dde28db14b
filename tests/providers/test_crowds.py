"""The cap holds, and is nearly all usable, however many calls are in flight."""

import pytest

from tests.support.crowds import EACH, TOGETHER, spend
from tests.support.model_clients import Chat, Generate, Messages


@pytest.mark.parametrize(
    ("kind", "threads", "cap"),
    [(Chat, False, True), (Chat, True, False)]
    + [(kind, threads, threads) for kind in (Chat, Messages, Generate) for threads in (False, True)],
)
def test_a_crowd_is_billed_nearly_all_of_its_budget_and_no_more(server, kind, threads, cap):
    shared, runs = spend(server, kind, threads=threads, cap=cap, cents_a_call=10)
    assert TOGETHER - 1 <= server.bill <= TOGETHER
    assert shared.state.cost_used == pytest.approx(float(server.bill))
    assert shared.state.cost_held == 0
    assert all(run.cost_used <= EACH and run.stopped for run in runs)
