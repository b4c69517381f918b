"""Execution of a submission on `qiskit.remote` as one job. The plugin sends one per circuit.

Circuits that differ only in their angles share one primitive unified bloc (PUB), which holds an
array of those angles.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
from pennylane.devices import ExecutionConfig
from pennylane_qiskit.converter import mp_to_pauli
from qiskit.primitives import BasePrimitiveJob, DataBin, PrimitiveResult
from qiskit_ibm_runtime import EstimatorV2, QiskitRuntimeService, SamplerV2

from .._core.types import Device, Tape, WireOrder
from ..errors import LowFidelityError
from .ibm_circuits import (
    build_template,
    collect_angles,
    compute_routed_size,
    list_measured_wires,
    transpile_tape,
)
from .journal import JobToken
from .providers import ESTIMATOR_OPTIONS, IBM_DEVICE_NAME, get_runtime_options, uses_estimator
from .retries import get_status_code, retry_request
from .validation import InvalidResultError, report_parse_errors

_UNSUCCESSFUL_STATUSES = ("ERROR", "CANCELLED")
_FINAL_STATUSES = ("DONE", *_UNSUCCESSFUL_STATUSES)
_POLL_INTERVAL_SECONDS = 0.1
# The Estimator runs ceil(1 / precision**2) shots, so a rounding error must not lower the precision.
_PRECISION_MARGIN = 1 + 1e-12

type _Primitive = EstimatorV2 | SamplerV2
type _Pub = tuple[Any, ...]
type _TapeResult = tuple[Any, ...]
"""One value per measurement. As in the plugin, a single measurement also gives a tuple."""


class _PreparedJob(NamedTuple):
    """The PUBs of one primitive, with the indices of the tapes in each PUB."""

    primitive_class: type[_Primitive]
    primitive: _Primitive
    pubs: list[_Pub]
    tape_indices: list[list[int]]


class BatchedRemote(qp.devices.Device):
    """Runs the tapes that a `qiskit.remote` device has preprocessed, with that device's settings.

    Attributes:
        original_device: The `qiskit.remote` device.
        job_token: Identifies the current submission at IBM's service.
        is_parametrized: Whether circuits are transpiled with unbound angles.
    """

    short_name = IBM_DEVICE_NAME

    def __init__(self, device: Device) -> None:
        super().__init__(wires=device.wires)
        self.original_device = device
        self.job_token = JobToken()
        # The transpiler can enforce the range of a fractional gate's angle only if it is bound.
        self.is_parametrized = not getattr(device.backend.options, "use_fractional_gates", False)

    def execute(
        self, circuits: Sequence[Tape], execution_config: ExecutionConfig | None = None
    ) -> list[_TapeResult]:
        """Run `circuits` in one job per primitive, and return results in the plugin's layout."""
        results: list[_TapeResult] = [()] * len(circuits)
        for job in self._prepare_jobs(circuits):
            runtime_job = self._submit_job(job)
            pub_results = self._fetch_results(runtime_job)
            with report_parse_errors(IBM_DEVICE_NAME):
                for index, result in self._parse_results(job, pub_results, circuits):
                    results[index] = result
        self._update_tracker(circuits, results)
        return results

    def validate_circuits(self, tapes: Sequence[Tape]) -> None:
        """Raise any error of the transpiler or of the options, without submitting `tapes`."""
        self._prepare_jobs(tapes)

    def check_fidelity(self, tapes: Sequence[Tape], min_fidelity: float) -> None:
        """Raise if any of `tapes` has an estimated fidelity below `min_fidelity`."""
        tapes_by_structure = {
            (build_template(tape, is_parametrized=True), list_measured_wires(tape)): tape
            for tape in tapes
        }
        for tape in tapes_by_structure.values():
            routed = compute_routed_size(
                self.original_device, tape, is_parametrized=self.is_parametrized
            )
            if routed.fidelity is not None and routed.fidelity < min_fidelity:
                raise LowFidelityError(
                    f"Routed for {self.original_device.backend.name}, the circuit has "
                    f"{routed.two_wire_gates:,} two-qubit gates and an estimated fidelity of "
                    f"{routed.fidelity:.2g}. That is below `min_fidelity={min_fidelity}`, so it "
                    'was not sent. Fit with `preset="hardware"`, use fewer gates or a better '
                    "backend, or pass `min_fidelity=0` to run it regardless."
                )

    def _prepare_jobs(self, tapes: Sequence[Tape]) -> list[_PreparedJob]:
        for tape in tapes:
            if tape.shots.has_partitioned_shots:
                raise ValueError(
                    f"`shots` is {tape.shots}, but `qiskit.remote` takes no shot vector. Pass one "
                    "number of shots."
                )
        jobs = []
        for primitive_class, indices_by_key in self._group_tapes(tapes).items():
            tape_indices = list(indices_by_key.values())
            pubs = [self._build_pub([tapes[i] for i in indices]) for indices in tape_indices]
            primitive = self._create_primitive(primitive_class)
            jobs.append(_PreparedJob(primitive_class, primitive, pubs, tape_indices))
        return jobs

    def _group_tapes(
        self, tapes: Sequence[Tape]
    ) -> dict[type[_Primitive], dict[Hashable, list[int]]]:
        """Group the indices of `tapes` by primitive, and then by the PUB that they can share."""
        groups: dict[type[_Primitive], dict[Hashable, list[int]]]
        groups = defaultdict(lambda: defaultdict(list))
        for index, tape in enumerate(tapes):
            if uses_estimator(tape):
                primitive_class = EstimatorV2
                observables = [
                    (type(measurement), measurement.obs.pauli_rep)
                    for measurement in tape.measurements
                ]
            else:
                primitive_class = SamplerV2
                observables = []
            template = build_template(tape, is_parametrized=self.is_parametrized)
            pub_key = (template, repr(observables), tape.shots)
            groups[primitive_class][pub_key].append(index)
        return groups

    def _build_pub(self, tapes: list[Tape]) -> _Pub:
        """Return the PUB of tapes that differ only in their angles."""
        first_tape = tapes[0]
        shots = first_tape.shots.total_shots
        circuit = transpile_tape(
            self.original_device, first_tape, is_parametrized=self.is_parametrized
        )
        # The transpiler drops the angles that cannot change a result.
        used_indices = [parameter.index for parameter in circuit.parameters]
        angles = collect_angles(tapes, is_parametrized=self.is_parametrized)[:, used_indices]
        if not uses_estimator(first_tape):
            return circuit, angles, shots
        # Observables of shape (n_measurements, 1) broadcast against angles of shape (1, n_tapes).
        observables = [
            [mp_to_pauli(measurement, len(self.wires)).apply_layout(circuit.layout)]
            for measurement in first_tape.measurements
        ]
        precision = shots**-0.5 * _PRECISION_MARGIN
        return circuit, observables, angles[None], precision

    def _create_primitive(self, primitive_class: type[_Primitive]) -> _Primitive:
        device = self.original_device
        options = get_runtime_options(device)
        if primitive_class is SamplerV2:
            for name in ESTIMATOR_OPTIONS:
                options.pop(name, None)
        mode = device.session
        if mode is None:
            mode = device.backend
        primitive = primitive_class(mode=mode)
        primitive.options.update(**options)
        return primitive

    def _submit_job(self, job: _PreparedJob) -> BasePrimitiveJob:
        """Submit `job`, unless the service has already accepted it, and return the runtime job."""
        service = self.original_device.service
        if service is None:  # A local backend.
            self.job_token.charge_submission()
            return retry_request(partial(job.primitive.run, job.pubs))
        tag = f"{job.primitive_class.__name__}-{self.job_token.tag}"
        environment = job.primitive.options.environment
        if environment.job_tags:
            environment.job_tags = [*environment.job_tags, tag]
        else:
            environment.job_tags = [tag]
        may_exist = self.job_token.may_exist

        def find_or_submit() -> BasePrimitiveJob:
            nonlocal may_exist
            if may_exist:
                for runtime_job in service.jobs(job_tags=[tag]):
                    if runtime_job.status() not in _UNSUCCESSFUL_STATUSES:
                        self.job_token.is_recovered = True
                        return runtime_job
            self.job_token.charge_submission()
            may_exist = True  # The connection may break after the service has accepted the job.
            with _disable_post_retries(service):
                return job.primitive.run(job.pubs)

        return retry_request(find_or_submit)

    def _fetch_results(self, runtime_job: BasePrimitiveJob) -> PrimitiveResult:
        """Wait until `runtime_job` ends, and download its results."""
        if self.original_device.service is not None:
            # Each poll is retried separately, since a job can queue for hours.
            while retry_request(runtime_job.status) not in _FINAL_STATUSES:
                time.sleep(_POLL_INTERVAL_SECONDS)
        try:
            return retry_request(runtime_job.result)
        except Exception as error:
            if get_status_code(error) == 404:
                raise InvalidResultError.create(IBM_DEVICE_NAME, "no results (HTTP 404)") from error
            raise

    def _parse_results(
        self, job: _PreparedJob, pub_results: PrimitiveResult, tapes: Sequence[Tape]
    ) -> Iterator[tuple[int, _TapeResult]]:
        """Yield the index in `tapes` and the result of each tape of `job`."""
        for tape_indices, pub_result in zip(job.tape_indices, pub_results, strict=True):
            data = pub_result.data
            if data.shape[-1] != len(tape_indices):
                raise ValueError(f"shape {data.shape} for {len(tape_indices)} circuits")
            for index_in_pub, tape_index in enumerate(tape_indices):
                tape = tapes[tape_index]
                if job.primitive_class is EstimatorV2:
                    yield tape_index, _parse_estimator_data(tape, data, index_in_pub)
                else:
                    yield tape_index, _parse_sampler_data(tape, data, index_in_pub, self.wires)

    def _update_tracker(self, tapes: Sequence[Tape], results: Sequence[_TapeResult]) -> None:
        tracker = self.original_device.tracker
        if not tracker.active:
            return
        tracker.update(batches=1)
        for tape, result in zip(tapes, results, strict=True):
            if len(result) == 1:
                result = result[0]
            tracker.update(
                executions=1,
                results=result,
                shots=tape.shots.total_shots,
                resources=tape.specs["resources"],
            )
        tracker.record()


