import csv

import numpy as np
import pytest

from pennylane_symreg import PatchQGAN
from pennylane_symreg.cli import main
from pennylane_symreg.papers.qgan import split_threes
from pennylane_symreg.qgan import frechet_distance


def test_split_threes_returns_disjoint_subsets():
    subsets = list(split_threes().values())

    assert [len(subset) for subset in subsets] == [91, 46, 46]
    assert len(np.unique(np.concatenate(subsets), axis=0)) == 183


def test_quick_mode_reports_distance_to_test_images(tmp_path):
    threes = split_threes()
    expected_distances = []
    for seed in range(3):
        model = PatchQGAN(preset="paper", strength=1, steps=25, random_state=seed)
        images = model.fit(threes["train"]).sample(1000)
        expected_distances.append(frechet_distance(images, threes["test"]))

    assert main(["reproduce", "qgan", "--quick", "--quiet", "--jobs=1", f"--out={tmp_path}"]) == 0

    rows = csv.DictReader((tmp_path / "strengths.csv").read_text("utf-8").splitlines())
    (row,) = (row for row in rows if row["setting"] == "C = 1")
    assert float(row["distance at step 25 mean"]) == pytest.approx(np.mean(expected_distances))
    file_names = {path.name for path in tmp_path.iterdir()}
    assert {"significance.csv", "curves.png", "samples.png"} <= file_names
