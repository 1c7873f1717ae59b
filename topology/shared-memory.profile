# No sysfs line: it is chosen only when FI_PROVIDER leaves nothing else.
name Shared memory
provider shm

FI_SHM_DISABLE_CMA=1
	why Otherwise the receiver reads the sender's memory itself, whenever it next polls. No fence
	why of the sender's can stop that, so after an abort it would deliver whatever is there by then.
