"""The result of discovery."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any

from ..._core.storage import storable
from ..._core.table import Table
from ..action import GroupAction
from ..stabilizer_chain import find_generators
from ..symmetry import Readout, Symmetry
from .groups import GroupEvidence

_N_PRINTED_CANDIDATES = 8


@storable("Discoveries")
class Discoveries(list[Symmetry]):
    """A list of candidate symmetries, best first, that prints as a table.

    Args:
        found: The candidates, with their evidence.
        rank: Returns the evidence on whole groups, best first. It is called on first use.
    """

    def __init__(
        self, found: Iterable[Symmetry] = (), rank: Callable[[], list[GroupEvidence]] = list
    ) -> None:
        super().__init__(found)
        self._rank_groups = rank

    @cached_property
    def groups(self) -> list[GroupEvidence]:
        """The evidence on whole groups, best first, which is computed on first access.

        They are the named groups that apply to the shape of the samples, and one group that
        accepted candidates generate.
        """
        return self._rank_groups()

    @property
    def group(self) -> GroupAction | None:
        """The accepted group with the largest movement, or None."""
        for evidence in self.groups:
            if evidence.status == "accepted":
                return evidence.group
        return None

    @property
    def accepted(self) -> list[Symmetry]:
        """The accepted candidates."""
        return [symmetry for symmetry in self if symmetry.status == "accepted"]

    def generators(self, readout: Readout | None = None) -> tuple[Symmetry, ...]:
        """Return generators of the accepted candidates that commute with `readout`, if given."""
        symmetries = self.accepted
        if readout is not None:
            symmetries = [symmetry for symmetry in symmetries if symmetry.commutes_with(readout)]
        return find_generators(symmetries)

    def table(self, n_rows: int | None = None) -> Table:
        """Return the evidence on all candidates, or on the first `n_rows`."""
        rows = []
        for symmetry in self[:n_rows]:
            if symmetry.evidence is None:
                continue
            row = {"name": symmetry.name, **asdict(symmetry.evidence)}
            rows.append({column: value for column, value in row.items() if value is not None})
        return Table(rows)

    def group_table(self) -> Table:
        """Return the evidence on whole groups."""
        return Table(
            {
                "group": evidence.name,
                "order": evidence.group.order,
                "status": evidence.status,
                "ratio": evidence.ratio,
                "movement": evidence.movement,
                "error_change": evidence.error_change,
            }
            for evidence in self.groups
        )

    def __getstate__(self) -> dict[str, Any]:
        # `_rank_groups` references the user's encoding, which may not be picklable.
        return {"groups": self.groups}

    def _to_state(self) -> dict[str, Any]:
        return {"candidates": list(self)}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Discoveries:
        return cls(state["candidates"])

    def __repr__(self) -> str:
        accepted_count = "None"
        if self.accepted:
            accepted_count = str(len(self.accepted))
        text = f"{accepted_count} of {len(self)} candidates accepted. The best:\n"
        text += f"{self.table(_N_PRINTED_CANDIDATES)}"
        if self.groups:
            text += f"\n\nWhole groups:\n{self.group_table()}"
        return text
