import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.programs import need_program

HERE = Path(__file__).parent


@pytest.fixture
def node_resque(store, sandbox):
    node = need_program("node", "apt install nodejs npm")
    places = [HERE.parents[1] / ".tools/node_modules", *os.environ.get("NODE_PATH", "").split(os.pathsep)]
    modules = next((place for place in places if Path(place, "node-resque").is_dir()), None)
    if modules is None:
        pytest.skip("needs node-resque: npm install --prefix .tools --no-package-lock node-resque")

    def run(*words):
        command = [node, HERE / "node_resque.js", store.port, *words]
        process = sandbox.start(command, {"NODE_PATH": os.path.abspath(modules)}, stdout=subprocess.PIPE)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0, process.log.read_text()
        return [json.loads(line) for line in output.splitlines()]

    return run


def test_another_clients_jobs_are_moved_and_then_run_by_it(store, node_resque):
    node_resque("enqueue")
    done = store.run("move", "default", "pdf", "--class", "Report", "--args", '[null, "pdf"]')
    assert done.stdout.startswith("Moved 3 jobs from default to pdf.")
    assert node_resque("work", "pdf") == [["Report", n, "pdf", {"to": "Zoë"}] for n in (0, 2, 4)]
    left = [f"{name}{number}" for name, number, *_ in node_resque("work", "default")]
    assert left == ["Mail0", "Report1", "Mail1", "Mail2", "Report3", "Mail3", "Mail4"]
