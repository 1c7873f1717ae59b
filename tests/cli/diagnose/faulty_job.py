"""All-reduce in a loop, with one rank that misbehaves as the file FOLDER/fault says.

Usage: torchrun --nproc-per-node RANKS faulty_job.py FOLDER VICTIM BACKEND
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULTS = ["healthy", "late", "late-gpu", "sleeps", "skips", "skips-to-barrier"]
ELEMENTS = 1 << 20


def misbehave(fault: str, *, begins: bool) -> None:
    if fault == "late":
        time.sleep(0.5)
    elif fault == "late-gpu":
        torch.cuda._sleep(10**9)  # It has no public name.
    elif fault == "sleeps" and begins:
        time.sleep(7)
    elif fault.startswith("skips"):
        # As a rank does that has run out of data.
        if fault == "skips-to-barrier":
            dist.barrier()
        time.sleep(600)


def main() -> None:
    folder, victim, backend = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    rank = int(os.environ["RANK"])
    os.environ["NCCL_HOSTID"] = f"rank{rank}"
    device = torch.device("cuda:0" if backend == "nccl" else "cpu")
    dist.init_process_group(backend, device_id=device if backend == "nccl" else None)
    fault = previous = ""
    while True:
        # Rank 0 reads the next fault, and the sum tells it to all.
        wanted = FAULTS.index((folder / "fault").read_text().strip()) if rank == 0 else 0
        values = torch.full((ELEMENTS,), float(wanted), device=device)
        if rank == victim:
            (folder / f"{fault}.began").touch()
            misbehave(fault, begins=fault != previous)
        dist.all_reduce(values)
        previous, fault = fault, FAULTS[int(values[-1])]
        time.sleep(0.02)


if __name__ == "__main__":
    main()
