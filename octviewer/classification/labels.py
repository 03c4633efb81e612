"""A model's labels, with their groups and triage priority."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec import Struct

from octviewer.core.arrays import BoolArray

UNSURE = "unsure"


class Labels(Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are keys of model cards and recipes."""

    names: tuple[str, ...] = ()
    """In the order of the network's outputs."""
    families: dict[str, tuple[str, ...]] = {}
    """The label groups: each parent label, with the subtypes that it covers."""
    urgency: tuple[str, ...] = (UNSURE,)
    """Triage order, most urgent first. `unsure` marks the lowest priority at low confidence."""
    healthy: str | None = None
    meanings: dict[str, str] = {}

    def __post_init__(self) -> None:
        if sorted(self.urgency) != sorted({*self.names, UNSURE}):
            raise ValueError("urgency must list every label and `unsure`, once each")
        grouped = set(self.families).union(*self.families.values())
        if unknown := (grouped | {self.healthy}) - {*self.names, None}:
            raise ValueError(f"not among the label names: {', '.join(sorted(map(str, unknown)))}")

    def get_match_matrix(self) -> BoolArray:
        """`[target, prediction]` is True where the prediction is the target or its subtype."""
        return np.array(
            [
                [name == target or name in self.families.get(target, ()) for name in self.names]
                for target in self.names
            ]
        )

    def get_group(self, name: str) -> tuple[str, ...]:
        """The parent label, then its subtypes. Only `name` if it is in no group."""
        groups = ((parent, *subtypes) for parent, subtypes in self.families.items())
        return next((group for group in groups if name in group), (name,))

    def get_priority(self, name: str, *, unsure: bool) -> int:
        """0 for the most urgent prediction."""
        priority = self.urgency.index(name)
        return min(priority, self.urgency.index(UNSURE)) if unsure else priority

    def is_urgent(self, name: str | None) -> bool:
        """Whether `name` is sorted before low-confidence predictions."""
        return name in self.urgency[: self.urgency.index(UNSURE)]

    def restrict_to(self, dataset_labels: Iterable[str]) -> Self:
        """Keep only `dataset_labels`. A new label is sorted just before `unsure`."""
        present = set(dataset_labels)
        added = sorted(present - set(self.names))
        urgency = [name for name in self.urgency if name in present or name == UNSURE]
        urgency[urgency.index(UNSURE) : urgency.index(UNSURE)] = added
        return type(self)(
            names=(*(name for name in self.names if name in present), *added),
            families={
                parent: tuple(subtype for subtype in subtypes if subtype in present)
                for parent, subtypes in self.families.items()
                if parent in present
            },
            urgency=tuple(urgency),
            healthy=self.healthy if self.healthy in present else None,
            meanings={name: text for name, text in self.meanings.items() if name in present},
        )
