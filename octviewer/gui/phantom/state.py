"""The workspace's immutable state, and its undo history."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from octviewer.phantom.parameters import (
    PARAMETERS,
    ParameterValue,
    Pathology,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.sampling import sample_eye, sample_eyes


@dataclass(frozen=True)
class PhantomState:
    """`phantom` is `preset`, overridden in turn by `fitted`, the random eye and `edits`."""

    source: str
    """The preset's name or path."""
    preset: PhantomParameters
    phantom: PhantomParameters
    edits: Mapping[str, ParameterValue] = field(default_factory=dict)
    """The values that the user set. Like those of `--set`, they are fixed in every random eye."""
    eye_seed: int | None = None
    """None selects the preset's own eye."""
    fitted: Mapping[str, ParameterValue] = field(default_factory=dict)
    """These replace the preset's values, so random eyes are sampled around them."""

    @property
    def preset_name(self) -> str:
        return Path(self.source).stem

    def with_edits(self, values: Mapping[str, object]) -> Self:
        """Raises InputError, naming the allowed range, for an invalid value."""
        phantom = replace_parameters(self.phantom, values)
        edits = {key: PARAMETERS[key].get_value(phantom) for key in values}
        return replace(self, phantom=phantom, edits={**self.edits, **edits})

    def without_edit(self, key: str) -> Self:
        """Restore the value of `key` from the preset, the fit or the random eye."""
        edits = {other: value for other, value in self.edits.items() if other != key}
        value = PARAMETERS[key].get_value(replace(self, edits=edits)._recompute_phantom().phantom)
        return replace(self, edits=edits, phantom=replace_parameters(self.phantom, {key: value}))

    def with_fit(self, phantom: PhantomParameters) -> Self:
        edits = {}
        fitted = {}
        for key, parameter in PARAMETERS.items():
            value = parameter.get_value(phantom)
            if value == self.edits.get(key):
                edits[key] = value
            elif value != parameter.get_value(self.preset):
                fitted[key] = value
        return replace(self, phantom=phantom, edits=edits, eye_seed=None, fitted=fitted)

    def without_fit(self) -> Self:
        return replace(self, fitted={})._recompute_phantom() if self.fitted else self

    def reset_all(self) -> PhantomState:
        return PhantomState(self.source, self.preset, self.preset)

    def with_pathology(self, pathology: Pathology) -> Self:
        preset = replace_parameters(self.preset, {"pathology": pathology})
        return replace(self, preset=preset)._recompute_phantom()

    def with_eye(self, seed: int) -> Self:
        return replace(self.without_edit("seed"), eye_seed=seed)._recompute_phantom()

    def sample_eyes(
        self,
        count: int,
        seed: int,
        pathologies: Iterable[Pathology] = (),
        *,
        fix_edits: bool = True,
    ) -> Iterator[PhantomParameters]:
        """Yield `count` eyes per pathology. Without `fix_edits`, the edited values vary too."""
        for pathology in pathologies or [self.phantom.pathology]:
            values = {**self.fitted, **self.edits, "pathology": pathology}
            mean = replace_parameters(self.preset, values)
            yield from sample_eyes(mean, count, seed, self.edits if fix_edits else ())

    def _recompute_phantom(self) -> Self:
        phantom = replace_parameters(self.preset, {**self.fitted, **self.edits})
        if self.eye_seed is not None:
            phantom = replace_parameters(sample_eye(phantom, self.eye_seed, self.edits), self.edits)
        return replace(self, phantom=phantom)


class UndoHistory:
    def __init__(self, initial: PhantomState) -> None:
        self.current = initial
        self.undo_stack: list[PhantomState] = []
        self.redo_stack: list[PhantomState] = []
        self._gesture: object = None

    def record(self, state: PhantomState, gesture: object = None) -> None:
        """Consecutive states with the same `gesture`, such as a drag, merge into one undo step."""
        if state == self.current:
            return
        if gesture is None or gesture is not self._gesture:
            self.undo_stack.append(self.current)
        self.redo_stack.clear()
        self.current = state
        self._gesture = gesture

    def rollback(self, gesture: object) -> None:
        """Discard the last step if `gesture` recorded it."""
        if gesture is self._gesture:
            self.current = self.undo_stack.pop()
            self._gesture = None

    def undo(self) -> None:
        self._restore_state(self.undo_stack, self.redo_stack)

    def redo(self) -> None:
        self._restore_state(self.redo_stack, self.undo_stack)

    def _restore_state(self, source: list[PhantomState], destination: list[PhantomState]) -> None:
        if source:
            destination.append(self.current)
            self.current = source.pop()
            self._gesture = None
