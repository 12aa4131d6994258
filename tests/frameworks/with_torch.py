"""Trains a small network in one of several ways, and prints a digest of the weights."""

import hashlib
import sys

import torch
from torch import nn


def batches(loader):
    generator = torch.Generator().manual_seed(2)
    data = torch.utils.data.TensorDataset(
        torch.randn(640, 3, 16, 16, generator=generator), torch.randn(640, 10, generator=generator)
    )
    options = {"num_workers": 2, "pin_memory": True} if loader else {}
    for inputs, targets in torch.utils.data.DataLoader(data, batch_size=32, **options):
        yield inputs.cuda(non_blocking=True), targets.cuda(non_blocking=True)


def as_graph(step, inputs, targets):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(inputs, targets)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(inputs, targets)

    def replay(new_inputs, new_targets):
        inputs.copy_(new_inputs)
        targets.copy_(new_targets)
        graph.replay()

    return replay


def train(way):
    torch.manual_seed(1)
    torch.use_deterministic_algorithms(True)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 10)).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(inputs, targets):
        optimiser.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()

    run = as_graph(step, *next(batches(False))) if way == "graph" else step
    for inputs, targets in batches(way == "loader"):
        run(inputs, targets)
    return torch.cat([weights.detach().flatten() for weights in model.parameters()])


def add_one(tensors):
    for tensor in tensors:
        tensor += 1
    torch.cuda.synchronize()
    tensors.clear()


def share():
    tensors = [torch.full((size,), float(size), device="cuda") for size in (5, 3 << 20, 7 << 20)]
    torch.cuda.synchronize()
    child = torch.multiprocessing.get_context("spawn").Process(target=add_one, args=(tensors,))
    child.start()
    child.join()
    assert all((tensor == len(tensor) + 1).all() for tensor in tensors)
    return torch.cat(tensors)


def profile():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        weights = train("plain")
    assert any(event.device_type == torch.autograd.DeviceType.CUDA for event in profiler.events())
    return weights


if __name__ == "__main__":
    way = sys.argv[1]
    result = {"share": share, "profile": profile}.get(way, lambda: train(way))()
    assert result.isfinite().all()
    print(hashlib.sha256(result.cpu().numpy().tobytes()).hexdigest())
