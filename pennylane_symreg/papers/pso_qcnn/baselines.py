"""The baselines of the search. Each returns test accuracies in percent, one per seed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from ..._core.types import Tensor
from ...circuits import Ansatz, Circuit, Encoding, Gate, build_qcnn_circuit
from ...circuits.blocks import build_block_ansatz
from ...circuits.qcnn import repeat_blocks
from ...hardware import Execution
from ...training.circuits import BuiltinTrainable
from ...training.config import TrainingConfig
from ...training.fit import Dataset, create_random_runs, train_circuit
from ...training.optimizers import Optimizer
from .inputs import TrainTestSplit, load_split

_BATCH_SIZE = 25
_HKP_LEARNING_RATE = 0.25  # Theirs is 0.01, on the cross-entropy summed over a batch of 25.

_GPZ_POOLING = Ansatz((Gate("CNOT", (0, 1)), Gate("RZ", (1,), 0), Gate("RX", (1,), 1)), 2)
_GPZ_PAIRS_BY_LAYER = ([(0, 1), (2, 3), (4, 5), (6, 7)], [(0, 2), (4, 6)], [(0, 4)])


def run_baseline(
    data_directory: Path | None,
    model: str,
    dataset: str,
    form: str,
    variant: str | None,
    **options: Any,
) -> list[float]:
    """Run one baseline task.

    Args:
        data_directory: The directory of the image files, or None for the default.
        model: `"hkp"`, `"gpz"`, `"cnn"` or `"logistic"`.
        dataset: The name of the data set.
        form: One of `INPUT_FORMS`.
        variant: Only labels the task, and has no effect.
        **options: Passed to the model's training function.
    """
    training_functions: dict[str, Callable[..., list[float]]] = {
        "hkp": train_hkp_qcnn,
        "gpz": train_gpz_qcnn,
        "cnn": train_cnn,
        "logistic": train_logistic_regression,
    }
    split = load_split(dataset, form, data_directory)
    return training_functions[model](split, **options)


def train_hkp_qcnn(split: TrainTestSplit, block: str, **options: Any) -> list[float]:
    """Train Hur, Kim and Park's QCNN with their training settings.

    Args:
        split: The data.
        block: The name of the two-wire block.
        **options: Passed to `_train_circuit`.
    """
    return _train_circuit(build_qcnn_circuit(block), split, **options)


def train_gpz_qcnn(split: TrainTestSplit, block: str, **options: Any) -> list[float]:
    """Train our reconstruction of the tree-encoded QCNN of Gong, Pei, Zhang and Zhou.

    Args:
        split: The data, which is reduced to 12 principal components and scaled to [0, pi].
        block: The name of the two-wire block.
        **options: Passed to `_train_circuit`.
    """
    components = _apply_pca(split, n_components=12)
    minimum = components.X.min()
    value_range = np.ptp(components.X)
    angles = components._replace(
        X=np.pi * (components.X - minimum) / value_range,
        X_test=np.pi * (components.X_test - minimum) / value_range,
    )
    return _train_circuit(build_gpz_circuit(block), angles, **options)


def build_gpz_circuit(block: str) -> Circuit:
    """Build the GPZ QCNN: a binary tree of blocks on 12 tree-encoded features."""
    block_ansatz = build_block_ansatz(block)
    n_block_weights = len(_GPZ_PAIRS_BY_LAYER) * block_ansatz.n_weights
    layers = []
    for layer_index, pairs in enumerate(_GPZ_PAIRS_BY_LAYER):
        block_offset = layer_index * block_ansatz.n_weights
        layers.append((block_ansatz, block_offset, pairs))
        pooling_offset = n_block_weights + layer_index * _GPZ_POOLING.n_weights
        pooling_pairs = [(discarded_wire, retained_wire) for retained_wire, discarded_wire in pairs]
        layers.append((_GPZ_POOLING, pooling_offset, pooling_pairs))
    return Circuit(Encoding("tree", 8), repeat_blocks(layers, 8), readout=(0,))


def train_cnn(split: TrainTestSplit, n_features: int, seeds: list[int], steps: int) -> list[float]:
    """Train the small CNN with Adam, at a learning rate of 0.01, on batches of 25.

    Args:
        split: The data.
        n_features: The number of principal components that the CNN reads.
        seeds: One seed per run.
        steps: The number of optimiser steps.
    """
    X, y, X_test, y_test = _apply_pca(split, n_features)
    optimizer = Optimizer("adam", 0.01)

    def compute_loss(parameters: Tensor, batch_indices: np.ndarray) -> Tensor:
        signs = 1 - 2 * y[batch_indices]
        margins = compute_cnn_margin(parameters, X[batch_indices])
        return anp.mean(anp.logaddexp(0, signs * margins))

    accuracies = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        parameters = rng.uniform(-0.5, 0.5, count_cnn_parameters(n_features))
        optimizer_state = optimizer.create_state(parameters)
        batches = rng.integers(len(X), size=(steps, _BATCH_SIZE))
        for step, batch_indices in enumerate(batches):
            gradient = grad(compute_loss)(parameters, batch_indices)
            parameters, optimizer_state = optimizer.update(
                parameters, gradient, optimizer_state, step
            )
        predictions = compute_cnn_margin(parameters, X_test) > 0
        accuracies.append(100 * float(np.mean(predictions == y_test)))
    return accuracies


def count_cnn_parameters(n_features: int) -> int:
    """Return the CNN's number of parameters. `n_features` must be a multiple of 4."""
    return 18 + n_features


