/* One host's part in `doctor --job`: it checks itself, tests the partners that the leader gives it,
 * and serves those who call. Children do the work, so that the leader always hears from it. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/doctor/job/protocol.h"

#define PING_INTERVAL (2 * RY_SECOND)
#define WATCH_INTERVAL (20 * RY_MS)
#define CALL_WAIT (10 * RY_MS)
/* Each test takes a core; on a software provider, more. Many at once would share PCIe links. */
#define MOST_AT_ONCE 4
#define CPUS_FOR_SOFTWARE 8
/* A rail that has not connected by then is probably dead, and in nobody's way. */
#define CONNECT_TIME RY_SECOND
/* Most checks have the timeout to themselves. This is for the rest, such as of a file that hangs.
 */
#define TIMEOUTS_FOR_CHECKS 4

struct member {
	struct ry_doctor *doctor;
	int link, listener;
	union ry_ip_address address; /* the listener's */
	struct ry_job_inbox inbox;
	uint64_t heard, pinged, checks_began;
	struct ry_server partner;
	pid_t checker, testers[RY_INVENTORY_RAILS_MAX], *servers;
	size_t server_count;
	uint32_t round, started; /* The tests are those of the doctor's `paths`. */
};

static struct ry_job_message message;

static void require(const struct member *member, int error)
{
	if (error)
		RY_DIE("rank 0, on %s, %s", member->doctor->remote.host.name,
		       ry_call_trouble(error));
}

/* Sends the message, and clears it for the next. */
static void tell(const struct member *member, enum ry_message_kind kind)
{
	message.kind = kind;
	int error = ry_job_send(member->link, &message, ry_now() + member->doctor->remote.timeout);
	/* If the leader has gone, its verdict may still be there to read. */
	require(member, error == -ECONNRESET ? 0 : error);
	memset(&message, 0, sizeof(message));
}

static void start_checks(struct member *member)
{
	member->checks_began = ry_now();
	if ((member->checker = ry_fork_helper()) < 0)
		ry_exit(1);
	if (member->checker)
		return;
	ry_doctor_check_host(member->doctor);
	_exit(EXIT_SUCCESS);
}

static void report_checks(struct member *member)
{
	const struct ry_doctor *doctor = member->doctor;
	if (!ry_helpers_reap(&member->checker, 1, 0))
		RY_DIE("the checks of this host crashed");
	member->checker = 0;
	ry_capture_log(); /* The checks have said all that these would. */
	ry_load_nccl_conf();
	ry_start_fabric_for_drivers(doctor);
	ry_log_use(NULL);
	for (size_t i = 0; i < doctor->findings.count; i++) {
		const struct ry_finding *finding = &doctor->findings.list[i];
		if (finding->severity == RY_FINE)
			continue;
		message.finding.severity = finding->severity;
		RY_PRINT(message.finding.check, "%s", finding->check);
		RY_PRINT(message.finding.message, "%s", finding->message);
		RY_PRINT(message.finding.fix, "%s", finding->fix);
		tell(member, RY_JOB_FINDING);
	}
	for (size_t i = 0; i < doctor->fact_count; i++) {
		message.fact = doctor->facts[i];
		tell(member, RY_JOB_FACT);
	}
	message.checked.address = member->address;
	message.checked.inventory = doctor->here;
	tell(member, RY_JOB_CHECKED);
}

static void end_now(pid_t *helpers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (helpers[i] > 0 && !kill(helpers[i], SIGKILL))
			waitpid(helpers[i], NULL, 0);
		helpers[i] = 0;
	}
}

static void take_test(struct member *member, const struct ry_job_test *test)
{
	struct ry_doctor *doctor = member->doctor;
	end_now(member->testers, RY_COUNT(member->testers));
	member->round = test->round;
	member->started = 0;
	member->partner.address = test->address;
	doctor->there = test->inventory;
	doctor->qualifies = test->qualifies;
	doctor->paths.count = test->count;
	for (unsigned i = 0; i < test->count; i++) {
		struct ry_tested_path *path = &doctor->paths.list[i];
		*path = (struct ry_tested_path){ .rails = { test->rails[i][RY_HERE],
							    test->rails[i][RY_THERE] } };
		require(member,
			ry_path_is_valid(path, &doctor->here, &doctor->there) ? 0 : -EPROTO);
		doctor->connecting_since[path->rails[RY_HERE]] = 0;
	}
}

static void fail_path(struct ry_tested_path *path, struct ry_words cause)
{
	path->state = RY_PATH_DEAD;
	RY_PRINT(path->error, "%s", cause.text);
}

static void start_test(struct member *member, unsigned number)
{
	struct ry_doctor *doctor = member->doctor;
	struct ry_tested_path *path = &doctor->paths.list[number];
	if ((member->testers[number] = ry_fork_helper()) < 0)
		ry_exit(1);
	if (member->testers[number])
		return;
	int error = ry_call_for_path(doctor, &member->partner, path);
	if (error)
		fail_path(path, ry_say("%s cannot call the doctor on %s: %s", doctor->here.host,
				       doctor->there.host, strerror(-error)));
	_exit(EXIT_SUCCESS);
}

