"""Labels the land in satellite scenes with a small network, and counts each class's pixels.

python3 land_cover.py [--count-on-gpu]
"""

import argparse
import time

import numpy as np
import torch
from torch import Tensor, nn

BANDS, SIDE, CLASSES = 8, 2048, 10  # A scene is 128 MiB.


def count_with_numpy(labels: Tensor) -> Tensor:
    pixels = labels.cpu().numpy().ravel()
    return torch.from_numpy(np.bincount(pixels, minlength=CLASSES))


def count_on_gpu(labels: Tensor) -> Tensor:
    return torch.bincount(labels.ravel(), minlength=CLASSES).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count-on-gpu", action="store_true")
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    count = count_on_gpu if options.count_on_gpu else count_with_numpy

    # Random weights and four random scenes stand in for a trained model and an archive.
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(BANDS, 16, 2, stride=2), nn.ReLU(), nn.Conv2d(16, CLASSES, 1))
    model.to(options.device).requires_grad_(False)
    archive = np.random.default_rng(0).random((4, 1, BANDS, SIDE, SIDE), dtype=np.float32)

    def survey(scenes: int) -> Tensor:
        totals = torch.zeros(CLASSES, dtype=torch.int64)
        for index in range(scenes):
            scene = torch.from_numpy(archive[index % len(archive)]).to(options.device)
            labels = model(scene).argmax(dim=1)
            totals += count(labels)
        return totals

    survey(2)  # Warms up.
    start = time.perf_counter()
    totals = survey(options.scenes)
    rate = options.scenes / (time.perf_counter() - start)
    print(f"{rate:.0f} scenes/s; the commonest class has {int(totals.max()):,} pixels")


if __name__ == "__main__":
    main()
