/* What a child process inherits from endpoints that carry traffic. */
#include "base/system.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DESCRIPTORS_MAX 1024

static int count_surviving_exec(void)
{
	int count = 0;
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

static int count_network_sockets(void)
{
	int count = 0;
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
		int family;
		socklen_t size = sizeof(family);
		count +=
			!getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) && family == AF_INET;
	}
	return count;
}

static void write_once(struct rig *rig, struct rig_transfer *transfer)
{
	rig->from.event_count = rig->to.event_count = 0;
	memset(transfer->destination, 0, transfer->write.length);
	rig_post_write(rig, transfer);
	rig_poll_until(rig, 1, 0);
	ck_assert_int_eq(rig->from.events[0].error, 0);
	ck_assert(!memcmp(transfer->destination, transfer->source, transfer->write.length));
}

static int exit_status_of(pid_t child)
{
	int status;
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	ck_assert(WIFEXITED(status));
	return WEXITSTATUS(status);
}

START_TEST(no_descriptor_survives_exec)
{
	struct rig rig;
	struct rig_transfer transfer;
	int before = count_surviving_exec();
	rig_open(&rig, _i / 2, RY_ROLE_OUT, _i % 2);
	rig_prepare(&rig, &transfer, 100000);
	write_once(&rig, &transfer);
	rig_poll_a_while(&rig); /* An accepted socket is found by a tick. */
	ck_assert_int_eq(count_surviving_exec(), before);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(a_forked_child_holds_no_connection_and_disturbs_none)
{
	struct rig rig;
	struct rig_transfer transfer;
	int before = count_network_sockets();
	rig_open(&rig, _i, RY_ROLE_OUT, true);
	rig_prepare(&rig, &transfer, 100000);
	write_once(&rig, &transfer);
	ck_assert(_i == RIG_SHM || count_network_sockets() >= before + 4);

	pid_t child = fork();
	if (!child)
		exit(count_network_sockets() - before); /* with libfabric's destructors */
	ck_assert_int_eq(exit_status_of(child), 0);
	write_once(&rig, &transfer);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

/* The application's sockets take the very numbers that ours had. */
START_TEST(a_child_keeps_the_sockets_of_the_application)
{
	struct rig rig;
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_OUT, true);
	rig_close(&rig);
	for (int i = 0; i < 40; i++)
		ck_assert_int_ge(socket(AF_INET, SOCK_STREAM, 0), 0);
	int held = count_network_sockets();
	pid_t child = fork();
	if (!child)
		_exit(count_network_sockets());
	ck_assert_int_eq(exit_status_of(child), held);
}
END_TEST

START_TEST(what_libfabric_opens_for_the_application_is_left_alone)
{
	struct rig rig;
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_pep *listener;
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_OUT, true);
	hints->ep_attr->type = FI_EP_MSG;
	ck_assert_int_eq(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", "0", FI_SOURCE, hints, &info),
			 0);
	ck_assert_int_eq(fi_fabric(info->fabric_attr, &fabric, NULL), 0);
	int before = count_surviving_exec();
	ck_assert_int_eq(fi_passive_ep(fabric, info, &listener, NULL), 0);
	ck_assert_int_eq(count_surviving_exec(), before + 1);
	fi_close(&listener->fid);
	fi_close(&fabric->fid);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	rig_close(&rig);
}
END_TEST

/* No tick has run, so the child has to recognise the accepted socket itself. */
START_TEST(a_forked_child_holds_no_connection_that_was_just_accepted)
{
	struct rig rig;
	struct ry_completion completions[RY_POLL_MAX];
	int before = count_network_sockets();
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	while (ry_endpoint_inject(rig.from.endpoint, "", 1, rig.target))
		for (int i = 0; i < 2; i++)
			ry_endpoint_poll(i ? rig.from.endpoint : rig.to.endpoint, completions);
	ck_assert_int_eq(count_network_sockets(), before + 4);
	pid_t child = fork();
	if (!child)
		_exit(count_network_sockets() - before);
	ck_assert_int_eq(exit_status_of(child), 0);
	rig_close(&rig);
}
END_TEST

/* The last scan saw the application's descriptors under the numbers that the sockets then get. */
START_TEST(sockets_that_take_over_numbers_of_the_application_are_found)
{
	struct rig rig;
	int before = count_surviving_exec(), held[600];
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_CONTROL, false);
	for (int i = 0; i < COUNT(held); i++)
		held[i] = open("/dev/null", O_RDONLY | O_CLOEXEC);
	rig_poll_a_while(&rig);
	close(held[300]);
	close(held[500]);
	rig_exchange(&rig);
	ck_assert_int_ge(fcntl(held[500], F_GETFD), 0);
	while (count_surviving_exec() != before)
		rig_poll(&rig);
	rig_close(&rig);
}
END_TEST

