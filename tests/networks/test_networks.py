"""What every network must do, with each of its parts disabled in turn."""

import pytest
import torch
from msgspec.structs import replace
from torch.overrides import TorchFunctionMode

from octviewer.classification.module import InferenceModule
from octviewer.networks.factory import build_network
from octviewer.networks.settings import BaselineSettings, PhysioSpeckSettings, PsfSettings
from trainer.data.dataset import Batch
from trainer.recipe import LossWeights
from trainer.training.losses import compute_loss_terms, sum_loss_terms

WIDTHS = ["stem_width", "morphology_width", "physics_width", "fusion_width", "head_width"]
PHYSIOSPECK = PhysioSpeckSettings(**dict.fromkeys(WIDTHS, 16), attention_heads=2)
PSF = PsfSettings(fusion_width=16, refined_width=16, head_width=16)
ATTENTION = ["channel_attention", "spatial_attention"]
ADDITIONS = {"lesion_gate": True, "findings": ("ERM",), "input_check": True}
VARIANTS = {
    "physiospeck": PHYSIOSPECK,
    "physiospeck compact": replace(
        PHYSIOSPECK, backbone="test_resnet", stem_stride=4, fusion_stride=16, **ADDITIONS
    ),
    **{
        f"physiospeck without {part}": replace(PHYSIOSPECK, **{part: False})
        for part in [*ATTENTION, "physics_gate", "transformer"]
    },
    **{
        f"physiospeck without {removed}": replace(
            PHYSIOSPECK,
            branches=tuple(branch for branch in PHYSIOSPECK.branches if branch != removed),
        )
        for removed in PHYSIOSPECK.branches
    },
    "psf": PSF,
    "psf compact": replace(PSF, backbone="test_efficientnet", screening=True, **ADDITIONS),
    **{
        f"psf without {part}": replace(PSF, **{part: False})
        for part in [*ATTENTION, "progressive_fusion", "deep_head"]
    },
    **{name: BaselineSettings(name) for name in ["test_resnet", "test_convnext", "test_vit"]},
}


@pytest.fixture(params=VARIANTS.values(), ids=VARIANTS)
def settings(request):
    torch.manual_seed(0)
    return request.param


def test_network_every_parameter_receives_gradient(settings):
    network = build_network(settings, 3, (64, 96))
    images = torch.rand(3, 1, 64, 96)
    is_first = torch.arange(3) == 0
    batch = Batch(
        inputs=images,
        images=images,
        accepted=torch.eye(3).bool(),
        has_label=~is_first,
        is_oct=~is_first,
        is_healthy=is_first,
        is_simulated=is_first,
        quality=torch.rand(3),
        masks=images,
        findings=torch.ones(3, 1),
        input_faults=torch.eye(3),
    )
    sum_loss_terms(compute_loss_terms(network(images), batch, gamma=2), LossWeights()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None] == []


def test_head_jacobian_matches_autograd(settings):
    network, outputs = build_network(settings, 3, (64, 96)).eval(), []
    for layer in settings.list_layers():
        network.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2]))
    inputs = torch.randn(1, 1, 64, 96)
    logits = network(inputs).logits
    feature_map = outputs[-1][0] if isinstance(outputs[-1], tuple) else outputs[-1]
    [gradient] = torch.autograd.grad(logits[0, 1], feature_map)
    jacobian = network.head.compute_jacobian(feature_map.mean((2, 3)))
    torch.testing.assert_close(gradient.sum((2, 3)), jacobian[:, 1])
    assert InferenceModule(network, 1)(inputs)["heatmaps"].shape[:2] == (1, 3)


def test_get_class_layers_lists_every_label_dependent_parameter(settings):
    three, four = (build_network(settings, class_count, (64, 96)) for class_count in (3, 4))
    pairs = zip(three.parameters(), four.parameters(), strict=True)
    differing = {parameter for parameter, other in pairs if parameter.shape != other.shape}
    assert differing == {p for layer in three.get_class_layers() for p in layer.parameters()}


def test_forward_is_cuda_graph_compatible(settings):
    """A meta tensor has no values, so reading one fails, and a copy from the host shows."""

    class NoUploads(TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), options=None):
            assert function.__name__ not in ("tensor", "new_tensor", "as_tensor", "to")
            return function(*arguments, **options or {})

    explainer = InferenceModule(build_network(settings, 3, (64, 96)), 1).to("meta")
    with NoUploads():
        assert explainer(torch.empty(2, 1, 64, 96, device="meta"))["probabilities"].is_meta
