import pytest
import torch

from octviewer.networks.blocks import AxialAttention, resample_to_stride
from octviewer.networks.branches import SpeckleBranch, build_sobel_filters
from octviewer.networks.physiospeck import Fusion, PhysioSpeckNet
from octviewer.networks.settings import PhysioSpeckSettings


def test_physiospeck_default_size_is_within_ten_percent_of_paper():
    network = PhysioSpeckNet(PhysioSpeckSettings(), class_count=4, rows=224)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(8_801_359, rel=0.1)


@pytest.mark.parametrize(("stride", "new_stride"), [(4, 16), (16, 4), (32, 16)])
def test_resample_to_stride_preserves_alignment(stride, new_stride):
    pixel_positions = torch.arange(0.0, 128, stride).expand(1, 1, 4, -1)
    resampled = resample_to_stride(pixel_positions, stride, new_stride)[0, 0, 0]
    inner = slice(1, 96 // new_stride)
    torch.testing.assert_close(resampled[inner], torch.arange(0.0, 128, new_stride)[inner])


@pytest.mark.parametrize(
    ("along", "line"), [("width", (2, slice(None))), ("depth", (slice(None), 3))]
)
def test_axial_attention_stays_within_axis(along, line):
    attention, feature_map = (
        AxialAttention(8, 2, along),
        torch.randn(1, 8, 5, 6, requires_grad=True),
    )
    attention(feature_map)[0, :, 2, 3].sum().backward()
    expected = torch.zeros(5, 6, dtype=torch.bool)
    expected[line] = True
    assert torch.equal(feature_map.grad[0].abs().sum(0) > 0, expected)


def test_speckle_branch_subtracts_gated_speckle():
    branch, stem = SpeckleBranch(8, 8).eval(), torch.randn(1, 8, 4, 4)
    speckle = branch.speckle(stem)
    expected = branch.structure(stem) - branch.suppression.weights(speckle) * speckle
    features, envelope = branch(stem)
    torch.testing.assert_close(features, expected + branch.skip(stem))
    assert envelope.min() > 0


def test_sobel_filters_initialize_to_sobel_operators():
    ramp = torch.arange(7.0)[:, None].expand(1, 2, 7, 7)
    dy, dx = build_sobel_filters(2, 3)(ramp)[0, :, 3, 3].tolist()
    assert (dy, dx) == (1, 0)


def test_fusion_closed_physics_gate_outputs_zero():
    fusion = Fusion(16, PhysioSpeckSettings(physics_width=8, fusion_width=8)).eval()
    branches = {name: torch.randn(1, 8, 4, 4) for name in ("morphology", "depth")}
    assert fusion(branches).abs().max() > 0.001
    torch.nn.init.constant_(fusion.gate[2].bias, -50)
    assert fusion(branches).abs().max() < 1e-9
