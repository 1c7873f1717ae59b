/* Works out on which hosts the ranks that never arrived should have run. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/protocol.h"

#define UNLISTED UINT32_MAX

/* A host's number is its first place in the launcher's list. The kernel may add a domain. */
static uint32_t number_of(const json_t *numbers, const char *name)
{
	const json_t *number =
		json_object_get(numbers, name)
			?: json_object_get(numbers,
					   ry_phrase("%.*s", (int)strcspn(name, "."), name).text);
	return number ? (uint32_t)json_integer_value(number) : UNLISTED;
}

static void give_number(json_t *numbers, const char *name, size_t number)
{
	if (!json_object_get(numbers, name))
		json_object_set_new_nocheck(numbers, name, json_integer((json_int_t)number));
}

/* Reads Slurm's "8(x3),4". False unless that accounts for every host and rank. */
static bool read_shares(const struct ry_job_launch *launch, uint32_t *shares)
{
	size_t hosts = 0, ranks = 0;
	for (const char *at = launch->ranks_per_host; at && *at;) {
		char *end;
		unsigned long share = strtoul(at, &end, 10), times = 1;
		if (strncmp(end, "(x", 2) == 0)
			times = strtoul(end + 2, &end, 10);
		if (!share || share > RY_JOB_RANKS_MAX || times > launch->host_count - hosts)
			return false;
		for (; times; times--, ranks += share)
			shares[hosts++] = (uint32_t)share;
		at = end + strspn(end, "),");
	}
	return hosts == launch->host_count && ranks == launch->own.world_size;
}

/* Gives each rank its host's number: filling one host after another, or dealing them in turn. */
static bool lay_out(const struct ry_job_launch *launch, const json_t *numbers, bool in_turn,
		    uint32_t *layout)
{
	uint32_t size = launch->own.world_size, rank = 0;
	size_t count = launch->host_count;
	if (!count || count > size)
		return false;
	uint32_t *shares = ry_zeroed(count, sizeof(*shares));
	bool is_told = read_shares(launch, shares), is_known = is_told || size % count == 0;
	for (size_t i = 0; !is_told && i < count; i++)
		shares[i] = (uint32_t)(size / count);
	for (size_t i = 0; is_known && rank < size; i = (i + (in_turn || !shares[i])) % count) {
		if (!shares[i])
			continue;
		shares[i]--;
		layout[rank++] = number_of(numbers, launch->hosts[i]);
	}
	free(shares);
	return is_known;
}

/* Whether the ranks that came are where the layout has them. `standing` gets, by number, the rank
 * that stands for each host. A host that goes by another name is known by the ranks on it. */
static bool fits(const struct ry_fleet *job, json_t *listed, const uint32_t *layout,
		 uint32_t *standing)
{
	json_t *numbers = json_copy(listed);
	bool agrees = true;
	for (uint32_t number = 0; number < job->size; number++)
		standing[number] = RY_NO_RANK;
	for (uint32_t rank = 0; agrees && rank < job->size; rank++) {
		const struct ry_job_host *host = &job->hosts[rank];
		if (host->attendance == RY_ABSENT)
			continue;
		if (number_of(numbers, host->name) == UNLISTED)
			give_number(numbers, host->name, layout[rank]);
		agrees = number_of(numbers, host->name) == layout[rank];
		if (host->attendance == RY_SPARE)
			continue;
		agrees &= standing[layout[rank]] == RY_NO_RANK;
		standing[layout[rank]] = rank;
	}
	json_decref(numbers);
	return agrees;
}

static void name_host(struct ry_job_host *host, const char *name)
{
	RY_PRINT(host->name, "%.63s", ry_say("%s", name).text);
}

static void place_by_layout(struct ry_fleet *job, const struct ry_job_launch *launch,
			    const uint32_t *layout, uint32_t *standing)
{
	for (uint32_t rank = 0; rank < job->size; rank++) {
		struct ry_job_host *host = &job->hosts[rank];
		uint32_t *first = &standing[layout[rank]];
		if (host->attendance != RY_ABSENT)
			continue;
		name_host(host, launch->hosts[layout[rank]]);
		if (*first == RY_NO_RANK) {
			*first = rank;
		} else {
			host->attendance = RY_ABSENT_SPARE;
			job->hosts[*first].lacks_ranks = true;
		}
	}
}

/* With one rank on each host, those of the list that are not here are missing, in whatever order
 * the launcher placed them. */
static void place_without_layout(struct ry_fleet *job, const struct ry_job_launch *launch,
				 const json_t *numbers)
{
	bool *is_here = ry_zeroed(launch->host_count + 1, sizeof(*is_here));
	bool has_spares = false, is_listed = launch->host_count == job->size;
	for (const struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		uint32_t number = number_of(numbers, host->name);
		has_spares |= host->attendance == RY_SPARE;
		if (number != UNLISTED && !is_here[number])
			is_here[number] = true;
		else if (host->attendance != RY_ABSENT)
			is_listed = false;
	}
	size_t next = 0;
	for (struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		while (is_here[next])
			next++;
		if (host->attendance == RY_ABSENT && has_spares)
			host->attendance = RY_ABSENT_SPARE;
		else if (host->attendance == RY_ABSENT && is_listed)
			name_host(host, launch->hosts[next++]);
	}
	free(is_here);
}

void ry_job_place_the_absent(struct ry_fleet *job, const struct ry_job_launch *launch)
{
	json_t *numbers = json_object();
	for (size_t i = 0; i < launch->host_count; i++)
		give_number(numbers, launch->hosts[i], i);
	uint32_t *layout = ry_zeroed(job->size, sizeof(*layout)),
		 *standing = ry_zeroed(job->size, sizeof(*standing));
	bool is_found = false;
	for (int in_turn = 0; in_turn < 2 && !is_found; in_turn++)
		is_found = lay_out(launch, numbers, in_turn, layout) &&
			   fits(job, numbers, layout, standing);
	if (is_found)
		place_by_layout(job, launch, layout, standing);
	else
		place_without_layout(job, launch, numbers);
	free(standing);
	free(layout);
	json_decref(numbers);
}
