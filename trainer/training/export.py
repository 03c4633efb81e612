"""Writing a network as a model bundle, or as a checkpoint."""

import io
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import save

from octviewer.core.files import write_atomic, write_json
from octviewer.inference.bundle import CARD_FILE, ONNX_FILE, WEIGHTS_FILE, Bundle


def write_bundle(bundle: Bundle[Any], weights: dict[str, torch.Tensor]) -> None:
    """The card is written last, so a directory with a card holds a complete bundle."""
    directory = bundle.directory
    directory.mkdir(parents=True, exist_ok=True)
    (directory / CARD_FILE).unlink(missing_ok=True)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    write_atomic(directory / WEIGHTS_FILE, save(tensors))
    write_atomic(directory / ONNX_FILE, _export_onnx(bundle).SerializeToString())
    write_json(directory / CARD_FILE, bundle.card)


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch.save to a file would hide the OSError of a full disk
    torch.save(state, buffer)
    write_atomic(path, buffer.getbuffer())


def _export_onnx(bundle: Bundle[Any]) -> onnx.ModelProto:
    module = bundle.load_module()
    example = torch.zeros(2, *bundle.input_shape)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pictures"],
            output_names=list(module(example)),
            dynamic_shapes=[{0: "batch"}],
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The exporter attaches a stack trace with local file paths to each node.
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    return model
