/* hosts.h: making a world: its weather, its provider, its hosts and how they are wired. */
#pragma once

#include "rigs/sim/network.h"

/* What the next host's NICs are like. */
extern struct ry_traits sim_traits;
/* Whose engine is being called, and so whose log this is. */
extern struct sim_host *sim_caller;

/* A random provider, on a network that delays, reorders and refuses but loses nothing. */
void sim_make_world(uint64_t seed);
/* An RDMA NIC on a network that does nothing at random. */
void sim_make_plain_world(void);
void sim_allow_any_access(const void *start, size_t length, bool receiving);
void sim_add_storm(void);
void sim_end_world(void);

/* All rails reach each other, and the settings are the defaults. Change either before starting. */
struct sim_host *sim_add_host(unsigned rails);
/* Its settings are random: the ends of a connection need not agree on any. */
struct sim_host *sim_add_random_host(unsigned rails);

/* Some hosts take up to this long for each open or close on a control thread. */
void sim_draw_slow_calls(uint64_t longest);
/* Rewires all hosts in one of several ways. `shared` rails of each, if it has that many, reach as
 * many rails of any other. */
void sim_wire_at_random(unsigned shared);
/* One that reaches the vital rail of every other host. */
struct sim_rail *sim_vital_rail(struct sim_host *host);
struct sim_outage sim_random_outage(void);

int sim_start_engine(struct sim_host *host);
void sim_start_engines(void);
void sim_close_engine(struct sim_host *host);
/* Its flows must have been told. */
void sim_kill_engine(struct sim_host *host);
/* Gives a control thread its share of a time slice, which it might otherwise keep missing. */
void sim_run_overdue_task(const struct sim_host *host);
bool sim_tasks_are_done(void);

/* As a user would, with RAILYARD_PEER_TIMEOUT. */
static inline void sim_set_timeout(struct sim_host *host, uint64_t seconds)
{
	host->config.settings.peer_timeout = seconds;
	host->config.settings.peer_timeout_is_set = true;
}
