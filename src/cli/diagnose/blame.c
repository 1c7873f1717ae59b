/* Records culprits, and has the words for each kind. */
#include <stdlib.h>
#include <string.h>

#include "cli/diagnose/verdict.h"

#define RUN_DOCTOR "'railyard doctor --job'"
#define SEE_ITS_STACK "See where it is, as with 'py-spy dump --pid PID' or 'gdb -p PID'"

static const struct {
	const char *name, *predicate, *next_step;
} kinds[RY_KINDS] = {
	[RY_KIND_SLOW_NIC] = { "slow-nic", NULL,
			       "Check that NIC's speed, cable and switch port, and its PCIe link in "
			       "'railyard topo'. RAILYARD_RAILS=^NAME leaves it out." },
	[RY_KIND_SLOW_HOST] = { "slow-host", NULL,
				"Check that host's load, its PCIe links in 'railyard topo' and its "
				"switch, or exclude it." },
	[RY_KIND_SLOW_LINK] = { "slow-link", NULL,
				"Test both hosts against others with " RUN_DOCTOR ". If both pass, "
				"check the switches between them." },
	[RY_KIND_DEAD_RAIL] = { "dead-rail", NULL,
				"Check the cable, the switch port, the MTU and any firewall; " RUN_DOCTOR
				" tests each rail." },
	[RY_KIND_LATE] = { "late-rank", "is late, and the job waits for it",
			   "The network is not at fault. Look at that rank's GPU (clocks, "
			   "temperature), its CPUs and its input." },
	[RY_KIND_STOPPED] = { "stopped-posting", "has stopped posting, and the job waits for it",
			      SEE_ITS_STACK ": it has skipped a collective, or is stuck in its "
					    "own code or on its GPU." },
	[RY_KIND_PAUSED] = { "paused-rank", "is paused",
			     "Look for a debugger, a checkpoint, a frozen cgroup or a SIGSTOP. "
			     "The job goes on once it runs again." },
	[RY_KIND_DEAD] = { "dead-rank", "has ended or is cut off",
			   "Read its log, and its host's kernel log for a crash or a lack of memory." },
	[RY_KIND_NEVER_CONNECTED] = { "never-connected", "never connected",
				      "See whether it was started, and read its log. It may be "
				      "stuck before its first collective." },
	[RY_KIND_CYCLE] = { "wait-cycle", NULL,
			    "Compare the order of their collectives, sends and receives, as with "
			    "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=COLL." },
	[RY_KIND_MISMATCH] = { "mismatch", NULL,
			       "Compare the order and sizes of their collectives, as with "
			       "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=COLL." },
};

const char *ry_kind_name(enum ry_kind kind)
{
	return kinds[kind].name;
}

struct ry_words ry_say_next_step(const struct ry_blame *blame)
{
	return ry_say("%s", kinds[blame->kind].next_step);
}

struct ry_blame *ry_blame(struct ry_diagnosis *diagnosis, struct ry_blame blame)
{
	struct ry_blame *added = RY_APPEND(diagnosis->culprits, diagnosis->count);
	*added = blame;
	return added;
}

struct ry_blame *ry_blame_rank(struct ry_diagnosis *diagnosis, enum ry_kind kind,
			       const struct ry_members *node, const struct ry_member *member,
			       char *evidence)
{
	const char *predicate = kinds[kind].predicate;
	struct ry_blame blame = { kind, node ? (*node->members)->place : NULL, member,
				  .uncertain = !member, .evidence = evidence };
	if (node && !member)
		blame.headline = ry_format("A rank on %s %s; the evidence does not tell which",
					   (*node->members)->host, predicate);
	else if (node && member->rank != RY_NO_RANK)
		blame.headline = ry_format("R%s %s", ry_say_member(member).text + 1, predicate);
	else if (node)
		blame.headline =
			ry_format("Process %lld on %s %s", member->pid, member->host, predicate);
	else
		blame.headline =
			ry_format("A rank %s; the evidence does not tell which", predicate);
	return ry_blame(diagnosis, blame);
}

void ry_acquit(struct ry_diagnosis *diagnosis, size_t first, size_t end)
{
	struct ry_blame *culprits = diagnosis->culprits;
	for (size_t i = first; i < end; i++) {
		free(culprits[i].headline);
		free(culprits[i].evidence);
	}
	memmove(culprits + first, culprits + end, (diagnosis->count - end) * sizeof(*culprits));
	diagnosis->count -= end - first;
}

void ry_note_that(struct ry_diagnosis *diagnosis, struct ry_words words)
{
	json_array_append_new(diagnosis->notes, ry_json_text(words.text));
}

void ry_contest_enter(struct ry_contest *contest, const struct ry_member *member, double score)
{
	if (!contest->count++ || score > contest->best) {
		contest->second = contest->best;
		contest->best = score;
		contest->leader = member;
	} else if (contest->count == 2 || score > contest->second) {
		contest->second = score;
	}
}

const struct ry_member *ry_contest_winner(const struct ry_contest *contest, double margin)
{
	return contest->count == 1 || contest->best - contest->second >= margin ? contest->leader
										: NULL;
}
