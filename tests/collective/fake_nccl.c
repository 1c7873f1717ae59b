/* A stand-in for libnccl that does its collectives in host memory, between threads.
 * FAKE_NCCL_FAULT names something for rank 1 to do wrong. */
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

#define RANKS 8
#define MEETINGS 8
#define CALLS_BEFORE_FAULT 3

/* What the ranks of one communicator share. Its address is the unique id. */
struct meeting {
	pthread_mutex_t lock;
	pthread_cond_t arrival;
	unsigned long arrivals;
	const void *offers[RANKS];
	char hosts[RANKS][32];
};

struct ncclComm {
	struct meeting *meeting;
	int rank, size, calls;
	_Atomic ncclResult_t error;
};

static char host[32]; /* As in NCCL, each loaded copy reads it once. */

static _Thread_local struct {
	ncclComm_t comm;
	const void *sends[RANKS];
	uint32_t *receives[RANKS];
	size_t count;
} group;

static bool has_fault(ncclComm_t comm, const char *name)
{
	const char *fault = getenv("FAKE_NCCL_FAULT");
	return comm->rank == 1 && fault && strcmp(fault, name) == 0;
}

static void meet(ncclComm_t comm)
{
	struct meeting *meeting = comm->meeting;
	pthread_mutex_lock(&meeting->lock);
	unsigned long all_here = (meeting->arrivals++ / comm->size + 1) * comm->size;
	pthread_cond_broadcast(&meeting->arrival);
	while (meeting->arrivals < all_here)
		pthread_cond_wait(&meeting->arrival, &meeting->lock);
	pthread_mutex_unlock(&meeting->lock);
}

static const void *const *exchange(ncclComm_t comm, const void *offer)
{
	comm->meeting->offers[comm->rank] = offer;
	meet(comm);
	return comm->meeting->offers;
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
	static struct meeting meetings[MEETINGS];
	static size_t used;
	struct meeting *meeting = &meetings[used++];
	pthread_mutex_init(&meeting->lock, NULL);
	pthread_cond_init(&meeting->arrival, NULL);
	memcpy(uniqueId, (const void *)&meeting, sizeof(void *));
	return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
	struct meeting *meeting;
	memcpy((void *)&meeting, &commId, sizeof(void *));
	*comm = calloc(1, sizeof(**comm));
	if (!*comm)
		return ncclSystemError;
	**comm = (struct ncclComm){ .meeting = meeting, .rank = rank, .size = nranks };
	if (!host[0])
		(void)snprintf(host, sizeof(host), "%s", getenv("NCCL_HOSTID"));
	memcpy(meeting->hosts[rank], host, sizeof(host));
	meet(*comm);

	const char *net = has_fault(*comm, "fallback") ? "IB" : getenv("NCCL_NET");
	(void)printf("NCCL INFO Using network %s\n", net ? net : "Socket");
	for (int peer = 0; peer < rank; peer++)
		(void)printf("NCCL INFO Channel 00/0 : %d[0] -> %d[0] [send] via %s/%s/0\n", rank,
			     peer, strcmp(meeting->hosts[peer], host) == 0 ? "SHM" : "NET",
			     net ? net : "Socket");
	return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
			   ncclConfig_t *config)
{
	struct wish {
		int color;
		ncclUniqueId id;
	} mine = { .color = color };
	ncclGetUniqueId(&mine.id);
	const void *const *wishes = exchange(comm, &mine);
	ncclUniqueId id = mine.id;
	int size = 0;
	int rank = 0;
	for (int peer = 0; peer < comm->size; peer++) {
		const struct wish *wish = wishes[peer];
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

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
	free(comm);
	return ncclSuccess;
}

static bool is_valid(ncclDataType_t datatype, cudaStream_t stream)
{
	return datatype == ncclUint32 && stream;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
			   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
			   cudaStream_t stream)
{
	uint32_t *sums = is_valid(datatype, stream) && op == ncclSum ? calloc(count, 4) : NULL;
	if (!sums)
		return ncclInvalidUsage;
	const void *const *inputs = exchange(comm, sendbuff);
	for (int peer = 0; peer < comm->size; peer++)
		for (size_t i = 0; i < count; i++)
			sums[i] += ((const uint32_t *)inputs[peer])[i];
	meet(comm);
	if (comm->calls < CALLS_BEFORE_FAULT || !has_fault(comm, "skip"))
		memcpy(recvbuff, sums, count * 4);
	free(sums);
	return finish(comm, (uint32_t *)recvbuff + count - 1);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
			   ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
	if (!is_valid(datatype, stream))
		return ncclInvalidUsage;
	const void *const *inputs = exchange(comm, sendbuff);
	uint32_t *output = recvbuff;
	for (int peer = 0; peer < comm->size; peer++, output += sendcount)
		memcpy(output, inputs[peer], sendcount * 4);
	return finish(comm, output - 1);
}

ncclResult_t ncclGroupStart(void)
{
	group.comm = NULL;
	return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	group.comm = comm;
	group.count = count;
	group.sends[peer] = sendbuff;
	return is_valid(datatype, stream) ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	group.receives[peer] = recvbuff;
	bool matches = comm == group.comm && count == group.count;
	return matches && is_valid(datatype, stream) ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclGroupEnd(void)
{
	ncclComm_t comm = group.comm;
	if (!comm)
		return ncclSuccess;
	const void *const *sends = exchange(comm, (const void *)group.sends);
	for (int peer = 0; peer < comm->size; peer++)
		memcpy(group.receives[peer], ((const void *const *)sends[peer])[comm->rank],
		       group.count * 4);
	return finish(comm, group.receives[0] + group.count - 1);
}
