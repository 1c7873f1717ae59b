/* `railyard doctor`: its command line, and the checks in order. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/commands.h"
#include "cli/doctor/job/protocol.h"

#define DEFAULT_PORT 7246

static const char help[] =
	"Usage: railyard doctor [OPTION]...\n"
	"  or:  railyard doctor --listen [ADDRESS]\n"
	"  or:  railyard doctor --connect HOST [OPTION]...\n"
	"  or:  railyard doctor --job [HOST] [OPTION]...\n\n"
	"Checks that a job would run well with this environment, and gives the fix for each\n"
	"finding. Between two hosts it also tests every rail, and marks a slow or dead one.\n"
	"With --job it does so for all hosts of a job, compares them, and names the unfit.\n"
	"The exit status is 1 if a job would fail, if it would not get what FI_PROVIDER or\n"
	"RAILYARD_REQUIRE asks for, or if any host fails or is missing.\n\n"
	"  --listen [ADDRESS]   wait for one other host (default: on every address)\n"
	"  --connect HOST       test the rails to that host; also HOST:PORT\n"
	"  --job [HOST]         start it once on each host, by srun or mpirun, or with RANK,\n"
	"                       WORLD_SIZE and MASTER_ADDR; HOST, if given, is rank 0's\n"
	"  --name NAME          what to call this host (default: as Slurm or the kernel does)\n"
	"  --report FILE        with --job, also test aborts and GPU memory, and write a\n"
	"                       report that holds no host names or addresses\n"
	"  --port N             for other hosts (default 7246; with --job, MASTER_PORT)\n"
	"  --timeout TIME       how long to wait for a check or for another host\n"
	"                       (default 60s; --listen waits for 10 minutes)\n"
	"  --rail-timeout TIME  a rail that moves nothing for this long is dead (default 5s)\n"
	"  --min-rate RATE      fail a rail that is slower, such as 90G; a bare number is Mbit/s\n"
	"  --strict             exit with 1 after a warning too; on one host, also ask whether\n"
	"                       a gateway or a neighbour answers on each rail\n"
	"  --json               print JSON instead of text\n\n"
	"Example: NCCL_NET_PLUGIN=railyard RAILYARD_REQUIRE=efa,rails=4 railyard doctor\n";

static const struct check {
	const char *name;
	void (*run)(struct ry_doctor *doctor);
	const char *in_child; /* If set, it runs in one; this says what may crash or hang there. */
	bool needs_start;
} checks[] = {
	{ "settings", ry_check_settings, NULL, false },
	{ "plugin", ry_check_plugin, "loading the plugin", false },
	{ "libfabric", ry_check_libfabric, "asking libfabric for its providers", false },
	{ "gpu", ry_check_gpu, "starting the GPU's driver", false },
	{ "start", ry_check_start, "starting Railyard", false },
	{ "rails", ry_check_rails, "finding the rails", true },
	{ "cables", ry_check_cables, "asking the rails' neighbours", true },
	{ "limits", ry_check_limits, NULL, false },
	{ "transfer", ry_check_transfers, NULL, true },
};

static void run_in_child(struct ry_doctor *doctor, const struct check *check)
{
	pid_t child = ry_fork_helper();
	if (child == 0) {
		check->run(doctor);
		_exit(EXIT_SUCCESS);
	}
	if (child < 0) {
		ry_report(RY_FAILURE, "cannot start a process for %s", check->in_child);
		ry_advise("Raise the limit on processes (ulimit -u), or free memory.");
		return;
	}
	uint64_t deadline = ry_now() + doctor->remote.timeout;
	if (ry_helpers_reap(&child, 1, deadline))
		return;
	if (ry_now() < deadline)
		ry_report(RY_FAILURE, "a process crashed while %s", check->in_child);
	else
		ry_report(RY_FAILURE, "a process hung for %s while %s",
			  ry_say_duration(doctor->remote.timeout).text, check->in_child);
	ry_advise("A job would do the same. See dmesg, and run this again with FI_LOG_LEVEL=info.");
}

void ry_doctor_check_host(struct ry_doctor *doctor)
{
	for (size_t i = 0; i < RY_COUNT(checks); i++) {
		doctor->findings.check = checks[i].name;
		/* Only this one sends packets to machines that the user did not name. */
		if (checks[i].run == ry_check_cables &&
		    (!doctor->strict || doctor->remote.mode != RY_ONE_HOST))
			continue;
		if (checks[i].run == ry_check_transfers && doctor->remote.mode == RY_JOB)
			ry_start_fabric_for_drivers(doctor);
		if (checks[i].needs_start && !doctor->plugin_starts)
			ry_report(RY_NOTE, "not checked, as Railyard %s",
				  doctor->here.stands_aside ? "stands aside" : "does not start");
		else if (checks[i].in_child)
			run_in_child(doctor, &checks[i]);
		else
			checks[i].run(doctor);
		ry_doctor_print_findings(doctor);
	}
	doctor->here.failures = (uint32_t)doctor->findings.counts[RY_FAILURE];
	ry_note_last_facts(doctor);
}

