#include "nccl/start.h"

#include "base/aliases.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/numa.h"
#include "nccl/default_name.h"
#include "nccl/devices.h"
#include "nccl/platform.h"
#include "nccl/preflight.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define SYSFS "/sys"

static int read_settings(struct ry_settings *settings)
{
	return ry_settings_read(settings, environ) ? -EDOM : 0;
}

/* Beside fabric NICs in use, others are common: spare ports, or those of another container. */
static void name_unoffered_nics(const struct ry_nic_list *list)
{
	char finding[RY_FINDING_MAX];
	if (!ry_find_unoffered_nics(list, SYSFS, finding))
		return;
	if (!list->count)
		RY_WARN("%s", finding);
	else if (list->nics[0].traits.software)
		RY_WARN("%s Until then traffic goes over provider %s, which is far slower. If that "
			"is meant, name the NICs to use in RAILYARD_RAILS.",
			finding, list->nics[0].provider);
	else
		RY_INFO("%s", finding);
}

static int find_nics(struct ry_settings *settings)
{
	const struct ry_nic_list *list = ry_devices_nics();
	struct ry_platform platform;
	char finding[RY_FINDING_MAX];
	ry_platform_read(&platform, SYSFS);
	int error = ry_platform_prepare(&platform);
	if (!error)
		error = ry_devices_discover();
	if (!error && ry_requirements_are_unmet(settings->require, list, finding)) {
		RY_WARN("%s", finding);
		if (ry_find_unoffered_nics(list, SYSFS, finding))
			RY_WARN("%s", finding);
		return -ENODEV;
	}
	name_unoffered_nics(list);
	return error ? error : ry_platform_settle(&platform, list->nics[0].provider);
}

static int make_devices(struct ry_settings *settings)
{
	return ry_devices_examine(settings);
}

static const char *what_nccl_does_next(void)
{
	if (getenv("NCCL_NET"))
		return "NCCL would now fall back to its own transports, but NCCL_NET forbids that, so "
		       "the communicator fails.";
	return "NCCL will now fall back to its own transports; NCCL_NET=Railyard makes it fail "
	       "instead.";
}

int ry_start(struct ry_settings *settings)
{
	static int (*const steps[])(struct ry_settings *) = { read_settings, find_nics,
							      make_devices };
	static bool aliases_logged;
	ry_numa_init(SYSFS);
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		struct ry_held_warnings held;
		ry_log_hold(&held);
		int error = steps[i](settings);
		ry_log_release(error ? what_nccl_does_next() : NULL);
		if (error) {
			ry_devices_clear();
			/* Our defaults were not made for the network that NCCL goes on with. */
			(void)ry_environment_withdraw_all();
			return error;
		}
	}
	if (!aliases_logged)
		ry_aliases_log(environ);
	aliases_logged = true;
	ry_default_name_claim();
	return 0;
}
