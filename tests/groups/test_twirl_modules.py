"""The twirl of a PyTorch module, against an explicit concatenation or loop over the orbit."""

from copy import deepcopy

import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.groups.common import SIGNED_GROUP, TABULAR_SAMPLES, create_qnode

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close
X = torch.tensor(TABULAR_SAMPLES[:5], dtype=torch.float32) + torch.arange(3.0)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


class FunctionModule(nn.Module):
    """Applies `function` to the output of `layer`, and logs the batch sizes in training mode."""

    def __init__(self, function, layer=None):
        super().__init__()
        self.function = function
        if layer is None:
            layer = nn.Linear(3, 2)
        self.layer = layer
        self.batch_sizes = []

    def forward(self, x, *extra_arguments):
        if self.training:
            self.batch_sizes.append(len(x))
        return self.function(self.layer(x), *extra_arguments)


def build_orbit(x):
    return [x.roll(shift, -1) for shift in range(3)]


def average_orbit_outputs(outputs):
    return outputs.reshape(3, len(X)).mean(0)


def build_layer(measure=lambda: qp.expval(qp.Z(0)), shots=None):
    def circuit(inputs, w):
        qp.AngleEmbedding(inputs, range(3), "Y")
        qp.RY(w, 0)
        return measure()

    return qp.qnn.TorchLayer(qp.set_shots(create_qnode(function=circuit), shots), {"w": ()})


@pytest.mark.parametrize("sample_ndim", [None, 1])
def test_batch_norm_receives_whole_orbit_once(sample_ndim):
    module = nn.Sequential(nn.BatchNorm1d(3), build_layer())
    reference = deepcopy(module)
    actual = sr.twirl(module, "shifts", sample_ndim=sample_ndim)(X)
    orbit_outputs = reference(torch.cat(build_orbit(X)))
    expected = average_orbit_outputs(orbit_outputs)
    actual.sum().backward()
    expected.sum().backward()
    assert_close(actual, expected)
    assert_close(module.state_dict(), reference.state_dict())
    assert_close(module[0].weight.grad, reference[0].weight.grad)


@pytest.mark.parametrize("sample_ndim", [None, 1])
def test_dropout_matches_single_call_random_stream(sample_ndim):
    dropout = nn.Dropout(0.5)
    module = FunctionModule(lambda hidden: hidden.sum(1), dropout)
    torch.manual_seed(1)
    actual = sr.twirl(module, "shifts", sample_ndim=sample_ndim)(X)
    torch.manual_seed(1)
    orbit_outputs = dropout(torch.cat(build_orbit(X))).sum(1)
    assert_close(actual, average_orbit_outputs(orbit_outputs))


@pytest.mark.parametrize("sample_ndim", [None, 1])
@pytest.mark.parametrize(
    ("function", "extra_arguments"),
    [
        (lambda hidden: hidden, ()),
        (lambda hidden, covariate: hidden[:, 0] * covariate, (torch.arange(5.0),)),
        (lambda hidden, extra: hidden + extra["offset"], ({"offset": X[:, :2]},)),
        (lambda hidden, shared: hidden.sin() * shared.sum(), (torch.arange(5.0),)),
        (lambda hidden: (hidden.sin(), {"transposed": hidden.T}, hidden.square().mean()), ()),
    ],
)
def test_multiple_inputs_and_outputs_take_one_call(function, extra_arguments, sample_ndim):
    module = FunctionModule(function)
    actual = sr.twirl(module, "shifts", sample_ndim=sample_ndim)(X, *extra_arguments)
    assert module.batch_sizes == [15]
    outputs = [module(transformed, *extra_arguments) for transformed in build_orbit(X)]
    expected = torch.utils._pytree.tree_map(lambda *values: sum(values) / 3, *outputs)
    assert_close(actual, expected)


@pytest.mark.parametrize(
    "module",
    [
        FunctionModule(lambda hidden: hidden.square().sum()),
        FunctionModule(lambda hidden: hidden @ hidden.T),
        FunctionModule(lambda result: result[0], nn.GRU(3, 2)),
    ],
)
def test_module_combining_samples_matches_element_loop(module):
    expected = sum(map(module, build_orbit(X))) / 3
    assert_close(sr.twirl(module, "shifts", sample_ndim=1)(X), expected)


def test_batch_norm_without_per_sample_outputs_raises():
    module = FunctionModule(lambda hidden: hidden.square().sum(), nn.BatchNorm1d(3))
    with pytest.raises(ValueError, match="whole orbit in one call"):
        sr.twirl(module, "shifts", sample_ndim=1)(X)


