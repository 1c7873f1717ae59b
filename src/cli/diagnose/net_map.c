/* Joins the flows of all processes to NICs, and finds the speed that is usual for each. */
#include "cli/diagnose/net_map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"
#include "stats/snapshot.h"

#define FEW_PLACES 4
#define FEW_LEGS 12
#define MOST_PORTS 64
#define LEGS_FOR_OWN_SCALE 4
#define SMALL_PIECE 0.25 /* of the usual one: latency, and not the link, sets its speed */
#define LEAST_BUSY 0.5	 /* seconds, for a flow that has delivered nothing */

/* A peer knows only the start of a NIC's name. */
static struct ry_port *port_of(const struct ry_net_map *map, const struct ry_members *place,
			       const char *name)
{
	struct ry_ports *ports = &map->places[place->index];
	RY_EACH_OF (port, ports->list, ports->count)
		if (port->name == name || (strlen(name) == RY_PAGE_NIC_NAME - 1 &&
					   strncmp(port->name, name, RY_PAGE_NIC_NAME - 1) == 0))
			return port;
	if (ports->count == MOST_PORTS)
		return *ports->list;
	struct ry_port *port = ry_zeroed(1, sizeof(*port));
	*port = (struct ry_port){ place, .name = name };
	return *RY_APPEND(ports->list, ports->count) = port;
}

static void add_legs(struct ry_net_map *map, const struct ry_member *member,
		     const struct ry_contact *contact)
{
	static const struct ry_flow unknown = { "", .peer_rail = "" };
	if (contact->peer->place == member->place)
		return;
	RY_EACH_IN (flow, contact->flow_count ? contact->flows : &unknown, contact->flow_count ?: 1)
		*RY_APPEND(map->legs, map->leg_count) = (struct ry_leg){
			{ member, contact->peer },
			{ port_of(map, member->place, flow->rail) },
			contact,
			.flow = flow,
		};
}

static void attach(const struct ry_net_map *map, struct ry_leg *leg)
{
	const struct ry_flow *flow = leg->flow;
	leg->ports[RY_RECEIVING] = port_of(map, leg->contact->peer->place,
					   *flow->peer_rail ? flow->peer_rail : flow->rail);
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++) {
		struct ry_port *port = leg->ports[side];
		*RY_APPEND(port->legs[side], port->counts[side]) = leg;
	}
}

/* How many could send to the peer while this member could. If it lists other senders only, their
 * mean. */
static double crowd_at(const struct ry_member *peer, const struct ry_member *member)
{
	double sum = 0, count = 0;
	RY_EACH_IN (contact, peer->contacts, ry_min(peer->contact_count, RY_SNAPSHOT_PEERS)) {
		if (contact->peer == member)
			return contact->crowd;
		sum += contact->crowd;
		count += contact->crowd > 0;
	}
	return count > 0 ? sum / count : 1;
}

static double count_missing_senders(const struct ry_member *member)
{
	double count = 0;
	RY_EACH_IN (contact, member->contacts, member->contact_count)
		count += contact->peer->missing && contact->crowd > 0;
	return count;
}

/* The senders into one NIC are no more than had receives, nor than were busy as long. One without
 * a snapshot may have been. */
static double count_senders(const struct ry_leg *leg)
{
	const struct ry_member *receiver = leg->members[RY_RECEIVING];
	double busy = leg->ports[RY_RECEIVING]->incoming / leg->flow->busy;
	if (!receiver->missing)
		return fmin(crowd_at(receiver, leg->members[RY_SENDING]),
			    busy + count_missing_senders(receiver));
	return isfinite(busy) ? busy : 1;
}

