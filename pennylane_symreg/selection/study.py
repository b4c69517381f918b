"""The scores of a strength study, and the conclusions that they support."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.table import Table
from ..penalty.penalty import Strength
from ..stats import Comparison, compare_folds, compare_rows
from .methods import (
    BASELINE,
    BASELINE_PARAMETERS,
    ENFORCEMENTS,
    METHODS_WITHOUT_STRENGTH,
    SOLE_PENALTY,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Candidate(NamedTuple):
    """One method at one strength: a row of the study's table."""

    method: str
    strength: float | None
    scores: np.ndarray
    gain: Comparison

    def __str__(self) -> str:
        if self.method == SOLE_PENALTY:
            return f"{self.strength:g}"
        if self.strength is None:
            return self.method
        return f"{self.method} at {self.strength:g}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StrengthStudy:
    """The result of `choose_strength`. Printing it gives the table and the verdict.

    Attributes:
        strengths: The strengths above 0, in ascending order.
        y: The label of each sample.
        baseline: For each sample, the fraction of repeats in which the model without a symmetry
            classified it correctly. With a `scoring`, the score of each fold instead.
        scores: The same for each enforcement and each control, with one row per strength. Eq. 13 is
            called `"symmetry"` if it is the only enforcement, and otherwise `"unitary"`.
        level: The significance level: the maximum probability of reporting a nonexistent gain.
        n_splits: The number of folds, over all repeats.
        n_without_symmetry: The number of folds in which discovery found no symmetry.
        penalty: The method that `best_strength` refers to.
        scoring: The name of the score, or None for balanced accuracy.
        n_folds: The number of folds in one repeat.
        left_out: Each method that could not run, with the reason.
    """

    strengths: tuple[float, ...]
    y: np.ndarray
    baseline: np.ndarray
    scores: dict[str, np.ndarray]
    level: float
    n_splits: int
    n_without_symmetry: int = 0
    penalty: str | None = SOLE_PENALTY
    scoring: str | None = None
    n_folds: int = 5
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        """The name of the score."""
        if self.scoring is None:
            return "balanced accuracy"
        return self.scoring

    @property
    def confidence(self) -> float:
        """The coverage of each interval. A gain is significant when its interval is above 0."""
        candidate_count = sum(len(self.scores[method]) for method in self._enforcements)
        return 1 - 2 * self.level / candidate_count

    @property
    def best_enforce(self) -> str | None:
        """The best-scoring enforcement that significantly beats no symmetry, or else None."""
        best = self._find_best_candidate(self._enforcements)
        if best is None:
            return None
        return _get_enforce_value(best.method)

    @property
    def best_strength(self) -> Strength:
        """The best strength of the penalty: that on the outputs for a stated group, or Eq. 13."""
        if self.penalty is None:
            return self.best_strength_for("outputs")
        return self.best_strength_for(_get_enforce_value(self.penalty))

    @property
    def best_params(self) -> dict[str, Any]:
        """The recommendation, for the classifier's `set_params`."""
        if SOLE_PENALTY in self.scores:
            return {"strength": float(self.best_strength), "normalize": True}
        best = self._find_best_candidate(self._enforcements)
        if best is None:
            return dict(BASELINE_PARAMETERS)
        parameters: dict[str, Any] = {"enforce": best.method, "strength": best.strength}
        if best.method == "unitary":
            parameters["normalize"] = True
        return parameters

    @property
    def unbeaten_controls(self) -> list[str]:
        """The controls that, at some strength, are not significantly below the recommendation."""
        return [control for control in self._controls if not self._is_outperformed(control)]

    @property
    def verdict(self) -> str:
        """The conclusion as text, with one sentence per line."""
        best = self._find_best_candidate(self._enforcements)
        if best is None:
            lines = self._describe_no_gain()
        else:
            lines = self._describe_gain(best)
        return "\n".join(lines + self._describe_caveats())

    def best_strength_for(self, enforce: str) -> Strength:
        """Return a penalty's best-scoring strength that significantly beats 0, or else 0.

        Args:
            enforce: `"outputs"` or `"unitary"`. The strength for `"unitary"` multiplies the
                normalised Eq. 13, and `regularize` converts it.
        """
        method = enforce
        if enforce == "unitary" and SOLE_PENALTY in self.scores:
            method = SOLE_PENALTY
        if enforce not in ("unitary", "outputs") or method not in self.scores:
            raise ValueError(
                f"This study has no strength for `enforce={enforce!r}`: it tried "
                f"{', '.join(self._enforcements)}. Use its `best_params`, or run a study of that "
                "penalty."
            )
        best = self._find_best_candidate([method])
        if best is None or best.strength is None:
            return Strength(0.0, enforce)
        return Strength(best.strength, enforce)

    def gains(self, method: str | None = None) -> list[Comparison]:
        """Return the gain of `method` over no symmetry at each strength.

        Args:
            method: An enforcement or a control. By default `penalty`, or the first enforcement if
                the study has no penalty.
        """
        if method is None:
            method = self.penalty
        if method is None:
            method = self._enforcements[0]
        return [candidate.gain for candidate in self._build_candidates([method])]

    def table(self) -> Table:
        """Return one row for each method and strength: a list of dicts that prints as a table.

        `score` is the held-out score. `gain` is its difference from that without a symmetry, and
        lies between `low` and `high` at `confidence`.
        """
        baseline_score = self._compute_baseline_score()
        table = Table([{"method": BASELINE, "strength": 0.0, "score": baseline_score}])
        for candidate in self._build_candidates(self.scores):
            gain = candidate.gain
            row = {
                "method": candidate.method,
                "strength": candidate.strength,
                "score": baseline_score + gain.difference,
                "gain": gain.difference,
                "low": gain.low,
                "high": gain.high,
            }
            table.append(row)
        return table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each method's gain against strength on `ax` or a new figure, and return the axes."""
        from ..plots import plot_strength_study  # Matplotlib is slow to import.

        return plot_strength_study(self, ax=ax)

    def __repr__(self) -> str:
        metric = self.metric
        if self.scoring is None:
            metric = metric.capitalize()
        title = f"{metric} on {len(self.y)} rows, with {self.confidence:.1%} intervals"
        return f"{title}\n\n{self.table()}\n\n{self.verdict}"

    @property
    def _enforcements(self) -> list[str]:
        return [method for method in self.scores if method in (SOLE_PENALTY, *ENFORCEMENTS)]

    @property
    def _controls(self) -> list[str]:
        return [method for method in self.scores if method not in self._enforcements]

    def _compute_baseline_score(self) -> float:
        if self.scoring is not None:
            return float(self.baseline.mean())
        class_recalls = [self.baseline[self.y == label].mean() for label in np.unique(self.y)]
        return float(np.mean(class_recalls))

    def _compare_scores(self, scores: np.ndarray, reference_scores: np.ndarray) -> Comparison:
        """Test whether `scores` exceed `reference_scores`."""
        if self.scoring is None:
            return compare_rows(
                scores, reference_scores, self.y, confidence=self.confidence, alternative="greater"
            )
        return compare_folds(
            scores,
            reference_scores,
            n_folds=self.n_folds,
            confidence=self.confidence,
            alternative="greater",
        )

    def _build_candidates(self, methods: Iterable[str]) -> list[_Candidate]:
        candidates = []
        for method in methods:
            strengths: tuple[float | None, ...] = self.strengths
            if method in METHODS_WITHOUT_STRENGTH:
                strengths = (None,)
            for strength, scores in zip(strengths, self.scores[method], strict=True):
                gain = self._compare_scores(scores, self.baseline)
                candidates.append(_Candidate(method, strength, scores, gain))
        return candidates

    def _find_best_candidate(self, methods: Iterable[str]) -> _Candidate | None:
        """Return the candidate of `methods` with the largest significant gain, if there is one."""
        candidates = self._build_candidates(methods)
        significant = [candidate for candidate in candidates if candidate.gain.low > 0]
        return max(significant, key=lambda candidate: candidate.gain.difference, default=None)

    def _is_outperformed(self, method: str) -> bool:
        """Return whether the recommendation significantly beats `method` at every strength."""
        best = self._find_best_candidate(self._enforcements)
        best_scores = self.baseline
        if best is not None:
            best_scores = best.scores
        comparisons = (self._compare_scores(best_scores, scores) for scores in self.scores[method])
        return all(comparison.low > 0 for comparison in comparisons)

    def _format_gain(self, gain: Comparison) -> str:
        interval = f"interval {gain.low:+.3f} to {gain.high:+.3f}"
        return f"changes {self.metric} by {gain.difference:+.3f} ({interval})"

    def _describe_no_gain(self) -> list[str]:
        if SOLE_PENALTY in self.scores:
            recommendation = "No evidence that the penalty helps: use strength 0."
        else:
            recommendation = "No evidence that the symmetry helps: train without it."
        candidates = self._build_candidates(self._enforcements)
        best = max(candidates, key=lambda candidate: candidate.gain.difference)
        return [recommendation, f"The best one tried, {best}, {self._format_gain(best.gain)}."]

    def _describe_gain(self, best: _Candidate) -> list[str]:
        if SOLE_PENALTY in self.scores:
            recommendation = f"The penalty helps: use strength={best} with normalize=True."
        else:
            arguments = ", ".join(
                f"{name}={value!r}" for name, value in self.best_params.items() if value is not None
            )
            recommendation = f"The symmetry helps: use {arguments}."
        lines = [recommendation, f"That {self._format_gain(best.gain)}."]
        if "augment" in self.scores and best.method != "augment":
            if self._is_outperformed("augment"):
                lines.append("It beats augmentation.")
            else:
                lines.append("It is not shown to beat augmentation.")
        lines.append(self._describe_cause())
        return lines

    def _describe_cause(self) -> str:
        """Return whether the controls attribute the gain to the symmetry, as one sentence."""
        if not self._controls:
            return "No control was run, so any regulariser might do as well."
        unbeaten_names = ", ".join(self.unbeaten_controls)
        if unbeaten_names:
            return f"The symmetry may not be the cause: it does not beat {unbeaten_names}."
        return f"It also beats {', '.join(self._controls)}, which points to the symmetry."

    def _describe_caveats(self) -> list[str]:
        """Report harmful candidates, helpful controls, folds without a symmetry and skips."""
        lines = []
        candidates = self._build_candidates(self._enforcements)
        harmful_names = ", ".join(
            str(candidate) for candidate in candidates if candidate.gain.high < 0
        )
        if harmful_names and SOLE_PENALTY in self.scores:
            lines.append(f"The penalty hurts at strength {harmful_names}.")
        elif harmful_names:
            lines.append(f"These hurt: {harmful_names}.")

        helpful_names = ", ".join(
            control
            for control in self._controls
            if self._find_best_candidate([control]) is not None
        )
        if helpful_names:
            lines.append(f"Controls that beat strength 0 by themselves: {helpful_names}.")
        if self.n_without_symmetry:
            lines.append(
                f"No symmetry was found in {self.n_without_symmetry} of {self.n_splits} folds, so "
                "they used none."
            )
        for method, reason in self.left_out.items():
            lines.append(f"Left out: {method}. {reason}")
        return lines


def _get_enforce_value(method: str) -> str:
    """Return the classifier's `enforce` value for the enforcement `method`."""
    if method == SOLE_PENALTY:
        return "unitary"
    return method
