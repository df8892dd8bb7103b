"""From picks and dropped files to a scenario."""

import ast
import base64
import re
from pathlib import Path

import pytest
from fastapi import HTTPException

import fabricsim
from fabricsim.text.advice import ON_THE_PAGE
from fabricsim.text.source import Source
from fabricsim.web.drafts import Draft, checked_draft
from fabricsim.web.dropped_files import DroppedFiles
from fabricsim.web.input_routes import input_routes
from fabricsim.web.limits import Limits
from fabricsim.web.wording import for_the_page
from tests.web.servers import LAUNCH_SCRIPT, serving

SLURM = "SwitchName=a Nodes=gpu[1-2]\nSwitchName=b Nodes=gpu[3-4]\nSwitchName=top Switches=a,b\n"


@pytest.fixture(scope="module")
def client():
    with serving() as client:
        yield client


def drop(client, files, **options):
    encoded = {name: base64.b64encode(text.encode("utf-16")).decode() for name, text in files.items()}
    return client.post("/api/import", json={"files": encoded, **options})


@pytest.mark.parametrize("model", ["llama3-8b", "llama3-405b", "mixtral-8x7b", "deepseek-v3"])
@pytest.mark.parametrize(("kind", "gpus"), [("training", 1024), ("serving", 32)])
def test_a_layout_that_is_left_open_fits_in_memory(model, kind, gpus):
    picks = {"kind": kind, "model": model, "node": "dgx-h100", "gpus": gpus, "count": 4, "output_len": 4}
    text = checked_draft(Draft(picks=picks, engine="analytic"), Limits())["text"]
    assert fabricsim.run(Source("scenario", text)).summary["jobs"][0]["fits"]


def test_choosing_an_engine_keeps_the_rest_of_the_text():
    text = "cluster: {node: dgx-h100, nodes: 2}  # mine\njobs:\n  - {kind: collective, op: all-reduce, size: 8}\n"
    draft = Draft(text=text + "Simulation:\n  ENGINE: flow\n", engine="chunk")
    assert checked_draft(draft, Limits())["text"] == text + "Simulation:\n  ENGINE: chunk\n"


def test_a_script_is_read_but_neither_run_nor_given_the_servers_files(client, tmp_path):
    (tmp_path / "own.sh").write_text("NNODES=3\n")
    lines = f"touch {tmp_path}/ran\nX=$(touch {tmp_path}/ran)\nsource {tmp_path}/own.sh\ntorchrun"
    imported = drop(client, {"train.sh": LAUNCH_SCRIPT.replace("torchrun", lines)}, variables="NNODES=2").json()
    assert "nodes: 2\n" in imported["scenario"]
    assert "which was not read" in " ".join(imported["warnings"])
    assert not (tmp_path / "ran").exists()
    refused = drop(client, {"train.sh": LAUNCH_SCRIPT}, model=str(tmp_path / "config.json"))
    assert (refused.status_code, "cannot name a file" in refused.text) == (422, True)


def test_an_import_is_stopped_at_its_limit():
    (route,) = [route for route in input_routes(Limits(import_time_s=0.01)).routes if route.path == "/api/import"]
    with pytest.raises(HTTPException, match=r"limit of 0\.01 s"):
        route.endpoint(DroppedFiles(files={"train.sh": base64.b64encode(LAUNCH_SCRIPT.encode())}))


def test_an_imported_fabric_is_written_in_place(client, tmp_path):
    text = drop(client, {"topology.conf": SLURM}).json()["scenario"]
    (tmp_path / "topology.conf").write_text(SLURM)
    fabricsim.import_files(tmp_path / "topology.conf", tmp_path / "scenario.yaml")
    assert client.post("/page/draft", json={"text": text}).status_code == 200
    assert fabricsim.bom(Source("scenario", text)) == fabricsim.bom(tmp_path / "scenario.yaml")


def test_every_flag_in_a_message_that_the_page_can_show_is_reworded():
    package = Path(fabricsim.__file__).parent
    folders = "formats network simulation jobs scenario registry views studies/common studies/compare studies/design"
    flags = re.compile(r"--(engine|seeds|set|free|node|hcas|env|args|time-unit|plugin|json)(?![\w-])")
    reworded = []
    for path in (path for folder in (*folders.split(), "studies/explain") for path in (package / folder).rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
        messages = (node.value for node in texts if flags.search(node.value) and node not in docstrings)
        reworded += [
            for_the_page(f"{message}flow") for message in (each + " " * (each[-1] != " ") for each in messages)
        ]
    assert reworded
    reworded += map(for_the_page, ON_THE_PAGE)
    assert [message for message in reworded if flags.search(message)] == []
