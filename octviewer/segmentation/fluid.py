"""The amount of fluid in a B-scan, and the rule for when it is clear enough to affect triage."""

from collections.abc import Sequence

from msgspec import Struct

_ISOLATED_SCORE = 3
"""In a volume, fluid that no adjacent B-scan confirms needs this score."""


class FluidScore(Struct, frozen=True, gc=False, array_like=True):
    """Each class's area divided by its threshold in the card, so 1 or more is clear fluid."""

    irf: float = 0
    srf: float = 0


def find_clear_fluid(scores: Sequence[FluidScore | None]) -> dict[str, list[int]]:
    """Return the indices of a volume's B-scans that have clear IRF, and those with clear SRF.

    A class without any is omitted. The rule is stricter for a volume than for one B-scan, since
    the chance of a false positive grows with the B-scan count.
    """
    values_by_class = {
        "IRF": [score.irf if score else 0 for score in scores],
        "SRF": [score.srf if score else 0 for score in scores],
    }
    min_isolated_score = _ISOLATED_SCORE if len(scores) > 1 else 1
    clear = {}
    for name, values in values_by_class.items():
        indices = [index for index, value in enumerate(values) if value >= 1]
        is_confirmed = any(index + 1 in indices for index in indices)
        if is_confirmed or max(values) >= min_isolated_score:
            clear[name] = indices
    return clear
