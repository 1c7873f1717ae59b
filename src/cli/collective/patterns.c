/* Turns a plan into calls of NCCL and CUDA. */
#include "cli/collective/rank.h"

/* CUDA's driver takes addresses as integers, NCCL as pointers. */
static void *element(CUdeviceptr buffer, size_t index)
{
	return (void *)(uintptr_t)(buffer + index * RY_ELEMENT);
}

static void all_reduce(struct ry_rank *rank, const struct ry_iteration *at,
		       const struct ry_step *step, CUstream stream)
{
	void *output = element(at->output, step->output);
	void *input = at->plan->pattern == RY_OVERLAP ? output : element(at->input, step->input);
	RY_NCCL(rank, ncclAllReduce, input, output, step->count, ncclUint32, ncclSum,
		rank->comms[step->group], stream);
}

static void all_gather(struct ry_rank *rank, const struct ry_iteration *at,
		       const struct ry_step *step, CUstream stream)
{
	RY_NCCL(rank, ncclAllGather, element(at->input, step->input),
		element(at->output, step->output), step->count, ncclUint32,
		rank->comms[step->group], stream);
}

/* The first use connects, which waits for the GPU. That is safe only because every rank connects to
 * every other, and NCCL lets none launch until its peers have finished. */
static void all_to_all(struct ry_rank *rank, const struct ry_iteration *at,
		       const struct ry_step *step, CUstream stream)
{
	ncclComm_t comm = rank->comms[step->group];
	for (int peer = 0; peer < rank->team->job->ranks; peer++) {
		size_t block = (size_t)peer * step->count;
		RY_NCCL(rank, ncclSend, element(at->input, block), step->count, ncclUint32, peer,
			comm, stream);
		RY_NCCL(rank, ncclRecv, element(at->output, block), step->count, ncclUint32, peer,
			comm, stream);
	}
}

void ry_rank_call_nccl(struct ry_rank *rank, const struct ry_iteration *iteration, unsigned steps,
		       CUstream stream)
{
	const struct ry_plan *plan = iteration->plan;
	__typeof__(all_reduce) *call = all_reduce;
	bool grouped = plan->pattern == RY_ALL_GATHER || plan->pattern == RY_ALL_TO_ALL;
	if (grouped) {
		call = plan->pattern == RY_ALL_GATHER ? all_gather : all_to_all;
		ry_require_nccl(rank, "ncclGroupStart", rank->nccl.ncclGroupStart());
	}
	for (size_t i = 0; i < plan->step_count; i++)
		if (steps & 1U << i)
			call(rank, iteration, &plan->steps[i], stream);
	if (grouped)
		ry_require_nccl(rank, "ncclGroupEnd", rank->nccl.ncclGroupEnd());
}

static void run_steps(struct ry_rank *rank, const struct ry_iteration *iteration, unsigned steps,
		      CUstream stream)
{
	if (!iteration->graphs) {
		ry_rank_call_nccl(rank, iteration, steps, stream);
		return;
	}
	for (size_t i = 0; i < iteration->plan->step_count; i++)
		if (steps & 1U << i && iteration->graphs->of_step[i])
			RY_CUDA(rank, cuGraphLaunch, iteration->graphs->of_step[i], stream);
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
static void overlap(struct ry_rank *rank, const struct ry_iteration *at)
{
	CUstream compute = rank->streams[0];
	CUstream *sides = &rank->streams[1];
	for (size_t i = 0; i < at->plan->step_count; i++) {
		const struct ry_step *step = &at->plan->steps[i];
		RY_CUDA(rank, cuMemcpyDtoDAsync, at->output + step->output * RY_ELEMENT,
			at->input + step->input * RY_ELEMENT, step->count * RY_ELEMENT, compute);
		make_wait(rank, sides[step->group], compute);
		run_steps(rank, at, 1U << i, sides[step->group]);
	}
	for (int group = 0; group < RY_OVERLAP_GROUPS; group++)
		make_wait(rank, compute, sides[group]);
}

void ry_rank_enqueue(struct ry_rank *rank, const struct ry_iteration *iteration)
{
	if (iteration->plan->pattern == RY_OVERLAP)
		overlap(rank, iteration);
	else
		run_steps(rank, iteration, ~0U, rank->streams[0]);
	if (iteration->plan->pattern == RY_BARRIER)
		RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
}