/* Into whole Mbit/s. Links are rated in bits, so only a capital B, as in "12 GB/s", means bytes. */
static void read_rate(const struct ry_option *option, const char *text)
{
	char plain[64], *unit;
	ry_trim(text, plain, sizeof(plain));
	double mbps = strtod(plain, &unit);
	unit += strspn(unit, " ");
	bool is_known = !*unit || !fnmatch("[mgt]?(b|bit|bits)?(/s|ps|/sec)", unit,
					   FNM_EXTMATCH | FNM_CASEFOLD);
	if (*unit && strchr("gGtT", *unit))
		mbps *= strchr("gG", *unit) ? 1e3 : 1e6;
	if (strchr(unit, 'B') && !strpbrk(unit, "iI"))
		mbps *= 8;
	if (!is_known || !(mbps >= 1 && mbps <= 1e8))
		RY_REFUSE(
			"--%s takes a rate from 1 Mbit/s to 100 Tbit/s, such as 900M or 90G, not '%s'",
			option->name, text);
	*(uint32_t *)option->target = (uint32_t)(mbps + 0.5);
}

static void read_job(const struct ry_option *option, const char *text)
{
	struct ry_remote *remote = option->target;
	if (remote->mode != RY_ONE_HOST)
		RY_REFUSE("give --job once, and without --listen or --connect");
	remote->mode = RY_JOB;
	remote->default_port = RY_PORT_UNSET; /* MASTER_PORT counts only if no option gives one. */
	if (ry_host_parse(text, &remote->host) || !remote->host.port ||
	    (*text && !*remote->host.name))
		RY_REFUSE("--job takes the HOST or HOST:PORT of rank 0, or nothing; not '%s'",
			  text);
}

static void name_this_host(struct ry_inventory *here, const char *given)
{
	char by_kernel[sizeof(here->host)] = "";
	(void)gethostname(by_kernel, sizeof(by_kernel) - 1);
	const char *name = given ?: ry_slurm_name(by_kernel);
	if (!name)
		RY_PRINT(here->host, "%s", by_kernel);
	else if (strlen(name) >= sizeof(here->host) || strpbrk(name, ", "))
		RY_REFUSE("a host's name has up to 63 characters, and no comma or space; not '%s'",
			  name);
	else
		RY_PRINT(here->host, "%s", name);
}

static _Noreturn void join_job(struct ry_doctor *doctor)
{
	static struct ry_job_launch launch;
	if (doctor->remote.host.port == RY_PORT_UNSET)
		doctor->remote.host.port = ry_job_port(DEFAULT_PORT);
	if (!doctor->remote.host.port)
		RY_REFUSE("--job needs a port that the other hosts know, not 0");
	ry_job_find(&launch, &doctor->remote);
	doctor->tests_all_rails_later = launch.own.world_size > 1;
	if (!launch.own.rank)
		ry_job_lead(doctor, &launch);
	int link = ry_remote_connect(&doctor->remote, "doctor");
	if (link < 0)
		ry_exit(1);
	ry_job_serve(doctor, &launch.own, link);
}

int ry_doctor_main(int argc, char **argv)
{
	struct ry_doctor *doctor = mmap(NULL, sizeof(*doctor), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (doctor == MAP_FAILED)
		RY_DIE("out of memory");
	doctor->remote =
		(struct ry_remote){ .default_port = DEFAULT_PORT, .timeout = 60 * RY_SECOND };
	doctor->rail_timeout = 5 * RY_SECOND;
	const char *name = NULL;
	const struct ry_option table[] = {
		{ "rail-timeout", &doctor->rail_timeout, .read = ry_option_time },
		{ "min-rate", &doctor->here.least_mbps, .read = read_rate },
		{ "job", &doctor->remote, read_job, .value_is_optional = true },
		{ "name", &name, .read = ry_option_text },
		{ "report", &doctor->report_file, .read = ry_option_text },
		{ "strict", .target = &doctor->strict },
		{ "json", .target = &doctor->json },
		{ 0 },
	};
	ry_remote_read_options(&doctor->remote, "doctor", argc, argv, table, help);
	if (doctor->here.least_mbps && doctor->remote.mode == RY_ONE_HOST)
		RY_REFUSE("--min-rate needs --job, --listen or --connect");
	if (doctor->report_file && doctor->remote.mode != RY_JOB)
		RY_REFUSE("--report needs --job");
	name_this_host(&doctor->here, name);
	ry_findings_use(&doctor->findings);
	if (doctor->remote.mode == RY_JOB)
		join_job(doctor);
	/* The port opens first, so that a client that comes early waits for us. */
	int listener = doctor->remote.mode == RY_LISTEN ? ry_remote_listen(&doctor->remote) : -1;
	ry_doctor_check_host(doctor);
	doctor->findings.check = "peer";
	if (doctor->remote.mode == RY_CONNECT)
		ry_session_connect(doctor);
	if (doctor->remote.mode == RY_LISTEN)
		ry_session_serve(doctor, listener);
	ry_doctor_finish(doctor);
}
