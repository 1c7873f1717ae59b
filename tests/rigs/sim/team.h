/* team.h: every host as a rank of one group, with random puts, gets and signals among them all.
 * Each rank's kernel looks at its signals whenever they can have changed, and fails the run if one
 * is ahead of what was sent or of its data. Once a put is signalled, its memory is the kernel's. */
#pragma once

#include "rigs/sim/hosts.h"

/* The engines must be running. */
void sim_team_start(unsigned count, size_t largest);
void sim_team_run_for(uint64_t time);
/* Until each rank has failed, or else has all its operations done and all its signals. */
void sim_team_run(void);
/* Until the script's last get is posted. Returns its target, or NULL at once if it has no get. */
const struct sim_host *sim_team_run_until_last_get(void);
/* Until each rank has failed, has finished, or has all its operations done. */
void sim_team_run_until_done(void);
/* Until every rank that lives and has not finished has failed. */
void sim_team_run_until_failed(uint64_t limit);
bool sim_team_has_joined(void);
int sim_team_error(const struct sim_host *host);
/* Runs until that rank is idle, and closes its group in good order. */
void sim_team_finish(const struct sim_host *host);
void sim_team_kill(struct sim_host *host);
/* Closes the groups. With `intact`, all must have arrived, and each signal exactly once. */
void sim_team_end(bool intact);
