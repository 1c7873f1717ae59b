/* A side's buffers in GPU memory, registered and flushed as NCCL does it. */
#include "cli/bench/side.h"

/* Declared here, so that a build without CUDA has them too. */
static struct {
	int (*cuInit)(unsigned flags);
	int (*cuDeviceGetByPCIBusId)(int *device, const char *address);
	int (*cuDevicePrimaryCtxRetain)(void **context, int device);
	int (*cuCtxSetCurrent)(void *context);
	int (*cuMemcpyHtoD_v2)(void *to, const void *from, size_t bytes);
	int (*cuMemcpyDtoH_v2)(void *to, const void *from, size_t bytes);
	int (*cuStreamSynchronize)(void *stream);
} cuda;

#define CUDA(side, call, ...) require(side, cuda.call(__VA_ARGS__), #call)

static void require(struct ry_side *side, int result, const char *call)
{
	if (result)
		ry_side_fail(side, "%s failed with error %d", call, result);
}

void ry_side_start_gpu(struct ry_side *side)
{
	static const char *const names[] = { "cuInit",
					     "cuDeviceGetByPCIBusId",
					     "cuDevicePrimaryCtxRetain",
					     "cuCtxSetCurrent",
					     "cuMemcpyHtoD_v2",
					     "cuMemcpyDtoH_v2",
					     "cuStreamSynchronize",
					     NULL };
	char reason[RY_GPU_REASON_MAX];
	if (ry_cuda_bind(&cuda, names, true, reason))
		ry_side_fail(side, "%s", reason);
	CUDA(side, cuInit, 0);
	int device = 0;
	/* The job may not have been given that one. */
	if (!side->setup.gpu || cuda.cuDeviceGetByPCIBusId(&device, side->setup.gpu))
		device = 0;
	void *context;
	CUDA(side, cuDevicePrimaryCtxRetain, &context, device);
	CUDA(side, cuCtxSetCurrent, context);
}

void ry_side_register_on_gpu(struct ry_side *side, struct ry_bench_comm *comm, size_t bytes)
{
	struct ry_gpu_sample memory; /* It stays until the process ends. */
	char reason[RY_GPU_REASON_MAX];
	if (ry_gpu_sample_open(&memory, false, reason))
		ry_side_fail(side, "%s", reason);
	if (bytes > memory.length)
		ry_side_fail(side, "told to put more than %zu bytes on the GPU", memory.length);
	const struct ry_net_plugin *plugin = &side->plugin;
	struct ry_nccl_properties_v12 properties;
	ry_side_check(side, ry_net_properties(plugin, side->device, &properties), "getProperties");
	if (memory.dmabuf_fd >= 0 && properties.memory_kinds & RY_NCCL_PTR_DMABUF)
		ry_side_check(side,
			      plugin->table.reg_mr_dmabuf(comm->handle, memory.start, memory.length,
							  RY_NCCL_PTR_CUDA, 0, memory.dmabuf_fd,
							  &comm->region),
			      "regMrDmaBuf");
	else
		ry_side_check(side,
			      ry_net_reg_mr(plugin, comm->handle, memory.start, memory.length,
					    RY_NCCL_PTR_CUDA, &comm->region),
			      "regMr");
	comm->on_gpu = memory.start;
}

void ry_side_copy_to_gpu(struct ry_side *side, const struct ry_bench_comm *comm, size_t offset,
			 size_t bytes)
{
	CUDA(side, cuMemcpyHtoD_v2, comm->on_gpu + offset, comm->buffer + offset, bytes);
	CUDA(side, cuStreamSynchronize, NULL); /* The copy may only have been staged. */
}

void ry_side_copy_from_gpu(struct ry_side *side, const struct ry_bench_comm *comm, size_t offset,
			   size_t bytes)
{
	const struct ry_nccl_net *net = &side->plugin.table;
	void *data = comm->on_gpu + offset, *region = comm->region, *flush = NULL;
	int size = (int)bytes, done = 0;
	ry_side_check(side, net->iflush(comm->handle, 1, &data, &size, &region, &flush), "iflush");
	for (uint64_t start = ry_now(); flush && !done; ry_side_keepalive(side, start, "a flush"))
		ry_side_check(side, net->test(flush, &done, NULL), "test of a flush");
	CUDA(side, cuMemcpyDtoH_v2, comm->buffer + offset, data, bytes);
}
