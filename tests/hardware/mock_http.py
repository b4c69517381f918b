"""A mock service below urllib3's connection pool, and the checks that each provider must pass.

The real clients, with their own retries and errors, run above it. No connection is opened.
"""

import io
import json
import os
from collections import Counter, defaultdict
from itertools import product
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import urllib3

import pennylane_symreg as sr
from pennylane_symreg.hardware import route
from tests.hardware.providers import X, fit_classifier

DISCONNECT = "disconnect"
TRANSIENT_FAILURES = [
    *product(["submit", "status", "results"], [DISCONNECT, 429, 500, 503]),
    *product(["accepted"], [DISCONNECT, 500, 504]),
]
SHOTS = 400


class MockService:
    """Routes requests to `handle_<endpoint>` methods, and injects failures by endpoint.

    A failure is a status code, `DISCONNECT` or an exception. The failures of the pseudo-endpoint
    `"accepted"` occur after a job has been created.

    Attributes:
        jobs: The accepted jobs.
        failures: For each endpoint, a queue of failures for the next requests. None is a success.
        outages: For each endpoint, a failure that repeats until it is removed.
        request_counts: The number of requests to each endpoint.
        corrupt_job_indices: The jobs whose results are malformed.
        failed_job_indices: The jobs that end without results.
    """

    def __init__(self):
        self.jobs = []
        self.failures = defaultdict(list)
        self.outages = {}
        self.request_counts = Counter()
        self.corrupt_job_indices = set()
        self.failed_job_indices = set()

    def get_endpoint(self, method, path):
        """Return the name of the endpoint that serves the HTTP `method` on `path`."""
        raise NotImplementedError

    def handle_request(self, method, url, body):
        parsed_url = urlsplit(url)
        endpoint = self.get_endpoint(method, parsed_url.path)
        self.request_counts[endpoint] += 1
        failure = self._get_next_failure(endpoint)
        if failure is not None:
            return _create_error_response(failure)
        handler = getattr(self, f"handle_{endpoint}")
        content = handler(parsed_url.path, parse_qs(parsed_url.query), body)
        if endpoint == "submit":
            failure = self._get_next_failure("accepted")
            if failure is not None:
                return _create_error_response(failure)
        return _create_response(200, content)

    def _get_next_failure(self, endpoint):
        if self.failures[endpoint]:
            return self.failures[endpoint].pop(0)
        return self.outages.get(endpoint)


def _create_error_response(failure):
    if isinstance(failure, BaseException):
        raise failure
    if failure == DISCONNECT:
        raise ConnectionResetError("Connection reset by peer")
    return _create_response(failure, {"message": f"mock status {failure}"})


def _create_response(status, content):
    if not isinstance(content, str):
        content = json.dumps(content)
    body = content.encode()
    headers = {"content-length": str(len(body))}
    return urllib3.HTTPResponse(io.BytesIO(body), headers, status, preload_content=False)


def install_service(monkeypatch, service):
    """Send every request of urllib3 to `service`, skip the clients' delays, and return it."""

    def make_request(pool, connection, method, url, body=None, **_):
        assert pool.host.endswith(".invalid"), pool.host
        return service.handle_request(method, url, body)

    def refuse_connection(connection):
        pytest.fail(f"A connection to {connection.host} was attempted.")

    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(urllib3.HTTPConnectionPool, "_make_request", make_request)
    monkeypatch.setattr(urllib3.connection.HTTPConnection, "_new_conn", refuse_connection)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return service


def compute_expected_decisions(model, sample_count=2):
    """Return the decisions of `model` on `default.qubit`, within five standard errors."""
    settings = {name: getattr(model, name) for name in ("device", "shots", "checkpoint")}
    model.set_params(device="default.qubit", shots=None, checkpoint=None)
    values = model.decision_function(X[:sample_count])
    model.set_params(**settings)
    max_standard_error = np.abs(model.scale_).max() / model.shots**0.5
    return pytest.approx(values, abs=5 * max_standard_error)


