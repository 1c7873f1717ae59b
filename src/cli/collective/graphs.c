/* Captures an iteration as CUDA graphs without branches. CUDA runs a branch on a work queue of its
 * own choice, where it could wait for ever behind another rank's kernel. */
#include "cli/collective/rank.h"

/* Each bucket of overlap goes alone; otherwise the steps of one communicator make one kernel. */
static unsigned steps_with(const struct ry_plan *plan, size_t step)
{
	unsigned steps = 1U << step;
	for (size_t i = 0; plan->pattern != RY_OVERLAP && i < plan->step_count; i++)
		if (plan->steps[i].group == plan->steps[step].group)
			steps |= 1U << i;
	return steps;
}

static CUgraphExec capture_steps(struct ry_rank *rank, const struct ry_iteration *iteration,
				 unsigned steps)
{
	CUstream stream = rank->streams[0];
	CUgraph graph;
	CUgraphExec runnable;
	/* The global mode would forbid calls in other ranks' threads, and in the plugin's. */
	RY_CUDA(rank, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
	ry_rank_call_nccl(rank, iteration, steps, stream);
	RY_CUDA(rank, cuStreamEndCapture, stream, &graph);
	RY_CUDA(rank, cuGraphInstantiateWithFlags, &runnable, graph, 0);
	RY_CUDA(rank, cuGraphDestroy, graph);
	/* Left to the first launch, this could wait for a peer's running kernel. */
	RY_CUDA(rank, cuGraphUpload, runnable, stream);
	return runnable;
}

void ry_rank_capture(struct ry_rank *rank, const struct ry_iteration *iteration,
		     struct ry_graphs *graphs)
{
	unsigned captured = 0;
	ry_rank_meet(rank);
	for (size_t i = 0; i < iteration->plan->step_count; i++) {
		unsigned steps = steps_with(iteration->plan, i);
		if (!(captured & steps))
			graphs->of_step[i] = capture_steps(rank, iteration, steps);
		captured |= steps;
	}
	/* NCCL uploads a kernel's work on a stream of its own. Waiting for the context is an error
	 * while any rank still captures, and a deadlock once any has launched. */
	ry_rank_meet(rank);
	ry_require_cuda(rank, "cuCtxSynchronize", rank->cuda->cuCtxSynchronize());
	ry_rank_meet(rank);
}

void ry_rank_destroy_graphs(struct ry_rank *rank)
{
	for (size_t i = 0; i < rank->team->job->case_count; i++)
		for (size_t step = 0; step < RY_STEPS_MAX; step++)
			if (rank->graphs[i].of_step[step])
				RY_CUDA(rank, cuGraphExecDestroy, rank->graphs[i].of_step[step]);
}
