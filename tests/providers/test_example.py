import os
import subprocess
import sys
from pathlib import Path

from tests.support.model_server import Reply


def test_the_example_stops_at_its_cap(server):
    server.default = Reply(text="And then", output_tokens=600)
    example = Path(__file__).parents[2] / "examples" / "dollar_cap.py"
    said = subprocess.check_output([sys.executable, example], env=os.environ | server.env, text=True)
    assert 0.017 < server.bill <= 0.02
    assert f"Spent ${server.bill:.4f} on {len(server.requests)} calls." in said
