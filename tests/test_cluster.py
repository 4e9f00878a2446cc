import pytest

distributed = pytest.importorskip("distributed")


def test_a_worker_under_a_nanny_uses_the_cores_that_it_was_given():
    from ood_lib.support.cluster import connect

    def threads():
        import os

        import torch

        return os.environ["MKL_NUM_THREADS"], torch.get_num_threads()

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    given = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    options = {"scheduler_kwargs": {"dashboard": False}, "threads_per_worker": 1, "env": given}
    with (
        distributed.LocalCluster(n_workers=1, **local, **options) as cluster,
        connect(cluster.scheduler_address) as client,
    ):
        assert client.submit(threads).result() == ("2", 2)
        (first,) = client.scheduler_info()["workers"]
        cluster.scale(2)
        client.wait_for_workers(2)
        (late,) = client.scheduler_info()["workers"].keys() - {first}
        assert client.submit(threads, workers=late, pure=False).result() == ("2", 2)
