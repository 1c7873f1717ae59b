/* Probes, stray connections and shortages, on loopback. */
#include "base/system.h"
#include "ofi/internal.h"
#include "ofi/reach.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct rig rig;

static const struct ry_address *far_end(void)
{
	return ry_endpoint_address(rig.to.endpoint);
}

static void await_descriptors(unsigned descriptors)
{
	rig_poll_a_while(&rig);
	while (rig_open_descriptors() != descriptors)
		rig_poll(&rig);
}

START_TEST(an_address_and_its_connection_last_until_the_last_owner_releases_them)
{
	const char owners[2] = { 0 };
	uint64_t again, reused;
	rig_discover(&rig, _i);
	rig.from.endpoint = rig_endpoint(&rig, RY_ROLE_CONTROL, false);
	rig.to.endpoint = rig_endpoint(&rig, RY_ROLE_CONTROL, false);
	struct ry_endpoint *from = rig.from.endpoint;
	unsigned unconnected = rig_open_descriptors();
	for (int meeting = 0; meeting < 2; meeting++) {
		ck_assert_int_eq(ry_endpoint_hold(from, &owners[0], far_end(), &rig.target), 0);
		ck_assert_int_eq(ry_endpoint_hold(from, &owners[1], far_end(), &again), 0);
		ck_assert_uint_eq(again, rig.target);
		rig_exchange(&rig);
		ry_endpoint_release(from, &owners[0]);
		rig_poll_a_while(&rig);
		ck_assert_uint_eq(rig_open_descriptors(), unconnected + 2);
		rig_exchange(&rig);
		ry_endpoint_release(from, &owners[1]);
		await_descriptors(unconnected);
	}
	/* The provider gives out the lowest entry that is free. */
	ck_assert_int_eq(ry_endpoint_hold(from, owners, ry_endpoint_address(from), &reused), 0);
	ck_assert_uint_eq(reused, rig.target);
	rig_close(&rig);
}
END_TEST

START_TEST(a_probe_tells_an_open_endpoint_from_a_closed_one)
{
	rig_open(&rig, _i, RY_ROLE_CONTROL, true);
	rig_exchange(&rig);
	unsigned descriptors = rig_open_descriptors();
	struct ry_address address = *far_end();
	for (int i = 0; i < 20; i++) {
		ck_assert_int_eq(rig_probe(rig.from.endpoint, &address), RY_TCP_PROBE_CONNECTED);
		if (i % 2)
			rig_poll(&rig);
	}
	ck_assert(!ry_endpoint_reset_stalled(rig.from.endpoint, &address));
	await_descriptors(descriptors);
	rig_exchange(&rig);
	ck_assert_uint_eq(ry_endpoint_take_dropped(rig.to.endpoint), 0);
	rig_close_side(&rig.to);
	ck_assert_int_eq(rig_probe(rig.from.endpoint, &address), RY_TCP_PROBE_REFUSED);

	ck_assert(ry_endpoint_shares_subnet(rig.from.endpoint, &address));
	address.length--;
	ck_assert(!ry_endpoint_shares_subnet(rig.from.endpoint, &address));
	ck_assert_int_eq(ry_tcp_probe_start(rig.from.endpoint, &address), -EINVAL);
	rig_close(&rig);
}
END_TEST

START_TEST(a_child_does_not_inherit_a_probe)
{
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_CONTROL, false);
	int probe = ry_tcp_probe_start(rig.from.endpoint, far_end()), status, type;
	ck_assert_int_eq(fcntl(probe, F_GETFD), FD_CLOEXEC);
	if (!fork())
		_exit(!getsockopt(probe, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }));
	wait(&status);
	ck_assert_int_eq(status, 0);
	ry_tcp_probe_end(probe);
	rig_close(&rig);
}
END_TEST

static int connect_stray(void)
{
	union ry_ip_address address;
	ck_assert(ry_endpoint_ip(rig.to.endpoint, far_end(), &address));
	int stray = socket(address.any.sa_family, SOCK_STREAM, 0);
	ck_assert_int_eq(connect(stray, &address.any, ry_ip_length(&address)), 0);
	return stray;
}

