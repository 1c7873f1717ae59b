/* Turns the tests of a job into findings, and has the other findings drawn up. */
#include <stdlib.h>

#include "cli/doctor/job/job.h"

/* Completes "the rail is ...". */
static struct ry_words say_fault(const struct ry_fleet *job, const struct ry_meeting *meeting,
				 const struct ry_tested_path *path, enum ry_path_end end,
				 const char **fix)
{
	static const char *const stages[RY_TEST_STAGES] = { "", " in an abort", " in GPU memory" };
	unsigned mtu = job->hosts[meeting->ranks[end]].inventory->rails[path->rails[end]].mtu;
	*fix = RY_CHECK_THE_SPEED;
	if (path->state == RY_PATH_OK) {
		bool is_too_slow = ry_slower_direction(path) < (float)job->least_mbps;
		float usual = job->usual_mbps[ry_standing_at(job, meeting, path, RY_HERE)->kind];
		return ry_say("is slow: %.0f Mbit/s out and %.0f in, %s", path->mbps_from[end],
			      path->mbps_from[!end],
			      is_too_slow ? "below --min-rate"
					  : ry_say("where %.0f is usual", usual).text);
	}
	if (path->state == RY_PATH_CORRUPT) {
		*fix = "Run no job on it, and have the NIC and the host's memory checked.";
		return ry_say("corrupts data%s; %.400s", stages[path->stage], path->error);
	}
	if (path->stage != RY_IN_HOST_MEMORY) {
		*fix = "See dmesg, and run this again with FI_LOG_LEVEL=info.";
		return ry_say("fails%s; %.400s", stages[path->stage], path->error);
	}
	if (path->mtu && path->mtu < mtu) {
		*fix = "Raise the MTU of its switch port, or give all hosts the smaller one.";
		return ry_say("has an MTU of %u, but packets above %u bytes are dropped", mtu,
			      path->mtu);
	}
	*fix = path->small_messages_arrive ? RY_CHECK_THE_SPEED : RY_CHECK_THE_WAY;
	return ry_say("is %s; %.400s",
		      path->small_messages_arrive ? "dead or crawls for large messages" : "dead",
		      path->error);
}

static struct ry_words say_link(const struct ry_fleet *job, const struct ry_meeting *meeting,
				const struct ry_tested_path *path)
{
	const struct ry_job_host *here = &job->hosts[meeting->ranks[RY_HERE]],
				 *there = &job->hosts[meeting->ranks[RY_THERE]];
	return ry_say("the link from %s on %s to %s on %s",
		      here->inventory->rails[path->rails[RY_HERE]].name, here->name,
		      there->inventory->rails[path->rails[RY_THERE]].name, there->name);
}

static void report_rail(struct ry_fleet *job, uint32_t rank, unsigned number)
{
	const struct ry_standing *rail = &job->hosts[rank].rails[number];
	const struct ry_rail_entry *entry = &job->hosts[rank].inventory->rails[number];
	const char *fix;
	if (entry->link == RY_LINK_DOWN) {
		ry_job_report(job, rank, "traffic", RY_FAILURE, RY_CHECK_THE_WAY, "%s has no link",
			      entry->name);
	} else if (!rail->meeting) {
		ry_job_report(job, rank, "traffic", RY_WARNING,
			      "Test it with --connect, which tries more pairs of rails.",
			      "%s was not tested, as no other host has a working rail to match",
			      entry->name);
	} else if (rail->state == RY_PATH_DIVERTED) {
		ry_job_report(
			job, rank, "traffic", RY_WARNING, RY_SEPARATE_THE_RAILS,
			"%s was not measured, as this host or its partner took its traffic through another interface",
			entry->name);
	} else if (rail->state == RY_PATH_SLOW && rail->is_excused) {
		ry_job_report(
			job, RY_NO_RANK, "traffic", RY_WARNING, "Run this again on idle hosts.",
			"some rails were slow, but so were others that had passed: other work has begun during the tests");
	} else if (rail->state != RY_PATH_OK) {
		struct ry_words fault = say_fault(job, rail->meeting, rail->path, rail->end, &fix);
		if (rail->has_met_a_good_rail) {
			ry_job_report(job, rank, "traffic", RY_FAILURE, fix, "%s %s", entry->name,
				      fault.text);
			return;
		}
		struct ry_job_finding *finding = ry_job_report(
			job, rank, "traffic", RY_FAILURE, fix,
			"%s %s. No good rail was there to tell which end is at fault",
			say_link(job, rail->meeting, rail->path).text,
			say_fault(job, rail->meeting, rail->path, RY_HERE, &fix).text);
		free(finding->cause); /* Each link has a message of its own. */
		finding->cause = ry_format("rail %u in state %d", rail->kind, rail->state);
	}
}

/* A job needs only one of the two hosts to go. But what corrupts data now and then could be either.
 */
