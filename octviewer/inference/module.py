"""The base class of the torch modules that a GPU runs directly and a CPU runs as ONNX."""

import torch
from torch import Tensor, nn


class EngineModule(nn.Module):
    """Maps a batch to named outputs. The names are those of the ONNX export's outputs."""

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward_half_precision(self, batch: Tensor) -> dict[str, Tensor]:
        """Compute in float16 and return float32. Override it to keep a step in float32."""
        with autocast_float16(batch):
            outputs = self(batch)
        return {
            name: output.float() if output.is_floating_point() else output
            for name, output in outputs.items()
        }


def autocast_float16(batch: Tensor) -> torch.autocast:
    """Without the weight cache, which is incompatible with CUDA graph capture."""
    return torch.autocast(batch.device.type, torch.float16, cache_enabled=False)
