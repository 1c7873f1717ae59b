"""Train a small model with PyTorch DDP, and print the loss of each step.

    torchrun --nproc-per-node 8 ddp.py

Everything is seeded, so the losses do not depend on the network. With more than two ranks their
last digits follow the order in which NCCL adds. To pin it, set
NCCL_ALGO=Ring NCCL_PROTO=Simple NCCL_MIN_NCHANNELS=2 NCCL_MAX_NCHANNELS=2.
"""

import argparse
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FEATURES = 256
HIDDEN = 1024  # About 5 MB of gradients, so that they travel as bulk messages.
BATCH = 64


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A small, repeatable DDP job.")
    parser.add_argument("--epochs", type=positive, default=3)
    parser.add_argument("--steps", type=positive, default=8, help="steps in each epoch")
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl")
    parser.add_argument(
        "--as-hosts",
        action="store_true",
        help="make each rank look like a host to NCCL, so that one machine, even with one GPU, "
        "uses the network",
    )
    arguments = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    if arguments.backend == "nccl" and not torch.cuda.is_available():
        parser.error("NCCL needs a GPU and PyTorch sees none; --backend gloo runs without")
    return arguments


def join(backend: str, *, as_hosts: bool) -> torch.device:
    """Join the job, and return this rank's device."""
    if as_hosts:
        os.environ["NCCL_HOSTID"] = f"rank{os.environ['RANK']}"
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(
        backend, timeout=timedelta(minutes=2), device_id=device if backend == "nccl" else None
    )
    return device


def make_data(samples: int) -> TensorDataset:
    inputs = torch.randn(samples, FEATURES)
    return TensorDataset(inputs, torch.tanh(inputs @ torch.randn(FEATURES, 1) / FEATURES**0.5))


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Linear(FEATURES, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, 1),
    )


def gather(value: Tensor) -> list[float]:
    """Return every rank's value of a scalar."""
    values = [torch.empty_like(value) for _ in range(dist.get_world_size())]
    dist.all_gather(values, value)
    return [float(each) for each in values]


def report(what: str, values: list[float]) -> None:
    if dist.get_rank() == 0:
        # Nine digits tell any two 32-bit floats apart.
        print(what, *(f"{value:.9g}" for value in values), flush=True)


def train(device: torch.device, epochs: int, steps: int) -> None:
    ranks = dist.get_world_size()
    data = make_data(BATCH * steps * ranks)
    sampler: DistributedSampler[int] = DistributedSampler(data)
    # The workers are forked anew for each epoch, while the network is connected.
    loader = DataLoader(data, BATCH, sampler=sampler, num_workers=2, multiprocessing_context="fork")
    model = DistributedDataParallel(make_model().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    ends = sorted({0, ranks - 1})
    group = dist.new_group(ends)

    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for step, (inputs, targets) in enumerate(loader):
            loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.detach()
            report(f"loss of each rank, epoch {epoch} step {step}:", gather(loss.detach()))
        if dist.get_rank() in ends:
            dist.all_reduce(total, group=group)
        report(
            f"loss of the first and last rank, epoch {epoch}:", [float(total) / steps / len(ends)]
        )
        dist.barrier()

    weights = gather(nn.utils.parameters_to_vector(model.parameters()).detach().double().sum())
    if len(set(weights)) != 1:
        raise SystemExit(f"the ranks ended with different models; their sums are {weights}")


def main() -> None:
    arguments = parse_arguments()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only so.
    torch.use_deterministic_algorithms(mode=True)
    torch.manual_seed(0)
    device = join(arguments.backend, as_hosts=arguments.as_hosts)
    train(device, arguments.epochs, arguments.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
