/* Matches the rails of two hosts one to one: first within each subnet that both are on, and then
 * those that are left. Either host gets the same pairs. */
#include "base/numbers.h"
#include "cli/doctor/job/job.h"

static uint64_t rails_on(const struct ry_inventory *host, const char *subnet)
{
	uint64_t rails = 0;
	for (unsigned i = 0; i < host->count; i++)
		if (strcmp(host->rails[i].subnet, subnet) == 0)
			rails |= RY_BIT(i);
	return rails;
}

static int find_name(const struct ry_inventory *host, uint64_t rails, const char *name)
{
	RY_EACH_BIT (i, rails)
		if (strcmp(host->rails[i].name, name) == 0)
			return (int)i;
	return RY_NO_NIC;
}

/* Two groups of one size whose names differ go by place, as one host may count from eth1. */
static int match(const struct ry_inventory *own, uint64_t ours, unsigned rail,
		 const struct ry_inventory *other, uint64_t theirs)
{
	int namesake = find_name(other, theirs, own->rails[rail].name);
	if (__builtin_popcountll(ours) != __builtin_popcountll(theirs))
		return namesake;
	uint64_t rest = theirs;
	for (int before = __builtin_popcountll(ours & (RY_BIT(rail) - 1)); before; before--)
		rest &= rest - 1;
	int in_place = __builtin_ctzll(rest);
	if (in_place == namesake)
		return namesake;
	RY_EACH_BIT (i, ours)
		if (find_name(other, theirs, own->rails[i].name) == RY_NO_NIC)
			return in_place;
	return namesake;
}

static int match_in_subnet(const struct ry_inventory *own, unsigned rail,
			   const struct ry_inventory *other)
{
	const char *subnet = own->rails[rail].subnet;
	uint64_t theirs = rails_on(other, subnet);
	return theirs ? match(own, rails_on(own, subnet), rail, other, theirs) : RY_NO_NIC;
}

static uint64_t rails_left(const struct ry_inventory *host, const struct ry_inventory *peer)
{
	uint64_t rails = 0;
	for (unsigned i = 0; i < host->count; i++)
		if (match_in_subnet(host, i, peer) == RY_NO_NIC)
			rails |= RY_BIT(i);
	return rails;
}

int ry_counterpart(const struct ry_inventory *own, unsigned rail, const struct ry_inventory *other)
{
	int found = match_in_subnet(own, rail, other);
	if (found != RY_NO_NIC)
		return found;
	return match(own, rails_left(own, other), rail, other, rails_left(other, own));
}
