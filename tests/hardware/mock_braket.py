"""A mock of the HTTP services of Amazon Braket and S3, which runs tasks on the local simulator."""

import json
import re
import threading
from urllib.parse import unquote

import boto3
import botocore.exceptions
import numpy as np
import pennylane as qp
from braket.aws import AwsSession
from braket.default_simulator import StateVectorSimulator
from braket.ir.jaqcd import AdjointGradient
from braket.schema_common import BraketSchemaBase
from braket.task_result import ResultTypeValue
from braket.tasks import GateModelQuantumTaskResult

from tests.hardware.mock_http import MockService

CLIENT_ERRORS = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
DEVICE_ARN = "arn:aws:braket:::device/quantum-simulator/amazon/mock"
PROGRAM_SET_ACTION = "braket.ir.openqasm.program_set"


class BraketService(MockService):
    def __init__(self):
        super().__init__()
        self.has_program_sets = True
        self.has_adjoint_method = False
        self.queued_job_indices = set()
        self._lock = threading.Lock()

    def handle_request(self, method, url, body):
        with self._lock:
            return super().handle_request(method, url, body)

    def get_endpoint(self, method, path):
        if path.startswith("/device/"):
            return "device"
        if not path.startswith("/quantum-task"):
            return "results"
        if method == "POST":
            return "submit"
        return "status"

    def handle_device(self, *_):
        properties = json.loads(StateVectorSimulator().properties.json())
        if not self.has_program_sets:
            del properties["action"][PROGRAM_SET_ACTION]
        if self.has_adjoint_method:
            program_action = properties["action"]["braket.ir.openqasm.program"]
            result_types = program_action["supportedResultTypes"]
            result_types.append({"name": "AdjointGradient", "minShots": 0, "maxShots": 0})
        capabilities = json.dumps(properties)
        return {"deviceName": "mock", "deviceType": "SIMULATOR", "deviceCapabilities": capabilities}

    def handle_submit(self, path, query, body):
        request = json.loads(body)
        client_tokens = [job["request"]["clientToken"] for job in self.jobs]
        if request["clientToken"] not in client_tokens:
            self.jobs.append({"request": request, "result": simulate_task(request)})
            client_tokens.append(request["clientToken"])
        index = client_tokens.index(request["clientToken"])
        return {"quantumTaskArn": f"arn:aws:braket:us-east-1:0:quantum-task/{index}"}

    def handle_status(self, path, query, body):
        arn = unquote(path.removeprefix("/quantum-task/"))
        index = int(arn.split("/")[-1])
        status = "COMPLETED"
        if index in self.failed_job_indices:
            status = "CANCELLED"
        elif index in self.queued_job_indices:
            status = "QUEUED"
        return {
            "quantumTaskArn": arn,
            "status": status,
            "queueInfo": {
                "queue": "QUANTUM_TASKS_QUEUE",
                "position": "1",
                "queuePriority": "Normal",
            },
            "outputS3Bucket": "bucket",
            "outputS3Directory": str(index),
        }

    def handle_results(self, path, query, body):
        index = int(path.split("/")[-2])
        if index in self.corrupt_job_indices:
            return {}
        return self.jobs[index]["result"].json()


def simulate_task(request):
    """Return the result of a task in the form in which the service stores it."""
    program = BraketSchemaBase.parse_raw_schema(request["action"])
    shots = request["shots"]
    if "adjoint_gradient" in request["action"]:
        result = compute_adjoint_result(program)
    else:
        result = StateVectorSimulator().run(program, shots=shots)
    if shots and hasattr(result, "resultTypes"):
        result.resultTypes = GateModelQuantumTaskResult.from_object(result).result_types
        for result_type in result.resultTypes:
            result_type.value = np.asarray(result_type.value).tolist()
    return result


def compute_adjoint_result(program):
    """Return the result of an adjoint task by finite differences. The local simulator has none."""
    pragma = re.search(r"adjoint_gradient expectation\((.*)\) (.*)", program.source)
    observable, parameter_list = pragma.groups()
    source = program.source.replace(pragma[0], f"expectation {observable}")

    def run_shifted(name, shift):
        inputs = program.inputs | {name: program.inputs[name] + shift}
        shifted_program = program.copy(update={"source": source, "inputs": inputs})
        return StateVectorSimulator().run(shifted_program, shots=0)

    parameter_names = parameter_list.split(", ")
    gradient = {}
    for name in parameter_names:
        upper = run_shifted(name, 1e-5).resultTypes[0].value
        lower = run_shifted(name, -1e-5).resultTypes[0].value
        gradient[name] = (upper - lower) / 2e-5
    result = run_shifted(parameter_names[0], 0)
    value = {"expectation": result.resultTypes[0].value, "gradient": gradient}
    result_type = AdjointGradient(observable=["z"], targets=[[0]], parameters=parameter_names)
    result.resultTypes = [ResultTypeValue(type=result_type, value=value)]
    result.measurements = None
    return result


def create_device(monkeypatch, wires=2, **options):
    """Return `braket.aws.qubit` on `wires`, isolated from the user's AWS configuration."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://aws.invalid")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "missing")
    for name in ("AWS_PROFILE", "BRAKET_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    session = AwsSession(boto3.Session("mock", "mock", region_name="us-east-1"))
    return qp.device(
        "braket.aws.qubit",
        device_arn=DEVICE_ARN,
        wires=wires,
        shots=None,
        aws_session=session,
        s3_destination_folder=("bucket", "tasks"),
        **options,
    )
