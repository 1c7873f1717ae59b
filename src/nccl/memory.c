/* Registers and flushes NCCL's buffers, on the host or a GPU. */
#include "base/log.h"
#include "engine/engine.h"
#include "gpu/gpu.h"
#include "nccl/calls.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What any of the NICs can do. */
static struct ry_traits any;

const char *ry_memory_adopt(const struct ry_nic_list *list)
{
	any = (struct ry_traits){ 0 };
	for (unsigned i = 0; i < list->count; i++) {
		any.gpu_memory |= list->nics[i].traits.gpu_memory;
		any.dmabuf |= list->nics[i].traits.dmabuf;
		any.self_read |= list->nics[i].traits.self_read;
	}
	if (any.gpu_memory)
		return any.dmabuf ? "host cuda dma-buf" : "host cuda";
	return any.dmabuf ? "host dma-buf" : "host";
}

static int locate_on_gpu(struct ry_memory *memory)
{
	struct ry_gpu_place place;
	if (ry_gpu_locate(memory->start, memory->length, &place)) {
		RY_WARN("cannot register %zu bytes at %p as GPU memory: CUDA does not know them as one "
			"GPU's own. Managed memory cannot be used.",
			memory->length, memory->start);
		return -EDOM;
	}
	memory->device = place.device;
	memory->identity = place.identity;
	return 0;
}

int ry_memory_identify(int type, bool for_nic, struct ry_memory *memory)
{
	bool takes_gpu = !for_nic || ry_reaches_gpu(&any);
	if (type != RY_NCCL_PTR_HOST && (type != RY_NCCL_PTR_CUDA || !takes_gpu)) {
		RY_WARN("cannot register memory of type %d: this device takes only host %smemory.",
			type, takes_gpu ? "and CUDA " : "");
		return -EDOM;
	}
	if (type == RY_NCCL_PTR_HOST || !memory->length) {
		*memory = (struct ry_memory){ .start = memory->start, .length = memory->length };
		return 0;
	}
	if (memory->kind == RY_MEMORY_DMABUF && memory->dmabuf_fd < 0) {
		ry_nccl_missing("regMrDmaBuf", "descriptor");
		return -EDOM;
	}
	if (for_nic && memory->kind == RY_MEMORY_GPU && !any.gpu_memory) {
		RY_WARN("cannot register %zu bytes of GPU memory: it came without a dma-buf, and peer "
			"memory does not work here. Load nvidia-peermem.",
			memory->length);
		return -EDOM;
	}
	return locate_on_gpu(memory);
}

/* The kernel reads the word, and moves no waiter. Freed memory may stay mapped, with no access. */
static bool is_readable(uintptr_t word)
{
	return !syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) ||
	       errno != EFAULT;
}

bool ry_memory_was_freed(const struct ry_memory *memory)
{
	struct ry_gpu_place place;
	if (memory->kind != RY_MEMORY_HOST)
		return ry_gpu_locate(memory->start, memory->length, &place) ||
		       place.identity != memory->identity;
	uintptr_t start = (uintptr_t)memory->start, page = (uintptr_t)getpagesize();
	for (uintptr_t at = start & -page; at < start + memory->length; at += page)
		if (!is_readable(at))
			return true;
	return false;
}

static ry_nccl_result register_as(void *comm, int type, struct ry_memory memory, void **region)
{
	const char *call = memory.kind == RY_MEMORY_DMABUF ? "regMrDmaBuf" : "regMr";
	*region = NULL;
	if (!comm || (!memory.start && memory.length))
		return ry_nccl_missing(call, comm ? "buffer" : "comm");
	int error = ry_memory_identify(type, true, &memory);
	return ry_to_nccl(error ? error : ry_register(comm, &memory, (struct ry_region **)region));
}

struct ry_memory ry_dmabuf_memory(void *data, size_t size, uint64_t offset, int fd)
{
	return (struct ry_memory){ .start = data,
				   .length = size,
				   .kind = RY_MEMORY_DMABUF,
				   .dmabuf_fd = fd,
				   .dmabuf_offset = offset };
}

ry_nccl_result ry_nccl_reg_mr(void *comm, void *data, size_t size, int kind, void **region)
{
	struct ry_memory memory = { .start = data, .length = size, .kind = RY_MEMORY_GPU };
	return register_as(comm, kind, memory, region);
}

ry_nccl_result ry_nccl_reg_mr_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset,
				     int fd, void **region)
{
	return register_as(comm, kind, ry_dmabuf_memory(data, size, offset, fd), region);
}

/* An error from this or a close would make NCCL skip the rest of its teardown. */
ry_nccl_result ry_nccl_dereg_mr(void *comm, void *region)
{
	if (comm && region)
		ry_deregister(comm, region);
	return RY_NCCL_SUCCESS;
}

/* One call covers all of a GPU's memory. */
static ry_nccl_result flush_by_cuda(int count, void **data, const int *sizes)
{
	int flushed = -1;
	for (int i = 0; i < count; i++) {
		struct ry_gpu_place place;
		if (sizes[i] <= 0 || ry_gpu_locate(data[i], 1, &place) || place.device == flushed)
			continue;
		int error = ry_gpu_flush(place.device);
		if (error) {
			RY_WARN("CUDA cannot flush what arrived for GPU %d: %s.", place.device,
				strerror(-error));
			return ry_to_nccl(error);
		}
		flushed = place.device;
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_iflush(void *comm, int count, void **data, int *sizes, void **regions,
			      void **request)
{
	*request = NULL;
	if (!ry_reaches_gpu(&any))
		return RY_NCCL_SUCCESS;
	if (!comm)
		return ry_nccl_missing("iflush", "comm");
	if (!data || !sizes || !regions)
		return ry_nccl_missing("iflush", "list of buffers");
	if (!any.self_read)
		return flush_by_cuda(count, data, sizes);
	return ry_to_nccl(
		ry_flush(comm, count, data, sizes, regions, (struct ry_request **)request));
}
