"""Summary statistics with confidence intervals, and significance tests between sets of runs."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from ._core.validation import validate_array, validate_choice, validate_integer

__all__ = [
    "Comparison",
    "Summary",
    "compare_folds",
    "compare_paired",
    "compare_rows",
    "paper_test",
    "summarize",
]

_DEFAULT_FORMAT = ".3f"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A mean with its standard deviation and confidence interval.

    A format specification such as `.3f` prints the mean and the standard deviation.

    Attributes:
        mean: The sample mean.
        std: The sample standard deviation (divisor n - 1), or NaN for one value.
        sem: The standard error of the mean.
        low: The lower end of the mean's confidence interval.
        high: Its upper end.
        n: The number of values.
    """

    mean: float
    std: float
    sem: float
    low: float
    high: float
    n: int

    def interval(self, spec: str = ".3f") -> str:
        """Format the confidence interval with the format specification `spec`."""
        return f"[{self.low:{spec}}, {self.high:{spec}}]"

    def __format__(self, spec: str) -> str:
        if not spec:
            spec = _DEFAULT_FORMAT
        if self.n > 1:
            return f"{self.mean:{spec}} ± {self.std:{spec}}"
        return f"{self.mean:{spec}}"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The difference between two sets of runs, with its confidence interval and p-value.

    Attributes:
        difference: The mean of the first set minus the mean of the second.
        low: The lower end of the difference's two-sided confidence interval.
        high: Its upper end.
        p_value: The p-value for the requested alternative hypothesis.
        test: The name of the test.
        n: The number of pairs, or the size of the smaller set.
    """

    difference: float
    low: float
    high: float
    p_value: float
    test: str
    n: int

    def __format__(self, spec: str) -> str:
        if not spec:
            spec = _DEFAULT_FORMAT
        estimate = f"{self.difference:+{spec}} [{self.low:+{spec}}, {self.high:+{spec}}]"
        if self.p_value < 0.001:
            return f"{estimate}, p < 0.001"
        return f"{estimate}, p = {self.p_value:.3f}"


def summarize(values: ArrayLike, *, confidence: float = 0.95) -> Summary:
    """Return the mean of several runs, with their standard deviation and Student's t interval.

    Args:
        values: One number per independent run.
        confidence: The interval's coverage.

    Examples:
        >>> summary = summarize([0.85, 0.86, 0.87])
        >>> f"{summary:.3f}", summary.interval()
        ('0.860 ± 0.010', '[0.835, 0.885]')
    """
    values = validate_array(values, "values", ndim=1)
    n = len(values)
    mean = float(values.mean())
    std = np.nan
    if n > 1:
        std = float(values.std(ddof=1))
    sem = std / n**0.5
    margin = _compute_margin_of_error(sem, n - 1, confidence)
    return Summary(mean=mean, std=std, sem=sem, low=mean - margin, high=mean + margin, n=n)


def compare_paired(
    a: ArrayLike, b: ArrayLike, *, confidence: float = 0.95, alternative: str = "two-sided"
) -> Comparison:
    """Compare independent pairs of runs by Student's t test on `a - b`.

    Args:
        a: One number per run.
        b: The paired value of each run, such as from the same data and seed without the penalty.
        confidence: The interval's coverage.
        alternative: `"two-sided"`, or whether `a` is `"greater"` or `"less"` than `b`.

    Examples:
        >>> print(f"{compare_paired([0.82, 0.93, 0.74], [0.80, 0.90, 0.70]):.3f}")
        +0.030 [+0.005, +0.055], p = 0.035
    """
    summary = summarize(_compute_differences(a, b))
    return _run_t_test(
        "paired t",
        n=summary.n,
        mean=summary.mean,
        sem=summary.sem,
        degrees_of_freedom=summary.n - 1,
        confidence=confidence,
        alternative=alternative,
    )


def compare_folds(
    a: ArrayLike,
    b: ArrayLike,
    *,
    n_folds: int,
    confidence: float = 0.95,
    alternative: str = "two-sided",
) -> Comparison:
    """Compare two models' scores on the same cross-validation folds.

    Folds share training samples, so the plain t test has too many false positives, and more with
    each repeat. The corrected resampled t test of Nadeau and Bengio estimates the variance of
    the mean of n differences as $(1/n + 1/(k - 1)) s^2$ for k folds, instead of $s^2 / n$.

    Args:
        a: One score per fold, over all repeats.
        b: The other model's score on each of those folds.
        n_folds: k, the number of folds in one repeat.
        confidence: The interval's coverage.
        alternative: `"two-sided"`, or whether `a` is `"greater"` or `"less"` than `b`.

    Examples:
        >>> print(f"{compare_folds([0.82, 0.93, 0.74], [0.80, 0.90, 0.70], n_folds=3):.3f}")
        +0.030 [-0.009, +0.069], p = 0.081
    """
    summary = summarize(_compute_differences(a, b))
    n_folds = validate_integer(n_folds, "n_folds", minimum=2)
    corrected_sem = summary.std * (1 / summary.n + 1 / (n_folds - 1)) ** 0.5
    return _run_t_test(
        "corrected resampled t",
        n=summary.n,
        mean=summary.mean,
        sem=corrected_sem,
        degrees_of_freedom=summary.n - 1,
        confidence=confidence,
        alternative=alternative,
    )


def compare_rows(
    a: ArrayLike,
    b: ArrayLike,
    y: ArrayLike,
    *,
    confidence: float = 0.95,
    alternative: str = "two-sided",
) -> Comparison:
    """Compare two models' cross-validated balanced accuracy, with each sample as one observation.

    The difference is the mean over classes of each class's mean of `a - b`. Its variance is that
    of such a mean of independent samples, times 1.5, with Welch's degrees of freedom. The factor
    accounts for each sample having trained the models that score the others. It is approximate:
    a stable learner needs about 1, and one that fits noise about 2. The standard error is at least
    `1 / len(y)`.

    Unlike in `compare_folds`, the noise of random initialisations averages out over repeats, so
    this test has more power.

    Args:
        a: For each sample, the fraction of repeats that classified it correctly while held out.
        b: The same for the other model.
        y: The class of each sample. Every class needs at least two samples.
        confidence: The interval's coverage.
        alternative: `"two-sided"`, or whether `a` is `"greater"` or `"less"` than `b`.

    Examples:
        >>> compare_rows([1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 1], list("aabbbb")).difference
        0.25
    """
    differences = _compute_differences(a, b)
    y = np.asarray(y)
    classes, class_sizes = np.unique(y, return_counts=True)
    if y.shape != differences.shape or class_sizes.min() < 2:
        raise ValueError(
            f"`y` has shape {y.shape}, and {class_sizes.min(initial=y.size)} samples in its "
            f"smallest class. Pass a label for each of the {len(differences)} samples, with at "
            "least 2 of every class."
        )
    class_differences = [differences[y == label] for label in classes]
    mean = float(np.mean([values.mean() for values in class_differences]))
    class_variances = np.array([values.var(ddof=1) for values in class_differences])
    variances_of_means = class_variances / class_sizes
    total_variance = variances_of_means.sum()
    if variances_of_means.any():
        degrees_of_freedom = total_variance**2 / np.sum(variances_of_means**2 / (class_sizes - 1))
    else:
        degrees_of_freedom = min(class_sizes)
    sem = float(np.sqrt(1.5 * total_variance)) / len(classes)
    # Models that agree on every observed sample may still differ on the next one.
    sem = max(sem, 1 / len(y))
    return _run_t_test(
        "row-wise t",
        n=len(y),
        mean=mean,
        sem=sem,
        degrees_of_freedom=degrees_of_freedom,
        confidence=confidence,
        alternative=alternative,
    )


def paper_test(a: ArrayLike, b: ArrayLike, *, paired: bool = True) -> Comparison:
    """Test as the symmetry paper does: Shapiro-Wilk, then Student's t or Wilcoxon, two-sided.

    Normality is rejected at 0.05. The interval is always the 95% t interval of the mean.

    Args:
        a: One number per run, for at least three runs.
        b: The other set of runs.
        paired: If true, the differences are tested for normality, to select the paired t test or
            the signed-rank test. If false, each set is tested, to select the two-sample t test or
            the rank-sum test.

    Examples:
        >>> paper_test([1.1, 2.3, 3.2, 4.4], [1, 2, 3, 4]).test
        'paired t'
        >>> paper_test([1.1, 2.2, 3.3, 40], [1, 2, 3, 4]).test
        'Wilcoxon signed-rank'
    """
    a = validate_array(a, "a", ndim=1)
    b = validate_array(b, "b", ndim=1)
    if min(len(a), len(b)) < 3:
        raise ValueError(
            f"`a` and `b` hold {len(a)} and {len(b)} runs. Pass at least 3 of each, "
            "which the Shapiro-Wilk test needs."
        )
    if paired:
        comparison = compare_paired(a, b)
        if _is_normal(a - b):
            return comparison
        p_value = float(scipy.stats.wilcoxon(a, b).pvalue)
        return replace(comparison, p_value=p_value, test="Wilcoxon signed-rank")
    comparison = _compare_unpaired(a, b)
    if _is_normal(a) and _is_normal(b):
        return comparison
    p_value = float(scipy.stats.mannwhitneyu(a, b).pvalue)
    return replace(comparison, p_value=p_value, test="Wilcoxon rank-sum")


def _is_normal(values: np.ndarray) -> bool:
    """Return whether the Shapiro-Wilk test accepts normality at the 0.05 level."""
    if np.ptp(values) == 0:  # The test is undefined for constant values.
        return True
    return bool(scipy.stats.shapiro(values).pvalue >= 0.05)


def _compare_unpaired(a: np.ndarray, b: np.ndarray) -> Comparison:
    """Compare `a` and `b` by the two-sided, two-sample t test with pooled variance."""
    with warnings.catch_warnings():
        # SciPy reports constant values, such as equal accuracies in all runs, as a precision loss.
        warnings.filterwarnings("ignore", "Precision loss occurred", RuntimeWarning)
        result = scipy.stats.ttest_ind(a, b)
    interval = result.confidence_interval(0.95)
    difference = float(a.mean() - b.mean())
    p_value = float(result.pvalue)
    if difference == 0:  # SciPy returns NaN if both variances are also zero.
        p_value = 1.0
    return Comparison(
        difference=difference,
        low=float(interval.low),
        high=float(interval.high),
        p_value=p_value,
        test="two-sample t",
        n=min(len(a), len(b)),
    )


def _compute_differences(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    a = validate_array(a, "a", ndim=1)
    b = validate_array(b, "b", ndim=1)
    if len(a) != len(b) or len(a) < 2:
        raise ValueError(
            f"`a` and `b` hold {len(a)} and {len(b)} values. Pass the same number of each, "
            "at least 2, in matching order."
        )
    return a - b


def _run_t_test(
    test_name: str,
    *,
    n: int,
    mean: float,
    sem: float,
    degrees_of_freedom: float,
    confidence: float,
    alternative: str,
) -> Comparison:
    margin = _compute_margin_of_error(sem, degrees_of_freedom, confidence)
    return Comparison(
        difference=mean,
        low=mean - margin,
        high=mean + margin,
        p_value=_compute_p_value(mean, sem, degrees_of_freedom, alternative),
        test=test_name,
        n=n,
    )


def _compute_margin_of_error(sem: float, degrees_of_freedom: float, confidence: float) -> float:
    if not 0 < confidence < 1:
        raise ValueError(f"`confidence` is {confidence!r}. Pass a fraction, such as 0.95.")
    critical_value = scipy.stats.t.ppf((1 + confidence) / 2, degrees_of_freedom)
    return float(sem * critical_value)


def _compute_p_value(mean: float, sem: float, degrees_of_freedom: float, alternative: str) -> float:
    validate_choice(alternative, "alternative", ("two-sided", "greater", "less"))
    if mean == 0 and sem == 0:  # Identical runs are no evidence for any alternative, but t is 0/0.
        return 1.0
    t = np.copysign(np.inf, mean)
    if sem != 0:
        t = mean / sem
    upper_tail, lower_tail = scipy.stats.t.sf([t, -t], degrees_of_freedom)
    if alternative == "greater":
        return float(upper_tail)
    if alternative == "less":
        return float(lower_tail)
    return float(2 * min(upper_tail, lower_tail))
