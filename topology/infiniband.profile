# EFA and Omni-Path NICs are in this class too, so their profiles come first.
name InfiniBand and RoCE
provider verbs psm3
sysfs class/infiniband/*

FI_MR_CACHE_MAX_COUNT=0
	why Railyard caches registrations itself. A second cache below it keeps closed ones pinned
	why and their keys valid, and patches the process's memory calls.

RDMAV_FORK_SAFE=1
	why On older kernels, a fork can leave the NIC writing to pages that the parent has lost.

PSM3_NO_CPUAFFINITY=1
	why psm3 would pin the thread of NCCL's that opens an endpoint, and all that it starts.
