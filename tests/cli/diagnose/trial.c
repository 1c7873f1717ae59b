/* Usage: trial out=FOLDER kind=KIND [NAME=VALUE]...
 * Runs a lock-step job in namespaces, plants a fault, and saves each host's `railyard dump --json`
 * in FOLDER. It prints the culprits that diagnose should name, a line each.
 *   kind     healthy, or a kind of culprit
 *   pattern  ring, tree or all-to-all
 *   seed     draws the victim, and whatever below is not given
 *   hosts, per_host, rails, size, mbits, queue_ms, compute, jitter, delay, ahead, on_gpu
 *   factor   by which a slow part is slower (10);  one_way=1 slows only one direction
 *   after    seconds from the fault to the snapshots (10)
 *   end      dump; or abort or kill, after which FOLDER has only what the ranks left there
 *   command  the railyard that dumps;  library  the plugin */
#include "cli/diagnose/trial.h"
#include "rigs/plugin/option.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WARM_STEPS 2
#define SWITCH (-1)
#define LAUNCH_SKEW 1.0 /* A launcher does not start all dumps at once. */

#define AWAIT(condition) RY_AWAIT((ry_nap(0.02), condition))

struct ry_trial *ry_trial;
struct ry_load_job *ry_load_job;

static double mbits, queue_ms, factor;
static int rank_count, victim_host;
static bool one_way;

void ry_load_skip(const char *why)
{
	(void)fprintf(stderr, "trial: %s\n", why);
	exit(RY_SKIPPED);
}

static int draw(int count)
{
	return (int)(drand48() * count);
}

static double between(double least, double most)
{
	return least + drand48() * (most - least);
}

__attribute__((format(printf, 2, 3))) static pid_t start_on(int host, const char *format, ...)
{
	char command[2048];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	pid_t pid = fork();
	RY_EXPECT(pid >= 0, "cannot fork");
	if (pid)
		return pid;
	if (host != SWITCH)
		ry_network_enter(host);
	execl("/bin/sh", "sh", "-c", command, NULL);
	_exit(EXIT_FAILURE);
}

static void finish(pid_t pid)
{
	int status;
	RY_EXPECT(waitpid(pid, &status, 0) == pid && !status, "a command has failed");
}

#define TBF "root tbf rate %gmbit burst 28000 latency %gms"

static void shape(int host, int rail, bool outgoing, double rate)
{
	char device[32];
	(void)(outgoing ? snprintf(device, sizeof(device), "rail%d", rail)
			: snprintf(device, sizeof(device), "port%d-%d", host, rail));
	finish(start_on(outgoing ? host : SWITCH, "tc qdisc replace dev %s " TBF, device, rate,
			queue_ms));
}

static void slow_nic(int rail, bool outgoing)
{
	shape(victim_host, rail, outgoing, mbits / factor);
	if (!one_way)
		shape(victim_host, rail, !outgoing, mbits / factor);
}

/* In all-to-all, a tenth of the NIC is what a pair gets anyway. It gets a quarter of that share. */
static void slow_link(int from, int to, int rail)
{
	double slower =
		ry_trial->pattern == RY_PATTERN_ALL_TO_ALL ? 0.4 * (ry_trial->hosts - 1) : 1;
	finish(start_on(
		SWITCH,
		"d='dev port%d-%d'; tc -batch - <<E\n"
		"qdisc replace $d root handle 1: htb default 1\n"
		"class add $d parent 1: classid 1:1 htb rate %gmbit burst 28000 quantum 9014\n"
		"class add $d parent 1: classid 1:2 htb rate %gmbit burst 28000 quantum 9014\n"
		"filter add $d parent 1: u32 match ip src 10.78.%d.%d flowid 1:2\nE",
		to, rail, mbits, mbits / factor / slower, rail, from + 1));
}

/* A rank that the victim sends to, or receives from. */
static int draw_neighbour(bool sends)
{
	struct ry_operation operations[RY_MOST_OPERATIONS];
	for (int count = ry_plan_step(ry_trial->victim, operations);;) {
		const struct ry_operation *operation = &operations[draw(count)];
		if (operation->sends == sends)
			return operation->peer;
	}
}

static void expect_rank(const char *kind, int rank)
{
	printf("%s host%d %d\n", kind, rank / ry_trial->per_host, rank);
}

