import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from ood_lib.support.device import threads_for


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("network", "shape", "threads"),
    [
        (nn.Linear(784, 100), (1, 28, 28), 1),
        (nn.Conv2d(1, 16, 3), (1, 8, 8), 1),
        (nn.Conv2d(3, 64, 3), (3, 32, 32), 2),
        (nn.Linear(2048, 1000), (2048,), 2),
    ],
)
def test_only_a_small_network_is_held_to_one_thread(two_threads, network, shape, threads):
    with threads_for(network, shape):
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_idle_threads_spin_briefly_unless_the_user_has_chosen(chosen, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= chosen | {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, "-c", "import ood_lib, torch"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in ran.stderr
