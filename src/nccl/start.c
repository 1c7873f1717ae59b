/* The steps of start-up, and what the user is told when one of them goes wrong. */
#include "nccl/start.h"

#include "base/environment.h"
#include "base/log.h"
#include "base/numa.h"
#include "base/own_files.h"
#include "base/parse.h"
#include "nccl/devices.h"
#include "nccl/preflight.h"
#include "nccl/protocols.h"
#include "ofi/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SYSFS "/sys"
#define STAND_IN "railyard-default-name.so"

struct startup {
	struct ry_settings *settings;
	struct ry_platform platform;
	struct ry_held_warnings warnings; /* of the current step */
};

static atomic_bool flush_needs_variable;
static bool said_on_stderr;

void ry_start_without_flush_property(void)
{
	flush_needs_variable = true;
}

/* A request for LL128 is refused later, when the NICs are known. */
static int configure_nccl(const struct ry_platform *platform)
{
	int error = ry_platform_configure_nccl(platform);
	return ry_ll128_restrict(platform->order) == -ENOMEM ? -ENOMEM : error;
}

/* NCCL loads the plugin for its first communicator, but calls init only for one that may use it.
 * It caches its variables, so a rank whose first communicator named another network would
 * otherwise disagree with the rest for good. If this fails, init will too, and says why. */
__attribute__((constructor)) static void configure_nccl_on_load(void)
{
	struct ry_platform platform;
	if (getenv("NCCL_NET") && !ry_requested_name())
		return;
	ry_platform_read(&platform, SYSFS);
	(void)configure_nccl(&platform);
}

static int explain_variable_error(int error)
{
	if (error == -EDOM)
		RY_WARN("NCCL_PROTO=\"%.100s\" asks for LL128, but this network is not known to "
			"deliver each 128 bytes in order, so results could be silently wrong. Take "
			"LL128 out of NCCL_PROTO, or unset it.",
			ry_environment_user_value("NCCL_PROTO"));
	else if (error)
		RY_WARN("cannot set defaults in the environment: out of memory.");
	return error;
}

static int set_nccl_defaults(struct startup *startup)
{
	return explain_variable_error(configure_nccl(&startup->platform));
}

static int read_settings(struct startup *startup)
{
	return ry_settings_read(startup->settings, environ) ? -EDOM : 0;
}

/* Returns whether there is a finding. */
static bool warn_of(struct ry_words finding)
{
	if (*finding.text)
		RY_WARN("%s", finding.text);
	return *finding.text;
}

/* Beside fabric NICs in use, others are common: spare ports, or those of another container. */
static void name_unoffered_nics(const struct ry_nic_list *list, bool failed)
{
	struct ry_words finding = ry_find_unoffered_nics(list, SYSFS);
	if (!*finding.text)
		return;
	if (failed)
		warn_of(finding);
	else if (list->nics[0].traits.software)
		RY_WARN("%s Until then traffic goes over provider %s, which is far slower. If that "
			"is meant, name the NICs to use in RAILYARD_RAILS.",
			finding.text, list->nics[0].provider);
	else
		RY_INFO("%s", finding.text);
}

static const char *last_warning(const struct startup *startup)
{
	return startup->warnings.lines[startup->warnings.count - 1].text;
}

/* NCCL prints no warning unless NCCL_DEBUG is set, and a job can run many times too slowly
 * unnoticed. The step's last warning, if any, gives the cause. */
static void report_slow_path(const struct startup *startup, const char *outcome, const char *detail)
{
	bool has_cause = startup->warnings.count;
	if (said_on_stderr || !startup->platform.fabric)
		return;
	said_on_stderr = true;
	(void)fprintf(stderr, "railyard: this host has %s, but %s%s%s %s\n",
		      startup->platform.fabric, outcome, detail, has_cause ? ":" : ".",
		      has_cause ? last_warning(startup)
				: "If that is not meant, run `railyard doctor`.");
}

static void name_libfabric(void)
{
	const struct ry_fabric_library *library = ry_fabric_library();
	if (library->is_bundled)
		RY_INFO("using the bundled libfabric, which has only tcp: %s",
			library->passed_over);
	else if (library->handle)
		RY_INFO("using %.300s", library->file);
}

static int find_nics(struct startup *startup)
{
	struct ry_nic_list *list = ry_devices_nics();
	ry_nics_free(list);
	int error = explain_variable_error(ry_platform_prepare(&startup->platform));
	name_libfabric();
	if (!error)
		error = ry_nics_discover(list);
	if (!error && warn_of(ry_find_unmet_requirement(startup->settings->require, list)))
		error = -ENODEV;
	name_unoffered_nics(list, error);
	if (error)
		return error;
	const char *provider = list->nics[0].provider;
	warn_of(ry_find_ignored_ib_variables(provider));
	error = ry_platform_settle(&startup->platform, provider);
	if (!startup->platform.fabric)
		startup->platform.fabric = ry_fabric_of_provider(provider);
	if (!error && list->nics[0].traits.software &&
	    !ry_required_provider(startup->settings->require))
		report_slow_path(startup, "traffic goes over provider ", provider);
	return error;
}

