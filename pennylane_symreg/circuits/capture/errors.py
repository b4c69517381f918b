"""The errors that make a call fall back from a trace to the user's QNode."""


class UntraceableError(Exception):
    """The circuit's code did something that a trace cannot reproduce.

    The message is the clause that follows "because" in `JitQNode.explain`.
    """


class TransientRefusalError(UntraceableError):
    """One call cannot be traced, but a later call with the same shapes may be."""