static void report_test(struct member *member, unsigned number)
{
	message.result.round = member->round;
	message.result.number = number;
	message.result.path = member->doctor->paths.list[number];
	if (!ry_helpers_reap(&member->testers[number], 1, 0))
		fail_path(&message.result.path, ry_say("a process crashed"));
	member->testers[number] = 0;
	tell(member, RY_JOB_RESULT);
}

/* The tests in an order that puts those which run together far apart, as their NICs then are. */
static unsigned nth_test(unsigned n, unsigned count, unsigned at_once)
{
	unsigned stride = count / at_once;
	return n < stride * at_once ? n % at_once * stride + n / at_once : n;
}

/* Returns whether any is under way. */
static bool run_tests(struct member *member)
{
	const struct ry_doctor *doctor = member->doctor;
	unsigned cpus = (unsigned)ry_min(doctor->here.cpus, doctor->there.cpus), busy = 0,
		 running = 0;
	unsigned at_once = (unsigned)ry_clamp(
		cpus / (doctor->here.is_software ? CPUS_FOR_SOFTWARE : 2), 1, MOST_AT_ONCE);
	for (unsigned i = 0; i < doctor->paths.count; i++) {
		if (member->testers[i] && ry_helper_has_ended(member->testers[i]))
			report_test(member, i);
		uint64_t since = doctor->connecting_since[doctor->paths.list[i].rails[RY_HERE]];
		running += member->testers[i] != 0;
		busy += member->testers[i] && !(since && ry_now() - since > CONNECT_TIME);
	}
	for (; busy < at_once && member->started < doctor->paths.count; busy++, running++)
		start_test(member, nth_test(member->started++, doctor->paths.count, at_once));
	return running;
}

static void serve_call(struct member *member)
{
	for (size_t i = member->server_count; i--;)
		if (waitpid(member->servers[i], NULL, WNOHANG))
			member->servers[i] = member->servers[--member->server_count];
	struct ry_call call;
	int link = ry_call_accept(member->doctor, member->listener, member->partner.session, &call,
				  ry_now() + CALL_WAIT);
	pid_t server = link < 0 ? -1 : ry_call_serve(member->doctor, link, &call);
	if (server > 0)
		*RY_APPEND(member->servers, member->server_count) = server;
}

static _Noreturn void finish(struct member *member, int status)
{
	end_now(member->testers, RY_COUNT(member->testers));
	end_now(member->servers, member->server_count);
	_exit(status);
}

static void obey(struct member *member)
{
	static struct ry_job_message order;
	int error;
	while (!(error = ry_job_receive(member->link, &member->inbox, &order))) {
		member->heard = ry_now();
		if (order.kind == RY_JOB_VERDICT) {
			if (*order.verdict.text)
				RY_WARN("%s", order.verdict.text);
			finish(member, order.verdict.status != 0);
		} else if (order.kind == RY_JOB_WELCOME && !member->partner.session) {
			member->partner.session = order.session;
			start_checks(member);
		} else if (order.kind == RY_JOB_TEST) {
			take_test(member, &order.test);
		}
	}
	require(member, error == -EAGAIN ? 0 : error);
}

/* On the address by which it reaches the leader. */
static void open_listener(struct member *member)
{
	getsockname(member->link, &member->address.any, &(socklen_t){ sizeof(member->address) });
	member->address.v4.sin_port = 0;
	if ((member->listener = ry_socket_listen(&member->address, true)) < 0)
		RY_DIE("cannot listen for the other hosts: %s", strerror(-member->listener));
}

void ry_job_serve(struct ry_doctor *doctor, const struct ry_launch *own, int link)
{
	struct member member = { doctor, link, .listener = -1, .heard = ry_now() };
	uint64_t timeout = doctor->remote.timeout,
		 ping_interval = ry_min(PING_INTERVAL, timeout / 4);
	if (own->rank)
		open_listener(&member);
	message.hello = ry_job_hello(doctor, own);
	tell(&member, RY_JOB_HELLO);
	for (;;) {
		if (member.checker && ry_helper_has_ended(member.checker))
			report_checks(&member);
		/* Rank 0 would wait for as long as it hears from us. */
		if (member.checker &&
		    (ry_now() - member.checks_began) / TIMEOUTS_FOR_CHECKS > timeout)
			RY_DIE("the checks of this host hang; 'railyard doctor' shows in which");
		bool has_children = run_tests(&member) || member.checker;
		if (ry_now() - member.pinged >= ping_interval) {
			member.pinged = ry_now();
			tell(&member, RY_JOB_PING);
		}
		struct pollfd awaited[] = { { link, POLLIN, 0 },
					    { member.partner.session ? member.listener : -1, POLLIN,
					      0 } };
		ry_socket_wait_any(awaited, 2,
				   has_children ? ry_now() + WATCH_INTERVAL
						: member.pinged + ping_interval);
		obey(&member);
		require(&member, ry_now() - member.heard > timeout ? -ETIMEDOUT : 0);
		if (awaited[1].revents)
			serve_call(&member);
	}
}
