import os
import signal

import joblib
import pytest

from pennylane_symreg.search.rounds import Search
from pennylane_symreg.search.workers import WorkerPool


def test_processes_and_threads_match_serial_run(create_search, digits, get_results):
    expected = get_results(create_search(n_particles=7).fit(*digits))
    for backend in ("loky", "threading"):
        with joblib.parallel_config(backend=backend):
            assert get_results(create_search(n_particles=7, n_jobs=2).fit(*digits)) == expected


def test_threaded_qnodes_match_serial_run(create_search, digits):
    X, y = digits
    search = create_search(device="lightning.qubit", n_iterations=0, batch_size=2, refit_steps=0)
    expected = search.fit(X[:20], y[:20]).history_
    with joblib.parallel_config(backend="threading", n_jobs=4):
        assert search.fit(X[:20], y[:20]).history_ == expected


def test_jobs_resubmitted_after_worker_death(tmp_path):
    def double_or_exit(marker_path, job):
        if job == 3 and not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return 2 * job

    with WorkerPool(tmp_path / "died", n_jobs=2) as workers:
        assert workers.map(double_or_exit, range(5)) == [0, 2, 4, 6, 8]
    assert (tmp_path / "died").exists()


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    # On a busy machine a restart can take longer than Dask's default timeout for a lost worker.
    timeout_config = {"distributed.deploy.lost-worker-timeout": "5 minutes"}
    with (
        pytest.importorskip("dask").config.set(timeout_config),
        distributed.LocalCluster(2, threads_per_worker=1, host="127.0.0.1", **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def scatter_futures(client, monkeypatch):
    """The result of each call of `client.scatter`."""
    futures = []
    original_scatter = client.scatter

    def record_scatter(*args, **options):
        futures.append(original_scatter(*args, **options))
        return futures[-1]

    monkeypatch.setattr(client, "scatter", record_scatter)
    return futures


def test_dask_matches_serial_run_and_scatters_once(
    create_search, digits, get_results, scatter_futures
):
    with joblib.parallel_config(backend="dask"):
        search = create_search().fit(*digits)
    assert get_results(search) == get_results(create_search().fit(*digits))
    assert len(scatter_futures) == 1


def test_dask_recovers_from_loss_of_scattered_data(
    create_search, digits, get_results, client, scatter_futures, monkeypatch
):
    expected = get_results(create_search().fit(*digits))
    original_run_round = Search.run_round

    def run_round_with_worker_loss(search, workers):
        if len(search.state.rounds) == 1:
            client.replicate(scatter_futures[0], n=1)
            ((worker_address,),) = client.who_has(scatter_futures[0]).values()
            worker_pid = client.run(os.getpid)[worker_address]
            os.kill(worker_pid, signal.SIGKILL)
        # Round 1 ran with a single worker. Round 2 has two again, and finds that the data is lost.
        if len(search.state.rounds) == 2:
            client.wait_for_workers(2, timeout=300)
        return original_run_round(search, workers)

    monkeypatch.setattr(Search, "run_round", run_round_with_worker_loss)
    with joblib.parallel_config(backend="dask"):
        assert get_results(create_search().fit(*digits)) == expected
    assert len(scatter_futures) > 1
