"""The schema of metrics.json. Field names are its keys, and an undefined value is None."""

from typing import Literal

from msgspec import Struct, field

from octviewer.classification.card import Scores


class Estimate(Struct, frozen=True):
    """A point estimate and its 95% confidence interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class ClassMetrics(Struct, frozen=True):
    scans: int
    patients: int
    accuracy: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    specificity: Estimate
    auc: Estimate
    under_triage: Estimate = Estimate()
    under_triaged_scans: int | None = None


class OverallMetrics(Struct, frozen=True):
    scans: int
    patients: int
    accuracy: Estimate
    balanced_accuracy: Estimate
    ece: Estimate
    error_detection_auc: Estimate
    unsure: Estimate
    refused: Estimate
    missed_disease: Estimate
    macro_precision: Estimate
    weighted_precision: Estimate
    macro_recall: Estimate
    weighted_recall: Estimate
    macro_f1: Estimate
    weighted_f1: Estimate
    macro_specificity: Estimate
    weighted_specificity: Estimate
    macro_auc: Estimate
    weighted_auc: Estimate
    micro_auc: Estimate
    exact_accuracy: Estimate
    under_triage: Estimate = Estimate()
    """Absent, like `under_triaged_scans`, from the files of release 0.3.0."""
    under_triaged_scans: int | None = None


class ClassificationMetrics(Struct, frozen=True):
    overall: OverallMetrics
    by_class: dict[str, ClassMetrics]


class ConfusionMatrices(Struct, frozen=True):
    rows: list[str]
    """The ground-truth labels."""
    columns: list[str | None]
    """The model's labels, then None for B-scans without a prediction."""
    hierarchical: list[list[int]] = field(name="family")
    exact: list[list[int]]


class RocCurve(Struct, frozen=True):
    false_positive: list[float]
    true_positive: list[float]


class ReliabilityBins(Struct, frozen=True):
    scans: list[int]
    confidence: list[float]
    accuracy: list[float]


class RiskCoverageCurve(Struct, frozen=True):
    area: float | None
    coverage: list[float]
    risk: list[float]


class UncertaintyMetrics(Struct, frozen=True, omit_defaults=True):
    accuracy: Estimate
    ece: Estimate
    ece_10_bins: Estimate
    brier: Estimate
    nll: Estimate
    error_detection_auc: Estimate
    entropy_right: Estimate
    entropy_wrong: Estimate
    mann_whitney_p: float | None
    reliability: ReliabilityBins
    risk_coverage: RiskCoverageCurve
    members: list[str] | None = None
    """The models of an ensemble."""


class GalleryEntry(Struct, frozen=True):
    row: int
    target: str = field(name="truth")
    label: str
    confidence: float
    unsure: bool


class RobustnessMetrics(Struct, frozen=True, omit_defaults=True):
    accuracy: Estimate
    weighted_f1: Estimate
    unsure: Estimate
    refused: Estimate
    missed_disease: Estimate
    strength: float | None = None
    """None for the uncorrupted B-scans."""


class CorruptionSweep(Struct, frozen=True):
    unit: str
    steps: list[RobustnessMetrics]


class Robustness(Struct, frozen=True):
    clean: RobustnessMetrics
    corrupted: dict[str, CorruptionSweep]


class MaskingMetrics(Struct, frozen=True):
    """The drop in confidence when part of the model input is masked."""

    scans: int
    hottest: Estimate
    random: Estimate
    difference: Estimate


class PointingMetrics(Struct, frozen=True, omit_defaults=True):
    """Only `hit` is defined if no B-scan has a heatmap."""

    scans: int
    hit: Estimate
    chance: Estimate | None = None
    inside: Estimate | None = None
    distance_px: Estimate | None = None


class DepthMetrics(Struct, frozen=True):
    """The fraction of the heatmap's mass in each depth zone."""

    scans: int
    above_ilm: Estimate
    inner_third: Estimate
    middle_third: Estimate
    outer_third: Estimate
    below_bruch: Estimate


class ByClass[GroupMetrics](Struct, frozen=True):
    overall: GroupMetrics
    by_class: dict[str, GroupMetrics]


class HeatmapMetrics(Struct, frozen=True):
    masking: ByClass[MaskingMetrics] | None
    lesions: ByClass[PointingMetrics] | None
    depth: ByClass[DepthMetrics] | None


class TsneEmbedding(Struct, frozen=True):
    perplexity: float
    x: list[float]
    y: list[float]
    label: list[str]
    scanner: list[str]


class BatchTiming(Struct, frozen=True):
    size: int
    ms_per_scan: float
    scans_per_second: float
    peak_memory_mb: float


class Timing(Struct, frozen=True):
    device: str
    batches: list[BatchTiming]


class ModelCost(Struct, frozen=True):
    input: list[int]
    parameters: int
    weights_mb: float
    onnx_mb: float
    gflops: float
    gmacs: float
    timing: Timing | None


class ModelMetrics(Struct, kw_only=True, omit_defaults=True):
    """The optional fields are named after the experiments, and are None for those not run."""

    name: str
    version: str
    architecture: str
    label_groups: dict[str, tuple[str, ...]] = field(name="families")
    temperature: float
    overall: OverallMetrics
    by_class: dict[str, ClassMetrics]
    confusion: ConfusionMatrices
    roc: dict[str, RocCurve]
    by_source: dict[str, ClassificationMetrics]
    by_scanner: dict[str, ClassificationMetrics]
    uncertainty: dict[str, UncertaintyMetrics]
    gallery: list[GalleryEntry] | None = None
    robustness: Robustness | None = None
    heatmaps: HeatmapMetrics | None = None
    embedding: TsneEmbedding | None = None
    surrogates: dict[str, Estimate] | None = None
    cost: ModelCost | None = None
    skipped: dict[str, str]
    """The reason for each requested experiment that could not run."""


class PairedTest(Struct, frozen=True):
    model: str
    only_first_right: int
    only_other_right: int
    difference: dict[str, Estimate]
    """The first model's metric minus this model's."""
    mcnemar_p: float
    holm_p: float


class AnovaEffect(Struct, frozen=True):
    f: float
    p: float


class TukeyPair(Struct, frozen=True):
    models: tuple[str, str]
    difference: float
    p: float


class Anova(Struct, frozen=True):
    model_effect: AnovaEffect = field(name="model")
    class_effect: AnovaEffect = field(name="class")
    hsd: float
    tukey: list[TukeyPair]


class ModelComparison(Struct, frozen=True):
    paired: list[PairedTest]
    anova: dict[str, Anova | None]


class GeneralizationGap(Struct, frozen=True):
    second: dict[str, Estimate]
    difference: dict[str, Estimate]
    """The primary data set's metric minus the external one's."""


class DatasetSummary(Struct, frozen=True):
    """Counts only, since a path or an id could identify a patient."""

    split: str
    scans: int
    patients: int
    scans_without_patient: int
    unreadable: int
    labels: dict[str, int]
    excluded_labels: list[str] = field(name="labels_left_out")


class MethodSummary(Struct, frozen=True):
    seed: int
    resamples: int
    narrowed: bool
    sample: dict[str, int]


class Metrics(Scores, frozen=True, kw_only=True, omit_defaults=True):
    """The inherited scores and `by_source` are those of the first model."""

    format_version: Literal[1]
    by_source: dict[str, Scores]
    octviewer: str
    method: MethodSummary
    data: dict[str, DatasetSummary]
    """`first` is the primary data set, and `second` the external one, if any."""
    models: list[ModelMetrics]
    comparison: ModelComparison | None = None
    gap: dict[str, GeneralizationGap] | None = None
