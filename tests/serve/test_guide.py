"""The guide "In production" runs as it is written, but on a free port."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import jbels
from experiments.servers import running

GUIDE = Path(__file__).parents[2] / "docs/production.md"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_guide_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    names, printed, server, port = {}, "", None, 0
    with contextlib.ExitStack() as servers:
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", GUIDE.read_text(), re.S):
            for text in [code] if language == "python" else code.replace("\\\n", " ").splitlines():
                line = text.replace("localhost:8000", f"localhost:{port}")
                if language == "python":
                    exec(line, names)
                elif line.startswith("jbels serve"):
                    words = *shlex.split(line)[:-1], "--port", port
                    server, port = servers.enter_context(running(*words))
                elif line.startswith("kill"):
                    server.terminate()
                    assert server.wait(200) == 0
                elif line.startswith("jbels"):
                    status, out, errors = command(*shlex.split(line, comments=True)[1:])
                    assert (status, "warning" in errors) == (0, False), errors
                    printed += out
                else:
                    printed += subprocess.check_output(["bash", "-c", line], text=True, timeout=300)
    print(printed)
    answers = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert [*answers[0]["reasons"]] in (["amount", "device"], ["device", "amount"])
    assert answers[-1]["corrected"]
    assert all(name in printed for name in ("served_proba_1", "model.npz", "kalman"))
    assert "1,200 labels from requests, and 301 events wait" in printed
    assert pd.read_parquet("retained.parquet")["fraud"].tolist() == [
        *names["payments"].fraud[2000:],
        1,
    ]
    assert jbels.Online(jbels.load_model("backup.npz")).report().accuracy > 0.7
