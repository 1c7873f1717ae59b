/* The host memory of a copier. Where the CPU can read the source of a small upload, the driver
 * gives it to the multiprocessors. From a second mapping that only the GPU can read, a whole batch
 * goes to the copy engines. */
#include "base/numbers.h"
#include "gpu/copy_context.h"

#include <sys/uio.h>
#include <unistd.h>

#if RY_BUILT_FOR_BATCHES
#define GRANULARITY (2 * RY_MIB)

/* NICs and the shm provider need that, and some sandboxes refuse it for the driver's memory. */
static bool kernel_can_pin(void *start)
{
	char byte;
	return process_vm_readv(getpid(), &(struct iovec){ &byte, 1 }, 1,
				&(struct iovec){ start, 1 }, 1, 0) == 1;
}

static CUresult map_twice(int device, size_t bytes, CUdeviceptr start)
{
	int node = 0;
	ry_cu.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device);
	const CUmemAccessDesc users[] = {
		{ { CU_MEM_LOCATION_TYPE_DEVICE, device }, CU_MEM_ACCESS_FLAGS_PROT_READWRITE },
		{ { CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node },
		  CU_MEM_ACCESS_FLAGS_PROT_READWRITE },
	};
	const CUmemAllocationProp wanted = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					     .location = users[1].location };
	CUmemGenericAllocationHandle pages;
	CUresult result = ry_cu.cuMemCreate(&pages, bytes, &wanted, 0);
	if (result)
		return result;
	for (size_t i = 0; i < 2 && !result; i++) {
		result = ry_cu.cuMemMap(start + i * bytes, bytes, 0, pages, 0);
		if (!result)
			result = ry_cu.cuMemSetAccess(start + i * bytes, bytes, users, 2 - i);
	}
	ry_cu.cuMemRelease(pages); /* They last as long as they are mapped. */
	return result || kernel_can_pin((void *)start) ? result : CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult open_with_alias(int device, size_t bytes, struct ry_pinned *pinned)
{
	CUdeviceptr start;
	bytes = ry_round_up(bytes, GRANULARITY);
	CUresult result = ry_cu.cuMemAddressReserve(&start, 2 * bytes, GRANULARITY, 0, 0);
	if (result)
		return result;
	*pinned = (struct ry_pinned){ (void *)start, bytes };
	return map_twice(device, bytes, start);
}
#else
#define open_with_alias(device, bytes, pinned) ((void)(device), CUDA_ERROR_NOT_SUPPORTED)
#endif

CUresult ry_pinned_open(int device, size_t bytes, bool with_alias, struct ry_pinned *pinned)
{
	return with_alias ? open_with_alias(device, bytes, pinned)
			  : ry_cu.cuMemHostAlloc(&pinned->start, bytes, CU_MEMHOSTALLOC_PORTABLE);
}

void ry_pinned_close(const struct ry_pinned *pinned)
{
	CUdeviceptr start = (uintptr_t)pinned->start;
	size_t bytes = pinned->to_alias;
	if (bytes) {
		ry_cu.cuMemUnmap(start, bytes);
		ry_cu.cuMemUnmap(start + bytes, bytes);
		ry_cu.cuMemAddressFree(start, 2 * bytes);
	} else if (start) {
		ry_cu.cuMemFreeHost(pinned->start);
	}
}
