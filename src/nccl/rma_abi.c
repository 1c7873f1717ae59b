/* The exported tables for one-sided operations, and their data path. */
#include "base/log.h"
#include "nccl/calls.h"
#include "nccl/rma_calls.h"

static struct ry_rma_group *rma_of(void *group)
{
	return ((struct ry_nccl_group *)group)->rma;
}

static ry_nccl_result post(void *group, const struct ry_rma_request *wanted, void **request)
{
	*request = NULL;
	if (!group)
		return ry_nccl_missing(wanted->is_get ? "iget" : "iput", "context");
	return ry_to_nccl(ry_rma_post(rma_of(group), wanted, (struct ry_rma_op **)request));
}

static ry_nccl_result put_v11(void *group, uint64_t from, void *source, size_t size, uint64_t to,
			      void *target, uint32_t rank, void **request)
{
	const struct ry_rma_request wanted = {
		.rank = rank, .local = { source, from }, .remote = { target, to }, .size = size
	};
	return post(group, &wanted, request);
}

static ry_nccl_result put_signal_v11(void *group, uint64_t from, void *source, size_t size,
				     uint64_t to, void *target, uint32_t rank,
				     uint64_t signal_offset, void *signal_window, uint64_t value,
				     uint32_t op, void **request)
{
	*request = NULL;
	if (!signal_window)
		return ry_nccl_missing("iputSignal", "window for its signal");
	if (op != RY_NCCL_SIGNAL_INCREMENT && op != RY_NCCL_SIGNAL_ADD) {
		RY_WARN("refusing a put: its signal has operation %u, not 1 (increment) or 2 (add).",
			op);
		return RY_NCCL_INVALID_ARGUMENT;
	}
	const struct ry_rma_request wanted = { .rank = rank,
					       .local = { source, from },
					       .remote = { target, to },
					       .size = size,
					       .signal = { signal_window, signal_offset },
					       .addend = op == RY_NCCL_SIGNAL_ADD ? value : 1 };
	return post(group, &wanted, request);
}

static ry_nccl_result put(void *contexts, int context, uint64_t from, void *source, size_t size,
			  uint64_t to, void *target, uint32_t rank, void **request)
{
	(void)context;
	return put_v11(contexts, from, source, size, to, target, rank, request);
}

static ry_nccl_result put_signal_v13(void *contexts, int context, uint64_t from, void *source,
				     size_t size, uint64_t to, void *target, uint32_t rank,
				     uint64_t signal_offset, void *signal_window, uint64_t value,
				     uint32_t op, void **request)
{
	(void)context;
	return put_signal_v11(contexts, from, source, size, to, target, rank, signal_offset,
			      signal_window, value, op, request);
}

/* Every signal is strong. */
static ry_nccl_result put_signal(void *contexts, int context, uint64_t from, void *source,
				 size_t size, uint64_t to, void *target, uint32_t rank,
				 uint64_t signal_offset, void *signal_window, uint64_t value,
				 uint32_t op, bool is_strong, void **request)
{
	(void)is_strong;
	return put_signal_v13(contexts, context, from, source, size, to, target, rank,
			      signal_offset, signal_window, value, op, request);
}

static ry_nccl_result get(void *contexts, int context, uint64_t from, void *remote, size_t size,
			  uint64_t to, void *local, uint32_t rank, void **request)
{
	(void)context;
	const struct ry_rma_request wanted = { .rank = rank,
					       .is_get = true,
					       .local = { local, to },
					       .remote = { remote, from },
					       .size = size };
	return post(contexts, &wanted, request);
}

