"""A recipe: every setting of a training run, declared once with its range and description."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from octviewer.classification.labels import Labels
from octviewer.core.parameters import ParameterSchema
from octviewer.networks.settings import NetworkSettings, PhysioSpeckSettings
from octviewer.preprocessing.transform import Preprocessing

Fraction = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0)]
Limit = Annotated[float, Meta(ge=0, le=0.5)]
Count = Annotated[int, Meta(ge=1)]


class Augmentation(Struct, frozen=True, forbid_unknown_fields=True):
    geometry: Annotated[
        Fraction, Meta(description="Strength of zoom, shift, tilt and curvature")
    ] = 0.3
    brightness: Annotated[Fraction, Meta(description="Strength of gamma, contrast and shading")] = (
        0.3
    )
    distortion: Annotated[
        Fraction, Meta(description="Strength of axial warping and of random display transforms")
    ] = 0
    degrade: Annotated[
        Fraction, Meta(description="Probability of blur, and separately of noise")
    ] = 0
    clahe: Annotated[Fraction, Meta(description="Probability of local contrast equalization")] = 0
    off_fovea: Annotated[
        Fraction, Meta(description="Probability of excluding the fovea from a healthy B-scan")
    ] = 0
    field: Annotated[
        Fraction, Meta(description="Probability of a field of view 0.6 to 1.7 times as wide")
    ] = 0
    restyle: Annotated[
        Fraction, Meta(description="Probability of taking another B-scan's speckle and histogram")
    ] = 0
    impostors: Annotated[
        Limit, Meta(description="Fraction of samples that are not OCT, for the domain head")
    ] = 0
    input_faults: Annotated[
        Limit, Meta(description="Fraction of samples that are upside down, stacked or cropped")
    ] = 0
    simulated: Annotated[
        Limit, Meta(description="Fraction of samples that the phantom renders")
    ] = 0
    rotation_degrees: Annotated[float, Meta(ge=0, le=45)] = 0
    shift: Annotated[Limit, Meta(description="Maximum shift, as a fraction of each side")] = 0
    zoom: Annotated[Limit, Meta(description="Maximum change of scale")] = 0
    contrast: Annotated[
        Limit, Meta(description="Maximum change of gain and brightness, for half of the samples")
    ] = 0
    blur: Annotated[Fraction, Meta(description="Probability of a 3×3 Gaussian blur")] = 0

    def __post_init__(self) -> None:
        if self.impostors + self.input_faults + self.simulated >= 1:
            raise ValueError("impostors, input_faults and simulated must sum to less than 1")


class LossWeights(Struct, frozen=True, forbid_unknown_fields=True):
    """Equations 22 to 24 of PhysioSpeck-Net. A weight of 0 disables its term."""

    focal: Weight = 1
    gamma: Annotated[Weight, Meta(description="Focal loss exponent. 0 gives cross-entropy")] = 2
    edge: Weight = 0.3
    speckle: Weight = 0.2
    attenuation: Weight = 0.2
    quality: Weight = 0.2
    domain: Weight = 0.1
    input_fault: Annotated[Weight, Meta(description="Trains the head of network.input_check")] = 0.3
    finding: Annotated[Weight, Meta(description="Trains the head of network.findings")] = 0.3
    lesion: Annotated[
        Weight, Meta(description="Trains the lesion gate, if the network has one")
    ] = 0.5
    localization: Annotated[
        Weight, Meta(description="Fits the lesion gate to the lesion masks of simulated samples")
    ] = 0.5
    fluid: Annotated[
        Weight,
        Meta(description="Moves the lesion gate to dark, enclosed regions, for fluid_labels"),
    ] = 0.3
    fluid_labels: tuple[str, ...] = ()
    excluded_labels: Annotated[
        dict[str, tuple[str, ...]],
        Meta(
            description="By the data's detail column: labels that are wrong despite a label group"
        ),
    ] = {}
    distillation: Annotated[
        Weight, Meta(description="Fits the probabilities to the teacher's, if there is one")
    ] = 1


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the PhysioSpeck-Net paper's."""

    format_version: Literal[1] = 1
    name: Annotated[str, Meta(description="Name of the model, and of its job in the window")] = (
        "model"
    )
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 42
    epochs: Count = 50
    patience: Annotated[
        Count, Meta(description="Stop after this many epochs without a lower validation loss")
    ] = 10
    batch_size: Annotated[int, Meta(ge=2, description="Total over all processes")] = 32
    learning_rate: Annotated[float, Meta(gt=0)] = 1e-4
    final_learning_rate: Weight = 1e-6
    warmup_epochs: Weight = 5
    restart_epochs: Annotated[
        Weight, Meta(description="Period of cosine restarts. 0 decays once over the whole run")
    ] = 0
    frozen_epochs: Annotated[
        int, Meta(ge=0, description="Freeze a pretrained backbone for this many epochs")
    ] = 0
    trainable: Annotated[
        tuple[str, ...], Meta(description="Modules to train, such as auxiliary_heads. Empty: all")
    ] = ()
    averaging_epochs: Annotated[
        Weight, Meta(description="Window of the moving average of the weights that is saved")
    ] = 0
    weight_decay: Weight = 1e-4
    gradient_clip: Annotated[float, Meta(gt=0)] = 1
    mixed_precision: Annotated[
        bool, Meta(description="Use bfloat16 or float16 where the hardware supports it")
    ] = True
    validation_share: Annotated[
        float,
        Meta(
            gt=0,
            le=0.5,
            description="Fraction held out by patient, if the data has no validation split",
        ),
    ] = 0.1
    keep_validation: Annotated[
        bool,
        Meta(description="Use the data's validation split. If off, it is merged into training"),
    ] = True
    patient_pattern: Annotated[
        str | None,
        Meta(description="Regular expression whose first group is the patient id in a file name"),
    ] = None
    label_map: Annotated[
        dict[str, str],
        Meta(description="Renames the data's labels before training: NO_DME = NORMAL"),
    ] = {}
    balance: Annotated[
        Fraction, Meta(description="0 samples B-scans uniformly, 1 each pair of label and scanner")
    ] = 0
    pretrained: Annotated[bool, Meta(description="Download the backbone's ImageNet weights")] = True
    backbone_weights: Annotated[
        str | None,
        Meta(description="Safetensors or PyTorch file that initializes the backbone instead"),
    ] = None
    start_from: Annotated[
        str | None, Meta(description="Bundle to fine-tune. Its labels may differ from the data's")
    ] = None
    keep_labels: Annotated[
        bool, Meta(description="Keep the labels of start_from that the data lacks")
    ] = True
    keep_start: Annotated[
        float,
        Meta(
            ge=0,
            lt=1,
            description="Fraction of start_from's weights in the saved model. Limits forgetting",
        ),
    ] = 0
    teacher: Annotated[
        str | tuple[str, ...] | None,
        Meta(description="Bundle to distill, or a list of bundles to average"),
    ] = None
    credits: Annotated[
        dict[str, str],
        Meta(description="By the data's source column. The card keeps those that were used"),
    ] = {}
    network: NetworkSettings = PhysioSpeckSettings()
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    loss: LossWeights = LossWeights()
    labels: Labels = Labels()

    def __post_init__(self) -> None:
        if any(name != name.upper() for name in self.labels.names):
            raise ValueError("labels.names must be uppercase, as the data's labels are")
        if self.keep_start and not self.start_from:
            raise ValueError("keep_start needs start_from")
        is_divisible = not any(side % 32 for side in self.preprocessing.shape)
        if isinstance(self.network, PhysioSpeckSettings) and not is_divisible:
            raise ValueError("this network needs a height and width that are multiples of 32")
        if not re.fullmatch(r"[\w.]*", self.network.backbone or ""):
            raise ValueError("network.backbone must be the name of a timm model")
        if not all(self.label_map.values()):
            raise ValueError("label_map has an empty label")
        try:
            re.compile(self.patient_pattern or "")
        except re.error as error:
            raise ValueError(f"patient_pattern is not a regular expression: {error}") from error

    @property
    def teachers(self) -> tuple[str, ...]:
        return (self.teacher,) if isinstance(self.teacher, str) else self.teacher or ()


RECIPE_PARAMETERS = ParameterSchema(Recipe)
