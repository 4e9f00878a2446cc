import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

import psutil
import pytest

from ood_lib import InputError
from ood_lib.runner import lab
from ood_lib.runner.plan import bundled

ADDRESS = re.compile(r"(http://127\.0\.0\.1:\d+)(/\S*)\?token=(\w+)")


def listening(pid):
    process = psutil.Process(pid)
    assert process.status() != psutil.STATUS_ZOMBIE
    return {tuple(s.laddr) for s in process.net_connections() if s.status == "LISTEN"}


def test_lab_serves_the_index_with_a_token_and_its_own_kernel_on_localhost(tmp_path):
    stranger = tmp_path / "jupyter/kernels/python3"
    stranger.mkdir(parents=True)
    spec = {"argv": ["another-python"], "display_name": "Another", "language": "python"}
    (stranger / "kernel.json").write_text(json.dumps(spec))
    places = ("JUPYTER_PATH", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    environment = os.environ | dict.fromkeys(places, str(tmp_path / "jupyter"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "ood_lib", "lab", "--no-browser", "--port", str(port)]
    command += ["--dir", tmp_path / "my copies"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            host, page, token = next(filter(None, map(ADDRESS.search, server.stderr))).groups()
            while not (addresses := listening(server.pid)):  # Jupyter prints first
                time.sleep(0.1)
            assert addresses == {("127.0.0.1", port)}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def get(path, token=token):
                return json.load(opener.open(f"{host}/api/{path}?token={token}", timeout=60))

            assert (host, page) == (f"http://127.0.0.1:{port}", f"/lab/tree/{lab.FIRST_PAGE}")
            assert get("contents/notebooks/01_tour.ipynb")["writable"]
            assert get("kernelspecs")["kernelspecs"]["python3"]["spec"]["argv"][0] == sys.executable
            with pytest.raises(urllib.error.HTTPError, match="403"):
                get("contents", token="")
        finally:
            server.terminate()
            server.communicate()


def test_a_checkout_is_opened_in_place():
    assert lab.workspace(None) == bundled("notebooks").parent


def test_an_installed_package_is_copied_and_edits_are_kept(tmp_path, monkeypatch):
    package = tmp_path / "site-packages/ood_lib"
    linked = ("notebooks/solutions/a.py", "docs/method.md", "params/a/smoke.yaml")
    for name in ("notebooks/a.ipynb", "notebooks/b.ipynb", *linked):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text("as shipped")
    monkeypatch.setattr(lab, "bundled", package.joinpath)
    monkeypatch.chdir(tmp_path)
    root = lab.workspace(None)
    (root / "notebooks/a.ipynb").write_text("edited")
    (root / "notebooks/b.ipynb").unlink()
    assert lab.workspace(None) == root == tmp_path / "ood-lib-notebooks"
    copies = {path.name: path.read_text() for path in root.rglob("*.*")}
    shipped = ("b.ipynb", "a.py", "method.md", "smoke.yaml")
    assert copies == {"a.ipynb": "edited"} | dict.fromkeys(shipped, "as shipped")


def test_a_students_copy_has_no_solutions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    students, teachers = lab.workspace(None, solutions=False), lab.workspace(tmp_path / "mine")
    theirs, mine = (
        {p.relative_to(root) for p in root.rglob("*.*")} for root in (students, teachers)
    )
    assert {path.parent.as_posix() for path in mine - theirs} == {lab.SOLUTIONS}
    assert not (students / lab.SOLUTIONS).exists()
    with pytest.raises(InputError, match="already holds the solutions"):
        lab.workspace(teachers, solutions=False)


def test_a_port_that_cannot_be_used_is_explained(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = cli("lab", "--port", taken.getsockname()[1])
    assert (status, errors.count("\n")) == (2, 1)
    assert "Choose another" in errors
    assert "between 1 and 65535" in cli("lab", "--port", 70000)[2]
