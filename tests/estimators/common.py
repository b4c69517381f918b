"""Helpers that the tests of the estimators share."""


def compute_decisions(model, samples):
    """Return the decisions of a classifier, or the predictions of a regressor."""
    if hasattr(model, "decision_function"):
        return model.decision_function(samples)
    return model.predict(samples)
