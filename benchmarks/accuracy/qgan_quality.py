"""Score the QGAN's presets on held-out threes, over 10 seeds, against classical controls.

    python benchmarks/accuracy/qgan_quality.py validation      # The images used to tune the default
    python benchmarks/accuracy/qgan_quality.py test
    python benchmarks/accuracy/qgan_quality.py test inception  # FID; needs the `inception` extra

The pixel distance uses 1,000 generated images. Inception is slow, so FID uses 46, and fewer models.
"""

import sys

import numpy as np
from sklearn.decomposition import PCA

from pennylane_symreg import PatchQGAN
from pennylane_symreg._core.table import Table
from pennylane_symreg.papers.qgan import split_threes
from pennylane_symreg.qgan import DISTANCE_NAMES, frechet_distance, inception_features
from pennylane_symreg.stats import compare_paired, paper_test, summarize

SEEDS = range(10)
N_PIXEL_IMAGES = 1000
N_INCEPTION_IMAGES = 46
N_COMPONENTS = 5  # As many as the QGAN has noise angles.
MODEL_OPTIONS = {
    "paper, C = 0": {"preset": "paper", "strength": 0},
    "paper, C = 1": {"preset": "paper", "strength": 1},
    "default": {},
    "paper, C = 0.2": {"preset": "paper"},
    "default, strength 0": {"strength": 0},
    "default, scaling='max'": {"scaling": "max"},
    "default, 5,000 steps": {"steps": 5000},
}
INCEPTION_MODELS = ("paper, C = 0", "paper, C = 1", "default")
COMPARED_MODELS = (("paper, C = 1", "paper, C = 0"), ("default", "default, strength 0"))


def sample_gaussian(train_images, n_images, seed):
    """Sample images from a Gaussian on the leading principal components.

    Args:
        train_images: The images to fit the Gaussian to.
        n_images: The number of images to return.
        seed: The seed of the sample.
    """
    pca = PCA(N_COMPONENTS, svd_solver="full").fit(train_images.reshape(len(train_images), -1))
    noise = np.random.default_rng(seed).normal(size=(n_images, N_COMPONENTS))
    flat_images = pca.inverse_transform(noise * np.sqrt(pca.explained_variance_))
    return flat_images.clip(0, 1).reshape(n_images, *train_images.shape[1:])


def generate_image_sets(train_images, n_images, model_names):
    """Return a list of image sets by name: one set per seed for a model, and one for a control.

    Args:
        train_images: The images to train on.
        n_images: The size of each generated set.
        model_names: The keys of `MODEL_OPTIONS` to train.
    """
    image_sets = {}
    for name in model_names:
        image_sets[name] = []
        for seed in SEEDS:
            model = PatchQGAN(progress=False, random_state=seed, **MODEL_OPTIONS[name])
            image_sets[name].append(model.fit(train_images).sample(n_images))
    image_sets["the training images"] = [train_images[:n_images]]
    image_sets["their mean, repeated"] = [np.repeat([train_images.mean(axis=0)], 2, axis=0)]
    return image_sets


def compute_total_variance(images):
    return images.var(axis=0, ddof=1).sum()


def print_comparisons(distances):
    for first, second in COMPARED_MODELS:
        if first not in distances or second not in distances:
            continue
        paired = compare_paired(distances[first], distances[second])
        unpaired = paper_test(distances[first], distances[second], paired=False)
        print(f"\n({first}) - ({second}): paired {paired:.2f}")
        print(f"  unpaired {unpaired:.2f} ({unpaired.test})")


def main(subset="validation", features="pixels"):
    threes = split_threes()
    train_images = threes["train"]
    reference_images = threes[subset]
    if features == "pixels":
        extract_features = np.asarray
        image_sets = generate_image_sets(train_images, N_PIXEL_IMAGES, MODEL_OPTIONS)
        image_sets["Gaussian, 5 components"] = [
            sample_gaussian(train_images, N_PIXEL_IMAGES, seed) for seed in SEEDS
        ]
    else:
        extract_features = inception_features
        image_sets = generate_image_sets(train_images, N_INCEPTION_IMAGES, INCEPTION_MODELS)

    reference_features = extract_features(reference_images)
    reference_variance = compute_total_variance(reference_images)
    distances = {}
    table = Table(digits=2)
    for name, runs in image_sets.items():
        distances[name] = [
            frechet_distance(extract_features(images), reference_features) for images in runs
        ]
        variance_ratios = [compute_total_variance(images) / reference_variance for images in runs]
        table.append(
            {
                "images": name,
                DISTANCE_NAMES[features]: summarize(distances[name]),
                "worst": max(distances[name]),
                "share of the real variance": summarize(variance_ratios),
                "least": min(variance_ratios),
            }
        )
    print(table)
    print_comparisons(distances)


if __name__ == "__main__":
    main(*sys.argv[1:])
