/* net_map.h: a job's NICs, and the flows between those of different places. */
#pragma once

#include "cli/diagnose/job.h"

enum ry_leg_end {
	RY_SENDING,
	RY_RECEIVING,
	RY_SIDES,
};

struct ry_leg {
	const struct ry_member *members[RY_SIDES];
	struct ry_port *ports[RY_SIDES];
	const struct ry_contact *contact;
	const struct ry_flow *flow;
	bool measured; /* Its speed can be compared. */
	/* As if it had both NICs to itself: in its second best period, and over all of them. */
	double speed, mean_speed;
	double usual; /* the speed of others on rails of that name */
	bool good, bad, explained;
	double lost; /* the time by which it took longer than usual */
};

/* A NIC. Each is allocated by itself. */
struct ry_port {
	const struct ry_members *place;
	const char *name;
	struct ry_leg **legs[RY_SIDES];
	size_t counts[RY_SIDES];
	double incoming; /* the busy times of its senders, summed */
	size_t bad_legs;
	bool guilty;
	bool dead; /* It was found guilty of dead legs. */
};

struct ry_ports {
	struct ry_port **list;
	size_t count;
};

struct ry_net_map {
	struct ry_leg *legs;
	size_t leg_count, place_count;
	struct ry_ports *places;
	double usual;	 /* over all rails */
	double evenness; /* the median speed over the upper quartile */
};

void ry_net_map_make(struct ry_net_map *map, const struct ry_job *job);
void ry_net_map_free(struct ry_net_map *map);

/* The median of its measured legs; NaN if there are none. */
double ry_port_speed(const struct ry_port *port, enum ry_leg_end side);
