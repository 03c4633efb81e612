"""A run's device, processes and floating-point precision."""

from datetime import timedelta
from functools import partial

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import Tensor, nn

from trainer.recipe import Recipe


def create_accelerator(recipe: Recipe) -> Accelerator:
    """Under torchrun, this initializes the process group."""
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    return Accelerator(
        cpu=not has_gpu,  # without this, CPU processes would each train alone
        mixed_precision=_select_precision() if recipe.mixed_precision else "no",
        kwargs_handlers=[
            DistributedDataParallelKwargs(
                find_unused_parameters=bool(recipe.frozen_epochs or recipe.trainable)
            ),
            # The other processes wait while the main process decodes the data set.
            InitProcessGroupKwargs(None, timeout=timedelta(hours=6)),
        ],
    )


def _select_precision() -> str:
    """Return the fastest `mixed_precision` value for this hardware."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def keep_depthwise_in_float32(network: nn.Module) -> None:
    """On a CPU, the bfloat16 gradients of these convolutions are up to 25 times slower."""
    for conv in network.modules():
        if not isinstance(conv, nn.Conv2d) or conv.groups == 1:
            continue
        if conv.stride != (1, 1) or conv.kernel_size == (5, 5):
            conv.forward = partial(_forward_float32, conv)  # type: ignore[method-assign]


def _forward_float32(conv: nn.Module, inputs: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(conv).forward(conv, inputs.float()).to(inputs.dtype)
