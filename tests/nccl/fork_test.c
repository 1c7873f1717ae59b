/* Children, as data loaders and shell commands make them, in the middle of traffic. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rigs/plugin/cases.h"

#define IN_FLIGHT 4
#define LINK_BYTES ry_room_for(IN_FLIGHT, RY_LARGE)
#define ROUNDS 4
#define DESCRIPTORS 1024

enum fate {
	STAYS,
	ENDS,
	EXECUTES,
	EXITS, /* and so runs the destructors */
	FATES,
};

static void live_out(enum fate fate, const struct ry_connection *link)
{
	(void)prctl(PR_SET_PDEATHSIG, SIGKILL);
	memset(ry_visible(link->sender.memory), RY_SCRIBBLE, link->sender.bytes);
	memset(ry_visible(link->receiver.memory), RY_SCRIBBLE, link->receiver.bytes);
	if (fate == STAYS)
		pause();
	if (fate == EXECUTES)
		execl("/bin/true", "true", (char *)NULL);
	if (fate == EXITS)
		exit(EXIT_SUCCESS);
	_exit(fate == ENDS ? EXIT_SUCCESS : EXIT_FAILURE);
}

static pid_t fork_during_traffic(enum fate fate, const struct ry_connection *link)
{
	struct ry_parcel messages[IN_FLIGHT];
	void *sends[IN_FLIGHT], *receives[IN_FLIGHT];
	for (int i = 0; i < IN_FLIGHT; i++) {
		messages[i] = ry_nth(i, RY_LARGE);
		messages[i].size = i % 2 ? RY_SMALL : RY_LARGE;
		receives[i] = ry_post(&link->receiver, messages[i]);
		sends[i] = ry_post(&link->sender, messages[i]);
	}
	(void)fflush(NULL);
	pid_t child = fork();
	RY_EXPECT(child >= 0, "cannot fork");
	if (!child)
		live_out(fate, link);
	for (int i = 0; i < IN_FLIGHT; i++)
		ry_finish_both(link, messages[i], sends[i], receives[i]);
	return child;
}

START_TEST(a_child_harms_no_traffic)
{
	enum fate fate = (enum fate)ry_choose(&_i, FATES);
	ry_set("RAILYARD_WORKERS", ry_choose(&_i, 2) ? "2" : "0");
	RY_SKIP_UNLESS(fate != EXITS || !RY_SANITIZED,
		       "a sanitizer's checks at exit miss the parent's threads");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	pid_t children[ROUNDS];
	for (int i = 0; i < ROUNDS; i++)
		children[i] = fork_during_traffic(fate, &pair.link);
	for (int i = 0, status = 0; i < ROUNDS; i++) {
		if (fate == STAYS)
			ck_assert(!kill(children[i], SIGKILL));
		RY_AWAIT(waitpid(children[i], &status, WNOHANG) == children[i]);
		ck_assert_int_eq(status, fate == STAYS ? SIGKILL : 0);
	}
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

static bool survives_exec(int fd)
{
	int flags = fcntl(fd, F_GETFD);
	return flags >= 0 && !(flags & FD_CLOEXEC);
}

/* The strict provider's emulated NIC has sockets, which are none of the plugin's business. */
static void expect_not_the_plugins(int fd)
{
	char path[64], target[256] = { 0 };
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	RY_EXPECT(readlink(path, target, sizeof(target) - 1) > 0 && getenv("STRICT_PROVIDER") &&
			  strstr(target, "socket:"),
		  "descriptor %d (%s) would survive exec", fd, target);
}

START_TEST(no_descriptor_survives_exec)
{
	ry_set("RAILYARD_WORKERS", _i ? "2" : "0");
	bool inherited[DESCRIPTORS];
	for (int fd = 0; fd < DESCRIPTORS; fd++)
		inherited[fd] = survives_exec(fd);
	int before = ry_holdings_now().descriptors;
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	ck_assert_int_gt(ry_holdings_now().descriptors, before);
	ry_nap(0.5); /* Accepted sockets are found by the timers. */
	for (int fd = 0; fd < DESCRIPTORS; fd++)
		if (survives_exec(fd) && !inherited[fd])
			expect_not_the_plugins(fd);
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_child_harms_no_traffic, 2 * FATES },
		{ no_descriptor_survives_exec, 2 },
	};
	return ry_run_cases("fork", cases, RY_COUNT(cases));
}
