/* A stand-in for libnccl that does its collectives in host memory, between threads.
 * FAKE_NCCL_FAULT names something for rank 1 to do wrong. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nccl.h>
/* The header leaves out the "void" that makes these prototypes. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */
#pragma GCC visibility pop

#include "rigs/fakes/fake_stream.h"

#define RANKS 8
#define GROUP_CALLS 4
#define REGIONS 4
#define MAX_RENDEZVOUS 8
#define CALLS_BEFORE_FAULT 3

/* What the ranks of one communicator share. Its address is the unique id. */
struct rendezvous {
	pthread_mutex_t lock;
	pthread_cond_t arrival;
	unsigned long arrivals;
	const void *offers[RANKS];
	char hosts[RANKS][32];
};

struct ncclComm {
	struct rendezvous *rendezvous;
	int rank, size, calls, graphs;
	struct fake_region {
		const char *start, *end;
		bool used;
	} regions[REGIONS];
	_Atomic ncclResult_t error;
};

static char host[32]; /* As in NCCL, each loaded copy reads it once. */

struct call {
	ncclResult_t (*run)(const struct call *call);
	ncclComm_t comm;
	const void *sends[RANKS];
	uint32_t *receives[RANKS];
	size_t count;
};

/* The calls of one communicator make one kernel, and so one node of a graph. */
struct kernel {
	struct call calls[GROUP_CALLS];
	int call_count, replays;
};

static _Thread_local struct {
	bool open;
	struct fake_stream *stream;
	struct call calls[GROUP_CALLS];
	int call_count;
} group;

static bool has_fault(ncclComm_t comm, const char *name)
{
	const char *fault = getenv("FAKE_NCCL_FAULT");
	return comm->rank == 1 && fault && strcmp(fault, name) == 0;
}

static void meet(ncclComm_t comm)
{
	struct rendezvous *rendezvous = comm->rendezvous;
	pthread_mutex_lock(&rendezvous->lock);
	unsigned long all_here = (rendezvous->arrivals++ / comm->size + 1) * comm->size;
	pthread_cond_broadcast(&rendezvous->arrival);
	while (rendezvous->arrivals < all_here)
		pthread_cond_wait(&rendezvous->arrival, &rendezvous->lock);
	pthread_mutex_unlock(&rendezvous->lock);
}

static const void *const *exchange(ncclComm_t comm, const void *offer)
{
	comm->rendezvous->offers[comm->rank] = offer;
	meet(comm);
	return comm->rendezvous->offers;
}

static ncclResult_t finish(ncclComm_t comm, uint32_t *last_element)
{
	meet(comm);
	if (++comm->calls < CALLS_BEFORE_FAULT)
		return ncclSuccess;
	if (has_fault(comm, "flip"))
		*last_element ^= 1;
	if (has_fault(comm, "crash"))
		(void)raise(SIGKILL);
	if (has_fault(comm, "error")) {
		(void)puts("\nhost:1:1 [0] net.cc:1 NCCL WARN the peer is \033[1mgone");
		comm->error = ncclRemoteError;
	}
	while (has_fault(comm, "hang") || has_fault(comm, "error"))
		pause();
	return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
	*version = 22809;
	return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
	return result == ncclRemoteError ? "remote error" : "invalid usage";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
	static struct rendezvous all_rendezvous[MAX_RENDEZVOUS];
	static size_t used;
	struct rendezvous *rendezvous = &all_rendezvous[used++];
	pthread_mutex_init(&rendezvous->lock, NULL);
	pthread_cond_init(&rendezvous->arrival, NULL);
	memcpy(uniqueId, (const void *)&rendezvous, sizeof(void *));
	return ncclSuccess;
}

/* As NCCL 2.28 does, which knows no version after 11. */
static void load_plugin(void)
{
	const char *path = getenv("NCCL_NET_PLUGIN");
	void *plugin = path && *path == '/' ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
	for (int version = 11; plugin && version >= 6; version--) {
		char symbol[32];
		(void)snprintf(symbol, sizeof(symbol), "ncclNetPlugin_v%d", version);
		const char *const *name = (const char *const *)dlsym(plugin, symbol);
		if (name) {
			(void)printf("NCCL INFO NET/Plugin: Loaded net plugin %s (v%d)\n", *name,
				     version);
			return;
		}
	}
}

