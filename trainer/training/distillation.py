"""Teacher bundles for knowledge distillation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.module import InferenceModule
from octviewer.core.errors import InputError
from trainer.recipe import Recipe


class Teacher(nn.Module):
    """Receives the student's augmented images, resized to its input shape."""

    def __init__(self, name_or_path: str, student: Recipe) -> None:
        super().__init__()
        bundle = load_classifier_bundle(name_or_path)
        self.preprocessing = bundle.card.preprocessing
        names = bundle.card.labels.names
        if unknown := [name for name in student.labels.names if name not in names]:
            raise InputError(f"the teacher {name_or_path} lacks the labels {', '.join(unknown)}")
        geometries = {
            (p.follow_retina, p.keep_aspect) for p in (self.preprocessing, student.preprocessing)
        }
        if len(geometries) > 1:
            raise InputError(f"the teacher {name_or_path} differs in follow_retina or keep_aspect")
        self.label_indices = [names.index(name) for name in student.labels.names]
        self.module = InferenceModule.from_bundle(bundle).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """Calibrated log-probabilities of the student's labels."""
        preprocessing = self.preprocessing
        images = functional.interpolate(
            images, preprocessing.shape, mode="bilinear", antialias=True
        )
        logits = self.module.network(
            (images - preprocessing.mean) / preprocessing.std
        ).logits.float()
        return (logits[:, self.label_indices] / self.module.temperature).log_softmax(1)


class TeacherEnsemble(nn.ModuleList):
    def __init__(self, student: Recipe) -> None:
        super().__init__(Teacher(name, student) for name in student.teachers)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor | None:
        """Logits of the teachers' mean probabilities, or None if there is no teacher."""
        return torch.stack([teacher(images) for teacher in self]).logsumexp(0) if self else None
