/* scenario.h: what a scenario is told, and what it reports. */
#pragma once

#include "rigs/plugin/option.h"

/* Prints a time beside the promised one. Only a miss that no load could explain is a failure. */
void ry_figure(const char *what, double seconds, double promised);

/* failover.c */
void ry_scenario_cut(void);
void ry_scenario_cut_in_setup(void);
void ry_scenario_standby(void);
void ry_scenario_flapping(void);
void ry_scenario_late_packets(void);
void ry_scenario_outage(void);
/* soak.c */
void ry_scenario_soak(void);
/* silence.c */
void ry_scenario_killed(void);
void ry_scenario_timeout(void);
void ry_scenario_idle(void);
void ry_scenario_suspended(void);
void ry_scenario_busy(void);
/* real_nccl.c */
void ry_scenario_nccl_cut(void);
void ry_scenario_nccl_killed(void);
/* forgetting.c */
void ry_scenario_turnover(void);
void ry_scenario_comeback(void);
void ry_scenario_parting(void);
/* leaving.c */
void ry_scenario_abort(void);
void ry_scenario_exit(void);
