"""Initial weights: random, a pretrained backbone, or another bundle."""

import pickle
from pathlib import Path

import torch
from msgspec.structs import replace
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.classification.module import InferenceModule
from octviewer.core.errors import InputError
from octviewer.networks.base import Network
from octviewer.networks.factory import build_network
from trainer.recipe import Recipe


def has_pretrained_weights(recipe: Recipe) -> bool:
    """Whether the backbone starts from trained weights, so that it may be frozen."""
    downloaded = recipe.pretrained and recipe.network.backbone
    return bool(downloaded or recipe.backbone_weights or recipe.start_from)


def set_trainable_modules(network: Network, recipe: Recipe, epoch: int) -> None:
    """Apply `recipe.trainable`, or else `recipe.frozen_epochs`. Frozen modules are in eval mode."""
    if recipe.trainable:
        modules = dict(network.requires_grad_(False).eval().named_modules())
        for name in recipe.trainable:
            if name not in modules or not list(modules[name].parameters()):
                raise InputError(f"trainable names {name}, which is not a module with weights")
            modules[name].requires_grad_(True).train()
    elif (backbone := network.find_backbone()) and has_pretrained_weights(recipe):
        is_trainable = epoch >= recipe.frozen_epochs
        backbone.requires_grad_(is_trainable).train(is_trainable)


def initialize_network(recipe: Recipe, *, resuming: bool) -> Network:
    """A resumed run takes its weights from the checkpoint, so it reads and downloads nothing."""
    download = recipe.pretrained and not (resuming or recipe.start_from or recipe.backbone_weights)
    class_count = len(recipe.labels.names)
    try:
        network = build_network(
            recipe.network, class_count, recipe.preprocessing.shape, pretrained=download
        )
    except (RuntimeError, AssertionError, AttributeError) as error:  # all raised by timm
        raise InputError(f"cannot use the backbone {recipe.network.backbone}: {error}") from error
    if resuming:
        return network
    if recipe.start_from:
        _load_bundle_weights(network, recipe, load_classifier_bundle(recipe.start_from))
    elif recipe.backbone_weights:
        _load_backbone(network.find_backbone(), Path(recipe.backbone_weights))
    return network


def interpolate_with_initial_weights(
    weights: dict[str, Tensor], recipe: Recipe
) -> dict[str, Tensor]:
    """Interpolate fine-tuned `weights` toward `recipe.start_from` by `recipe.keep_start`.

    A label that the bundle lacks has no initial weights, so its rows are unchanged.
    """
    if not (recipe.start_from and recipe.keep_start):
        return weights
    network = initialize_network(recipe, resuming=True)
    network.load_state_dict(weights)
    _load_bundle_weights(network, recipe, load_classifier_bundle(recipe.start_from))
    start = network.state_dict()
    return {
        name: tensor.lerp(start[name].to(tensor), recipe.keep_start)
        if tensor.is_floating_point()
        else tensor
        for name, tensor in weights.items()
    }


def _load_bundle_weights(network: Network, recipe: Recipe, bundle: ClassifierBundle) -> None:
    """Load the bundle's weights. Labels and auxiliary heads that it lacks stay as in `network`."""
    card = bundle.card
    architecture = replace(
        card.architecture,
        findings=card.architecture.findings or recipe.network.findings,
        input_check=recipe.network.input_check,
    )
    if architecture != recipe.network or card.preprocessing.shape != recipe.preprocessing.shape:
        raise InputError(f"{recipe.start_from} has another network or input size than this recipe")
    source = InferenceModule.from_bundle(bundle).network
    for source_layer, layer in zip(
        source.get_class_layers(), network.get_class_layers(), strict=True
    ):
        for name, parameter in layer.named_parameters():
            rows = parameter.detach().clone()
            for row, label in enumerate(recipe.labels.names):
                if label in card.labels.names:
                    rows[row] = source_layer.get_parameter(name).detach()[
                        card.labels.names.index(label)
                    ]
            setattr(source_layer, name, nn.Parameter(rows))
    network.load_state_dict(source.state_dict(), strict=False)


def _load_backbone(backbone: nn.Module | None, path: Path) -> None:
    if backbone is None:
        raise InputError("backbone_weights is set, but this network has no backbone")
    try:
        is_safetensors = path.suffix == ".safetensors"
        weights = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        missing = backbone.load_state_dict(weights, strict=False).missing_keys
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} has no tensors that match this backbone") from error
    if missing:
        raise InputError(f"{path} lacks {len(missing)} backbone tensors, such as {missing[0]}")