class CloudChecks:
    """Subclasses define the fixtures `service` and `device`, and the client's error classes."""

    client_errors = ()
    jobs_per_call = 1  # For two samples.

    @pytest.fixture
    def model(self, device):
        return fit_classifier().set_params(device=device, shots=SHOTS)

    @pytest.mark.parametrize(("endpoint", "failure"), TRANSIENT_FAILURES)
    def test_transient_failure_creates_no_extra_job(self, service, model, endpoint, failure):
        failure_count = 7  # More than any client retries by itself.
        if endpoint == "accepted":
            failure_count = 1
        service.failures[endpoint] = [failure] * failure_count
        assert model.decision_function(X[:2]) == compute_expected_decisions(model)
        assert not service.failures[endpoint]
        assert len(service.jobs) == self.jobs_per_call

    def test_permanent_error_raises_without_retry(self, service, model):
        service.outages["submit"] = 403
        with pytest.raises(self.client_errors, match="403"):
            model.predict(X[:2])
        assert service.request_counts["submit"] <= self.jobs_per_call

    @pytest.mark.parametrize("endpoint", ["submit", "status", "results"])
    @pytest.mark.parametrize("failure", [DISCONNECT, 403, KeyboardInterrupt()])
    def test_resumed_call_reuses_accepted_job(self, service, model, endpoint, failure, tmp_path):
        model.set_params(checkpoint=tmp_path)
        service.outages[endpoint] = failure
        with pytest.raises((*self.client_errors, KeyboardInterrupt)):
            model.predict(X[:2])
        service.outages.clear()
        assert model.decision_function(X[:2]) == compute_expected_decisions(model)
        assert len(service.jobs) == self.jobs_per_call
        assert not list(tmp_path.iterdir())

    def test_budget_does_not_count_collected_job(self, service, model, tmp_path):
        model.set_params(checkpoint=tmp_path)
        service.outages["results"] = 403
        with pytest.raises(self.client_errors):
            model.predict(X[:2])
        service.outages.clear()
        with sr.budget(jobs=0) as spent:
            values = model.decision_function(X[:2])
        assert values == compute_expected_decisions(model)
        assert spent.circuits == 0
        assert len(service.jobs) == self.jobs_per_call

    def test_budget_counts_resubmitted_job(self, service, model, tmp_path):
        model.set_params(checkpoint=tmp_path)
        service.failed_job_indices = set(range(100))
        with pytest.raises((*self.client_errors, RuntimeError)):
            model.predict(X[:2])
        failed_count = len(service.jobs)
        service.failed_job_indices = set(range(failed_count))
        with pytest.raises(sr.errors.BudgetExceededError), sr.budget(jobs=0):
            model.predict(X[:2])
        assert len(service.jobs) == failed_count
        with sr.budget(jobs=self.jobs_per_call) as spent:
            model.predict(X[:2])
        assert spent.jobs == len(service.jobs) - failed_count == self.jobs_per_call

    def test_resumed_call_finds_job_with_lost_id(self, service, model, tmp_path):
        model.set_params(checkpoint=tmp_path)
        service.failures["accepted"] = [KeyboardInterrupt()]
        with pytest.raises(KeyboardInterrupt):
            model.predict(X[:2])
        assert model.decision_function(X[:2]) == compute_expected_decisions(model)
        assert len(service.jobs) == self.jobs_per_call

    @pytest.mark.parametrize("is_permanent", [False, True])
    def test_invalid_result_repeats_download_before_resubmission(
        self, service, model, tmp_path, is_permanent
    ):
        model.set_params(checkpoint=tmp_path)
        service.corrupt_job_indices = {0}
        with pytest.raises(RuntimeError, match="cannot be trusted"):
            model.predict(X[:2])
        if not is_permanent:
            service.corrupt_job_indices.clear()
        assert model.decision_function(X[:2]) == compute_expected_decisions(model)
        assert len(service.jobs) == self.jobs_per_call * (1 + is_permanent)

    def test_resume_resubmits_failed_job(self, service, model, tmp_path):
        model.set_params(checkpoint=tmp_path)
        service.failed_job_indices = set(range(100))
        with pytest.raises((*self.client_errors, RuntimeError)):
            model.predict(X[:2])
        failed_count = len(service.jobs)
        service.failed_job_indices = set(range(failed_count))
        assert model.decision_function(X[:2]) == compute_expected_decisions(model)
        assert len(service.jobs) == failed_count + self.jobs_per_call

    def test_identical_submissions_create_separate_jobs(
        self, service, model, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(route, "MAX_SAMPLES_PER_SUBMISSION", 2)
        samples = X[:1].repeat(4, axis=0)
        model.set_params(checkpoint=tmp_path)
        planned = sr.plan(model.predict, samples)
        assert not service.jobs
        model.predict(samples)
        assert planned.jobs == len(service.jobs) == 2 * self.jobs_per_call

    def test_standard_errors_within_shot_noise_bound(self, service, model):
        values, errors = model.decision_function(X[:2], return_std=True)
        assert values == compute_expected_decisions(model)
        max_standard_error = np.abs(model.scale_).max() / SHOTS**0.5
        assert 0 < errors.min() <= errors.max() < 1.1 * max_standard_error
        assert len(service.jobs) == self.jobs_per_call
