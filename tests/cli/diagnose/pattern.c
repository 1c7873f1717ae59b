/* The sends and receives of one step, in the shapes of NCCL's collectives. */
#include "cli/diagnose/trial.h"

struct plan {
	struct ry_operation *operations;
	int count, rank;
};

/* Returns its bit. */
static uint64_t add(struct plan *plan, int host, int tag, bool sends, uint64_t needs)
{
	int peer = host * ry_trial->per_host + plan->rank % ry_trial->per_host;
	RY_EXPECT(plan->count < RY_MOST_OPERATIONS, "a step has too many operations");
	plan->operations[plan->count] = (struct ry_operation){ peer, tag, sends, needs };
	return UINT64_C(1) << plan->count++;
}

static void plan_ring(struct plan *plan, int host, int hosts)
{
	uint64_t previous = 0;
	for (int i = 0; i < ry_trial->ring_chunks; i++) {
		add(plan, (host + 1) % hosts, 0, true, previous);
		previous = add(plan, (host + hosts - 1) % hosts, 0, false, 0);
	}
}

/* The second tree mirrors the first, so that the leaves of one are inside the other. */
static int mirror(int tree, int position)
{
	return tree ? ry_trial->hosts - 1 - position : position;
}

static void plan_tree(struct plan *plan, int tree, int host, int hosts)
{
	int position = mirror(tree, host), first = 2 * position + 1;
	uint64_t needs = 0;
	for (int child = first; child <= first + 1 && child < hosts; child++)
		needs |= add(plan, mirror(tree, child), tree, false, 0);
	if (position) {
		add(plan, mirror(tree, (position - 1) / 2), tree, true, needs);
		needs = add(plan, mirror(tree, (position - 1) / 2), tree, false, 0);
	}
	for (int child = first; child <= first + 1 && child < hosts; child++)
		add(plan, mirror(tree, child), tree, true, needs);
}

int ry_plan_step(int rank, struct ry_operation operations[RY_MOST_OPERATIONS])
{
	struct plan plan = { operations, 0, rank };
	int host = rank / ry_trial->per_host, hosts = ry_trial->hosts;
	if (ry_trial->pattern == RY_PATTERN_RING)
		plan_ring(&plan, host, hosts);
	for (int tree = 0; ry_trial->pattern == RY_PATTERN_TREE && tree < 2; tree++)
		plan_tree(&plan, tree, host, hosts);
	for (int i = 1; ry_trial->pattern == RY_PATTERN_ALL_TO_ALL && i < hosts; i++) {
		add(&plan, (host + hosts - i) % hosts, 0, false, 0);
		add(&plan, (host + i) % hosts, 0, true, 0);
	}
	return plan.count;
}
