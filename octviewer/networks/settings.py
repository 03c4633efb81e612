"""Network architectures, as recipes and model cards store them. Imports no torch."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Branch = Literal["morphology", "edge", "speckle", "depth"]
Width = Annotated[int, Meta(ge=8, le=2048, multiple_of=8)]
Dropout = Annotated[float, Meta(ge=0, lt=1)]

INPUT_FAULTS = ("upside_down", "stacked", "cropped")
"""The outputs of the `input_check` head, in order."""


class _Settings(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name", kw_only=True):
    """The tag `name` selects the network. Neither paper has the heads that are declared here."""

    findings: Annotated[
        tuple[str, ...],
        Meta(description="Values of the data's detail column to detect, beside the label"),
    ] = ()
    input_check: Annotated[
        bool, Meta(description="Detect upside-down, stacked and cropped B-scans")
    ] = False


class PhysioSpeckSettings(_Settings, frozen=True, tag="physiospeck"):
    """The defaults are the paper's network."""

    backbone: Annotated[
        str | None,
        Meta(description="timm model that replaces the morphology branch's residual blocks"),
    ] = None
    stem_stride: Literal[2, 4] = 2
    fusion_stride: Literal[8, 16] = 8
    stem_width: Width = 64
    morphology_width: Width = 128
    physics_width: Width = 128
    fusion_width: Width = 512
    head_width: Width = 1024
    attention_heads: Literal[1, 2, 4, 8] = 8
    dropout: Dropout = 0.4
    branches: Annotated[tuple[Branch, ...], Meta(min_length=1)] = (
        "morphology",
        "edge",
        "speckle",
        "depth",
    )
    channel_attention: bool = True
    spatial_attention: bool = True
    physics_gate: bool = True
    transformer: bool = True
    lesion_gate: Annotated[
        bool, Meta(description="Weight the pooling by local evidence of disease. Not in the paper")
    ] = False

    def __post_init__(self) -> None:
        if self.lesion_gate and not (self.backbone and "morphology" in self.branches):
            raise ValueError("lesion_gate needs the morphology branch, with a backbone")

    def list_layers(self) -> list[str]:
        """The modules that a heatmap can be computed from. The head pools the last."""
        return list(self.get_layer_strides())

    def get_layer_strides(self) -> dict[str, int]:
        fine = self.stem_stride
        coarse = self.fusion_stride
        morphology = coarse if self.backbone else 2 * fine
        branches = {"morphology": morphology, "edge": fine, "speckle": fine, "depth": 2 * fine}
        strides = {"stem": fine} | {f"branches.{name}": branches[name] for name in self.branches}
        stages = {"fusion": True, "transformer": self.transformer, "lesion_gate": self.lesion_gate}
        return strides | {name: coarse for name, present in stages.items() if present}


class PsfSettings(_Settings, frozen=True, tag="psf"):
    """The defaults are the paper's network."""

    backbone: Annotated[
        str | None, Meta(description="timm model whose last three feature maps replace YOLO11n's")
    ] = None
    fusion_width: Width = 256
    refined_width: Width = 256
    head_width: Width = 512
    dropout: Dropout = 0.3
    progressive_fusion: bool = True
    channel_attention: bool = True
    spatial_attention: bool = True
    deep_head: bool = True
    screening: Annotated[
        bool, Meta(description="Add the quality and out-of-distribution head. Not in the paper")
    ] = False
    lesion_gate: Annotated[
        bool, Meta(description="Weight the pooling by local evidence of disease. Not in the paper")
    ] = False

    def __post_init__(self) -> None:
        if self.lesion_gate and not self.progressive_fusion:
            raise ValueError("lesion_gate needs progressive_fusion")

    def list_layers(self) -> list[str]:
        stages = {
            "fusion": self.progressive_fusion,
            "refinement": True,
            "lesion_gate": self.lesion_gate,
        }
        return [name for name, present in stages.items() if present]


class BaselineSettings(_Settings, frozen=True, tag="baseline"):
    backbone: Annotated[str, Meta(description="Any timm model")] = "resnet18.a1_in1k"
    dropout: Dropout = 0

    def list_layers(self) -> list[str]:
        return ["norm"]


NetworkSettings = PhysioSpeckSettings | PsfSettings | BaselineSettings