static atomic_bool churning;
static atomic_int churned, harmed;

static bool is_untouched(int fd)
{
	struct linger linger = { 0 };
	getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){ sizeof(linger) });
	return !fcntl(fd, F_GETFD) && !linger.l_onoff;
}

/* Opens what libfabric opens, connections on the same address included. */
static void *churn(void *unused)
{
	for (; churning; churned++) {
		struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
		struct sockaddr *any = (struct sockaddr *)&address;
		int fds[8] = { socket(AF_INET, SOCK_STREAM, 0), socket(AF_INET, SOCK_STREAM, 0) };
		for (int i = 0; i < 2; i++)
			setsockopt(fds[i], SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		harmed += bind(fds[0], any, sizeof(address)) || listen(fds[0], 1) ||
			  getsockname(fds[0], any, &(socklen_t){ sizeof(address) }) ||
			  connect(fds[1], any, sizeof(address));
		fds[2] = accept(fds[0], NULL, NULL);
		fds[3] = epoll_create(1);
		harmed += socketpair(AF_UNIX, SOCK_STREAM, 0, fds + 4) || pipe(fds + 6) ||
			  epoll_ctl(fds[3], EPOLL_CTL_ADD, fds[4], &(struct epoll_event){ 0 });
		ry_sleep(300 * RY_US);
		harmed += send(fds[1], "", 1, MSG_NOSIGNAL) != 1;
		for (int i = 0; i < COUNT(fds); i++) {
			harmed += !is_untouched(fds[i]);
			harmed += close(fds[i]) != 0;
		}
	}
	return unused;
}

START_TEST(descriptors_that_another_thread_opens_meanwhile_are_left_alone)
{
	struct rig rig;
	struct rig_transfer transfer;
	pthread_t thread;
	rig_discover(&rig, _i);
	churning = true;
	ck_assert_int_eq(pthread_create(&thread, NULL, churn, NULL), 0);
	for (int round = 0; round < 20 || churned < 500; round++) {
		rig_pair(&rig, RY_ROLE_OUT, round % 2);
		rig_prepare(&rig, &transfer, 1000);
		write_once(&rig, &transfer);
		rig_close_side(&rig.from);
		rig_close_side(&rig.to);
		rig_release(&transfer);
	}
	churning = false;
	pthread_join(thread, NULL);
	ck_assert_int_eq(harmed, 0);
	rig_close(&rig);
}
END_TEST

static void *keep_opening(void *rig)
{
	for (; churning; churned++) {
		rig_pair(rig, RY_ROLE_OUT, false);
		rig_close_side(&((struct rig *)rig)->from);
		rig_close_side(&((struct rig *)rig)->to);
	}
	return NULL;
}

static bool holds_a_listener(void)
{
	int listens = 0;
	for (int fd = 0; !listens && fd < DESCRIPTORS_MAX; fd++)
		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens,
			   &(socklen_t){ sizeof(listens) });
	return listens;
}

/* Peers would take a dead rank for paused while its child accepted their probes. */
START_TEST(a_child_forked_while_an_endpoint_opens_holds_no_listener)
{
	struct rig rig;
	pthread_t thread;
	int holders = 0;
	rig_discover(&rig, RIG_NATIVE_TCP);
	churning = true;
	ck_assert_int_eq(pthread_create(&thread, NULL, keep_opening, &rig), 0);
	for (int forks = 0; forks < 100 || churned < 20; forks++) {
		pid_t child = fork();
		if (!child)
			_exit(holds_a_listener());
		holders += exit_status_of(child);
	}
	churning = false;
	pthread_join(thread, NULL);
	ck_assert_int_eq(holders, 0);
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("child processes");
	TCase *tests = tcase_create("children");
	tcase_add_loop_test(tests, no_descriptor_survives_exec, 0, 2 * RIG_PROVIDERS);
	tcase_add_loop_test(tests, a_forked_child_holds_no_connection_and_disturbs_none, 0,
			    RIG_PROVIDERS);
	tcase_add_test(tests, a_child_keeps_the_sockets_of_the_application);
	tcase_add_test(tests, what_libfabric_opens_for_the_application_is_left_alone);
	tcase_add_loop_test(tests, a_forked_child_holds_no_connection_that_was_just_accepted, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_test(tests, sockets_that_take_over_numbers_of_the_application_are_found);
	tcase_add_loop_test(tests, descriptors_that_another_thread_opens_meanwhile_are_left_alone,
			    0, RIG_SOCKET_PROVIDERS);
	tcase_add_test(tests, a_child_forked_while_an_endpoint_opens_holds_no_listener);
	tcase_set_timeout(tests, 30);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
