name Omni-Path
provider opx
sysfs bus/pci/drivers/hfi1/*:*

FI_OPX_NO_CPUAFFINITY=1
	why The provider otherwise adds this variable itself, with a setenv that races with the
	why application's threads.
