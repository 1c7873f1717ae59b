/* commands.h: the commands of the railyard program.
 * Each gets its own name as argv[0], answers --help, and returns the exit status. */
#pragma once

#include <stdbool.h>

/* The command line made no sense. EXIT_FAILURE is for work that was tried and failed. */
#define RY_EXIT_USAGE 2

bool ry_asks_for_help(const char *argument);

int ry_bench_main(int argc, char **argv);
int ry_bench_nccl_main(int argc, char **argv);
int ry_doctor_main(int argc, char **argv);
int ry_dump_main(int argc, char **argv);
int ry_settings_main(int argc, char **argv);
int ry_stats_main(int argc, char **argv);
int ry_top_main(int argc, char **argv);
int ry_topo_main(int argc, char **argv);
