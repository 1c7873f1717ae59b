/* Cuts and restores rails, and counts their bytes, on whichever rig the test runs. */
#include "reliability/rails.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reliability/job.h"
#include "rigs/efa/counters.h"
#include "rigs/strict/provider/counters.h"

#define MOMENT_SECONDS 0.2
#define MORE_THAN_PROBES (32 * RY_KIB)
#define ROCE_PACKET_BYTES 4096

static enum {
	VETH,
	STRICT,
	EFA,
	ROCE,
} kind;

static const char *control;
static char outages[RY_MOST_RAILS][64];

void ry_rails_prepare(void)
{
	if (getenv("STRICT_PROVIDER") && (control = getenv("STRICT_CONTROL")))
		kind = STRICT;
	else if (getenv("EFA_FOLDER") && (control = getenv("EFA_OUTAGES")))
		kind = EFA;
	else if (getenv("IN_ROCE_VM"))
		kind = ROCE;
	else
		RY_EXPECT(
			getenv("WITH_RAILS"),
			"run this under with-rails, with-efa or in-roce-vm, or set STRICT_CONTROL");
}

bool ry_rails_are_tcp(void)
{
	return kind == VETH;
}

static void join_namespace(const char *name)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s/%s", getenv("WITH_RAILS"), name);
	int file = open(path, O_RDONLY | O_CLOEXEC);
	RY_EXPECT(file >= 0 && !setns(file, 0), "cannot enter %s: %m", path);
	(void)close(file);
}

void ry_rails_enter(int rank)
{
	if (kind != VETH || rank == 0)
		return;
	join_namespace("b.net");
	join_namespace("b.uts");
	/* The plugin does without sysfs, where a container forbids this. */
	if (!unshare(CLONE_NEWNS))
		(void)mount("sysfs", "/sys", "sysfs", 0, NULL);
}

static void run(const char *const arguments[])
{
	pid_t child;
	int status = 1;
	RY_EXPECT(!posix_spawnp(&child, arguments[0], NULL, NULL, (char *const *)arguments,
				environ) &&
			  waitpid(child, &status, 0) == child && status == 0,
		  "%s %s failed", arguments[0], arguments[1]);
}

/* The ranks read it at any time, so it is replaced whole. */
static void write_outages(void)
{
	char draft[PATH_MAX];
	(void)snprintf(draft, sizeof(draft), "%s.new", control);
	FILE *file = fopen(draft, "we");
	RY_EXPECT(file, "cannot write %s", draft);
	for (int rail = 0; rail < RY_MOST_RAILS; rail++)
		(void)fputs(outages[rail], file);
	RY_EXPECT(!fclose(file) && !rename(draft, control), "cannot rename %s", draft);
}

static void set_link(int rail, const char *state)
{
	char name[16];
	(void)snprintf(name, sizeof(name), "eth%d", rail);
	run((const char *[]){ "ip", "link", "set", name, state, NULL });
}

void ry_rail_cut(int rail, const char *how, const char *way)
{
	const char number[] = { (char)('0' + rail), '\0' };
	if (kind == VETH) {
		run((const char *[]){ "with-rails", "cut", number, how, way, NULL });
	} else if (kind == ROCE) {
		set_link(rail, "down");
	} else {
		(void)snprintf(outages[rail], sizeof(outages[rail]), "%d %s %s %d\n", rail,
			       kind == EFA ? "" : how, way, ry_job->ranks[0].process.pid);
		write_outages();
	}
}

void ry_rail_restore(int rail)
{
	const char number[] = { (char)('0' + rail), '\0' };
	if (kind == VETH) {
		run((const char *[]){ "with-rails", "restore", number, NULL });
	} else if (kind == ROCE) {
		set_link(rail, "up");
	} else {
		outages[rail][0] = '\0';
		write_outages();
	}
}

