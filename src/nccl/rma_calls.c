/* Turns one-sided operations on, and opens and closes their groups and windows. All waiting for
 * peers happens here. */
#include "nccl/rma_calls.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "gpu/copier.h"
#include "nccl/calls.h"
#include "nccl/engine_cache.h"
#include "nccl/gin_choice.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct ry_rma_config ways[] = {
	[RY_RMA_DIRECT] = { .way = RY_RMA_DIRECT, .piece_bytes = RY_MIB, .parcels = 128 },
	[RY_RMA_STAGED] = { .way = RY_RMA_STAGED, .piece_bytes = 512 * RY_KIB, .parcels = 32 },
};

static _Atomic enum ry_gin_setting chosen;

/* Returns the GPU's ordinal, or -errno with a reason. */
static int prepare_gpu(enum ry_gin_setting way, char reason[static RY_GPU_REASON_MAX])
{
	static _Atomic uint64_t told;
	int gpu = ry_gpu_current(reason);
	if (gpu < 0 || way != RY_GIN_STAGED)
		return gpu;
	int error = ry_copier_prove(gpu, reason);
	if (!error && *reason && !(atomic_fetch_or(&told, UINT64_C(1) << gpu) >> gpu & 1))
		RY_INFO("scattered puts to GPU %d are copied without batches: %s", gpu, reason);
	return error ? error : gpu;
}

static void announce(uint64_t wanted, enum ry_gin_setting way, const char *reason)
{
	static atomic_uint told;
	if (atomic_fetch_or(&told, 1U << way) & 1U << way)
		return;
	if (way == RY_GIN_DIRECT)
		RY_INFO("GPU-initiated networking is on: direct, with GDRCopy");
	else if (way == RY_GIN_STAGED)
		RY_INFO("GPU-initiated networking is on: staged through host memory");
	else if (wanted == RY_GIN_DIRECT || wanted == RY_GIN_STAGED)
		RY_WARN("GPU-initiated networking is off, although RAILYARD_GIN asks for it: %s.",
			reason);
	else
		RY_INFO("GPU-initiated networking is off: %s. " RY_GIN_ADVICE, reason);
}

/* After a failure NCCL goes on as if the tables were not there. */
static ry_nccl_result init(void **context, uint64_t communicator_id, bool displaces_ib)
{
	char reason[RY_GPU_REASON_MAX];
	struct ry_settings settings;
	const struct ry_nic_list *list =
		ry_nccl_sibling_context(communicator_id, context, &settings);
	if (!list)
		return RY_NCCL_INVALID_USAGE;
	enum ry_gin_setting way = ry_gin_choose(&settings, list, reason);
	if (displaces_ib && settings.gin == RY_AUTO && way == RY_GIN_DIRECT &&
	    !strncmp(list->nics->provider, "verbs", strlen("verbs"))) {
		static atomic_bool told;
		if (!atomic_exchange(&told, true))
			RY_INFO("on InfiniBand and RoCE, NCCL before 2.30.7 keeps its own GIN unless "
				"RAILYARD_GIN=direct");
		return RY_NCCL_INVALID_USAGE;
	}
	if (way != RY_GIN_OFF && prepare_gpu(way, reason) < 0)
		way = RY_GIN_OFF;
	announce(settings.gin, way, reason);
	if (way == RY_GIN_OFF)
		return RY_NCCL_INVALID_USAGE;
	chosen = way;
	return RY_NCCL_SUCCESS;
}

/* The net table has brought the logger. */
ry_nccl_result ry_nccl_rma_init(void **context, uint64_t communicator_id, ry_nccl_logger logger)
{
	(void)logger;
	return init(context, communicator_id, false);
}

/* With one of these tables, NCCL gives up its own kernels for the NIC, and ncclPutSignal. */
ry_nccl_result ry_nccl_gin_init(void **context, uint64_t communicator_id, ry_nccl_logger logger)
{
	(void)logger;
	return init(context, communicator_id, true);
}

/* The staged way takes GPU memory too, and NCCL hands it over unasked. But if we said so here, NCCL
 * would believe it of the net table's device of that name. */
ry_nccl_result ry_nccl_rma_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	ry_nccl_result result = ry_nccl_properties(device, properties);
	properties->device_type = RY_NCCL_DEVICE_GIN_PROXY;
	return result;
}

