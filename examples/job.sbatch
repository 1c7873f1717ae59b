#!/bin/bash
# Runs ddp.py over Railyard. Submit it from the folder that holds ddp.py: sbatch job.sbatch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
set -eu

prefix=${PREFIX:-/opt/railyard} # on a file system that every node sees
export LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_NET_PLUGIN=railyard NCCL_NET=Railyard NCCL_DEBUG=${NCCL_DEBUG:-WARN}

# If a node is unfit, the job ends here, and prints the --exclude for the next try.
srun "$prefix/bin/railyard" doctor --job
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --kill-on-bad-exit torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node auto \
	--rdzv-backend c10d --rdzv-endpoint "$first_node:29500" --rdzv-id "$SLURM_JOB_ID" ddp.py "$@"