static void report_link(struct ry_fleet *job, const struct ry_meeting *meeting,
			const struct ry_tested_path *path, void *context)
{
	(void)context;
	struct ry_link_record record = ry_job_link_record(job, meeting, path);
	bool is_slow = path->state == RY_PATH_OK, persists = record.failures == record.tests;
	bool corrupts = path->state == RY_PATH_CORRUPT;
	if (!record.tests || (persists && !record.is_latest && !corrupts) ||
	    (is_slow && (!persists || record.tests == 1)))
		return;
	const char *fix;
	struct ry_words fault = say_fault(job, meeting, path, RY_HERE, &fix);
	bool fails = corrupts ||
		     (persists && (!is_slow || ry_slower_direction(path) < (float)job->least_mbps));
	for (int end = corrupts ? RY_HERE : RY_THERE; end < RY_ENDS; end++)
		ry_job_report(
			job, meeting->ranks[end], "traffic", fails ? RY_FAILURE : RY_WARNING,
			corrupts
				? fix
				: "Check the switches and firewalls between the two. Until then, leave out either host.",
			"%s %s. It failed %u of %u tests, and both ends passed with other hosts",
			say_link(job, meeting, path).text, fault.text, record.failures,
			record.tests);
}

static bool was_tested(const struct ry_job_host *host)
{
	for (unsigned rail = 0; rail < ry_job_rail_count(host); rail++)
		if (host->rails[rail].meeting)
			return true;
	return false;
}

/* What is slow on every host is no one host's fault. */
static void report_kinds(struct ry_fleet *job)
{
	const struct ry_inventory *model = job->model;
	double best[RY_INVENTORY_RAILS_MAX] = { 0 };
	for (unsigned kind = 0; kind < model->count; kind++)
		best[kind] = ry_job_spread(job, kind, ry_slower_direction).most;
	for (unsigned kind = 0; kind < model->count; kind++) {
		unsigned fastest = kind;
		for (unsigned other = 0; other < model->count; other++)
			if (model->rails[other].speed_mbps == model->rails[kind].speed_mbps &&
			    best[other] > best[fastest])
				fastest = other;
		unsigned link =
			ry_link_speed_missed((const struct ry_inventory *[]){ model, model },
					     (uint32_t[]){ kind, kind }, (float)best[kind]);
		bool lags = best[kind] < RY_SLOW_SHARE * job->steadiness * job->usual_mbps[fastest];
		if (job->least_mbps || !(link || lags))
			continue;
		ry_job_report(job, RY_NO_RANK, "traffic", RY_WARNING, RY_CHECK_THE_NETWORK,
			      "%s has at most %.0f Mbit/s on any host, %s", model->rails[kind].name,
			      best[kind],
			      link ? ry_say("on a link of %u", link).text
				   : ry_say("where %s has %.0f", model->rails[fastest].name,
					    best[fastest])
					      .text);
	}
}

static void report_traffic(struct ry_fleet *job, unsigned hosts)
{
	unsigned tested = 0, rails = 0, good = 0;
	for (uint32_t rank = 0; rank < job->size; rank++)
		tested += was_tested(&job->hosts[rank]);
	if (!tested) {
		ry_job_report(job, RY_NO_RANK, "traffic",
			      hosts > 1 && job->model ? RY_WARNING : RY_NOTE, "",
			      "no traffic ran between hosts, as no two have rails that can talk");
		return;
	}
	for (uint32_t rank = 0; rank < job->size; rank++) {
		const struct ry_job_host *host = &job->hosts[rank];
		if (ry_job_rail_count(host) && !host->is_unfit && !was_tested(host))
			ry_job_report(
				job, rank, "traffic", RY_FAILURE,
				"Compare its rails with the others', or raise --timeout.",
				"was not tested: it came too late, or no other host has rails to match");
		for (unsigned rail = 0; was_tested(host) && rail < ry_job_rail_count(host);
		     rail++, rails++) {
			good += ry_is_good(&host->rails[rail]);
			report_rail(job, rank, rail);
		}
	}
	ry_job_each_path(job, report_link, NULL);
	report_kinds(job);
	if (job->steadiness < RY_SLOW_SHARE)
		ry_job_report(
			job, RY_NO_RANK, "traffic", RY_NOTE,
			"Run this on idle hosts, or set --min-rate.",
			"rates scatter, so only a rail under %.0f%% of the usual rate counts as slow",
			100 * RY_SLOW_SHARE * job->steadiness);
	ry_job_report(job, RY_NO_RANK, "traffic", good ? RY_FINE : RY_NOTE, "",
		      "%u of %u rails on %u hosts passed, in %u round%s", good, rails, tested,
		      job->rounds, RY_PLURAL(job->rounds));
}

void ry_job_conclude(struct ry_fleet *job)
{
	unsigned hosts = 0;
	ry_job_assess(job);
	for (uint32_t rank = 0; rank < job->size; rank++)
		hosts += job->hosts[rank].attendance == RY_PRESENT;
	ry_job_report_attendance(job);
	ry_job_compare(job);
	report_traffic(job, hosts);
	ry_job_assign_blame(job, hosts);
}
