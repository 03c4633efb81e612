"""ResNet-18 through `octviewer train`, against a plain float32 loop that decodes every epoch.

`python -m tests.benchmarks.training DATA SCANS EPOCHS` times both as whole processes.
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainer.data.manifest import read_manifest

REFERENCE_SCRIPT = """
import csv, sys, timm, torch
from PIL import Image
from torchvision import transforms as T

rows = list(csv.DictReader(open(sys.argv[1])))
labels = sorted({row["label"] for row in rows})
augmentations = T.RandomHorizontalFlip(), T.RandomAffine(5, (0.05, 0.05)), T.ColorJitter(0.1, 0.1)

def load_batch(batch, transforms):
    transform = T.Compose([T.Resize((224, 224)), *transforms, T.ToTensor()])
    images = [transform(Image.open(row["file"]).convert("RGB")) for row in batch]
    return torch.stack(images), torch.tensor([labels.index(row["label"]) for row in batch])

def create_loader(split, transforms):
    split_rows = [row for row in rows if row["split"] == split]
    collate = lambda batch: load_batch(batch, transforms)
    return torch.utils.data.DataLoader(split_rows, 32, True, collate_fn=collate)

model = timm.create_model("resnet18", num_classes=len(labels))
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(int(sys.argv[2])):
    for images, targets in create_loader("train", augmentations):
        torch.nn.functional.cross_entropy(model.train()(images), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        loader = create_loader("val", ())
        correct_count = sum((model.eval()(x).argmax(1) == y).sum() for x, y in loader)
"""


def time_process(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def main(data, count, epochs, work_directory):
    examples = [example for example in read_manifest(data) if example.split != "test"]
    with (table := work_directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "split"])
        for index, example in enumerate(random.Random(0).sample(examples, count)):
            writer.writerow([example.path, example.label, "train" if index % 10 else "val"])
    settings = "--recipe=baseline", "--set=pretrained=false", f"--set=epochs={epochs}"
    octviewer_seconds = time_process(
        "-m", "octviewer", "train", "--data", table, "--out", work_directory / "run", *settings
    )
    reference_seconds = time_process("-c", REFERENCE_SCRIPT, table, epochs)
    speedup = reference_seconds / octviewer_seconds
    print(f"{octviewer_seconds:.0f} s with decoding and export, {speedup:.1f}× the plain loop")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(work_directory))
