"""Measure the test accuracy of the searched QCNN on classes 0 and 1, at 16x16, over five seeds.

    python benchmarks/accuracy/search_accuracy.py

Every choice is made on validation samples. The test samples score each selected model once.
"""

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

SEEDS = range(5)
DATASET_LOADERS = {"MNIST": sr.datasets.load_mnist, "Fashion-MNIST": sr.datasets.load_fashion_mnist}
MODEL_BUILDERS = {
    "default search, k = 10": lambda seed: sr.QCNNSearch(10, random_state=seed),
    "hkp8, not searched": lambda seed: sr.QCNNClassifier("hkp8", steps=1700, random_state=seed),
}


def score_models(dataset_name):
    """Yield a table row for each model."""
    X_train, y_train, X_test, y_test = DATASET_LOADERS[dataset_name](classes=(0, 1))
    for model_name, build_model in MODEL_BUILDERS.items():
        scores = []
        for seed in SEEDS:
            model = build_model(seed).set_params(progress=False).fit(X_train, y_train)
            scores.append(100 * model.score(X_test, y_test))
        yield {
            "data": dataset_name,
            "model": model_name,
            "%": sr.stats.summarize(scores),
            "worst": min(scores),
        }


def main():
    table = Table(digits=2)
    for dataset_name in DATASET_LOADERS:
        table.extend(score_models(dataset_name))
    print(table)


if __name__ == "__main__":
    main()
