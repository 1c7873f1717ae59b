/* Turns one-sided operations on, and opens and closes their groups and windows. All waiting for
 * peers happens here. */
#include "nccl/rma_calls.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"
#include "gpu/copier.h"
#include "nccl/calls.h"
#include "nccl/engine_cache.h"
#include "nccl/gin_choice.h"
#include "nccl/protocols.h"

#include <errno.h>
#include <stdlib.h>

#define LINGER (2 * RY_SECOND)
#define BUSY_NAP (100 * RY_US)
#define IDLE_NAP (10 * RY_MS)

static const struct ry_rma_config ways[] = {
	[RY_RMA_DIRECT] = { .way = RY_RMA_DIRECT, .piece_bytes = RY_MIB, .parcels = 128 },
	[RY_RMA_STAGED] = { .way = RY_RMA_STAGED, .piece_bytes = 256 * RY_KIB, .parcels = 32 },
};

static _Atomic enum ry_gin_setting chosen;

/* Returns the GPU's ordinal, or -errno with a reason. */
static int prepare_gpu(enum ry_gin_setting way, char reason[static RY_GPU_REASON_MAX])
{
	int gpu = ry_gpu_current(reason);
	int error = gpu >= 0 && way == RY_GIN_STAGED ? ry_copier_prove(gpu, reason) : 0;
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
ry_nccl_result ry_nccl_rma_init(void **context, uint64_t communicator_id, ry_nccl_logger logger)
{
	(void)logger; /* The net table has brought it. */
	char reason[RY_GPU_REASON_MAX];
	struct ry_settings settings;
	const struct ry_nic_list *list =
		ry_nccl_sibling_context(communicator_id, context, &settings);
	if (!list)
		return RY_NCCL_INVALID_USAGE;
	enum ry_gin_setting way = ry_gin_choose(&settings, list, reason);
	if (way != RY_GIN_OFF && prepare_gpu(way, reason) < 0)
		way = RY_GIN_OFF;
	announce(settings.gin, way, reason);
	if (way == RY_GIN_OFF)
		return RY_NCCL_INVALID_USAGE;
	chosen = way;
	return RY_NCCL_SUCCESS;
}

/* The staged way takes GPU memory too, and NCCL hands it over unasked. But if we said so here, NCCL
 * would believe it of the net table's device of that name. */
ry_nccl_result ry_nccl_rma_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	ry_nccl_result result = ry_nccl_properties(device, properties);
	properties->device_type = RY_NCCL_DEVICE_GIN_PROXY;
	return result;
}

/* Peers may need a rank whose NCCL has stopped polling, or has yet to begin. */
static void *stand_in(void *argument)
{
	struct ry_nccl_group *group = argument;
	while (group->has_thread)
		ry_sleep(ry_rma_visit(group->rma) ? BUSY_NAP : IDLE_NAP);
	return NULL;
}

static void close_group(struct ry_nccl_group *group)
{
	if (atomic_exchange(&group->has_thread, false))
		pthread_join(group->thread, NULL);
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
	struct ry_engine_config made;
	int error = ry_nccl_one_sided_engine(context, device, config.piece_bytes, &made,
					     &group->engine);
	if (error)
		return error;
	config.engine = group->engine;
	for (unsigned i = 0; !group->is_staged && i < made.rail_count; i++) {
		config.flushes |= ry_needs_forced_flush(&made.nics[i]->traits);
		config.flushes_by_cuda |= !made.nics[i]->traits.self_read;
	}
	return ry_rma_open(&config, handle, &group->rma);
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
		ry_sleep(BUSY_NAP);
	if (error)
		return error;
	group->has_thread = true;
	error = ry_thread_start(&group->thread, "railyard-rma", stand_in, group);
	if (error) {
		group->has_thread = false;
		RY_WARN("cannot connect: no thread will start. Check ulimit -u.");
	}
	return error;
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

/* A kernel need not wait for its last puts, and a peer may be waiting for them. */
ry_nccl_result ry_nccl_rma_close(void *group)
{
	if (!group)
		return RY_NCCL_SUCCESS;
	struct ry_rma_group *rma = ((struct ry_nccl_group *)group)->rma;
	for (uint64_t began = ry_now(); !ry_rma_is_idle(rma) && ry_now() - began < LINGER;) {
		ry_sleep(BUSY_NAP);
		ry_rma_progress(rma);
	}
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
	for (uint64_t began = ry_now(); !ry_window_drain(window) && ry_now() - began < LINGER;) {
		ry_sleep(BUSY_NAP);
		ry_rma_progress(((struct ry_nccl_group *)group)->rma);
	}
	ry_window_close(window);
	return RY_NCCL_SUCCESS;
}
