"""A baseline script in plain PyTorch: `python peer.py PATH OUTPUT_DIRECTORY`.

Its weights are random, which takes the same time as trained ones.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_grad_cam import GradCAMPlusPlus
from torchvision import transforms

source, output_directory = map(Path, sys.argv[1:])
output_directory.mkdir(exist_ok=True)
paths = sorted(path for path in source.rglob("*") if path.is_file()) or [source]
preprocess = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
model = timm.create_model("resnet18", num_classes=9).eval()
with (
    GradCAMPlusPlus(model, [model.layer4[-1]]) as cam,
    (output_directory / "labels.txt").open("w") as labels,
):
    for start in range(0, len(paths), 8):
        batch = torch.stack(
            [preprocess(Image.open(path).convert("RGB")) for path in paths[start : start + 8]]
        )
        np.save(output_directory / f"{start}.npy", cam(batch, None))
        print(*cam.outputs.argmax(1).tolist(), file=labels)
