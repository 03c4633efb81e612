import pytest
import torch

from octviewer.networks.blocks import ChannelAttention, resample_to_stride
from octviewer.networks.psf import LearnedUpsampling, ProgressiveFusion, PsfNet
from octviewer.networks.settings import PsfSettings
from octviewer.networks.yolo import PositionAttention, YoloBackbone


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_yolo_backbone_matches_published_layer_sizes():
    published = [464, 4672, 6640, 36992, 26080, 147712, 87040, 295424, 346112, 249728]
    assert [
        count_parameters(layer) for layer in YoloBackbone(with_attention=True).model
    ] == published


def test_psf_without_additions_is_plain_yolo_classifier():
    parts = ["progressive_fusion", "channel_attention", "spatial_attention", "deep_head"]
    assert (
        count_parameters(PsfNet(PsfSettings(**dict.fromkeys(parts, False)), class_count=8))
        == 1_541_352
    )


def test_psf_default_size_is_within_ten_percent_of_paper():
    assert count_parameters(PsfNet(PsfSettings(), class_count=8)) == pytest.approx(9.06e6, rel=0.1)


def test_progressive_fusion_odd_size_outputs_finest_grid():
    stage_maps = YoloBackbone(with_attention=False)(torch.zeros(1, 1, 450, 450))
    assert ProgressiveFusion([64, 128, 256], [4, 8, 32], 8)(stage_maps).shape == (1, 24, 113, 113)


@pytest.mark.parametrize("factor", [2, 4])
def test_learned_upsampling_initializes_to_aligned_interpolation(factor):
    feature_map, upsample = torch.randn(1, 3, 5, 6), LearnedUpsampling(3, factor)
    torch.nn.init.zeros_(upsample.bias)
    inner = (..., slice(-factor), slice(-factor))
    torch.testing.assert_close(
        upsample(feature_map)[inner], resample_to_stride(feature_map, factor, 1)[inner]
    )


def test_channel_attention_matches_equation():
    attention, feature_map = ChannelAttention(32, 16, torch.nn.ReLU), torch.randn(2, 32, 3, 4)
    first, second = attention.gate[0], attention.gate[2]
    hidden = (feature_map.mean((2, 3)) @ first.weight[..., 0, 0].T + first.bias).relu()
    weights = (hidden @ second.weight[..., 0, 0].T + second.bias).sigmoid()
    torch.testing.assert_close(attention(feature_map), feature_map * weights[..., None, None])


def test_position_attention_matches_scaled_dot_product_attention():
    attention, feature_map = PositionAttention(128).eval(), torch.randn(1, 128, 3, 4)
    query, key, value = attention.qkv(feature_map).reshape(1, 2, 128, 12).mT.split([32, 32, 64], 3)
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    attended, value = (part.mT.reshape(feature_map.shape) for part in (attended, value))
    torch.testing.assert_close(
        attention(feature_map), attention.proj(attended + attention.pe(value))
    )
