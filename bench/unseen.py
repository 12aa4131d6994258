"""Programs that the pool was not tuned on, to be traced:

streampool run --no-framework-caches --trace NAME.csv -- python3 bench/unseen.py NAME
"""

import random
import sys


def vit_train() -> None:
    """Five steps of a vision transformer in mixed precision, with batches of 8 to 64 images."""
    import torch
    from torchvision.models import vit_b_16

    model = vit_b_16().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(5):
        images = torch.randn(random.randint(8, 64), 3, 224, 224, device="cuda")
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = (model(images) - 1).square().mean()
        loss.backward()
        optimizer.step()


def segment() -> None:
    """An untrained DeepLab labels 12 pictures of 400 to 1600 pixels a side, and keeps them."""
    import torch
    from torchvision.models.segmentation import deeplabv3_resnet50

    model = deeplabv3_resnet50(weights_backbone=None).cuda().eval()
    labels = []
    with torch.no_grad():
        for _ in range(12):
            shape = 1, 3, random.randint(400, 1600), random.randint(400, 1600)
            labels.append(model(torch.randn(shape, device="cuda"))["out"].argmax(1))


def cupy_kmeans() -> None:
    """Three threads cluster 18 sets of 10,000 to a million points around 8 to 64 centres."""
    from concurrent.futures import ThreadPoolExecutor

    import cupy

    def cluster(sizes: tuple[int, int]) -> None:
        count, clusters = sizes
        points = cupy.random.default_rng(count).random((count, 32), dtype="f4")
        centres = points[:clusters].copy()
        for _ in range(4):
            distances = (centres**2).sum(axis=1) - 2 * points @ centres.T
            members = (distances.argmin(axis=1)[:, None] == cupy.arange(clusters)).astype("f4")
            centres = members.T @ points / (members.sum(axis=0)[:, None] + 1)
        centres.get()

    sets = [(int(10 ** random.uniform(4, 6)), random.randint(8, 64)) for _ in range(18)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(cluster, sets))


if __name__ == "__main__":
    random.seed(1)
    {each.__name__: each for each in (vit_train, segment, cupy_kmeans)}[sys.argv[1]]()