static bool plant_in_network(const char *kind)
{
	int rail = draw(ry_trial->rails);
	bool outgoing = draw(2);
	if (strcmp(kind, "slow-nic") == 0) {
		slow_nic(rail, outgoing);
	} else if (strcmp(kind, "dead-rail") == 0) {
		ry_network_cut(victim_host, rail);
	} else if (strcmp(kind, "slow-host") == 0) {
		for (rail = 0; rail < ry_trial->rails; rail++)
			slow_nic(rail, outgoing);
		return printf("%s host%d\n", kind, victim_host);
	} else if (strcmp(kind, "slow-link") == 0) {
		int other = draw_neighbour(true) / ry_trial->per_host;
		for (rail = 0; rail < ry_trial->rails; rail++) {
			slow_link(victim_host, other, rail);
			if (!one_way)
				slow_link(other, victim_host, rail);
		}
		return printf("%s host%d\n%s host%d\n", kind, victim_host, kind, other);
	} else {
		return false;
	}
	return printf("%s host%d rail%d\n", kind, victim_host, rail);
}

static long step_of(bool fastest)
{
	long step = ry_trial->ranks[0].ended;
	for (int i = 0; i < rank_count; i++)
		if ((ry_trial->ranks[i].ended > step) == fastest)
			step = ry_trial->ranks[i].ended;
	return step;
}

static bool all_listen(void)
{
	for (int i = 0; i < rank_count; i++)
		if (!ry_trial->ranks[i].listening && i != ry_trial->victim)
			return false;
	return true;
}

static void plant(const char *kind)
{
	if (ry_trial->mischief >= RY_MISCHIEF_NEVER_STARTS) {
		AWAIT(all_listen());
		expect_rank(kind, ry_trial->victim);
		return;
	}
	AWAIT(step_of(false) >= WARM_STEPS);
	ry_nap(between(0, 0.5));
	if (ry_trial->mischief) {
		ry_trial->fault_step = step_of(true) + 2;
		AWAIT(ry_trial->began_at > 0);
		for (int i = 0; i < ry_trial->cycle_length; i++)
			expect_rank(kind, ry_trial->cycle[i]);
		if (!ry_trial->cycle_length)
			expect_rank(kind, ry_trial->victim);
		if (ry_trial->mischief == RY_MISCHIEF_SHORT_RECEIVE)
			expect_rank(kind, ry_trial->other);
	} else if (strcmp(kind, "paused-rank") == 0 || strcmp(kind, "dead-rank") == 0) {
		ry_process_signal(ry_trial->ranks[ry_trial->victim].process,
				  *kind == 'p' ? SIGSTOP : SIGKILL);
		expect_rank(kind, ry_trial->victim);
	} else {
		RY_EXPECT(strcmp(kind, "healthy") == 0 || plant_in_network(kind), "no such kind");
	}
}

static void dump_hosts(const char *command, const char *folder)
{
	pid_t dumps[RY_MOST_RANKS];
	for (int host = 0; host < ry_trial->hosts; host++) {
		char pids[1024] = "";
		for (int i = 0; i < ry_trial->per_host; i++)
			(void)sprintf(pids + strlen(pids), " %d",
				      ry_trial->ranks[host * ry_trial->per_host + i].process.pid);
		dumps[host] =
			start_on(host, "sleep %.2f; '%s' dump --json%s >'%s/host%d.json' 2>&1; :",
				 between(0, LAUNCH_SKEW), command, pids, folder, host);
	}
	for (int host = 0; host < ry_trial->hosts; host++)
		finish(dumps[host]);
}

static void draw_cycle(void)
{
	struct ry_trial *trial = ry_trial;
	trial->cycle_length = 2 + draw(RY_LONGEST_CYCLE - 1);
	trial->cycle_sends = draw(2);
	for (int i = 0, host = victim_host; i < trial->cycle_length; i++) {
		trial->cycle[i] = host % trial->hosts * trial->per_host + draw(trial->per_host);
		host += 1 + draw(trial->hosts / RY_LONGEST_CYCLE);
	}
	trial->victim = -1;
}

