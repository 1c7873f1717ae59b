#include "cli/commands.h"

int ry_doctor_main(int argc, char **argv)
{
	(void)argc, (void)argv;
	return RY_EXIT_USAGE;
}
