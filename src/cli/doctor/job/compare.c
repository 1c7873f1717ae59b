/* Compares the hosts' facts, and reports those that differ from what most hosts have. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/doctor/job/job.h"

static const struct {
	const char *check, *fix;
	enum ry_severity if_less, if_more;
	bool is_number; /* Of two values that are as common, the greater is then right. */
} rules[RY_FACT_RULES] = {
	[RY_FACT_RELEASE] = { "versions", "Install one release on all hosts.", RY_FAILURE,
			      RY_FAILURE, false },
	[RY_FACT_VERSION] = { "versions", "Give all hosts the same.", RY_WARNING, RY_WARNING,
			      false },
	[RY_FACT_PROVIDER] = { "provider",
			       "Give all hosts the same libfabric, FI_PROVIDER, NCCL_NET and NCCL_SOCKET_FAMILY.",
			       RY_FAILURE, RY_FAILURE, false },
	[RY_FACT_AMOUNT] = { "hardware", "Run 'railyard doctor' there, and see what it leaves out.",
			     RY_FAILURE, RY_WARNING, true },
	[RY_FACT_MTU] = { "mtu", "Give all hosts the same (ip link set NAME mtu BYTES).",
			  RY_FAILURE, RY_FAILURE, true },
	[RY_FACT_SHARED] = { "settings",
			     "Give it one value on all hosts, or they refuse to connect.",
			     RY_FAILURE, RY_FAILURE, false },
	[RY_FACT_SETTING] = { "settings", "Give all hosts the same; see nccl.conf too.", RY_WARNING,
			      RY_WARNING, false },
};

static void add_fact(struct ry_job_host *host, struct ry_fact fact)
{
	*RY_APPEND(host->facts, host->fact_count) = fact;
}

/* Each rail goes by the name of its kind, since hosts may name their NICs differently. */
static void add_rail_facts(const struct ry_fleet *job, struct ry_job_host *host)
{
	for (unsigned i = 0; i < ry_job_rail_count(host); i++) {
		const struct ry_rail_entry *rail = &host->inventory->rails[i];
		if (host->rails[i].kind >= job->model->count)
			continue;
		const char *name = job->model->rails[host->rails[i].kind].name;
		if (rail->mtu)
			add_fact(host,
				 ry_fact_of_number(RY_FACT_MTU, ry_say("the MTU of %s", name).text,
						   rail->mtu));
		if (rail->speed_is_known && rail->link != RY_LINK_DOWN)
			add_fact(host, ry_fact_of_number(RY_FACT_AMOUNT,
							 ry_say("the link speed of %s", name).text,
							 rail->speed_mbps));
	}
}

static int by_name_key_and_rank(const void *left, const void *right)
{
	const struct ry_held_fact *a = left, *b = right;
	int order = strcmp(a->fact->name, b->fact->name);
	if (order || a->fact->key == b->fact->key)
		return order ? order : RY_COMPARE(a->rank, b->rank);
	return a->fact->key < b->fact->key ? -1 : 1;
}

struct ry_held_fact *ry_job_sort_facts(const struct ry_fleet *job, size_t *count)
{
	*count = 0;
	for (uint32_t rank = 0; rank < job->size; rank++)
		*count += job->hosts[rank].fact_count;
	struct ry_held_fact *all = ry_resize(NULL, *count, sizeof(*all));
	*count = 0;
	for (uint32_t rank = 0; rank < job->size; rank++)
		for (size_t i = 0;
		     job->hosts[rank].attendance == RY_PRESENT && i < job->hosts[rank].fact_count;
		     i++)
			all[(*count)++] = (struct ry_held_fact){ &job->hosts[rank].facts[i], rank };
	qsort(all, *count, sizeof(*all), by_name_key_and_rank);
	return all;
}

size_t ry_count_alike(const struct ry_held_fact *first, const struct ry_held_fact *end,
		      bool in_value)
{
	const struct ry_held_fact *at = first;
	while (at < end && strcmp(at->fact->name, first->fact->name) == 0 &&
	       (!in_value || at->fact->key == first->fact->key))
		at++;
	return (size_t)(at - first);
}

static void report_odd(struct ry_fleet *job, uint32_t rank, const struct ry_fact *own,
		       const struct ry_fact *usual, size_t holders)
{
	ry_job_report(job, rank, rules[usual->rule].check,
		      own->key < usual->key ? rules[usual->rule].if_less
					    : rules[usual->rule].if_more,
		      rules[usual->rule].fix, "%s is %s, but %s on %zu other host%s", usual->name,
		      own->value, usual->value, holders, RY_PLURAL(holders));
}

/* The hosts that lack a setting count too. Any other fact may be unknown on some. */
static void compare_one(struct ry_fleet *job, const struct ry_held_fact *first, size_t count,
			size_t hosts)
{
	const struct ry_held_fact *end = first + count, *usual = first;
	size_t holders = 0;
	for (const struct ry_held_fact *at = first; at < end; at += ry_count_alike(at, end, true)) {
		size_t alike = ry_count_alike(at, end, true);
		if (alike > holders || (alike == holders && (rules[at->fact->rule].is_number ||
							     at->rank < usual->rank))) {
			usual = at;
			holders = alike;
		}
	}
	struct ry_fact norm = *usual->fact,
		       unset = ry_fact_of_text(RY_FACT_SETTING, norm.name, "unset");
	size_t lacking = norm.rule == RY_FACT_SETTING && hosts > count ? hosts - count : 0;
	if (lacking > holders || (lacking == holders && usual->rank)) {
		norm = unset;
		holders = lacking;
		lacking = 0;
	}
	bool *has_it = ry_zeroed(job->size, sizeof(*has_it));
	for (const struct ry_held_fact *at = first; at < end; at++) {
		has_it[at->rank] = true;
		if (at->fact->key != norm.key)
			report_odd(job, at->rank, at->fact, &norm, holders);
	}
	for (uint32_t rank = 0; lacking && rank < job->size; rank++)
		if (!has_it[rank] && job->hosts[rank].attendance == RY_PRESENT)
			report_odd(job, rank, &unset, &norm, holders);
	free(has_it);
}

void ry_job_compare(struct ry_fleet *job)
{
	size_t hosts = 0, count, findings_before = job->finding_count;
	for (struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		hosts += host->attendance == RY_PRESENT;
		add_rail_facts(job, host);
	}
	struct ry_held_fact *all = ry_job_sort_facts(job, &count);
	for (const struct ry_held_fact *at = all; at < all + count;
	     at += ry_count_alike(at, all + count, false))
		if (rules[at->fact->rule].check)
			compare_one(job, at, ry_count_alike(at, all + count, false), hosts);
	free(all);
	if (hosts > 1 && job->finding_count == findings_before)
		ry_job_report(
			job, RY_NO_RANK, "hosts", RY_FINE, "",
			"%zu hosts agree in versions, provider, NICs, MTU, GPUs, GPUDirect and settings",
			hosts);
}
