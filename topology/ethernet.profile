# No sysfs line: any host may end up on tcp.
name Ethernet
provider tcp net

FI_TCP_MAX_RX_SIZE=256
	why Each domain sets aside 1024 buffers of this size (16 KiB otherwise) for unexpected tagged
	why messages, and Railyard sends none.

FI_OFI_RXM_MSG_RX_SIZE=128
	unless FI_OFI_RXM_USE_SRX=*
	why A tcp;ofi_rxm endpoint otherwise fills 4096 buffers of 16 KiB as it opens, though
	why Railyard posts at most 32 receives. Over verbs, 128 is the default already.

NCCL_MIN_NCHANNELS=4
	unless NCCL_MAX_NCHANNELS=*
	unless NCCL_MIN_CTAS=*
	unless NCCL_MAX_CTAS=*
	unless NCCL_TUNER_PLUGIN=*
	why Over tcp the GPU copies all data to and from host memory, and NCCL's usual two channels
	why do that more slowly than the lanes move it. Our tuner keeps smaller collectives on two.

NCCL_P2P_NET_CHUNKSIZE=524288
	unless NCCL_BUFFSIZE=*
	why The steps of ncclSend and ncclRecv are otherwise 128 KiB, too small to cut across lanes.
