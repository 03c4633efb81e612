"""A baseline script in plain PyTorch: `python unet_peer.py OUTPUT_DIRECTORY IMAGE...`.

It classifies each B-scan with a ResNet-18, and segments it at 512×512 with a standard U-Net of 32
to 512 channels. Its weights are random, which takes the same time as trained ones.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.models import resnet18

WIDTHS = (32, 64, 128, 256, 512)


def create_double_convolution(in_channels, out_channels):
    layers = []
    for channels in (in_channels, out_channels):
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, class_count):
        super().__init__()
        self.encoder = nn.ModuleList(
            create_double_convolution(*pair) for pair in pairwise((1, *WIDTHS))
        )
        pairs = list(pairwise(reversed(WIDTHS)))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in pairs)
        self.decoder = nn.ModuleList(create_double_convolution(*pair) for pair in pairs)
        self.head = nn.Conv2d(WIDTHS[0], class_count, 1)

    def forward(self, images):
        skips = [self.encoder[0](images)]
        for stage in self.encoder[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for upsample, stage in zip(self.upsamplers, self.decoder, strict=True):
            features = stage(torch.cat([upsample(features), skips.pop()], dim=1))
        return self.head(features)


def to_batch(image, side):
    return torch.from_numpy(np.asarray(image.resize((side, side)), np.float32) / 255)[None, None]


output_directory, *paths = map(Path, sys.argv[1:])
classifier = resnet18(num_classes=9).eval()
segmenter = UNet(13).eval()
with torch.inference_mode():
    for index, path in enumerate(paths):
        image = Image.open(path).convert("L")
        print(classifier(to_batch(image, 224).expand(1, 3, -1, -1)).argmax().item())
        mask = segmenter(to_batch(image, 512)).argmax(dim=1)[0]
        np.save(output_directory / f"{index}.npy", mask.byte().numpy())
