/* trial.h: what a trial is told, and what it reports. */
#pragma once

#include <stdbool.h>

/* The value of the argument NAME=VALUE. */
const char *ry_option(const char *name, const char *fallback);
bool ry_option_is(const char *name, const char *value);
double ry_number(const char *name, double fallback);

/* Prints a time beside the promised one. Only a miss that no load could explain is a failure. */
void ry_figure(const char *what, double seconds, double promised);

/* failover.c */
void ry_trial_cut(void);
void ry_trial_cut_in_setup(void);
void ry_trial_standby(void);
void ry_trial_flapping(void);
void ry_trial_late_packets(void);
void ry_trial_outage(void);
/* soak.c */
void ry_trial_soak(void);
/* silence.c */
void ry_trial_killed(void);
void ry_trial_timeout(void);
void ry_trial_idle(void);
void ry_trial_suspended(void);
void ry_trial_busy(void);
/* real_nccl.c */
void ry_trial_nccl_cut(void);
void ry_trial_nccl_killed(void);
/* leaving.c */
void ry_trial_abort(void);
void ry_trial_exit(void);