/* A get is done only once its data is visible. */
static ry_nccl_result flush(void *contexts, int context, void *window, uint32_t rank,
			    void **request)
{
	(void)contexts, (void)context, (void)window, (void)rank;
	*request = NULL;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result test(void *group, void *request, int *done)
{
	*done = 0;
	if (!group || !request)
		return ry_nccl_missing("test", group ? "request" : "group");
	return ry_to_nccl(ry_rma_test(rma_of(group), request, done));
}

static ry_nccl_result progress(void *group)
{
	return group ? ry_to_nccl(ry_rma_progress(rma_of(group)))
		     : ry_nccl_missing("progress", "context");
}

static ry_nccl_result progress_v11(void *group)
{
	return group ? ry_to_nccl(ry_rma_progress_for_a_rank(rma_of(group))) : progress(group);
}

static ry_nccl_result query_last_error(void *contexts, bool *has_error)
{
	*has_error = contexts && ry_rma_error(rma_of(contexts));
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result create_context(void *group, struct ry_nccl_rma_config *config,
				     void **contexts)
{
	(void)config;
	*contexts = group;
	return group ? RY_NCCL_SUCCESS : ry_nccl_missing("createContext", "group");
}

static ry_nccl_result create_context_v13(void *group, struct ry_nccl_gin_config *config,
					 void **contexts,
					 struct ry_nccl_device_handle **device_handle)
{
	(void)config, (void)device_handle;
	return create_context(group, NULL, contexts);
}

/* For contexts of both kinds, which own nothing. */
static ry_nccl_result forget(void *context)
{
	(void)context;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result reg_mr(void *group, void *data, size_t size, int kind, uint64_t flags,
			     void **window)
{
	struct ry_memory memory = { .start = data, .length = size, .kind = RY_MEMORY_GPU };
	return ry_nccl_rma_register(group, kind, memory, flags, window);
}

static ry_nccl_result reg_mr_dmabuf(void *group, void *data, size_t size, int kind, uint64_t offset,
				    int fd, uint64_t flags, void **window)
{
	return ry_nccl_rma_register(group, kind, ry_dmabuf_memory(data, size, offset, fd), flags,
				    window);
}

/* Puts name a window by either of its handles. */
static ry_nccl_result reg_mr_v11(void *group, void *data, size_t size, int kind, uint64_t flags,
				 void **window, void **device_window)
{
	ry_nccl_result result = reg_mr(group, data, size, kind, flags, window);
	*device_window = *window;
	return result;
}

static ry_nccl_result reg_mr_dmabuf_v11(void *group, void *data, size_t size, int kind,
					uint64_t offset, int fd, uint64_t flags, void **window,
					void **device_window)
{
	ry_nccl_result result = reg_mr_dmabuf(group, data, size, kind, offset, fd, flags, window);
	*device_window = *window;
	return result;
}

static ry_nccl_result properties_v11(int device, struct ry_nccl_properties_v11 *properties)
{
	struct ry_nccl_properties_v12 newest;
	ry_nccl_result result = ry_nccl_rma_properties(device, &newest);
	if (!result)
		*properties = ry_properties_v11(&newest);
	properties->v9.device_type = RY_NCCL_DEVICE_GIN_PROXY;
	return result;
}

RY_EXPORTED struct ry_nccl_gin_v11 ncclGinPlugin_v11;
RY_EXPORTED struct ry_nccl_rma ncclGinPlugin_v13, ncclRmaPlugin_v14;

__attribute__((constructor)) static void fill_tables(void)
{
	struct ry_nccl_rma table = {
		.setup = { .name = "Railyard",
			   .init = ry_nccl_gin_init,
			   .devices = ry_nccl_physical_devices,
			   .get_properties_v11 = properties_v11,
			   .listen = ry_nccl_rma_listen,
			   .connect = ry_nccl_rma_connect,
			   .reg_mr_v11 = reg_mr_v11,
			   .reg_mr_dmabuf_v11 = reg_mr_dmabuf_v11,
			   .dereg_mr = ry_nccl_rma_deregister,
			   .destroy_context = forget,
			   .close_group = ry_nccl_rma_close,
			   .close_listen = ry_nccl_rma_close_listen },
		.put = put,
		.put_signal_v13 = put_signal_v13,
		.get = get,
		.flush = flush,
		/* NCCL 2.30.4 would give queryLastError an object of its own. */
		.polling = { .test = test, .progress = progress, .finalize = forget },
	};
	ncclGinPlugin_v11 =
		(struct ry_nccl_gin_v11){ table.setup, put_v11, put_signal_v11, table.polling };
	ncclGinPlugin_v11.polling.progress = progress_v11;

	table.setup.get_properties = ry_nccl_rma_properties;
	table.setup.create_context_v13 = create_context_v13;
	ncclGinPlugin_v13 = table;

	table.setup.init = ry_nccl_rma_init;
	table.setup.create_context = create_context;
	table.setup.reg_mr = reg_mr;
	table.setup.reg_mr_dmabuf = reg_mr_dmabuf;
	table.put_signal = put_signal;
	table.polling.query_last_error = query_last_error;
	ncclRmaPlugin_v14 = table;
}
