# EFA and Omni-Path NICs are in this class too, so their profiles come first.
name InfiniBand and RoCE
provider verbs psm3
sysfs class/infiniband/*

FI_MR_CACHE_MAX_COUNT=0
	why Railyard caches registrations itself. A second cache below it keeps closed ones pinned
	why and their keys valid, and patches the process's memory calls.

FI_OFI_RXM_USE_SRX=1
	why As it closes a connection, rxm reposts each unread receive to the queue pair that it has
	why just freed, and crashes. A shared receive queue outlives the connection.

FI_OFI_RXM_MSG_RX_SIZE=512
	unless FI_OFI_RXM_USE_SRX=*
	why That queue otherwise pins 4096 buffers of 16 KiB for each endpoint.

RDMAV_FORK_SAFE=1
	why On older kernels, a fork can leave the NIC writing to pages that the parent has lost.

PSM3_NO_CPUAFFINITY=1
	why psm3 would pin the thread of NCCL's that opens an endpoint, and all that it starts.
