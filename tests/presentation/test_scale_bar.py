from octviewer.presentation.scale_bar import layout_scale_bar


def test_scale_bar_anisotropic_pixels_arms_span_equal_distance():
    scale_bar = layout_scale_bar(0.125, 0.25)
    assert scale_bar.label == "200 µm"
    assert scale_bar.points.tolist() == [[0, -50], [0, 0], [25, 0]]


def test_scale_bar_unknown_spacing_omits_arm():
    assert layout_scale_bar(0, 0.25).points[2].tolist() == [0, 0]
    assert layout_scale_bar(0, 0) is None
