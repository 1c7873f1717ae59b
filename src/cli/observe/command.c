#include "cli/commands.h"

int ry_top_main(int argc, char **argv)
{
	(void)argc, (void)argv;
	return RY_EXIT_USAGE;
}

int ry_stats_main(int argc, char **argv)
{
	(void)argc, (void)argv;
	return RY_EXIT_USAGE;
}

int ry_dump_main(int argc, char **argv)
{
	(void)argc, (void)argv;
	return RY_EXIT_USAGE;
}
