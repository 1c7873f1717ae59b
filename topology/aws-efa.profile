name AWS EFA
provider efa
sysfs bus/pci/drivers/efa/*:*

FI_EFA_FORK_SAFE=1
	unless FI_EFA_USE_HUGE_PAGE=@(1|on|yes|true) RDMAV_HUGEPAGES_SAFE=*
	why Before Linux 5.13 the provider aborts a process that forks, as data loaders do.
	why It refuses to combine this with a demand for huge pages.

FI_EFA_USE_HUGE_PAGE=0
	why A fork copies registered pages at once, and fails if the huge ones have run out.

FI_EFA_ENABLE_SHM_TRANSFER=0
	why A read from ourselves must cross the NIC to flush or fill GPU memory. Before libfabric
	why 1.21 nothing else turns the shortcut through shared memory off.

FI_EFA_USE_DEVICE_RDMA=1
	product p4d.24xlarge p4de.24xlarge
	why libfabric 1.17 leaves RDMA off on these NICs. On a NIC without RDMA
	why this value aborts the process.

NCCL_BUFFSIZE=8388608
	why NCCL keeps eight steps in flight. Steps of 1 MiB cover EFA's long round trip, and are
	why large enough to cut across rails.

NCCL_P2P_NET_CHUNKSIZE=524288
	why The same for ncclSend and ncclRecv, whose steps are otherwise 128 KiB.

NCCL_NVLS_CHUNKSIZE=524288
	unless NCCL_BUFFSIZE=!(4194304|8388608|16777216)
	why The same for NVLink SHARP across hosts. A chunk must fit in an eighth of NCCL_BUFFSIZE.

NCCL_NVLSTREE_MAX_CHUNKSIZE=524288
	unless NCCL_BUFFSIZE=!(4194304|8388608|16777216)
	why From four hosts on, NCCL would cut those chunks down to 64 KiB again.
