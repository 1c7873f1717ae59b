/* One mishap befalls a job of two ranks, which run the built library and check every byte.
 *
 *   scenario NAME [OPTION=VALUE...]
 *
 * It runs under scripts/with-rails, the strict provider or scripts/in-roce-vm. The options are
 * described where they are read. */
#include "reliability/scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "rigs/plugin/expect.h"

#define SLACK_SECONDS 8

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{ "cut", ry_scenario_cut },
	{ "cut-in-setup", ry_scenario_cut_in_setup },
	{ "standby", ry_scenario_standby },
	{ "flapping", ry_scenario_flapping },
	{ "late-packets", ry_scenario_late_packets },
	{ "outage", ry_scenario_outage },
	{ "soak", ry_scenario_soak },
	{ "killed", ry_scenario_killed },
	{ "timeout", ry_scenario_timeout },
	{ "idle", ry_scenario_idle },
	{ "suspended", ry_scenario_suspended },
	{ "busy", ry_scenario_busy },
	{ "turnover", ry_scenario_turnover },
	{ "comeback", ry_scenario_comeback },
	{ "parting", ry_scenario_parting },
	{ "abort", ry_scenario_abort },
	{ "exit", ry_scenario_exit },
#if defined(HAVE_CUDA) && defined(HAVE_NCCL)
	{ "nccl-cut", ry_scenario_nccl_cut },
	{ "nccl-killed", ry_scenario_nccl_killed },
#endif
};

void ry_figure(const char *what, double seconds, double promised)
{
	(void)printf("# figure: %s: %.3f s, promised %g s\n", what, seconds, promised);
	(void)fflush(stdout);
	RY_EXPECT(seconds < promised + SLACK_SECONDS, "that is far too long");
}

int main(int argc, char **argv)
{
	for (int i = 0; argc > 1 && i < RY_COUNT(scenarios); i++) {
		if (strcmp(argv[1], scenarios[i].name) != 0)
			continue;
		ry_options_use(argv + 2);
		scenarios[i].run();
		ry_options_expect_all_read();
		return EXIT_SUCCESS;
	}
	for (int i = 0; i < RY_COUNT(scenarios); i++)
		(void)fprintf(stderr, "%s\n", scenarios[i].name);
	RY_FAIL("name one of the scenarios above");
}