static void load_tuner(void)
{
	const char *suffix = getenv("NCCL_TUNER_PLUGIN");
	char file[256];
	(void)snprintf(file, sizeof(file), "libnccl-tuner-%s.so", suffix ? suffix : "none");
	void *tuner = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	const char *const *name =
		tuner ? (const char *const *)dlsym(tuner, "ncclTunerPlugin_v5") : NULL;
	if (name)
		(void)printf("NCCL INFO TUNER/Plugin: Using %s (v5)\n", *name);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
	struct rendezvous *rendezvous;
	memcpy((void *)&rendezvous, &commId, sizeof(void *));
	*comm = calloc(1, sizeof(**comm));
	if (!*comm)
		return ncclSystemError;
	**comm = (struct ncclComm){ .rendezvous = rendezvous, .rank = rank, .size = nranks };
	if (!host[0]) {
		(void)snprintf(host, sizeof(host), "%s", getenv("NCCL_HOSTID"));
		load_plugin();
		load_tuner();
	}
	memcpy(rendezvous->hosts[rank], host, sizeof(host));
	meet(*comm);

	const char *net = has_fault(*comm, "fallback") ? "IB" : getenv("NCCL_NET");
	(void)printf("NCCL INFO Using network %s\n", net ? net : "Socket");
	for (int peer = 0; peer < rank; peer++)
		(void)printf("NCCL INFO Channel 00/0 : %d[0] -> %d[0] [send] via %s/%s/0\n", rank,
			     peer, strcmp(rendezvous->hosts[peer], host) == 0 ? "SHM" : "NET",
			     net ? net : "Socket");
	return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
			   ncclConfig_t *config)
{
	struct split_request {
		int color;
		ncclUniqueId id;
	} mine = { .color = color };
	ncclGetUniqueId(&mine.id);
	const void *const *wishes = exchange(comm, &mine);
	ncclUniqueId id = mine.id;
	int size = 0;
	int rank = 0;
	for (int peer = 0; peer < comm->size; peer++) {
		const struct split_request *wish = wishes[peer];
		if (wish->color != color)
			continue;
		id = wish->id;
		rank += peer < comm->rank;
		size++;
	}
	meet(comm);
	return config || key != comm->rank ? ncclInvalidUsage
					   : ncclCommInitRank(newcomm, size, id, rank);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
	*asyncError = comm->error;
	return ncclSuccess;
}

