#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/collective/comparison.h"
#include "cli/commands.h"

#if defined(HAVE_CUDA) && defined(HAVE_NCCL)
#define CAN_RUN_NCCL 1
#endif

int ry_bench_nccl_main(int argc, char **argv)
{
#ifdef CAN_RUN_NCCL
	if (argc == 3 && strcmp(argv[1], RY_CHILD_ARGUMENT) == 0)
		return ry_collective_child(argv[2]);
#endif
	static struct ry_comparison comparison;
	if (!ry_comparison_read_options(&comparison, argc, argv))
		return RY_EXIT_USAGE;
	if (comparison.help) {
		ry_comparison_print_help();
		return EXIT_SUCCESS;
	}
#ifdef CAN_RUN_NCCL
	return ry_comparison_carry_out(&comparison);
#else
	RY_WARN("this program was built without the headers of CUDA and NCCL, which 'bench nccl' needs; configure again with --with-cuda=DIR --with-nccl=DIR");
	return EXIT_FAILURE;
#endif
}
