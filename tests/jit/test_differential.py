"""Seeded random expressions match the plain QNode's values and gradients, in every dtype."""

import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

from tests.jit.common import TRACED_MESSAGE, create_qnode_pair

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each template maps the arrays `a` and `b` of length 3 to another one. `xp` is the array module.
COMMON_TEMPLATES = [
    "{a} + {b}",
    "{a} * {b}",
    "{a} * {a}",
    "{a} - {b}",
    "3 * {a} + 200",
    "{a} / 10",
    "{a} // 2",
    "{a} % 3",
    "{a} ** 2",
    "abs({a})",
    "xp.sin({a})",
    "xp.arccos(xp.clip({a}, -1, 1))",
    "xp.sqrt(xp.clip({a}, 0, 9))",
    "({a} > qp.math.mean({a}))",
    "({a} if isinstance({b}, np.ndarray) else xp.clip({a}, -1, 1))",
    "xp.floor({a} / 10 * 10)",
    "({a} > 0.3)",
    "({a} >= {b})",
    "({a} > 0) + ({b} > 1)",
    "({a} > 0) * {b}",
    "2 * ({a} > 1) - 1",
    "(({a} > 0) & ~({b} > 1))",
    "xp.where({a} > 1, {b}, 0)",
    "xp.where({a} > 0, 1, 250) + {b}",
    "xp.maximum({a}, {b})",
    "xp.clip({a}, 0, 1)",
    "{a} + {b}.sum()",
    "{a} + ({b} > 0).sum()",
    "{a} * {b}.max()",
    "{a} + {b}.prod()",
    "{a} + {a} @ {b}",
    "{a} + xp.linalg.norm({b})",
    "{a} + qp.math.std({b})",
    "{a} + qp.math.mean({b})",
    "xp.cumsum({a}, 0)",
    "xp.stack([{a}[2], {b}[0], {a}[0]])",
    "xp.roll({a}, 1)",
    "{a} + int({b}[0])",
    "{a} + sum(entry > 0 for entry in {b})",
    "{a} + len(str({b}[1]))",
    "({a} if {b}[0] > 0.5 else -1 * {a})",
    "{a} + qp.math.detach({b})",
]
NUMPY_TEMPLATES = [
    "{a}.astype(np.uint8)",
    "{a}.astype(int)",
    "{a}.astype(np.float32)",
    "np.round({a}, 1)",
    "np.diff({a}, prepend={b}[:1])",
    "np.sort({a})",
    "np.outer({a}, {b})[1]",
    "np.einsum('i,j->i', {a}, {b})",
    "np.array([{a}[0] > 0, {a}[1] > 0, {b}[2] > 0])",
    "{a} + np.sum([entry > 0 for entry in {b}])",
    "{a} + np.count_nonzero({b})",
    "{a} + np.dot({a} > 0, {b} > 0)",
    "{a} + np.var({b})",
    "{a}[np.argsort({b}, stable=True)]",
    "{a} + sum((entry > 0) + (entry > 1) for entry in {b}.tolist())",
]
TORCH_TEMPLATES = [
    "{a}.float()",
    "{a}.long()",
    "{a}.to(xp.uint8)",
    "xp.relu({a})",
    "{a}.clamp(min=0.5)",
    "xp.softmax({a}, 0)",
    "xp.sigmoid({a})",
    "xp.div({a}, 2, rounding_mode='floor')",
]
DTYPES = ["float64", "float32", "uint8", "int64", "bool"]
SAMPLE_COUNT = 4


def create_circuit(rng, framework):
    """Return a random circuit `(x, w)` for `framework`, and its source for the failure message."""
    if framework == "torch":
        array_module = pytest.importorskip("torch")
        templates = COMMON_TEMPLATES + TORCH_TEMPLATES
    else:
        array_module = {"numpy": np, "autograd": qp.numpy}[framework]
        templates = COMMON_TEMPLATES + NUMPY_TEMPLATES
    variable_names = ["x", "x", "w"]
    lines = ["def circuit(x, w):"]
    for index in range(2):
        template = rng.choice(templates)
        first_operand = variable_names[-1 - rng.integers(2)]
        second_operand = rng.choice(variable_names)
        lines.append(f"    v{index} = {template.format(a=first_operand, b=second_operand)}")
        variable_names.append(f"v{index}")
    lines += [
        "    for wire in range(3):",
        "        qp.RY(0.3 * v0[wire] + w[wire], wire)",
        "        qp.RX(0.2 * v1[wire], wire)",
        "    return qp.expval(qp.Z(0) + 0.7 * qp.Y(1) + 0.4 * qp.X(2))",
    ]
    source = "\n".join(lines)
    namespace = {"np": np, "qp": qp, "xp": array_module}
    exec(source, namespace)
    return namespace["circuit"], source


def draw_arguments(rng, dtype):
    """Return `x` and `w`, with zeros, ties and values that overflow a narrow `dtype`."""
    if dtype.startswith("float"):
        x = rng.choice([0, 0.3, 0.5, 1, -1, 0.7, 2.4, -0.62], 3)
    else:
        x = rng.choice([0, 0, 1, 2, 3, 16, 7, 20], 3)
    is_special_value = rng.random(3) < 0.2
    w = np.where(is_special_value, rng.choice([0, 0.5, 1], 3), rng.normal(size=3))
    return x.astype(dtype), w


def compute_value_and_gradient(qnode, framework, x, w):
    """Return `qnode(x, w)`, followed by its gradient for `w` if `framework` has one."""
    if framework == "numpy":
        return np.array([qnode(x, w)])
    if framework == "autograd":
        value = qnode(x, qp.numpy.array(w))
        gradient = qp.grad(lambda w: qnode(x, w))(qp.numpy.array(w))
        return np.append(value, gradient)
    import torch

    weights = torch.tensor(w, requires_grad=True)
    value = qnode(torch.tensor(x), weights)
    return np.append(value.item(), torch.autograd.grad(value, weights)[0])


def compare_random_circuit(seed, framework, dtype):
    """Assert that `jit` matches the plain QNode for `seed`, and return the traced call count."""
    rng = np.random.default_rng([seed, DTYPES.index(dtype)])
    circuit, source = create_circuit(rng, framework)
    jitted, plain = create_qnode_pair(circuit)
    traced_count = 0
    for _ in range(SAMPLE_COUNT):
        x, w = draw_arguments(rng, dtype)
        try:
            expected = compute_value_and_gradient(plain, framework, x, w).astype(float)
        except Exception:  # The framework rejects the expression for this dtype.
            continue
        if np.isfinite(expected).all():
            message = f"{source}\nx={x!r}, w={w!r}"
            actual = compute_value_and_gradient(jitted, framework, x, w)
            assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=message)
            traced_count += jitted.explain() == TRACED_MESSAGE
    return traced_count


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("framework", ["numpy", "autograd", "torch"])
def test_random_expression_matches_plain_qnode(framework, dtype):
    seeds = range(12)
    traced_count = sum(compare_random_circuit(seed, framework, dtype) for seed in seeds)
    assert traced_count >= len(seeds) * SAMPLE_COUNT / 8  # A permanent fallback must fail.