/* NCCL would wait for ever for a graph. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
	bool in_use = comm->graphs;
	for (int i = 0; i < REGIONS; i++)
		in_use |= comm->regions[i].start != NULL;
	free(comm);
	return in_use ? ncclInvalidUsage : ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
	*ptr = malloc(size);
	return *ptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclMemFree(void *ptr)
{
	free(ptr);
	return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
	struct fake_region *region = comm->regions;
	while (region->start)
		region++;
	*region = (struct fake_region){ buff, (char *)buff + size, false };
	*handle = region;
	return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
	*(struct fake_region *)handle = (struct fake_region){ 0 };
	return comm ? ncclSuccess : ncclInvalidUsage;
}

static void use_buffer(const struct call *call, const void *buffer)
{
	for (struct fake_region *region = call->comm->regions; region->start; region++) {
		if (region->used || (const char *)buffer < region->start ||
		    (const char *)buffer + call->count * 4 > region->end)
			continue;
		region->used = true;
		(void)puts(
			has_fault(call->comm, "refuse")
				? "NCCL INFO rank 1 failed to NET register userbuff 0x1 GDR flag 1"
				: "NCCL INFO rank 0 - NET register userbuff 0x1");
	}
}

static ncclResult_t all_reduce(const struct call *call)
{
	ncclComm_t comm = call->comm;
	uint32_t *sums = calloc(call->count, 4);
	if (!sums)
		return ncclSystemError;
	const void *const *inputs = exchange(comm, call->sends[0]);
	for (int peer = 0; peer < comm->size; peer++)
		for (size_t i = 0; i < call->count; i++)
			sums[i] += ((const uint32_t *)inputs[peer])[i];
	meet(comm);
	if (comm->calls < CALLS_BEFORE_FAULT || !has_fault(comm, "skip"))
		memcpy(call->receives[0], sums, call->count * 4);
	free(sums);
	return finish(comm, call->receives[0] + call->count - 1);
}

static ncclResult_t all_gather(const struct call *call)
{
	const void *const *inputs = exchange(call->comm, call->sends[0]);
	uint32_t *output = call->receives[0];
	for (int peer = 0; peer < call->comm->size; peer++, output += call->count)
		memcpy(output, inputs[peer], call->count * 4);
	return finish(call->comm, output - 1);
}

static ncclResult_t all_to_all(const struct call *call)
{
	ncclComm_t comm = call->comm;
	const void *const *sends = exchange(comm, (const void *)call->sends);
	for (int peer = 0; peer < comm->size; peer++)
		memcpy(call->receives[peer], ((const void *const *)sends[peer])[comm->rank],
		       call->count * 4);
	return finish(comm, call->receives[0] + call->count - 1);
}

/* The fault "stale" gives each replay the first element of the replay before. */
static void replay(void *work)
{
	static uint32_t previous;
	struct kernel *kernel = work;
	for (int i = 0; i < kernel->call_count; i++)
		if (kernel->calls[i].run(&kernel->calls[i]))
			abort();
	if (!has_fault(kernel->calls[0].comm, "stale"))
		return;
	if (kernel->replays++)
		*kernel->calls[0].receives[0] = previous;
	previous = *kernel->calls[0].receives[0];
}

static void release_kernel(void *work)
{
	((struct kernel *)work)->calls[0].comm->graphs--;
	free(work);
}

static ncclResult_t capture(struct fake_graph *graph, const struct call *call, int first_node)
{
	struct kernel *kernel =
		graph->node_count > first_node ? graph->nodes[graph->node_count - 1].work : NULL;
	if (!kernel || kernel->calls[0].comm != call->comm) {
		if (!(kernel = calloc(1, sizeof(*kernel))))
			return ncclSystemError;
		graph->nodes[graph->node_count++] =
			(struct fake_node){ replay, release_kernel, kernel };
		call->comm->graphs++;
	}
	kernel->calls[kernel->call_count++] = *call;
	return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
	group.open = true;
	return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
	struct fake_graph *graph = group.stream->capture;
	int first_node = graph ? graph->node_count : 0;
	ncclResult_t result = ncclSuccess;
	for (int i = 0; !result && i < group.call_count; i++) {
		const struct call *call = &group.calls[i];
		use_buffer(call, call->sends[0]);
		use_buffer(call, call->receives[0]);
		result = graph ? capture(graph, call, first_node) : call->run(call);
	}
	group.open = false;
	group.call_count = 0;
	return result;
}

static ncclResult_t add_call(const struct call *call, ncclDataType_t datatype, cudaStream_t stream)
{
	if (datatype != ncclUint32 || !stream)
		return ncclInvalidUsage;
	group.stream = (struct fake_stream *)stream;
	group.calls[group.call_count++] = *call;
	return group.open ? ncclSuccess : ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
			   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
			   cudaStream_t stream)
{
	struct call call = { all_reduce, comm, { sendbuff }, { recvbuff }, count };
	return op == ncclSum ? add_call(&call, datatype, stream) : ncclInvalidUsage;
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
			   ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
	struct call call = { all_gather, comm, { sendbuff }, { recvbuff }, sendcount };
	return add_call(&call, datatype, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	struct call call = { .run = all_to_all, .comm = comm, .count = count };
	ncclResult_t result = group.call_count ? ncclSuccess : add_call(&call, datatype, stream);
	group.calls[0].sends[peer] = sendbuff;
	return result;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	group.calls[0].receives[peer] = recvbuff;
	bool matches = comm == group.calls[0].comm && count == group.calls[0].count;
	return matches && datatype == ncclUint32 && stream ? ncclSuccess : ncclInvalidUsage;
}
