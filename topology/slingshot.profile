name Slingshot
provider cxi
sysfs class/cxi/cxi*

FI_MR_CACHE_MONITOR=userfaultfd
	needs userfaultfd
	why Sites report hangs with the memhooks monitor. The cache itself must stay, since the
	why provider maps message buffers through it. Naming a monitor that cannot start makes
	why opening the NIC fail.

FI_CXI_DISABLE_HOST_REGISTER=1
	why The provider would register new overflow buffers with CUDA in the middle of traffic,
	why which can wait for a kernel that is waiting for the network.

FI_CXI_RX_MATCH_MODE=hybrid
	why Each posted receive, tagged or not, takes one of the NIC's list entries, and each
	why communicator posts hundreds. In the default mode, running out ends the process.

CXI_FORK_SAFE=1
	why On older kernels, a fork can leave the NIC writing to pages that the parent has lost.

CXI_FORK_SAFE_HP=1
	why That protection must cover the provider's queues, which are on huge pages.

NCCL_CROSS_NIC=1
	why Every NIC of a dragonfly reaches every other equally well, so rings need not keep to one.

NCCL_NET_GDR_LEVEL=PHB
	why These hosts join GPU and NIC at the CPU. NCCL's default allows GPUDirect only below a
	why PCIe switch.