static void measure(const struct ry_job *job, struct ry_leg *leg, double usual_piece)
{
	const struct ry_flow *flow = leg->flow;
	leg->measured = flow->bytes > 0 ? flow->piece >= SMALL_PIECE * usual_piece
					: flow->busy >= LEAST_BUSY;
	/* Nobody is left to tell with how many it shared the far NIC. */
	leg->measured &= !leg->members[RY_RECEIVING]->missing || job->missing < job->snapshots;
	if (!leg->measured)
		return;
	double crowd = fmax(fmax(flow->crowd, 1), count_senders(leg));
	leg->mean_speed = crowd * flow->bytes / fmax(flow->busy, (double)RY_MOMENT / RY_SECOND);
	leg->speed = fmax(crowd * flow->speed, leg->mean_speed);
}

static int by_rail(const void *left, const void *right)
{
	const struct ry_leg *a = *(void *const *)left, *b = *(void *const *)right;
	uintptr_t one = (uintptr_t)a->flow->rail, other = (uintptr_t)b->flow->rail;
	return RY_COMPARE(one, other);
}

/* The median; but of a few hosts, one fault may slow most legs. */
static double usual_among(const struct ry_net_map *map, double *speeds, size_t count)
{
	return ry_percentile(speeds, count, map->place_count > FEW_PLACES ? 0.5 : 0.75);
}

/* Rails may differ by design, so each is its own scale if it has enough legs. */
static void find_usual_speeds(struct ry_net_map *map)
{
	struct ry_leg **legs = ry_resize(NULL, map->leg_count, sizeof(void *));
	double *speeds = ry_resize(NULL, map->leg_count, sizeof(*speeds));
	size_t count = 0;
	RY_EACH_IN (leg, map->legs, map->leg_count) {
		if (leg->measured) {
			speeds[count] = leg->mean_speed;
			legs[count++] = leg;
		}
	}
	map->usual = usual_among(map, speeds, count);
	map->evenness = count > FEW_LEGS ? ry_percentile(speeds, count, 0.5) /
						   ry_percentile(speeds, count, 0.75)
					 : 1;
	qsort(legs, count, sizeof(void *), by_rail);
	for (size_t first = 0, end = 0; first < count; first = end) {
		for (; end < count && legs[end]->flow->rail == legs[first]->flow->rail; end++)
			speeds[end] = legs[end]->mean_speed;
		double usual = end - first >= LEGS_FOR_OWN_SCALE && map->place_count > 2
				       ? usual_among(map, speeds + first, end - first)
				       : map->usual;
		for (size_t i = first; i < end; i++)
			legs[i]->usual = usual;
	}
	free(legs);
	free(speeds);
}

void ry_net_map_make(struct ry_net_map *map, const struct ry_job *job)
{
	*map = (struct ry_net_map){ .place_count = job->place_count };
	map->places = ry_zeroed(job->place_count, sizeof(*map->places));
	RY_EACH_OF (member, job->members, job->count)
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			add_legs(map, member, contact);
	double bytes = 0, pieces = 0;
	RY_EACH_IN (leg, map->legs, map->leg_count) {
		attach(map, leg);
		leg->ports[RY_RECEIVING]->incoming += leg->flow->busy;
		bytes += leg->flow->bytes;
		pieces += leg->flow->bytes * leg->flow->piece;
	}
	RY_EACH_IN (leg, map->legs, map->leg_count)
		measure(job, leg, bytes > 0 ? pieces / bytes : 0);
	find_usual_speeds(map);
}

void ry_net_map_free(struct ry_net_map *map)
{
	RY_EACH_IN (ports, map->places, map->place_count) {
		RY_EACH_OF (port, ports->list, ports->count) {
			free(port->legs[RY_SENDING]);
			free(port->legs[RY_RECEIVING]);
			free(port);
		}
		free(ports->list);
	}
	free(map->places);
	free(map->legs);
}

double ry_port_speed(const struct ry_port *port, enum ry_leg_end side)
{
	double *speeds = ry_resize(NULL, port->counts[side], sizeof(*speeds));
	size_t count = 0;
	RY_EACH_OF (leg, port->legs[side], port->counts[side])
		if (leg->measured)
			speeds[count++] = leg->mean_speed;
	double median = ry_median(speeds, count);
	free(speeds);
	return median;
}