static void close_group(struct ry_nccl_group *group)
{
	ry_stand_in_stop(&group->stand_in);
	if (group->rma)
		ry_rma_close(group->rma);
	if (group->engine)
		ry_engine_cache_put(group->engine);
	free(group);
}

static int open_group(struct ry_nccl_group *group, void *context, int device, void *handle)
{
	char reason[RY_GPU_REASON_MAX] = "it was never turned on";
	enum ry_gin_setting way = chosen;
	group->is_staged = way == RY_GIN_STAGED;
	struct ry_rma_config config = ways[group->is_staged ? RY_RMA_STAGED : RY_RMA_DIRECT];
	/* NCCL 2.28 calls init for only the first of a process's GPUs. */
	config.gpu = way == RY_GIN_OFF ? -ENODEV : prepare_gpu(way, reason);
	if (config.gpu < 0) {
		RY_WARN("cannot use GPU-initiated networking: %s.", reason);
		return -EPROTO;
	}
	int error = ry_nccl_one_sided_engine(context, device, &group->engine);
	config.engine = group->engine;
	return error ? error : ry_rma_open(&config, handle, &group->rma);
}

/* The listener is only a box, from which connect takes the group. */
ry_nccl_result ry_nccl_rma_listen(void *context, int device, void *handle, void **listener)
{
	*listener = NULL;
	if (!handle)
		return ry_nccl_missing("listen", "handle");
	struct ry_nccl_group **box = (struct ry_nccl_group **)ry_allocate(sizeof(void *));
	if (!box || !(*box = ry_allocate(sizeof(**box)))) {
		free((void *)box);
		RY_WARN("cannot listen: out of memory.");
		return RY_NCCL_SYSTEM_ERROR;
	}
	int error = open_group(*box, context, device, handle);
	if (error)
		ry_nccl_rma_close_listen((void *)box);
	else
		*listener = (void *)box;
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_rma_close_listen(void *listener)
{
	struct ry_nccl_group **box = (struct ry_nccl_group **)listener;
	if (box && *box)
		close_group(*box);
	free(listener);
	return RY_NCCL_SUCCESS;
}

static int join(struct ry_nccl_group *group, void *const *handles, int ranks, int rank)
{
	if (rank < 0 || rank >= ranks || (unsigned)ranks > RY_RMA_MOST_RANKS) {
		RY_WARN("cannot connect as rank %d of %d: a group has 1 to %u ranks.", rank, ranks,
			RY_RMA_MOST_RANKS);
		return -EDOM;
	}
	int error = ry_rma_join(group->rma, handles, ranks, rank);
	while (!error && !(error = ry_rma_progress(group->rma)) && !ry_rma_has_joined(group->rma))
		ry_sleep(RY_RMA_NAP);
	return error ? error : ry_stand_in_start(&group->stand_in, group->rma);
}

/* NCCL passes no context here, or another table's. */
ry_nccl_result ry_nccl_rma_connect(void *context, void *handles[], int ranks, int rank,
				   void *listener, void **group)
{
	(void)context;
	struct ry_nccl_group **box = (struct ry_nccl_group **)listener;
	*group = NULL;
	if (!box || !*box || !handles)
		return ry_nccl_missing("connect", handles ? "listener" : "list of handles");
	int error = join(*box, handles, ranks, rank);
	if (error)
		close_group(*box);
	else
		*group = *box;
	*box = NULL;
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_rma_close(void *group)
{
	if (!group)
		return RY_NCCL_SUCCESS;
	ry_rma_linger(((struct ry_nccl_group *)group)->rma);
	close_group(group);
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_rma_register(struct ry_nccl_group *group, int type, struct ry_memory memory,
				    uint64_t flags, void **window)
{
	*window = NULL;
	if (!group || !memory.start)
		return ry_nccl_missing("regMrSym", group ? "buffer" : "group");
	int error = ry_memory_identify(type, !group->is_staged, &memory);
	if (!error)
		error = ry_window_open(group->rma, &memory, flags & RY_NCCL_SIGNAL_NEVER_RESET,
				       (struct ry_window **)window);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_rma_deregister(void *group, void *window)
{
	if (!group || !window)
		return RY_NCCL_SUCCESS;
	for (uint64_t began = ry_now();
	     !ry_window_drain(window) && ry_now() - began < RY_RMA_LINGER;) {
		ry_sleep(RY_RMA_NAP);
		ry_rma_progress(((struct ry_nccl_group *)group)->rma);
	}
	ry_window_close(window);
	return RY_NCCL_SUCCESS;
}