@contextmanager
def _disable_post_retries(service: QiskitRuntimeService) -> Iterator[None]:
    """Keep IBM's client from repeating a POST after HTTP 5xx, which can follow an accepted job."""
    client = getattr(service, "_active_api_client", None)
    session = getattr(client, "_session", None)
    adapters = getattr(session, "adapters", {})
    with ExitStack() as stack:
        for adapter in set(adapters.values()):
            stack.callback(setattr, adapter, "max_retries", adapter.max_retries)
            adapter.max_retries = adapter.max_retries.new(status_forcelist=())
        yield


def _parse_estimator_data(tape: Tape, data: DataBin, index_in_pub: int) -> _TapeResult:
    """Return the expectation value or the variance for each measurement of `tape`."""
    # As in the plugin, a variance is derived from the Estimator's standard error.
    variances = data.stds[:, index_in_pub] ** 2 * tape.shots.total_shots
    is_expectation = [
        isinstance(measurement, qp.measurements.ExpectationMP) for measurement in tape.measurements
    ]
    return tuple(np.where(is_expectation, data.evs[:, index_in_pub], variances))


def _parse_sampler_data(
    tape: Tape, data: DataBin, index_in_pub: int, wires: WireOrder
) -> _TapeResult:
    """Compute each measurement of `tape` from the bits that were sampled on `wires`."""
    shots = tape.shots.total_shots
    if data.meas.num_shots < shots:
        raise ValueError(f"{data.meas.num_shots} samples for {shots} shots")
    # Twirling can round the number of shots up.
    packed_bits = data.meas.array[index_in_pub, :shots]
    # Qiskit stores wire 0 in the last bit, and pads to a multiple of 8 bits at the front.
    padded_bits = np.unpackbits(packed_bits, axis=1)[:, ::-1]
    bits = padded_bits[:, : len(wires)].astype(int)
    return tuple(
        measurement.process_samples(bits, wire_order=wires) for measurement in tape.measurements
    )
