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
