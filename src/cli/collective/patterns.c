/* Turns a plan into calls of NCCL and CUDA. */
#include "cli/collective/rank.h"

/* Where one iteration reads and writes. */
struct buffers {
	CUdeviceptr input, output;
};

/* CUDA's driver takes addresses as integers, NCCL as pointers. */
static void *element(CUdeviceptr buffer, size_t index)
{
	return (void *)(uintptr_t)(buffer + index * RY_ELEMENT);
}

static void all_reduce(struct ry_rank *rank, const struct ry_plan *plan, struct buffers at)
{
	RY_NCCL(rank, ncclAllReduce, element(at.input, 0), element(at.output, 0),
		plan->steps[0].count, ncclUint32, ncclSum, rank->comms[RY_GROUP_WORLD],
		rank->streams[0]);
}

static void barrier(struct ry_rank *rank, const struct ry_plan *plan, struct buffers at)
{
	all_reduce(rank, plan, at);
	RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
}

static void all_gather(struct ry_rank *rank, const struct ry_plan *plan, struct buffers at)
{
	ry_require_nccl(rank, "ncclGroupStart", rank->nccl.ncclGroupStart());
	for (size_t i = 0; i < plan->step_count; i++) {
		const struct ry_step *step = &plan->steps[i];
		RY_NCCL(rank, ncclAllGather, element(at.input, step->input),
			element(at.output, step->output), step->count, ncclUint32,
			rank->comms[step->group], rank->streams[0]);
	}
	ry_require_nccl(rank, "ncclGroupEnd", rank->nccl.ncclGroupEnd());
}

/* The first use connects, which waits for the GPU. That is safe only because every rank connects to
 * every other, and NCCL lets none launch until its peers have finished. */
static void all_to_all(struct ry_rank *rank, const struct ry_plan *plan, struct buffers at)
{
	size_t count = plan->steps[0].count;
	ncclComm_t comm = rank->comms[RY_GROUP_WORLD];
	ry_require_nccl(rank, "ncclGroupStart", rank->nccl.ncclGroupStart());
	for (int peer = 0; peer < rank->team->job->ranks; peer++) {
		size_t block = (size_t)peer * count;
		RY_NCCL(rank, ncclSend, element(at.input, block), count, ncclUint32, peer, comm,
			rank->streams[0]);
		RY_NCCL(rank, ncclRecv, element(at.output, block), count, ncclUint32, peer, comm,
			rank->streams[0]);
	}
	ry_require_nccl(rank, "ncclGroupEnd", rank->nccl.ncclGroupEnd());
}

static void make_wait(struct ry_rank *rank, CUstream waiter, CUstream awaited)
{
	struct ry_event *event;
	ry_require_cuda(rank, "taking an event", ry_event_take(&rank->gpu->events, &event));
	RY_CUDA(rank, cuEventRecord, event->handle, awaited);
	RY_CUDA(rank, cuStreamWaitEvent, waiter, event->handle, 0);
	ry_event_give_back(&rank->gpu->events, event);
}

/* A copy stands for the backward pass. Its bucket is reduced in place, so a reduction that ran
 * ahead of its event would sum the poison. */
static void overlap(struct ry_rank *rank, const struct ry_plan *plan, struct buffers at)
{
	CUstream compute = rank->streams[0];
	CUstream *sides = &rank->streams[1];
	for (size_t i = 0; i < plan->step_count; i++) {
		const struct ry_step *step = &plan->steps[i];
		RY_CUDA(rank, cuMemcpyDtoDAsync, at.output + step->output * RY_ELEMENT,
			at.input + step->input * RY_ELEMENT, step->count * RY_ELEMENT, compute);
		make_wait(rank, sides[step->group], compute);
		void *bucket = element(at.output, step->output);
		RY_NCCL(rank, ncclAllReduce, bucket, bucket, step->count, ncclUint32, ncclSum,
			rank->comms[step->group], sides[step->group]);
	}
	for (int group = 0; group < RY_OVERLAP_GROUPS; group++)
		make_wait(rank, compute, sides[group]);
}

void ry_rank_enqueue(struct ry_rank *rank, const struct ry_plan *plan, uint64_t iteration,
		     size_t slot)
{
	static void (*const patterns[RY_PATTERNS])(struct ry_rank *, const struct ry_plan *,
						   struct buffers) = {
		[RY_ALL_REDUCE] = all_reduce, [RY_BARRIER] = barrier, [RY_ALL_GATHER] = all_gather,
		[RY_ALL_TO_ALL] = all_to_all, [RY_OVERLAP] = overlap,
	};
	struct buffers at = { rank->input + ry_input_shift(iteration) * RY_ELEMENT,
			      rank->output + slot * plan->slot * RY_ELEMENT };
	patterns[plan->pattern](rank, plan, at);
}
