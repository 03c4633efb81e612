"""Random eyes: parameters sampled around a preset, with their variation between patients."""

from collections.abc import Collection, Iterator

import numpy as np

from octviewer.phantom.parameters import (
    MAX_SEED,
    PARAMETERS,
    Pathology,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.random_fields import create_rng
from octviewer.scans.volume import Laterality

_LESION_POSITION_KEYS = ("lesion.x_mm", "lesion.y_mm")
_MAX_Z_SCORE = 2.2


def sample_eye(
    phantom: PhantomParameters, seed: int, fixed_keys: Collection[str] = ()
) -> PhantomParameters:
    """Sample an eye around `phantom`. Its pathology and the values of `fixed_keys` are kept."""
    values: dict[str, object] = {"seed": seed}
    for key, parameter in PARAMETERS.items():
        sd = parameter.extra.get("sd")
        if not sd or key in fixed_keys:
            continue
        sd *= getattr(phantom.variation, key.partition(".")[0], phantom.variation.scanner)
        if key in _LESION_POSITION_KEYS:  # a macular hole is always centered on the fovea
            sd *= 0 if phantom.pathology == Pathology.MH else phantom.lesion.size
        offset = sd * np.clip(create_rng(seed, key).standard_normal(), -_MAX_Z_SCORE, _MAX_Z_SCORE)
        mean = parameter.get_value(phantom)
        sample = mean * np.exp(offset) if parameter.unit == "×" else mean + offset
        values[key] = parameter.clamp(round(sample, 4) if offset else mean)
    if phantom.variation.eye and "eye.side" not in fixed_keys:
        is_left = create_rng(seed, "side").integers(2)
        values["eye.side"] = Laterality.LEFT if is_left else Laterality.RIGHT
    return replace_parameters(phantom, values)


def sample_eyes(
    phantom: PhantomParameters, count: int, seed: int, fixed_keys: Collection[str] = ()
) -> Iterator[PhantomParameters]:
    """Yield `count` eyes. A larger `count` extends the sequence, which differs by pathology."""
    for eye_seed in create_rng(seed, phantom.pathology).integers(MAX_SEED, size=count):
        yield sample_eye(phantom, int(eye_seed), fixed_keys)