/* These depend on what the NICs answer, so they come last, when nothing else can fail. */
static int guard_ordering(const struct startup *startup, const struct ry_nic_list *list)
{
	enum ry_write_order order = startup->platform.order;
	if (order != RY_ORDER_LOST_IN_GPU_MEMORY)
		order = ry_write_order_of(list);
	bool flush = false;
	for (unsigned i = 0; i < list->count; i++)
		flush |= flush_needs_variable && ry_needs_forced_flush(&list->nics[i].traits);
	int error = ry_ll128_restrict(order);
	if (!error && ry_environment_default("NCCL_NET_FORCE_FLUSH", flush ? "1" : NULL) == -ENOMEM)
		error = -ENOMEM;
	const char *protocols = getenv("NCCL_PROTO");
	if (!error && protocols != ry_environment_user_value("NCCL_PROTO"))
		RY_INFO("setting NCCL_PROTO=%.100s: provider %s is not known to deliver each 128 "
			"bytes in order here.",
			protocols, list->nics[0].provider);
	return explain_variable_error(error);
}

static int make_devices(struct startup *startup)
{
	const struct ry_nic_list *list = ry_devices_nics();
	int error = ry_devices_make(startup->settings);
	for (unsigned i = 0; !error && i < list->count; i++)
		ry_platform_correct(&startup->platform, &list->nics[i]);
	if (!error)
		error = guard_ordering(startup, list);
	/* The self-test warns only in a process that uses a GPU. */
	for (unsigned i = 0; !error && startup->warnings.count && i < list->count; i++)
		if (!list->nics[i].traits.software && !ry_reaches_gpu(&list->nics[i].traits))
			report_slow_path(startup, "GPU data takes a slow path", "");
	return error;
}

/* NCCL would fall back in silence, or fail with no word of the cause. */
static void report_failure(const struct startup *startup)
{
	const char *level = getenv("NCCL_DEBUG");
	bool nccl_shows_it = level && (ry_is_word(level, "warn") || ry_is_word(level, "info") ||
				       ry_is_word(level, "abort") || ry_is_word(level, "trace"));
	if (!nccl_shows_it && !said_on_stderr && startup->warnings.count)
		(void)fprintf(stderr, "railyard: the plugin did not start: %s\n",
			      last_warning(startup));
	said_on_stderr = true;
}

static void give_up(const struct startup *startup)
{
	ry_devices_clear();
	(void)ry_environment_withdraw_all("NCCL_"); /* Other ranks may have started. */
	if (getenv("NCCL_NET")) {
		report_failure(startup);
		ry_log_release(
			"NCCL would now fall back to its own transports, but NCCL_NET forbids "
			"that, so the communicator fails.");
		return;
	}
	report_slow_path(startup, "Railyard cannot start, so NCCL falls back to tcp", "");
	report_failure(startup);
	ry_log_release("NCCL will now fall back to its own transports; NCCL_NET=Railyard makes it "
		       "fail instead.");
}

/* The path may be relative, and the application may change its directory later. */
__attribute__((constructor)) static void find_own_files(void)
{
	Dl_info library;
	if (dladdr(&said_on_stderr, &library))
		ry_own_files_locate(library.dli_fname);
}

/* When their last communicator goes, NCCL 2.28 and 2.29 forget NCCL_NET_PLUGIN, and next open
 * "libnccl-net.so". The dynamic linker looks among loaded libraries first, so we load an empty one
 * that has this soname and depends on the plugin. The plugin cannot bear that soname itself:
 * ldconfig would then make it the default of every program on the host. */
static void claim_default_name(void)
{
	struct ry_file_path path = ry_own_file(STAND_IN);
	bool loaded = *path.text && dlopen(path.text, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	if (!loaded && getenv("NCCL_NET_PLUGIN") && !getenv("NCCL_NET_PLUGIN_REF_COUNT"))
		RY_WARN("cannot load %.300s. Without it, NCCL 2.28 and 2.29 "
			"forget NCCL_NET_PLUGIN when the last communicator goes. Install that file "
			"too, or set NCCL_NET_PLUGIN_REF_COUNT=1.",
			*path.text ? path.text : STAND_IN);
	(void)dlerror(); /* The application's next error is its own. */
}

int ry_start(struct ry_settings *settings)
{
	static int (*const steps[])(struct startup *) = { set_nccl_defaults, read_settings,
							  find_nics, make_devices };
	static bool started_before;
	struct startup startup = { .settings = settings };
	if (warn_of(ry_find_reason_to_defer(SYSFS))) {
		ry_devices_clear();
		(void)ry_environment_withdraw_all(NULL); /* those of a parent process */
		return -ENODEV;
	}
	ry_numa_init(SYSFS);
	ry_platform_read(&startup.platform, SYSFS);
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		ry_log_hold(&startup.warnings);
		int error = steps[i](&startup);
		if (error) {
			give_up(&startup);
			return error;
		}
		ry_log_release(NULL);
	}
	if (!started_before) {
		ry_aliases_log(environ);
		claim_default_name();
	}
	started_before = true;
	return 0;
}
