"""PennyLane's test suite for devices. No test is deselected, but the suite skips some itself."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pennylane as qp
import pytest

SUITE_DIRECTORY = Path(qp.__file__).parent / "devices" / "tests"

# The pattern of each message with which the suite may skip or xfail a test, and its justification.
ALLOWED_SKIP_REASONS = {
    "only works with (backprop|parameter-shift)": "It runs under the other differentiation method.",
    "analytic mode|Shots must be specified|If shots": "It needs another shot setting.",
    "old (device )?interface": "It is for PennyLane's legacy device API.",
    "operation not supported on the device": "QubitDensityMatrix prepares a mixed state.",
    "only works on qutrit devices": "It needs qutrits.",
    "do not support CV": "It needs continuous variables.",
    "custom measurement transforms": "MeasurementTransform belongs to the legacy device API.",
}


@pytest.mark.parametrize(
    ("options", "min_passed"),
    [(["--shots=None"], 410), (["--shots=20000", "-k", "Sample"], 10)],
    ids=["exact", "shots"],
)
def test_pennylane_device_suite(tmp_path, options, min_passed):
    for module in ("flaky", "pytest_mock", "jax", "torch"):
        pytest.importorskip(module)
    report_path = tmp_path / "report.xml"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(SUITE_DIRECTORY)]
    command += ["-c", str(SUITE_DIRECTORY / "pytest.ini")]
    command += [f"--junitxml={report_path}", "--no-flaky-report"]
    command += ["--device=symreg.qubit", *options]

    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert process.returncode == 0, process.stdout[-5000:] + process.stderr
    reasons = {skip.get("message") for skip in ElementTree.parse(report_path).iter("skipped")}
    allowed_pattern = "|".join(ALLOWED_SKIP_REASONS)
    assert [reason for reason in reasons if not re.search(allowed_pattern, reason)] == []
    n_passed = int(re.search(r"(\d+) passed", process.stdout)[1])
    assert n_passed >= min_passed
