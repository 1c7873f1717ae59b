/* Reports the hosts that took no part, unless rank 0 or the launch is the likelier cause. */
#include "cli/doctor/job/job.h"

#define SEE_THAT_IT_STARTS \
	"See that it was started, and can reach rank 0's address and port; or raise --timeout."
#define INSTALL_ONE_RELEASE "Install one release on all hosts."

struct headcount {
	unsigned hosts, arrivals, out_of_touch, silent, foreign, homeless;
};

static struct headcount take_tally(const struct ry_fleet *job)
{
	struct headcount tally = { .hosts = ry_job_host_count(job) };
	for (const struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		bool is_absent = host->attendance == RY_ABSENT,
		     is_lost = host->attendance == RY_LOST;
		tally.arrivals += !ry_is_missing(host);
		tally.out_of_touch += is_absent || is_lost;
		tally.silent += host > job->hosts && (is_absent || (is_lost && !host->has_hung_up));
		tally.foreign += host->attendance == RY_FOREIGN;
		tally.homeless += host->attendance == RY_ABSENT_SPARE && !*host->name;
	}
	return tally;
}

/* Rank 0 is the only witness, and sees the same if it is the one that is cut off. */
static bool doubts_rank_0(struct headcount tally)
{
	return tally.hosts > 1 &&
	       (tally.out_of_touch > tally.hosts / 2 || tally.silent == tally.hosts - 1);
}

/* Returns the finding, if the host is out of touch. */
static struct ry_job_finding *report_absence(struct ry_fleet *job, uint32_t rank)
{
	const struct ry_job_host *host = &job->hosts[rank];
	if (host->attendance == RY_ABSENT)
		return ry_job_report(job, rank, "hosts", RY_FAILURE, SEE_THAT_IT_STARTS,
				     "never arrived");
	if (host->attendance != RY_LOST)
		return NULL;
	return ry_job_report(
		job, rank, "hosts", RY_FAILURE,
		"See its output and dmesg: it has crashed, hangs or has lost its network.",
		"its doctor %s", host->trouble);
}

static void report_version(struct ry_fleet *job, uint32_t rank, bool most_are_foreign)
{
	const struct ry_job_host *host = &job->hosts[rank];
	if (host->attendance == RY_FOREIGN)
		ry_job_report(job, rank, "versions", RY_FAILURE, INSTALL_ONE_RELEASE, "%s",
			      host->trouble)
			->spares_its_hosts = most_are_foreign;
	else if (most_are_foreign && host->attendance == RY_PRESENT)
		ry_job_report(job, rank, "versions", RY_FAILURE, INSTALL_ONE_RELEASE,
			      "runs another version of 'railyard doctor' than most hosts");
}

void ry_job_report_attendance(struct ry_fleet *job)
{
	struct headcount tally = take_tally(job);
	bool is_alone = job->size > 1 && tally.arrivals == 1, has_doubt = doubts_rank_0(tally);
	for (uint32_t rank = 0; rank < job->size; rank++) {
		const struct ry_job_host *host = &job->hosts[rank];
		struct ry_job_finding *absence = report_absence(job, rank);
		if (absence)
			absence->spares_its_hosts = has_doubt;
		else if (host->lacks_ranks)
			ry_job_report(job, rank, "hosts", RY_FAILURE, SEE_THAT_IT_STARTS,
				      "a rank of this host never arrived")
				->spares_its_hosts = is_alone;
		report_version(job, rank, tally.foreign > tally.hosts / 2);
		if (host->attendance == RY_SPARE)
			ry_job_report(job, RY_NO_RANK, "hosts", RY_NOTE, "",
				      "where a host has several ranks, one was tested for all");
	}
	if (tally.homeless)
		ry_job_report(job, RY_NO_RANK, "hosts", RY_FAILURE,
			      "Start one rank on each host. --json lists the missing ranks.",
			      "%u rank%s never arrived, on hosts that the launcher does not tell",
			      tally.homeless, RY_PLURAL(tally.homeless));
	if (is_alone)
		ry_job_report(
			job, RY_NO_RANK, "hosts", RY_FAILURE,
			"Start it on every host, as with srun or mpirun. If you did, check that host's network and firewall.",
			"no other rank reached rank 0, on %s: they were not started, or it is cut off",
			job->hosts[0].name);
	else if (has_doubt)
		ry_job_report(
			job, RY_NO_RANK, "hosts", RY_FAILURE,
			"Check that host's network and firewall, and the output of the others.",
			"rank 0, on %s, is out of touch with %u of %u hosts: it may be the one that is cut off",
			job->hosts[0].name, tally.out_of_touch, tally.hosts);
}