static void draw_job(const char *kind)
{
	struct ry_trial *trial = ry_trial;
	trial->pattern = ry_option_is("pattern", "tree")	 ? RY_PATTERN_TREE
			 : ry_option_is("pattern", "all-to-all") ? RY_PATTERN_ALL_TO_ALL
								 : RY_PATTERN_RING;
	trial->hosts = (int)ry_number("hosts", 8 + !draw(6) + !draw(6));
	trial->per_host = (int)ry_number("per_host", draw(8) ? 1 : 2);
	trial->rails = (int)ry_number("rails", 2);
	trial->ring_chunks = (int[]){ 1, 4, 2 * (trial->hosts - 1) }[draw(3)];
	trial->size = (size_t)ry_number("size", (128 + 32 * draw(4)) * 1024);
	trial->compute = ry_number("compute", between(0, 0.4));
	trial->jitter = ry_number("jitter", between(0, 0.2) * trial->compute);
	trial->delay = ry_number("delay", between(0.5, 1.5));
	trial->nap = ry_number("nap", 0.002);
	trial->ahead = ry_number("ahead", draw(2)) > 0;
	trial->lingers = ry_number("lingers", draw(2)) > 0;
	trial->on_gpu = ry_number("on_gpu", draw(2)) > 0;
	mbits = ry_number("mbits", between(12, 24)) * trial->per_host;
	queue_ms = ry_number("queue_ms", between(50, 200));
	factor = ry_number("factor", 10);
	one_way = ry_number("one_way", 0) > 0;
	rank_count = trial->hosts * trial->per_host;
	RY_EXPECT(trial->hosts > 2 && rank_count > 2 && rank_count <= RY_MOST_RANKS, "bad counts");
	trial->victim = draw(rank_count);
	victim_host = trial->victim / trial->per_host;
	if (strcmp(kind, "late-rank") == 0)
		trial->mischief = RY_MISCHIEF_LATE;
	else if (strcmp(kind, "stopped-posting") == 0)
		trial->mischief = RY_MISCHIEF_STOP;
	else if (strcmp(kind, "never-connected") == 0)
		trial->mischief = draw(2) ? RY_MISCHIEF_NEVER_STARTS : RY_MISCHIEF_NEVER_CONNECTS;
	else if (strcmp(kind, "mismatch") == 0)
		trial->mischief = RY_MISCHIEF_SHORT_RECEIVE, trial->other = draw_neighbour(false);
	else if (strcmp(kind, "wait-cycle") == 0)
		trial->mischief = RY_MISCHIEF_CYCLE, draw_cycle();
	(void)fprintf(stderr,
		      "hosts=%d per_host=%d chunks=%d size=%zu compute=%.2f delay=%.2f ahead=%d "
		      "on_gpu=%d mbits=%.0f queue_ms=%.0f mischief=%d\n",
		      trial->hosts, trial->per_host, trial->ring_chunks, trial->size,
		      trial->compute, trial->delay, trial->ahead, trial->on_gpu, mbits, queue_ms,
		      trial->mischief);
}

static void build_network(void)
{
	static struct ry_load_job layout;
	layout.hosts = ry_trial->hosts;
	layout.rails = ry_trial->rails;
	layout.mtu = RY_SWITCH_MTU;
	ry_load_job = &layout;
	ry_network_build(0, 0, 0);
	/* Jumbo frames cost less CPU. */
	for (int host = SWITCH; host < layout.hosts; host++)
		finish(start_on(
			host,
			"set -e; devices=$(sed -n 's/^ *\\(\\(rail\\|port\\)[0-9-]*\\):.*/\\1/p' /proc/net/dev)\n"
			"printf 'link set %%s mtu 9000\\n' $devices | ip -batch -\n"
			"printf 'qdisc add dev %%s " TBF "\\n' $devices | tc -batch -",
			mbits, queue_ms));
}

int main(int argc, char **argv)
{
	char library[PATH_MAX], railyard[PATH_MAX];
	(void)argc;
	ry_options_use(argv + 1);
	ry_trial = mmap(NULL, sizeof(*ry_trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	RY_EXPECT(ry_trial != MAP_FAILED, "cannot map the trial");
	const char *kind = ry_option("kind", "healthy"), *folder = ry_option("out", ".");
	const char *command = ry_option("command", ry_built("railyard", railyard));
	const char *end = ry_option("end", "dump");
	double after = ry_number("after", 10), slack = ry_number("slack", 0.008);
	ry_trial->library =
		ry_option("library", ry_built(".libs/libnccl-net-railyard.so", library));
	ry_trial->job = ry_option("seed", "1");
	/* Neighbouring seeds would draw alike. */
	srand48((long)((uint64_t)ry_number("seed", 1) * UINT64_C(0x9e3779b97f4a7c15) >> 32));
	draw_job(kind);
	ry_options_expect_all_read();
	build_network();
	/* Waking is most of a slow job's work, so its timers are let run late. */
	(void)prctl(PR_SET_TIMERSLACK, (unsigned long)(slack * 1e9));
	ry_set("RAILYARD_TRACE_DIR", folder);
	for (int i = 0; i < rank_count; i++)
		ry_trial->ranks[i].process = ry_process_start(ry_trial_rank_run, i);
	plant(kind);
	(void)fflush(stdout);
	ry_nap(after);
	if (strcmp(end, "dump") == 0)
		dump_hosts(command, folder);
	ry_trial->abort_now = strcmp(end, "abort") == 0;
	if (ry_trial->abort_now)
		ry_nap(2);
	/* Were they killed one by one, the last would report the first. */
	for (int i = 0; i < 2 * rank_count; i++)
		if (waitpid(ry_trial->ranks[i % rank_count].process.pid, NULL, WNOHANG) == 0)
			(void)kill(ry_trial->ranks[i % rank_count].process.pid,
				   i < rank_count ? SIGSTOP : SIGKILL);
	while (wait(NULL) > 0)
		;
	return EXIT_SUCCESS;
}