void ry_rails_renumber_b(int n)
{
	char address[32];
	(void)snprintf(address, sizeof(address), "10.77.0.%d/24", 2 + n % 250);
	run((const char *[]){ "with-rails", "on", "b", "ip", "address", "flush", "rail0", NULL });
	run((const char *[]){ "with-rails", "on", "b", "ip", "address", "add", address, "dev",
			      "rail0", NULL });
}

static uint64_t veth_bytes(int rail)
{
	char line[256], name[16];
	(void)snprintf(name, sizeof(name), "rail%d:", rail);
	FILE *file = fopen("/proc/self/net/dev", "re");
	RY_EXPECT(file, "cannot read the interfaces' counters");
	char *at = NULL;
	while (!at && fgets(line, sizeof(line), file))
		at = strstr(line, name);
	(void)fclose(file);
	RY_EXPECT(at, "there is no rail %d", rail);
	at += strlen(name);
	uint64_t columns[9];
	for (int i = 0; i < RY_COUNT(columns); i++)
		columns[i] = strtoull(at, &at, 10);
	return columns[0] + columns[8];
}

/* The device counts only packets, which are nearly all full. */
static uint64_t roce_bytes(int rail)
{
	char path[PATH_MAX], line[32];
	(void)snprintf(path, sizeof(path),
		       "/sys/class/infiniband/rxe%d/ports/1/hw_counters/sent_pkts", rail);
	FILE *file = fopen(path, "re");
	RY_EXPECT(file && fgets(line, sizeof(line), file), "cannot read %s", path);
	(void)fclose(file);
	return strtoull(line, NULL, 10) * ROCE_PACKET_BYTES;
}

static void read_strict_counter(struct ry_job_rank *rank, int counter_and_rail)
{
	__typeof__(strict_counted_on) *counted_on = dlsym(RTLD_DEFAULT, "strict_counted_on");
	RY_EXPECT(counted_on, "the strict provider is not loaded");
	rank->answer = (double)counted_on((unsigned)counter_and_rail % RY_MOST_RAILS,
					  counter_and_rail / RY_MOST_RAILS);
}

static uint64_t sum_answers(ry_order *order, int argument)
{
	uint64_t sum = 0;
	RY_EACH_RANK (rank) {
		ry_job_order(rank, order, argument);
		sum += (uint64_t)rank->answer;
	}
	return sum;
}

static uint64_t strict_sum(int rail, enum strict_counter counter)
{
	return sum_answers(read_strict_counter, (int)counter * RY_MOST_RAILS + rail);
}

static void read_efa_bytes(struct ry_job_rank *rank, int rail)
{
	__typeof__(efa_counted) *counted = dlsym(RTLD_DEFAULT, "efa_counted");
	RY_EXPECT(counted, "the software EFA device is not loaded");
	rank->answer = (double)counted(EFA_bytes, (unsigned)rail).total;
}

uint64_t ry_rail_bytes(int rail)
{
	if (kind == EFA)
		return sum_answers(read_efa_bytes, rail);
	if (kind == STRICT)
		return strict_sum(rail, STRICT_bytes);
	return kind == VETH ? veth_bytes(rail) : roce_bytes(rail);
}

/* The strict provider keeps packets at their target, which forgets them if it closes. */
void ry_rail_release(int rail)
{
	uint64_t before = ry_rail_bytes(rail);
	ry_rail_restore(rail);
	RY_WATCH(kind == STRICT ? strict_sum(rail, STRICT_cut_packets) > 0
				: ry_rail_bytes(rail) > before + MORE_THAN_PROBES);
}

double ry_rail_share(int rail, int rails)
{
	uint64_t bytes[RY_MOST_RAILS] = { 0 }, total = 0;
	for (int i = 0; i < rails; i++)
		bytes[i] = ry_rail_bytes(i);
	ry_job_watch_for(MOMENT_SECONDS);
	ry_job_await_messages(0, 2);
	for (int i = 0; i < rails; i++)
		total += bytes[i] = ry_rail_bytes(i) - bytes[i];
	return (double)bytes[rail] / (double)total;
}
