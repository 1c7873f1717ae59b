/* Checks what a job would inherit: its variables, and its limits on memory and descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/settings.h"
#include "base/spelling.h"
#include "cli/commands.h"
#include "cli/doctor/doctor.h"

#define PREFIX "RAILYARD_"
#define MOST_LETTERS_AMISS 2

/* The plugin warns of unknown names that start with RAILYARD_. This finds other misspellings. */
static void check_spelling(const char *entry)
{
	static const char *const others[] = { "NCCL_NET_PLUGIN",    "NCCL_SOCKET_IFNAME",
					      "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA",
					      "NCCL_TUNER_PLUGIN",  "FI_PROVIDER" };
	char name[80];
	RY_PRINT(name, "%.*s", (int)strcspn(entry, "="), entry);
	struct ry_spelling spelling = { .typed = name };
	for (size_t i = 0; i < RY_COUNT(others); i++)
		ry_spelling_offer(&spelling, others[i]);
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		ry_spelling_offer(&spelling, setting->name);
	if (spelling.distance > MOST_LETTERS_AMISS || strcmp(name, spelling.nearest) == 0 ||
	    strncasecmp(name, PREFIX, strlen(PREFIX)) == 0)
		return;
	ry_report(RY_WARNING, "%s is not a setting and is ignored", name);
	ry_advise("Did you mean %s?", spelling.nearest);
}

static void list_settings(void)
{
	char list[RY_FINDING_TEXT_BYTES] = "";
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		const char *text = ry_variable_text(setting->name, environ);
		if (*text)
			ry_text_add(list, sizeof(list), " ", "%s=%s", setting->name, text);
	}
	ry_report(RY_FINE, "%s", *list ? list : "no RAILYARD_* setting is set");
}

/* The plugin writes a trace only at an error, when it is too late to correct the folder. It makes
 * the last part of the path, and no more. */
static void check_trace_folder(void)
{
	char folder[PATH_MAX];
	if (!ry_setting_text("RAILYARD_TRACE_DIR", environ, folder, sizeof(folder)))
		return;
	struct ry_file_path path = ry_path("%s/railyard-doctor-XXXXXX", folder);
	bool made_folder = mkdir(folder, S_IRWXU) == 0;
	int file = made_folder || errno == EEXIST ? mkostemp(path.text, O_CLOEXEC) : -1;
	if (file >= 0 && write(file, "\n", 1) > 0) {
		ry_report(RY_FINE, "traces can be written in %s", folder);
	} else {
		ry_report(RY_WARNING, "no trace can be written in %s (RAILYARD_TRACE_DIR): %m",
			  folder);
		ry_advise("Name a folder that the job's user can write to; its parent must exist.");
	}
	if (file >= 0) {
		close(file);
		unlink(path.text);
	}
	if (made_folder)
		rmdir(folder);
}

void ry_check_settings(struct ry_doctor *doctor)
{
	const struct ry_captured_log *log = ry_capture_log();
	ry_load_nccl_conf();
	for (size_t i = 0; i < log->count; i++)
		ry_report_logged(log->lines[i].is_warning ? RY_WARNING : RY_NOTE,
				 log->lines[i].text, NULL);

	struct ry_settings settings;
	ry_capture_log();
	doctor->settings_are_valid = ry_settings_read(&settings, environ) == 0;
	ry_aliases_log(environ);
	ry_log_use(NULL);
	doctor->requirements = settings.require;
	doctor->here.required_rails = ry_required_rails(doctor->requirements);
	if (doctor->settings_are_valid) {
		list_settings();
		check_trace_folder();
	}

	/* Bad values come first in the log, one line for each. */
	size_t bad_values = 0;
	uint64_t value;
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		bad_values += ry_setting_find(setting, environ, &value) != 0;
	for (size_t i = 0; i < log->count; i++) {
		if (log->lines[i].is_warning)
			ry_report_logged(
				i < bad_values ? RY_FAILURE : RY_WARNING, log->lines[i].text,
				"Correct or unset it; `railyard settings` lists them all.");
		else
			ry_report(RY_NOTE, "%s", log->lines[i].text);
	}
	for (char **entry = environ; *entry; entry++)
		check_spelling(*entry);
}

/* NCCL's buffers take 9 MiB for each connection, and the smallest ring has two each way. */
#define LEAST_LOCKED (36 << 20)
/* Rules of thumb: below the first, CUDA and NCCL leave nothing for a network. */
#define LEAST_DESCRIPTORS 128
#define DESCRIPTORS_FOR_RDMA 2048
#define DESCRIPTORS_FOR_SOCKETS 8192

/* A capability in a user namespace does not lift the limit. */
static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	char mapping[64];
	if (ry_read_line(mapping, sizeof(mapping), "/proc/self/uid_map") &&
	    !strstr(mapping, " 4294967295"))
		return false;
	return syscall(SYS_capget, &header, sets) == 0 && sets[0].effective & 1U << CAP_IPC_LOCK;
}

static void check_locked_memory(struct ry_doctor *doctor, rlim_t limit)
{
	struct ry_words size = ry_say_size(limit);
	if (limit == RLIM_INFINITY || may_lock_without_limit()) {
		ry_report(RY_FINE, "locked memory is unlimited");
		return;
	}
	if (doctor->here.count && doctor->here.is_software) {
		ry_report(RY_FINE, "locked memory is limited to %s, but provider %s locks none",
			  size.text, doctor->here.provider);
		return;
	}
	if (!doctor->here.count)
		ry_report(RY_NOTE, "locked memory is limited to %s, which can stop an RDMA NIC",
			  size.text);
	else
		ry_report(
			limit < LEAST_LOCKED && !doctor->here.has_gpudirect ? RY_FAILURE
									    : RY_WARNING,
			"locked memory is limited to %s, and provider %s locks 9 MiB or more for each of NCCL's connections",
			size.text, doctor->here.provider);
	ry_advise(
		"ulimit -l unlimited; or, for Docker, --ulimit memlock=-1; for a service or slurmd, LimitMEMLOCK=infinity.");
}

static void check_descriptors(const struct ry_doctor *doctor, uint64_t limit)
{
	uint64_t wanted =
		doctor->here.uses_sockets ? DESCRIPTORS_FOR_SOCKETS : DESCRIPTORS_FOR_RDMA;
	if (limit >= wanted) {
		ry_report(RY_FINE, "a job may open %" PRIu64 " descriptors", limit);
		return;
	}
	bool is_fatal = limit < LEAST_DESCRIPTORS;
	ry_report(is_fatal ? RY_FAILURE : RY_WARNING,
		  "a job may open only %" PRIu64 " descriptors, too few for %s", limit,
		  is_fatal ? "CUDA and NCCL" : "many peers");
	ry_advise(
		"Raise the hard limit (ulimit -Hn) to 65536: for Docker, --ulimit nofile=65536; for a service or slurmd, LimitNOFILE=65536.");
}

void ry_check_limits(struct ry_doctor *doctor)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
		check_locked_memory(doctor, limit.rlim_cur);
	/* NCCL raises the soft limit to the hard one. */
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		check_descriptors(doctor, limit.rlim_max);
}
