/* What the kernel would tell of a path. */
#include "ofi/reach.h"

#include "base/numbers.h"
#include "rigs/sim/transit.h"

#include <errno.h>

#define MAX_PROBES (4 * SIM_MAX_HOSTS)
#define KEEPALIVE (4 * RY_SECOND)
#define FIRST_SYN_RETRY RY_SECOND

static struct tcp_probe {
	const struct sim_rail *from; /* NULL if unused */
	uint64_t to, next_try, pause, heard_at;
	enum ry_tcp_probe_result answer;
} probes[MAX_PROBES];
static unsigned open_probes;
static int last_probe;

bool ry_endpoint_shares_subnet(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	const struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	return self->rail->subnet && sim_parse_address(address, &name) &&
	       sim_rail_of(name)->subnet == self->rail->subnet;
}

static uint64_t queue_to(const struct sim_rail *rail)
{
	uint64_t until = rail->port->receiving_until;
	return ry_min(until - ry_min(until, sim.now), sim_net.longest_queue);
}

static uint64_t round_trip(const struct sim_rail *a, const struct sim_rail *b)
{
	uint64_t there = queue_to(b), back = queue_to(a);
	bool lost = sim_loses_segment(there && there == sim_net.longest_queue);
	lost |= sim_loses_segment(back && back == sim_net.longest_queue);
	return (lost ? FIRST_SYN_RETRY : 0) + there + back + 2 * sim_net.latency + sim_delay();
}

int ry_tcp_probe_start(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	const struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	SIM_REQUIRE(!self->closed);
	if (!sim_net.tcp)
		return -ENOTSUP;
	if (!sim_parse_address(address, &name))
		return -EINVAL;
	if (self->rail->outage.blocks_opening)
		return -EADDRNOTAVAIL;
	self->rail->host->tcp_probes++;
	for (int tries = 0; tries < MAX_PROBES; tries++) {
		int i = last_probe = open_probes ? (last_probe + 1) % MAX_PROBES : 0;
		if (probes[i].from)
			continue;
		probes[i] = (struct tcp_probe){ .from = self->rail,
						.to = name,
						.next_try = sim.now + round_trip(self->rail,
										 sim_rail_of(name)),
						.pause = FIRST_SYN_RETRY };
		open_probes++;
		return i;
	}
	return -EMFILE;
}

static enum ry_tcp_probe_result answer_to(const struct tcp_probe *probe)
{
	const struct sim_rail *to = sim_rail_of(probe->to);
	if (sim_passable(probe->from, to) && sim_passable(to, probe->from))
		return sim_find_endpoint(probe->to) ? RY_TCP_PROBE_CONNECTED : RY_TCP_PROBE_REFUSED;
	struct sim_outage obstacle = sim_obstacle(probe->from, to);
	if (obstacle.rejects_tcp_probes)
		return RY_TCP_PROBE_REFUSED;
	return obstacle.barrier >= SIM_ERRORS ? RY_TCP_PROBE_FAILED : RY_TCP_PROBE_PENDING;
}

static struct tcp_probe *find_probe(int index)
{
	SIM_REQUIRE(index >= 0 && index < MAX_PROBES && probes[index].from);
	return &probes[index];
}

enum ry_tcp_probe_result ry_tcp_probe_check(int probe)
{
	struct tcp_probe *found = find_probe(probe);
	if (found->answer == RY_TCP_PROBE_PENDING && sim.now >= found->next_try) {
		found->answer = answer_to(found);
		found->next_try = sim.now + found->pause;
		found->pause *= 2;
		/* The probed endpoint resets its stalled connections too. */
		if (found->answer == RY_TCP_PROBE_CONNECTED &&
		    sim_rail_of(found->to)->host->state == SIM_RUNNING)
			sim_reset_stalls(found->to, found->from);
		SIM_TRACE("TCP probe %s > " SIM_NAME ": answer %d", found->from->nic.name,
			  SIM_NAME_PARTS(found->to), found->answer);
	}
	if (found->answer != RY_TCP_PROBE_CONNECTED)
		return found->answer;
	if (answer_to(found) == RY_TCP_PROBE_CONNECTED)
		found->heard_at = sim.now;
	else if (answer_to(found) == RY_TCP_PROBE_REFUSED || sim.now - found->heard_at > KEEPALIVE)
		found->answer = RY_TCP_PROBE_FAILED;
	return found->answer;
}

void ry_tcp_probe_end(int probe)
{
	find_probe(probe)->from = NULL;
	open_probes--;
}

unsigned sim_open_tcp_probes(void)
{
	return open_probes;
}

/* No address is rewritten here. */
bool ry_endpoint_reset_unanswered(struct ry_endpoint *endpoint)
{
	SIM_REQUIRE(!sim_endpoint_of(endpoint)->closed);
	return false;
}

bool ry_endpoint_reset_stalled(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	SIM_REQUIRE(!self->closed);
	return sim_net.tcp && sim_parse_address(address, &name) &&
	       sim_reset_stalls(self->name, sim_rail_of(name));
}

/* Only stalled connections notice, so the engine must cope with those that do not. */
void ry_endpoint_disconnect(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	ry_endpoint_reset_stalled(endpoint, address);
}

void ry_endpoint_hang_up(struct ry_endpoint *endpoint, const struct ry_address *address,
			 bool ours_too)
{
	(void)address, (void)ours_too;
	SIM_REQUIRE(!sim_endpoint_of(endpoint)->closed);
}

unsigned ry_endpoint_take_dropped(struct ry_endpoint *endpoint)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(!self->closed);
	return 0;
}

bool ry_endpoint_is_own_address(const struct ry_endpoint *endpoint,
				const struct ry_address *address)
{
	const struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	return sim_net.tcp && sim_parse_address(address, &name) &&
	       sim_rail_of(name)->host == self->rail->host;
}

void ry_endpoint_tick(struct ry_endpoint *endpoint, uint64_t now)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	(void)now;
	SIM_REQUIRE(!self->closed);
}