def compute_cnn_margin(parameters: Tensor, X: np.ndarray) -> Tensor:
    """Return the CNN's second logit minus its first, for each sample.

    Two stages of a convolution (2 channels, kernel size 2, padding 1), ReLU and max-pooling by 2
    are followed by a linear layer.

    Args:
        parameters: The weights and then the biases of each layer, as one vector.
        X: Shape `(n_samples, n_features)`.
    """
    activations = X[:, :, None]
    kernel_start = 0
    for n_input_channels in (1, 2):
        bias_start = kernel_start + 4 * n_input_channels
        kernel = parameters[kernel_start:bias_start].reshape(2, n_input_channels, 2)
        bias = parameters[bias_start : bias_start + 2]
        kernel_start = bias_start + 2
        # Pooling drops the last of the odd number of outputs, so only the left padding is read.
        padding = np.zeros((len(X), 1, n_input_channels))
        shifted = anp.concatenate([padding, activations[:, :-1]], axis=1)
        convolved = anp.dot(shifted, kernel[0]) + anp.dot(activations, kernel[1]) + bias
        rectified = anp.maximum(convolved, 0)
        activations = anp.maximum(rectified[:, 0::2], rectified[:, 1::2])
    linear_weights = parameters[kernel_start:-2].reshape(-1, 2)
    logits = anp.dot(activations.reshape(len(X), -1), linear_weights) + parameters[-2:]
    return logits[:, 1] - logits[:, 0]


def train_logistic_regression(split: TrainTestSplit) -> list[float]:
    """Fit scikit-learn's logistic regression to the pixels. It is deterministic, so runs once."""
    model = LogisticRegression(max_iter=1000).fit(split.X, split.y)
    return [100 * model.score(split.X_test, split.y_test)]


def _apply_pca(split: TrainTestSplit, n_components: int) -> TrainTestSplit:
    pca = PCA(n_components, svd_solver="covariance_eigh").fit(split.X)
    return split._replace(X=pca.transform(split.X), X_test=pca.transform(split.X_test))


def _train_circuit(
    circuit: Circuit,
    split: TrainTestSplit,
    seeds: list[int],
    steps: int,
    positive: int = 1,
    rate: float = _HKP_LEARNING_RATE,
) -> list[float]:
    """Train a circuit with Nesterov momentum, from normally distributed weights.

    Args:
        circuit: The circuit to train.
        split: The data.
        seeds: One seed per run.
        steps: The number of optimiser steps.
        positive: The label that `<Z>` above 0 predicts.
        rate: The learning rate.
    """
    config = TrainingConfig(
        optimizer=Optimizer("nesterov", rate), batch_size=_BATCH_SIZE, train_readout=False
    )
    trainable = BuiltinTrainable(circuit)
    head = config.create_head(circuit.outputs)
    train_inputs = trainable.encode_inputs(split.X, Execution())
    test_inputs = trainable.encode_inputs(split.X_test, Execution())
    targets = np.where(split.y == positive, 1.0, -1.0)
    dataset = Dataset(train_inputs, targets[None])
    is_positive = split.y_test == positive
    accuracies = []
    for seed in seeds:
        initial_runs = create_random_runs(trainable.n_weights, head, config, seed, 1)
        result = train_circuit(
            trainable, head, config, dataset, initial_runs=[initial_runs], steps=steps
        )
        outputs = result.model(result.runs[0].state.weights, test_inputs)
        predictions = outputs[:, 0] > 0
        accuracies.append(100 * float(np.mean(predictions == is_positive)))
    return accuracies