/* Starts with libfabric's 32-byte request to connect, which here announces 8 more. */
static const char handshake[40] = { 3, 0, 0, 8 };
static const char web_request[] = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";

static const struct {
	const char *bytes;
	size_t length;
} junk[] = {
	{ "", 0 },
	{ handshake, 3 },
	{ handshake, 32 },
	{ handshake, 34 },
	{ web_request, sizeof(web_request) },
};

__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);

/* libfabric loses its own small record of a handshake that it abandons. */
static void overlook_leaks(bool overlook)
{
	static bool overlooking;
	void (*call)(void) = overlook ? __lsan_disable : __lsan_enable;
	if (call && overlook != overlooking)
		call();
	overlooking = overlook;
}

static void poll_until_ended(int stray)
{
	while (!poll(&(struct pollfd){ stray, POLLIN, 0 }, 1, 1))
		rig_poll(&rig);
	close(stray);
}

START_TEST(a_stray_connection_is_dropped)
{
	rig_open(&rig, _i, RY_ROLE_CONTROL, true);
	rig_exchange(&rig);
	unsigned descriptors = rig_open_descriptors();
	int strays[RY_ROWS(junk)];
	overlook_leaks(true);
	for (int i = 0; i < RY_ROWS(junk); i++) {
		strays[i] = connect_stray();
		ck_assert_int_eq(write(strays[i], junk[i].bytes, junk[i].length), junk[i].length);
		if (!junk[i].length)
			shutdown(strays[i], SHUT_WR);
	}
	rig_poll_a_while(&rig);
	rig_exchange(&rig);
	for (int i = 0; i < RY_ROWS(junk); i++)
		poll_until_ended(strays[i]);
	overlook_leaks(false);
	await_descriptors(descriptors);
	/* The provider closes the empty one and the web request itself, and those go uncounted. */
	unsigned dropped = ry_endpoint_take_dropped(rig.to.endpoint);
	ck_assert(dropped >= 1 && dropped <= RY_ROWS(junk) - 2);
	rig_exchange(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(a_silent_connection_is_dropped_after_five_seconds)
{
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	rig_exchange(&rig);
	unsigned descriptors = rig_open_descriptors();
	uint64_t start = ry_now();
	poll_until_ended(connect_stray());
	ck_assert_uint_ge(ry_now() - start, 5 * RY_SECOND);
	await_descriptors(descriptors);
	ck_assert_uint_eq(ry_endpoint_take_dropped(rig.to.endpoint), 1);
	rig_exchange(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(a_probe_that_is_kept_open_fails_when_the_endpoint_closes)
{
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	int probe = ry_tcp_probe_start(rig.from.endpoint, far_end());
	overlook_leaks(_i == RIG_LAYERED_TCP);
	rig_poll_a_while(&rig);
	overlook_leaks(false);
	ck_assert_int_eq(ry_tcp_probe_check(probe), RY_TCP_PROBE_CONNECTED);
	rig_close_side(&rig.to);
	rig_poll_a_while(&rig);
	ck_assert_int_eq(ry_tcp_probe_check(probe), RY_TCP_PROBE_FAILED);
	ry_tcp_probe_end(probe);
	rig_close(&rig);
}
END_TEST

START_TEST(the_traffic_class_is_the_type_of_service_of_every_socket)
{
	const struct ry_endpoint_options options = { .role = RY_ROLE_CONTROL,
						     .traffic_class = 104 };
	rig_discover(&rig, _i);
	ck_assert_int_eq(ry_endpoint_open(rig.nic, &options, &rig.from.endpoint), 0);
	ck_assert_int_eq(ry_endpoint_open(rig.nic, &options, &rig.to.endpoint), 0);
	ck_assert_int_eq(ry_endpoint_resolve(rig.from.endpoint, far_end(), &rig.target), 0);
	rig_exchange(&rig);
	int marked = 0;
	for (int fd = 0, tos; fd < 1024; fd++)
		marked += !getsockopt(fd, IPPROTO_IP, IP_TOS, &tos, &(socklen_t){ sizeof(tos) }) &&
			  tos == 104;
	ck_assert_int_eq(marked, 4); /* two listeners, and both ends of the connection */
	rig_close(&rig);
}
END_TEST

START_TEST(closing_leaves_no_connection_in_the_making)
{
	rig_open(&rig, _i, RY_ROLE_CONTROL, true);
	rig_close_side(&rig.to);
	unsigned descriptors = rig_open_descriptors();
	rig.to.endpoint = rig_endpoint(&rig, RY_ROLE_IN, true);
	int stray = connect_stray();
	overlook_leaks(_i == RIG_LAYERED_TCP);
	rig_poll_a_while(&rig);
	overlook_leaks(false);
	rig_close_side(&rig.to);
	close(stray);
	ck_assert_uint_eq(rig_open_descriptors(), descriptors);
	rig_close(&rig);
}
END_TEST

/* With no descriptor to spare the caller's socket fails; with one, the accepted socket. */
START_TEST(running_out_of_descriptors_in_a_connection_is_one_warning)
{
	rig_open(&rig, _i / 2, RY_ROLE_CONTROL, false);
	rig_capture_warnings();
	struct rlimit usual;
	getrlimit(RLIMIT_NOFILE, &usual);
	int lowest_free = dup(0);
	close(lowest_free);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)lowest_free + _i % 2, usual.rlim_max });
	int sent = 0;
	for (int round = 0; round < 100; round++) {
		sent += !ry_endpoint_inject(rig.from.endpoint, "", 1, rig.target);
		rig_poll(&rig);
		ry_sleep(RY_MS);
	}
	setrlimit(RLIMIT_NOFILE, &usual);
	ck_assert_int_eq(sent, 0);
	rig_expect_one_warning("ulimit -n");
	rig_exchange(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(a_stale_errno_is_no_shortage)
{
	uint64_t seen_at = 0;
	rig_capture_warnings();
	errno = ENOMEM;
	ry_shortage_suspect(&seen_at);
	ry_shortage_suspect(&seen_at);
	ck_assert_uint_eq(rig_warning_count(), 0);
	errno = ENOMEM;
	ry_shortage_suspect(&seen_at);
	rig_expect_one_warning("ulimit -l");
}
END_TEST

START_TEST(a_talkative_peer_does_not_drown_another)
{
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_CONTROL, false);
	struct rig other = { .from.endpoint = rig_endpoint(&rig, RY_ROLE_CONTROL, false),
			     .to = rig.to };
	ck_assert_int_eq(ry_endpoint_resolve(other.from.endpoint, far_end(), &other.target), 0);
	rig_exchange(&other);
	for (int i = 0; i < 10; i++)
		rig_exchange(&rig);

	struct ry_op receive;
	char byte;
	ck_assert_int_eq(ry_endpoint_receive(rig.to.endpoint, &byte, 1, NULL, &receive), 0);
	ck_assert_int_eq(ry_endpoint_inject(other.from.endpoint, "", 1, other.target), 0);
	ry_sleep(100 * RY_MS);
	rig_poll_side(&rig.to);
	ck_assert_uint_eq(rig.to.event_count, 1);

	for (int i = 0; i < 10; i++)
		rig_exchange(&rig);
	rig_close_side(&rig.from);
	rig_exchange(&other);
	rig_close_side(&other.from);
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi reach");
	TCase *tests = tcase_create("reach");
	tcase_set_timeout(tests, 30);
	tcase_add_loop_test(tests, a_probe_tells_an_open_endpoint_from_a_closed_one, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests,
			    an_address_and_its_connection_last_until_the_last_owner_releases_them,
			    0, RIG_SOCKET_PROVIDERS);
	tcase_add_test(tests, a_child_does_not_inherit_a_probe);
	tcase_add_loop_test(tests, a_stray_connection_is_dropped, 0, RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, a_silent_connection_is_dropped_after_five_seconds, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, a_probe_that_is_kept_open_fails_when_the_endpoint_closes, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, the_traffic_class_is_the_type_of_service_of_every_socket, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, closing_leaves_no_connection_in_the_making, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, running_out_of_descriptors_in_a_connection_is_one_warning, 0,
			    2 * RIG_SOCKET_PROVIDERS);
	tcase_add_test(tests, a_stale_errno_is_no_shortage);
	tcase_add_test(tests, a_talkative_peer_does_not_drown_another);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
