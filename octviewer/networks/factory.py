"""From settings to a network."""

from octviewer.networks.base import Network
from octviewer.networks.baseline import Baseline
from octviewer.networks.physiospeck import PhysioSpeckNet
from octviewer.networks.psf import PsfNet
from octviewer.networks.settings import (
    BaselineSettings,
    NetworkSettings,
    PhysioSpeckSettings,
    PsfSettings,
)


def build_network(
    settings: NetworkSettings, class_count: int, shape: tuple[int, int], *, pretrained: bool = False
) -> Network:
    """`shape` is the input's rows and columns. `pretrained` downloads a timm backbone's weights."""
    match settings:
        case PhysioSpeckSettings():
            return PhysioSpeckNet(settings, class_count, shape[0], pretrained=pretrained)
        case PsfSettings():
            return PsfNet(settings, class_count, pretrained=pretrained)
        case BaselineSettings():
            return Baseline(settings, class_count, shape, pretrained=pretrained)
