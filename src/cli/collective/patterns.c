/* Turns a plan into calls of NCCL and CUDA, or captures those as graphs. */
#include "cli/collective/rank.h"

/* CUDA's driver takes addresses as integers, NCCL as pointers. */
static void *element(CUdeviceptr buffer, size_t index)
{
	return (void *)(uintptr_t)(buffer + index * RY_ELEMENT);
}

static void all_reduce(struct ry_nccl_rank *rank, const struct ry_iteration *at,
		       const struct ry_step *step, CUstream stream)
{
	void *output = element(at->output, step->output);
	void *input = at->plan->pattern == RY_OVERLAP ? output : element(at->input, step->input);
	RY_NCCL(rank, ncclAllReduce, input, output, step->count, ncclUint32, ncclSum,
		rank->comms[step->group], stream);
}

static void all_gather(struct ry_nccl_rank *rank, const struct ry_iteration *at,
		       const struct ry_step *step, CUstream stream)
{
	RY_NCCL(rank, ncclAllGather, element(at->input, step->input),
		element(at->output, step->output), step->count, ncclUint32,
		rank->comms[step->group], stream);
}

/* The first use connects, which waits for the GPU. That is safe only because every rank connects to
 * every other, and NCCL lets none launch until its peers have finished. */
static void all_to_all(struct ry_nccl_rank *rank, const struct ry_iteration *at,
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

/* For the steps whose bits are set. */
static void call_nccl(struct ry_nccl_rank *rank, const struct ry_iteration *iteration,
		      unsigned steps, CUstream stream)
{
	const struct ry_collective_plan *plan = iteration->plan;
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

static void run_steps(struct ry_nccl_rank *rank, const struct ry_iteration *iteration,
		      unsigned steps, CUstream stream)
{
	if (!iteration->graphs) {
		call_nccl(rank, iteration, steps, stream);
		return;
	}
	for (size_t i = 0; i < iteration->plan->step_count; i++)
		if (steps & 1U << i && iteration->graphs->of_step[i])
			RY_CUDA(rank, cuGraphLaunch, iteration->graphs->of_step[i], stream);
}

/* A wait holds what the event recorded at that moment, so one event serves for all. */
static void make_wait(struct ry_nccl_rank *rank, CUstream waiter, CUstream awaited)
{
	RY_CUDA(rank, cuEventRecord, rank->event, awaited);
	RY_CUDA(rank, cuStreamWaitEvent, waiter, rank->event, 0);
}

/* A copy stands for the backward pass. Its bucket is reduced in place, so a reduction that ran
 * ahead of its event would sum the poison. */
static void overlap(struct ry_nccl_rank *rank, const struct ry_iteration *at)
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

void ry_rank_enqueue(struct ry_nccl_rank *rank, const struct ry_iteration *iteration)
{
	if (iteration->plan->pattern == RY_OVERLAP)
		overlap(rank, iteration);
	else
		run_steps(rank, iteration, ~0U, rank->streams[0]);
	if (iteration->plan->pattern == RY_BARRIER)
		RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
}

/* Each bucket of overlap goes alone; otherwise the steps of one communicator make one kernel. */
static unsigned steps_with(const struct ry_collective_plan *plan, size_t step)
{
	unsigned steps = 1U << step;
	for (size_t i = 0; plan->pattern != RY_OVERLAP && i < plan->step_count; i++)
		if (plan->steps[i].group == plan->steps[step].group)
			steps |= 1U << i;
	return steps;
}

static CUgraphExec capture_steps(struct ry_nccl_rank *rank, const struct ry_iteration *iteration,
				 unsigned steps)
{
	CUstream stream = rank->streams[0];
	CUgraph graph;
	CUgraphExec runnable;
	/* The global mode would forbid calls in other ranks' threads, and in the plugin's. */
	RY_CUDA(rank, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
	call_nccl(rank, iteration, steps, stream);
	RY_CUDA(rank, cuStreamEndCapture, stream, &graph);
	RY_CUDA(rank, cuGraphInstantiateWithFlags, &runnable, graph, 0);
	RY_CUDA(rank, cuGraphDestroy, graph);
	/* Left to the first launch, this could wait for a peer's running kernel. */
	RY_CUDA(rank, cuGraphUpload, runnable, stream);
	return runnable;
}

/* The graphs have no branches. CUDA runs a branch on a work queue of its own choice, where it could
 * wait for ever behind another rank's kernel. */
void ry_rank_capture(struct ry_nccl_rank *rank, const struct ry_iteration *iteration,
		     struct ry_graphs *graphs)
{
	unsigned captured = 0;
	ry_rank_barrier(rank);
	for (size_t i = 0; i < iteration->plan->step_count; i++) {
		unsigned steps = steps_with(iteration->plan, i);
		if (!(captured & steps))
			graphs->of_step[i] = capture_steps(rank, iteration, steps);
		captured |= steps;
	}
	/* NCCL uploads a kernel's work on a stream of its own. Waiting for the context is an error
	 * while any rank still captures, and a deadlock once any has launched. */
	ry_rank_barrier(rank);
	ry_require_cuda(rank, "cuCtxSynchronize", rank->cuda->cuCtxSynchronize());
	ry_rank_barrier(rank);
}
