"""Heatmaps by other methods and from other layers, using grad-cam. Slow to import and to run."""

import pytorch_grad_cam
import torch
from cachetools import LRUCache, cached
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import Tensor, nn

from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.heatmaps import CamMethod
from octviewer.core.arrays import Float32Array
from octviewer.networks.base import Network

_CAM_CLASSES = {
    CamMethod.GRAD_CAM_PLUS_PLUS: pytorch_grad_cam.GradCAMPlusPlus,
    CamMethod.GRAD_CAM: pytorch_grad_cam.GradCAM,
    CamMethod.LAYER_CAM: pytorch_grad_cam.LayerCAM,
    CamMethod.SCORE_CAM: pytorch_grad_cam.ScoreCAM,
}


class HookedNetwork(nn.Module):
    """Adapts a network to grad-cam, which needs logits and a target layer with a tensor output."""

    def __init__(self, network: Network, layer: str) -> None:
        super().__init__()
        self.network = network
        self.layer = layer
        self.target_layer = nn.Identity()

    def forward(self, batch: Tensor) -> Tensor:
        with self.network.get_submodule(self.layer).register_forward_hook(self._on_forward):
            return self.network(batch).logits

    def _on_forward(
        self, _module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor]
    ) -> None:
        feature_map = self.target_layer(output[0] if isinstance(output, tuple) else output)
        self.map_shape = feature_map.shape[2:]


@cached(LRUCache(maxsize=1), key=ClassifierBundle.compute_fingerprint)
def _load_network(bundle: ClassifierBundle) -> Network:
    return bundle.load_module().network


def compute_library_heatmap(
    bundle: ClassifierBundle,
    model_input: Float32Array,
    method: CamMethod,
    layer: str,
    label_index: int,
) -> Float32Array:
    """The heatmap at the resolution of `layer`. Not thread-safe."""
    hooked = HookedNetwork(_load_network(bundle), layer)
    cam = _CAM_CLASSES[method](hooked, [hooked.target_layer])
    # The library would resize the map to the input, which shifts it by half a stride.
    cam.get_target_width_height = lambda _: hooked.map_shape[::-1]
    try:
        with torch.set_grad_enabled(cam.uses_gradients):
            maps = cam(torch.from_numpy(model_input)[None], [ClassifierOutputTarget(label_index)])
    finally:
        cam.activations_and_grads.release()
    return hooked.network.align_to_grid(torch.from_numpy(maps)[None])[0, 0].numpy()
