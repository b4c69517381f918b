"""The patch QGAN, as an estimator."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._core.samples import FloatView, has_channels_first
from .._core.storage import compute_fingerprint, get_stored_fields
from .._core.storage.store import open_store
from .._core.types import ArrayPair, DeviceLike, RandomState
from .._core.validation import (
    check_memory_limit,
    validate_array,
    validate_choice,
    validate_float,
    validate_integer,
)
from ..circuits.circuit import create_plain_qnode
from ..qgan.generator import Generator, Patches, build_generator
from ..qgan.pixels import extend_pixel_range, fit_pixel_range, normalize_pixels
from ..qgan.subgenerators import check_generator_memory, create_subgenerators, generate_images
from ..qgan.task import NOISE_RANGE, GanConfig, GanTask, compute_noise_density
from ..symmetry.fitting import FittedSymmetry, SymmetryContext, fit_symmetry
from ..symmetry.spec import SymmetrySpec, parse_symmetry
from ..training.fit import train_models
from ..training.loop import TrainingRun
from ..training.optimizers import Optimizer
from ..training.preprocessing.inputs import validate_samples
from .base import create_presets
from .iterative import FitContext, IterativeEstimator


@dataclass(kw_only=True, eq=False, repr=False)
class PatchQGAN(IterativeEstimator, tag="PatchQGAN"):
    r"""A generative model of small images, in which each patch is drawn by its own circuit.

    One noise vector z, uniform on $[0, \pi/2)$, feeds every sub-generator: RY(z), then `depth`
    layers of RY and a CZ chain. The outcomes in which all ancillas read 0 are a patch's pixels. A
    classical discriminator D learns to distinguish generated from real images, and the generator
    minimises

    $$-E \log D(G(z)) + C \cdot \mathrm{mean}_k \lVert S W_k S^\dagger - W_k \rVert_F$$

    where $W_k$ is sub-generator k without its noise, and S commutes with the noise's rho_in.
    A step costs $O(2^n)$ for each gate and image, and the penalty $O(8^n)$ for each patch.
    A setting that is left at None comes from `preset`.

    Args:
        preset: `"default"`, or `"paper"` for the published settings.
        patches: None for runs of consecutive pixels that fill a sub-generator (8 by default); a
            number of such runs; a tuple `(height, width)` for tiles; or an integer array, in the
            shape of an image, that holds each pixel's patch index.
        n_wires: The number of wires of a sub-generator, ancillas included. The default is the
            minimum that a patch needs.
        n_ancillas: The number of leading wires that are post-selected on 0.
        depth: The number of layers.
        scaling: `"max"` divides each patch by its brightest pixel. `"trained"` draws
            `x / sqrt(1 + x**2)`, where x is a pixel's probability times its own trained scale.
        strength: The factor C on the penalty.
        symmetry: As for `symmetry_penalty`, with the noise as the data.
        normalize: Whether to divide the penalty by `sqrt(2**n_wires)`.
        track_penalty: Whether to record the penalty at strength 0 too.
        steps: The number of iterations. Each updates the discriminator and then the generator.
        batch_size: The number of real images, and of generated ones, in each step.
        n_init: The number of initialisations to train. The one with the lowest pixel Fréchet
            distance to the training images, on the simulator, is selected.
        optimizer: The generator's optimiser: `"adam"`, `"gd"`, `"nesterov"` or `"spsa"`.
        learning_rate: The generator's learning rate.
        discriminator_learning_rate: The discriminator's learning rate. Its optimiser is always the
            preset's.
        averaging: The decay of the running mean of the generator's parameters, which is the fitted
            model. With 0, the model has the last step's parameters.
        snapshot_every: The number of steps between the snapshots for `sample(step=...)`.
        preprocess: `"auto"` takes the largest training pixel as white, and 0 (or a negative
            minimum) as black. Each column of a table gets its own range. None needs
            pixels from 0 to 1.
        warm_start: Whether `fit` continues from the fitted model, for `steps` more steps.
        checkpoint: A directory from which an interrupted fit resumes.
        callbacks: Functions `f(model, step)`, called after each step. A true result stops the fit.
        device: Any PennyLane device, or its name. None is the built-in simulator.
        shots: Shots per circuit. None gives exact probabilities.
        diff_method: A PennyLane differentiation method. None picks the device's best.
        min_fidelity: As for `QNNClassifier`.
        progress: Whether to show a progress bar. None shows one on long fits.
        random_state: Seeds the initial weights, the batches, the noise and S.

    Attributes:
        weights_: Shape `(n_patches, depth, n_wires)`.
        log_scales_: The logarithm of each pixel's trained scale; empty under `scaling="max"`.
        generator_: The architecture: `.patches`, `.n_wires`, `.n_ancillas`, `.depth`, `.scaling`.
        pixel_range_: The values of black and of white. For a table, each is an array.
        symmetry_: The S of the penalty, as a list.
        seed_: The integer seed of the fit. As `random_state`, it repeats the fit.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> model = PatchQGAN(steps=20, random_state=0).fit(digits.images[digits.target == 3])
        >>> model.sample(5).shape, model.weights_.shape
        ((5, 8, 8), (8, 6, 5))
    """

    _presets: ClassVar = create_presets(
        scaling=("trained", "max"),
        strength=(0.01, 0.2),
        normalize=(True, False),
        steps=(1200, 500),
        batch_size=(32, 1),
        n_init=(1, 1),
        optimizer=("adam", "gd"),
        learning_rate=(0.01, 0.3),
        discriminator_learning_rate=(0.001, 0.01),
        half_life=(500, None),
        averaging=(0.99, 0.0),
    )
    __metadata_request__fit: ClassVar = {"images": UNUSED}  # It is the data, like `X`.
    _record_fields: ClassVar = ("loss", "discriminator_loss", "penalty")
    _learning_rates: ClassVar = {"adam": 0.01, "gd": 0.03, "nesterov": 0.003, "spsa": 0.03}

    patches: Patches = None
    n_ancillas: int = 2
    depth: int = 6
    scaling: str | None = None
    discriminator_learning_rate: float | None = None
    averaging: float | None = None
    snapshot_every: int = 50

    def fit(self, images: ArrayLike, y: None = None) -> Self:
        """Train the generator against a discriminator.

        If training is stopped by a budget, a failing device or Ctrl-C, the model keeps its last
        completed step. If no step was completed, it is left as it was before the call.

        Args:
            images: A table, or images `(n_images, height, width)` with any channels first or last.
            y: Ignored.
        """
        with self._begin_fit_transaction() as context:
            config = self._resolve_training_config()
            pixels = self._fit_images(images, context)
            uses_penalty = bool(config.strength or self.track_penalty)
            self._check_training_memory(config.batch_size, uses_penalty=uses_penalty)

            spec = parse_symmetry(self.symmetry)
            symmetry = self._fit_noise_symmetry(spec, context.seed, uses_penalty=uses_penalty)
            if config.strength:
                symmetry.warn_if_trivial()
            self.seed_ = context.seed
            self.symmetry_ = symmetry.generators

            subgenerators = create_subgenerators(self.generator_, context.execution)
            penalty_symmetries = []
            if uses_penalty:
                penalty_symmetries = symmetry.generators
            task = GanTask(self.generator_, subgenerators, pixels, config, penalty_symmetries)
            if context.is_warm_start:
                runs = [self._create_warm_start_run(task)]
            else:
                runs = _create_initial_runs(task, context.seed, context.n_init)
            # This is assigned last, since a warm start compares `config` with the previous one.
            self.training_config_: GanConfig = config

            get_settings = partial(self._get_checkpoint_settings, spec, symmetry)
            train_models(
                [task.run_step],
                [runs],
                steps=context.steps,
                score_run=task.score_run,
                describe_backend=subgenerators.describe_backend,
                hooks=self._create_hooks(context, "QGAN", pixels, get_settings),
            )
        return self

    @property
    def snapshot_steps_(self) -> list[int]:
        """The steps that have a snapshot of the generator, from 0 to the last."""
        state = self.run_.state
        previous_steps = [step for step, _ in state.snapshots]
        return [*previous_steps, state.step]

    def sample(
        self,
        n: int = 1,
        *,
        random_state: RandomState = None,
        step: int | None = None,
        return_std: bool = False,
    ) -> Any:
        """Draw `n` images on the current device, in the shape and units of the training images.

        Args:
            n: The number of images.
            random_state: Seeds the noise. The default is the model's `random_state`, so a model
                with an integer seed draws the same images on every call.
            step: As for `generate`.
            return_std: As for `generate`.
        """
        check_is_fitted(self)
        n_bytes = 32 * validate_integer(n, "n") * self.generator_.patches.size
        check_memory_limit(n_bytes, f"Drawing {n} images", "Draw fewer at a time.")
        if random_state is None:
            rng = np.random.default_rng(self._draw_seed())
            is_reproducible = isinstance(self.random_state, Integral)
        else:
            rng = np.random.default_rng(random_state)
            is_reproducible = isinstance(random_state, Integral)
        noise = rng.uniform(0, NOISE_RANGE, (n, self.generator_.n_wires))
        shot_seed = int(rng.integers(2**31))

        store = open_store(self.checkpoint)
        uses_builtin_engine = self._execution.select_engine() is not None
        if store is None or is_reproducible or uses_builtin_engine:
            return self._generate_images(noise, step, shot_seed, return_std=return_std)
        # A retry would draw other noise, and could not reuse the stored jobs of a failed call. The
        # noise is therefore stored until the call succeeds.
        key = compute_fingerprint((n, step, return_std, self._pack_params()))[:32]
        with store.get_unfinished("noise").keep_until_success(key, noise) as stored_noise:
            return self._generate_images(stored_noise, step, shot_seed, return_std=return_std)

    def generate(
        self, noise: ArrayLike, *, step: int | None = None, return_std: bool = False
    ) -> Any:
        """Return the image of each noise vector, from the current device.

        Args:
            noise: Angles of shape `(n_images, n_wires)`.
            step: One of `snapshot_steps_`, to use the generator of that step.
            return_std: Whether to return each pixel's standard error from shot noise too. It is of
                first order, comes from the same shots, and is 0 without shots.
        """
        check_is_fitted(self)
        noise = np.array(validate_array(noise, "noise", ndim=2), order="C")
        if noise.shape[1] != self.generator_.n_wires:
            raise ValueError(
                f"`noise` has shape {noise.shape}. Pass {self.generator_.n_wires} angles in each "
                "row, one for each wire."
            )
        return self._generate_images(noise, step, self._draw_seed(), return_std=return_std)

    def to_qnode(self, device: DeviceLike = None) -> qp.QNode:
        """Return a sub-generator as a QNode `(noise, weights)`, for `weights_[k]`.

        It returns the probabilities of all wires. The ancillas come first, so the leading
        `2**(n_wires - n_ancillas)` entries are those that pass post-selection.
        """
        check_is_fitted(self)
        generator = self.generator_
        return create_plain_qnode(generator.queue_subgenerator, device, generator.n_wires)

    def _pack_params(self) -> np.ndarray:
        """Return the flat parameters from `weights_` and `log_scales_`, which a user may edit."""
        return self.generator_.pack_params(self.weights_, self.log_scales_)

    def _resolve_training_config(self) -> GanConfig:
        """Return the validated training settings. The discriminator uses the preset's optimiser."""
        optimizer_name, learning_rate = self._resolve_optimizer()
        preset = self._presets[self.preset]
        discriminator_learning_rate = validate_float(
            self._get_setting("discriminator_learning_rate"),
            "discriminator_learning_rate",
            positive=True,
        )
        averaging = validate_float(self._get_setting("averaging"), "averaging")
        if averaging >= 1:
            raise ValueError(f"`averaging` is {averaging}. Pass a decay from 0 to below 1.")
        return GanConfig(
            optimizer=_create_optimizer(optimizer_name, learning_rate, preset["half_life"]),
            discriminator_optimizer=_create_optimizer(
                preset["optimizer"], discriminator_learning_rate, preset["half_life"]
            ),
            batch_size=validate_integer(self._get_setting("batch_size"), "batch_size"),
            strength=validate_float(self._get_setting("strength"), "strength"),
            normalize=validate_choice(self._get_setting("normalize"), "normalize", (True, False)),
            averaging=averaging,
            snapshot_every=validate_integer(self.snapshot_every, "snapshot_every"),
        )

    def _fit_pixel_format(self, images: np.ndarray, *, detects_layout: bool) -> None:
        """Set `pixel_range_` and `channels_first_` from `images`.

        Without `detects_layout`, all pixels share one range and the channels are on the last axis.
        """
        if detects_layout:
            self.pixel_range_ = fit_pixel_range(images, self.preprocess)
            self.channels_first_ = has_channels_first(images.shape, "images")
        else:
            self.pixel_range_ = fit_pixel_range(images.reshape(1, 1, -1), self.preprocess)
            self.channels_first_ = False

    def _fit_images(self, images: ArrayLike, context: FitContext) -> FloatView:
        """Fit the generator's architecture and the pixel range to `images`.

        Returns:
            The flat images, with pixels from 0 to 1.
        """
        conventions = context.stored_run.conventions
        images = validate_samples(
            self, images, reset=not context.is_warm_start, name="images", takes_states=False
        )
        if len(images) < 2:
            raise ValueError("`images` holds 1 sample. Pass at least two, along the first axis.")
        if not context.is_warm_start:
            self._fit_pixel_format(images, detects_layout=conventions.detects_pixel_layout)

        patches = self.patches
        if self.channels_first_:
            patch_indices = np.asarray(patches)
            if patch_indices.shape == images.shape[1:]:
                patches = np.moveaxis(patch_indices, 0, 2)
            images = np.moveaxis(images, 1, 3)
        scaling = self._get_setting("scaling")
        generator = build_generator(
            images.shape[1:], patches, self.n_wires, self.n_ancillas, self.depth, scaling
        )

        if context.is_warm_start:
            self._check_same_generator(generator)
            if self.preprocess is not None and conventions.updates_preprocessing:
                self.pixel_range_ = extend_pixel_range(self.pixel_range_, images)
        else:
            self.generator_: Generator = generator
        return normalize_pixels(images, self.pixel_range_)

    def _check_same_generator(self, generator: Generator) -> None:
        if compute_fingerprint(generator) != compute_fingerprint(self.generator_):
            raise ValueError(
                "The images and parameters describe another generator than the fitted one, so its "
                "weights cannot be reused. Restore them, or pass `warm_start=False`."
            )

    def _check_training_memory(self, batch_size: int, *, uses_penalty: bool) -> None:
        generator = self.generator_
        if uses_penalty:
            remedy = "Use smaller patches, or `strength=0`."
            check_generator_memory(generator, 2**generator.n_wires, "The penalty", remedy)
        check_generator_memory(generator, batch_size, "A step", "Use smaller patches or batches.")

    def _fit_noise_symmetry(
        self, spec: SymmetrySpec, seed: int, *, uses_penalty: bool
    ) -> FittedSymmetry:
        """Fit S to the rho_in of the noise.

        Args:
            spec: The parsed `symmetry` option.
            seed: The seed of the phases of S.
            uses_penalty: Whether the fit computes the penalty.
        """
        if spec.has_feature_group:
            raise ValueError(
                "`symmetry` is a feature group, but a QGAN's S acts on its noise and not on "
                "its images. Pass 'spectral', 'product', 'local' or an operator."
            )
        n_wires = self.generator_.n_wires
        context = SymmetryContext(
            wires=range(n_wires), compute_density=partial(compute_noise_density, n_wires), seed=seed
        )
        return fit_symmetry(spec, "unitary", context, is_used=uses_penalty)

    def _get_checkpoint_settings(
        self, spec: SymmetrySpec, symmetry: FittedSymmetry
    ) -> dict[str, object]:
        settings = get_stored_fields(self.training_config_)
        for name in ("optimizer", "discriminator_optimizer"):
            settings[name] = get_stored_fields(settings[name])
        settings["generator"] = self.generator_
        if isinstance(self.symmetry, str):
            settings["symmetry"] = self.symmetry
        else:
            settings["symmetry"] = symmetry.get_checkpoint_setting(spec)
        return settings

    def _create_warm_start_run(self, task: GanTask) -> TrainingRun:
        """Return a copy of the fitted run, for `task` to continue.

        The optimisers are reset if either has another algorithm, or if the weights were edited.
        """
        state = self.run_.state
        params = self._pack_params()
        previous_config = self.training_config_
        has_same_optimizers = (
            previous_config.optimizer.name == task.config.optimizer.name
            and previous_config.discriminator_optimizer.name
            == task.config.discriminator_optimizer.name
        )
        if not has_same_optimizers or not np.array_equal(params, state.averaged_params):
            state = task.reset_optimizers(state, params)
        return TrainingRun(state, list(self.run_.records))

    def _set_weights(self, run: TrainingRun) -> None:
        params = run.state.averaged_params.copy()
        self.run_ = run
        self.weights_ = self.generator_.get_weights(params)
        self.log_scales_ = params[self.weights_.size :]

    def _check_loaded(self) -> None:
        state = self.run_.state
        expected_shape = (len(self._pack_params()),)
        snapshot_params = [params for _, params in state.snapshots]
        for params in [state.params, state.averaged_params, *snapshot_params]:
            if np.shape(params) != expected_shape:
                raise ValueError("its weights do not fit its generator")

    def _get_snapshot_params(self, step: int | None) -> np.ndarray:
        """Return the generator's flat parameters at `step`, or the current ones for None."""
        state = self.run_.state
        params_by_step = dict(state.snapshots)
        params_by_step[state.step] = self._pack_params()
        if step is None:
            step = state.step
        if step not in params_by_step:
            raise ValueError(
                f"`step` is {step!r}, which has no snapshot. Pass one of `snapshot_steps_`, or fit "
                "with a smaller `snapshot_every`."
            )
        return params_by_step[step]

    def _generate_images(
        self, noise: np.ndarray, step: int | None, shot_seed: int, *, return_std: bool
    ) -> np.ndarray | ArrayPair:
        """Generate images in the shape and units of the training images.

        Args:
            noise: Validated angles of shape `(n_images, n_wires)`.
            step: As for `generate`.
            shot_seed: The seed of the shot noise.
            return_std: As for `generate`.
        """
        params = self._get_snapshot_params(step)
        execution = replace(self._execution, seed=shot_seed)
        subgenerators = create_subgenerators(self.generator_, execution)
        with self._cache_prediction_jobs():
            pixels, pixel_errors = generate_images(self.generator_, subgenerators, params, noise)
        black, white = self.pixel_range_
        span = white - black
        images = self._restore_image_shape(black + span * pixels)
        if return_std:
            return images, self._restore_image_shape(span * pixel_errors)
        return images

    def _restore_image_shape(self, flat_images: np.ndarray) -> np.ndarray:
        images = flat_images.reshape(-1, *self.generator_.patches.shape)
        if self.channels_first_:
            return np.moveaxis(images, 3, 1)
        return images


def _create_optimizer(name: str, learning_rate: float, half_life: float | None) -> Optimizer:
    if name == "adam":
        momentum = 0.5  # It is low because each network's objective changes as the other trains.
    else:
        momentum = 0.9
    return Optimizer(name, learning_rate, momentum, half_life)


def _create_initial_runs(task: GanTask, seed: int, n_init: int) -> list[TrainingRun]:
    """Return `n_init` untrained runs. The first uses `seed`, and the others derived seeds."""
    derived_seeds = np.random.SeedSequence(seed).generate_state(n_init - 1)
    run_seeds = [seed, *derived_seeds.tolist()]
    return [TrainingRun(task.create_initial_state(run_seed)) for run_seed in run_seeds]
