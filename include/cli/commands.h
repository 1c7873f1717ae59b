/* commands.h: the commands of the railyard program.
 * Each gets its own name as argv[0], answers --help, and returns the exit status. */
#pragma once

#include "cli/arguments.h"

/* Logs the files that it reads, and warns of what NCCL would misread in them. */
void ry_load_nccl_conf(void);

int ry_bench_main(int argc, char **argv);
int ry_bench_nccl_main(int argc, char **argv);
int ry_diagnose_main(int argc, char **argv);
int ry_doctor_main(int argc, char **argv);
int ry_dump_main(int argc, char **argv);
int ry_env_main(int argc, char **argv);
int ry_settings_main(int argc, char **argv);
int ry_stats_main(int argc, char **argv);
int ry_top_main(int argc, char **argv);
int ry_topo_main(int argc, char **argv);
