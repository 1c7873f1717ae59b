/* `railyard doctor`: the checks, in order. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/bench/driver.h"
#include "cli/commands.h"
#include "cli/doctor/exam.h"

static const struct check {
	const char *name;
	void (*run)(struct ry_exam *exam);
	const char *in_child; /* If set, it runs in one; this says what may crash or hang there. */
	bool needs_start;
} checks[] = {
	{ "settings", ry_check_settings, NULL, false },
	{ "plugin", ry_check_plugin, "loading the plugin", false },
	{ "libfabric", ry_check_libfabric, "asking libfabric for its providers", false },
	{ "gpu", ry_check_gpu, "starting the GPU's driver", false },
	{ "start", ry_check_start, "starting Railyard", false },
	{ "rails", ry_check_rails, "finding the rails", true },
	{ "limits", ry_check_limits, NULL, false },
	{ "transfer", ry_check_transfers, NULL, true },
};

static void run_in_child(struct ry_exam *exam, const struct check *check)
{
	pid_t child = ry_fork_helper();
	if (child == 0) {
		check->run(exam);
		_exit(EXIT_SUCCESS);
	}
	if (child < 0) {
		ry_find(&exam->findings, RY_FAILURE, "cannot start a process for %s",
			check->in_child);
		ry_advise(&exam->findings,
			  "Raise the limit on processes (ulimit -u), or free memory.");
		return;
	}
	uint64_t deadline = ry_now() + exam->options.timeout;
	if (ry_driver_reap(child, deadline))
		return;
	char waited[RY_FORMAT_MAX];
	ry_format_duration(exam->options.timeout, waited, sizeof(waited));
	if (ry_now() < deadline)
		ry_find(&exam->findings, RY_FAILURE, "a process crashed while %s", check->in_child);
	else
		ry_find(&exam->findings, RY_FAILURE, "a process hung for %s while %s", waited,
			check->in_child);
	ry_advise(&exam->findings,
		  "A job would do the same. See dmesg, and run this again with FI_LOG_LEVEL=info.");
}

static size_t show_progress(const struct ry_exam *exam, size_t shown)
{
	return exam->options.json ? shown : ry_exam_print_findings(exam, shown);
}

/* Returns how many findings it has shown. */
static size_t check_this_host(struct ry_exam *exam)
{
	size_t shown = 0;
	(void)gethostname(exam->here.host, sizeof(exam->here.host) - 1);
	for (size_t i = 0; i < sizeof(checks) / sizeof(*checks); i++) {
		exam->findings.check = checks[i].name;
		if (checks[i].needs_start && !exam->plugin_starts)
			ry_find(&exam->findings, RY_NOTE,
				"not checked, as Railyard does not start");
		else if (checks[i].in_child)
			run_in_child(exam, &checks[i]);
		else
			checks[i].run(exam);
		shown = show_progress(exam, shown);
	}
	exam->here.failures = (uint32_t)exam->findings.tally[RY_FAILURE];
	return shown;
}

/* The port opens first, so that a visitor who comes early waits for us. */
static int open_port(const struct ry_host_port *host)
{
	union ry_socket_address address;
	int listener = ry_host_listen(host, &address);
	if (listener >= 0) {
		char text[RY_SOCKET_TEXT_BYTES];
		ry_socket_format(&address, text);
		(void)fprintf(stderr, "Listening on %s\n", text);
	}
	return listener;
}

static int examine(struct ry_exam *exam)
{
	enum ry_doctor_mode mode = exam->options.mode;
	int listener = mode == RY_DOCTOR_LISTEN ? open_port(&exam->options.host) : -1;
	if (mode == RY_DOCTOR_LISTEN && listener < 0)
		return EXIT_FAILURE;
	size_t shown = check_this_host(exam);

	exam->findings.check = "peer";
	if (mode == RY_DOCTOR_CONNECT)
		ry_visit_other_host(exam);
	if (mode == RY_DOCTOR_LISTEN) {
		ry_await_other_host(exam, listener);
		close(listener);
	}
	show_progress(exam, shown);
	if (exam->options.json)
		ry_exam_print_json(exam);
	else
		ry_exam_print_summary(exam);
	return ry_exam_passed(exam) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int ry_doctor_main(int argc, char **argv)
{
	struct ry_doctor_options options;
	if (!ry_doctor_read_options(&options, argc, argv))
		return RY_EXIT_USAGE;
	if (options.help) {
		(void)fputs(ry_doctor_help, stdout);
		return EXIT_SUCCESS;
	}
	struct ry_exam *exam = mmap(NULL, sizeof(*exam), PROT_READ | PROT_WRITE,
				    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (exam == MAP_FAILED) {
		RY_WARN("out of memory");
		return EXIT_FAILURE;
	}
	exam->options = options;
	int status = examine(exam);
	munmap(exam, sizeof(*exam));
	return status;
}