@pytest.mark.parametrize(
    "build_module",
    [
        lambda: nn.Sequential(build_layer(lambda: qp.probs(0))),
        lambda: nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()),
        lambda: FunctionModule(lambda hidden: hidden.softmax(1)),
    ],
)
def test_negating_probabilities_raises(build_module):
    with pytest.raises(ValueError, match="returns probabilities"):
        sr.twirl(build_module(), SIGNED_GROUP)(X)


def test_logit_of_probabilities_accepts_label_flip():
    twirled = sr.twirl(
        nn.Sequential(build_layer(lambda: qp.probs(0)), nn.Linear(2, 1)), SIGNED_GROUP
    )
    assert_close(twirled(-X), -twirled(X))


@pytest.mark.parametrize("shots", [30, 31])
@pytest.mark.parametrize("wrap", [lambda layer: layer, nn.Sequential], ids=["layer", "network"])
def test_layer_uses_exact_shot_total(shots, wrap):
    layer = build_layer(shots=shots)
    with qp.Tracker(layer.qnode.device) as tracker, torch.no_grad():
        sr.twirl(wrap(layer), "shifts")(X)
    assert tracker.totals["shots"] == len(X) * shots
    assert layer.qnode.shots.total_shots == shots


@pytest.mark.parametrize("sample_ndim", [None, 1])
@pytest.mark.parametrize(
    "function",
    [
        lambda hidden: (hidden - hidden.mean(0)).sin(),
        lambda hidden: hidden / hidden.std(),
        lambda hidden: hidden.cumsum(dim=0),
        lambda hidden: hidden.softmax(-2),
        lambda hidden: (hidden - hidden[0]).cos(),
        lambda hidden: (hidden @ hidden.T).softmax(1) @ hidden,
        lambda hidden: torch.cdist(hidden, hidden).sum(1),
    ],
)
def test_per_sample_outputs_of_combined_samples_match_element_loop(function, sample_ndim):
    module = FunctionModule(function)
    twirled = sr.twirl(module, "shifts", sample_ndim=sample_ndim)
    expected = sum(map(module, build_orbit(X))) / 3
    assert_close(twirled(X), expected)
    assert_close(twirled(X), expected)  # This call uses the cached batching plan.


def test_sample_ndim_skips_probe_for_per_sample_module():
    layers = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Tanh(), build_layer())
    module = FunctionModule(lambda hidden: 2 * hidden, layers)
    batch_sizes = []
    module.register_forward_pre_hook(lambda _, args: batch_sizes.append(len(args[0])))
    sr.twirl(module, "shifts", sample_ndim=1)(X)
    assert batch_sizes == [15]


def test_random_module_with_batch_norm_matches_single_call_random_stream():
    module = FunctionModule(
        lambda hidden: (hidden + torch.randn_like(hidden)).sum(1), nn.BatchNorm1d(3)
    )
    torch.manual_seed(1)
    actual = sr.twirl(module, "shifts")(X)
    torch.manual_seed(1)
    orbit_outputs = module(torch.cat(build_orbit(X)))
    assert_close(actual, average_orbit_outputs(orbit_outputs))


@pytest.mark.parametrize(
    "build_module",
    [
        lambda: FunctionModule(lambda hidden: hidden[:, 1], build_layer(lambda: qp.probs(0))),
        lambda: FunctionModule(lambda hidden: (1 - hidden) / 2, build_layer()),
        lambda: FunctionModule(lambda hidden: torch.sigmoid(3 * hidden[:, 0])),
        lambda: FunctionModule(lambda hidden: hidden.log_softmax(1)[:, 1]),
        lambda: nn.Sequential(nn.Linear(3, 1), nn.LogSigmoid()),
    ],
)
def test_negating_single_probability_raises(build_module):
    twirled = sr.twirl(build_module(), SIGNED_GROUP)
    for _ in range(2):
        with pytest.raises(ValueError, match="returns probabilities"):
            twirled(X)


def test_qnode_attribute_uses_exact_shot_total():
    module = FunctionModule(lambda hidden: module.circuit(hidden, torch.ones(6)), nn.Identity())
    module.circuit = qp.set_shots(create_qnode(), 31)
    with qp.Tracker(module.circuit.device) as tracker:
        sr.twirl(module, "shifts")(X)
    assert tracker.totals["shots"] == len(X) * 31
