/* Endpoints on the two hosts of scripts/with-rails. hosts_test.sh picks a layout for each case. */
#include "base/system.h"
#include "ofi/reach.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RAILS 2
#define MIB ((size_t)1 << 20)

enum {
	A,
	B
};

static struct host {
	int network;
	struct ry_nic_list list;
} hosts[2];

static void run(const char *command)
{
	/* NOLINTNEXTLINE(cert-env33-c): the commands are literals. */
	ck_assert_msg(!system(command), "%s failed", command);
}

static void discover(void)
{
	rig_capture_warnings();
	for (int i = A; i <= B; i++) {
		char path[256];
		(void)snprintf(path, sizeof(path), "%s/%c.net", getenv("WITH_RAILS"), 'a' + i);
		hosts[i].network = open(path, O_RDONLY | O_CLOEXEC);
		ck_assert_int_gt(hosts[i].network, 0);
		rig_visit(&(struct rig_side){ .network = hosts[i].network });
		ck_assert_int_eq(ry_nics_discover(&hosts[i].list), 0);
		ck_assert_uint_eq(hosts[i].list.count, RAILS);
	}
}

static void forget(void)
{
	for (int i = A; i <= B; i++)
		ry_nics_free(&hosts[i].list);
}

static void open_side(struct rig *rig, struct rig_side *side, int host, int rail, enum ry_role role)
{
	side->network = hosts[host].network;
	rig->nic = &hosts[host].list.nics[rail];
	rig_visit(side);
	side->endpoint = rig_endpoint(rig, role, true);
}

static void aim(struct rig *rig)
{
	ck_assert_int_eq(ry_endpoint_resolve(rig->from.endpoint,
					     ry_endpoint_address(rig->to.endpoint), &rig->target),
			 0);
	rig_visit(&rig->from);
}

static void join(struct rig *rig, int rail, int far_host, int far_rail, enum ry_role role)
{
	*rig = (struct rig){ 0 };
	open_side(rig, &rig->to, far_host, far_rail, role == RY_ROLE_OUT ? RY_ROLE_IN : role);
	open_side(rig, &rig->from, A, rail, role);
	aim(rig);
}

static void turn_round(struct rig *rig)
{
	struct rig_side from = rig->from;
	rig->from = rig->to;
	rig->to = from;
	aim(rig);
}

static enum ry_tcp_probe_result probe(struct rig *rig)
{
	rig_visit(&rig->from);
	return rig_probe(rig->from.endpoint, ry_endpoint_address(rig->to.endpoint));
}

static bool reset_stalled(struct rig *rig)
{
	return ry_endpoint_reset_stalled(rig->from.endpoint, ry_endpoint_address(rig->to.endpoint));
}

static size_t bytes_received(const struct rig_side *side, int rail)
{
	char name[16], line[256];
	(void)snprintf(name, sizeof(name), "rail%d:", rail);
	rig_visit(side);
	FILE *counts = fopen("/proc/thread-self/net/dev", "re");
	ck_assert_ptr_nonnull(counts);
	size_t bytes = 0;
	while (fgets(line, sizeof(line), counts))
		if (strstr(line, name))
			bytes = strtoul(strchr(line, ':') + 1, NULL, 10);
	(void)fclose(counts);
	return bytes;
}

/* Returns how many bytes arrived by the far rail. */
static size_t write_a_mebibyte(int rail, int far_host, int far_rail)
{
	struct rig rig;
	struct rig_transfer transfer;
	join(&rig, rail, far_host, far_rail, RY_ROLE_OUT);
	ck_assert(
		ry_endpoint_shares_subnet(rig.from.endpoint, ry_endpoint_address(rig.to.endpoint)));
	ck_assert_int_eq(probe(&rig), RY_TCP_PROBE_CONNECTED);
	size_t before = bytes_received(&rig.to, far_rail);
	rig_prepare(&rig, &transfer, MIB);
	rig_visit(&rig.from);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	ck_assert(!rig.from.events[0].error && !memcmp(transfer.destination, transfer.source, MIB));
	size_t arrived = bytes_received(&rig.to, far_rail) - before;
	rig_close(&rig);
	rig_release(&transfer);
	return arrived;
}

START_TEST(each_rail_works_without_the_other)
{
	static const char *const cuts[] = { "with-rails restore 0; with-rails cut 1",
					    "with-rails restore 1; with-rails cut 0" };
	ck_assert_uint_ge(write_a_mebibyte(0, B, 0), MIB);
	ck_assert_uint_ge(write_a_mebibyte(1, B, 1), MIB);
	for (int rail = 0; rail < RAILS; rail++) {
		run(cuts[rail]);
		ck_assert_uint_ge(write_a_mebibyte(rail, B, rail), MIB);
	}
	ck_assert_uint_eq(rig_warning_count(), 0);
}
END_TEST

START_TEST(rails_of_one_host_reach_each_other)
{
	for (int pair = 0; pair < RAILS * RAILS; pair++)
		ck_assert_uint_lt(write_a_mebibyte(pair / RAILS, A, pair % RAILS), MIB);
}
END_TEST

START_TEST(the_first_rail_keeps_to_itself_after_it_was_down)
{
	struct rig rig;
	join(&rig, 0, B, 0, RY_ROLE_CONTROL);
	run("with-rails cut 0 down; with-rails restore 0; with-rails cut 1");
	ck_assert_int_eq(probe(&rig), RY_TCP_PROBE_CONNECTED);
	turn_round(&rig);
	rig_exchange(&rig);
	rig_close(&rig);
	ck_assert_uint_ge(write_a_mebibyte(0, B, 0), MIB);
}
END_TEST

START_TEST(rails_that_cannot_be_bound_work_and_name_the_setting)
{
	write_a_mebibyte(1, B, 0);
	rig_expect_one_warning("rail1 shares a subnet with rail0");
	rig_expect_one_warning(getenv("EXPECTED_SETTING"));
	for (int pair = 0; pair < RAILS * RAILS; pair++)
		write_a_mebibyte(pair / RAILS, B, pair % RAILS);
}
END_TEST

START_TEST(rails_that_would_mislead_arp_are_not_bound)
{
	for (int pair = 0; pair < RAILS * RAILS; pair++)
		write_a_mebibyte(pair / RAILS, B, pair % RAILS);
	ck_assert_uint_eq(rig_warning_count(), 2); /* one for each host */
	rig_expect_last_warning(getenv("EXPECTED_SETTING"));
}
END_TEST

START_TEST(other_subnets_are_told_apart)
{
	struct rig rig;
	join(&rig, 0, B, 1, RY_ROLE_CONTROL);
	ck_assert(!ry_endpoint_shares_subnet(rig.from.endpoint,
					     ry_endpoint_address(rig.to.endpoint)));
	rig_close(&rig);
}
END_TEST

/* After 4 s, the kernel's next retransmission is more than two seconds away. */
static void sit_out(struct rig *rig)
{
	const char *seconds = getenv("TEST_OUTAGE");
	uint64_t end = ry_now() + (seconds ? strtoul(seconds, NULL, 10) : 4) * RY_SECOND;
	for (; ry_now() < end; ry_sleep(20 * RY_MS))
		rig_poll(rig);
}

enum stall_kind {
	RETRANSMITTING,
	CONNECTING,
	LINK_DOWN,
	RESET_LOST,
	PEER_RETRANSMITTING,
	PEER_CONNECTING,
	STALLS
};

START_TEST(traffic_resumes_at_once_after_an_outage)
{
	struct rig rig;
	join(&rig, 0, B, 0, RY_ROLE_CONTROL);
	if (_i != CONNECTING && _i != PEER_CONNECTING)
		rig_exchange(&rig);
	/* libfabric keeps to an old connection that it made itself, or is making to a lower
	 * address. */
	if (_i == RESET_LOST || _i == PEER_CONNECTING)
		turn_round(&rig);
	ck_assert_int_eq(probe(&rig), RY_TCP_PROBE_CONNECTED); /* Now ARP has its answers. */
	run(_i == LINK_DOWN ? "with-rails cut 0 down" : "with-rails cut 0 drop");
	rig_visit(&rig.from);
	(void)ry_endpoint_inject(rig.from.endpoint, "lost", 4, rig.target);
	sit_out(&rig);
	if (_i == RESET_LOST)
		ck_assert(reset_stalled(&rig));
	if (_i >= PEER_RETRANSMITTING)
		turn_round(&rig);
	run("with-rails restore 0");

	ck_assert_int_eq(probe(&rig), RY_TCP_PROBE_CONNECTED); /* It may wait a second for ARP. */
	int kept_open = ry_tcp_probe_start(rig.from.endpoint, ry_endpoint_address(rig.to.endpoint));
	uint64_t start = ry_now();
	bool stuck = reset_stalled(&rig);
	ck_assert(stuck || (_i != RETRANSMITTING && _i != LINK_DOWN));
	for (int round = 0; round < 4; round++, ry_sleep(15 * RY_MS))
		rig_poll(&rig); /* rxm looks at its connections every 10 ms. */
	rig_exchange(&rig);
	(void)printf("# stall %d: resumed after %llu ms\n", _i,
		     (unsigned long long)((ry_now() - start) / RY_MS));
	ck_assert_uint_lt(ry_now() - start, RY_SECOND);
	ry_tcp_probe_end(kept_open);
	rig_poll_a_while(&rig);
	rig_close(&rig);
}
END_TEST

/* Its host drops the packet, and what the peer sends keeps the kernel from counting the tries. */
START_TEST(a_connection_blocked_by_a_large_packet_is_reset_though_the_peer_talks)
{
	static const char large[5000];
	struct rig rig;
	struct ry_op send;
	join(&rig, 0, B, 0, RY_ROLE_CONTROL);
	rig_exchange(&rig);
	struct rig back = rig;
	turn_round(&back);
	rig_exchange(&back);
	run("with-rails on b ip link set rail0 mtu 1500");
	RIG_POST(&rig, ry_endpoint_send(rig.from.endpoint, large, sizeof(large), NULL, rig.target,
					&send));
	for (int round = 0; !reset_stalled(&rig); round++, ry_sleep(50 * RY_MS)) {
		ck_assert_int_lt(round, 24);
		ck_assert_int_eq(ry_endpoint_inject(back.from.endpoint, "", 1, back.target), 0);
	}
	rig_poll_a_while(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(a_closed_lane_delivers_nothing_more)
{
	struct rig rig;
	struct rig_transfer transfer;
	join(&rig, 0, B, 0, RY_ROLE_OUT);
	rig_prepare(&rig, &transfer, 1000);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	memset(transfer.destination, 0, 1000);
	run("with-rails cut 0 drop");
	rig_post_write(&rig, &transfer);
	rig_close_side(&rig.from);
	run("with-rails restore 0");
	ry_sleep(RY_SECOND);
	rig_poll_a_while(&rig);
	ck_assert_uint_eq(transfer.destination[0], 0);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

static TCase *add_case(Suite *suite, const char *name)
{
	TCase *tests = tcase_create(name);
	tcase_add_checked_fixture(tests, discover, forget);
	tcase_set_timeout(tests, 40);
	suite_add_tcase(suite, tests);
	return tests;
}

int main(int count, char **arguments)
{
	if (count < 2 || !getenv("WITH_RAILS"))
		return ry_skip_program("it runs inside with-rails, and takes the name of a case");
	setenv("CK_RUN_CASE", arguments[1], 1);
	setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
	int stall = count > 2 ? (int)strtol(arguments[2], NULL, 10) % STALLS : 0;
	Suite *suite = suite_create("ofi between two hosts");
	TCase *tests = add_case(suite, "bound");
	tcase_add_test(tests, rails_of_one_host_reach_each_other);
	tcase_add_test(tests, each_rail_works_without_the_other);
	tests = add_case(suite, "returned");
	tcase_add_test(tests, the_first_rail_keeps_to_itself_after_it_was_down);
	tests = add_case(suite, "unbound");
	tcase_add_test(tests, rails_that_cannot_be_bound_work_and_name_the_setting);
	tests = add_case(suite, "half-set");
	tcase_add_test(tests, rails_that_would_mislead_arp_are_not_bound);
	tests = add_case(suite, "subnets");
	tcase_add_test(tests, other_subnets_are_told_apart);
	tcase_add_test(tests, a_closed_lane_delivers_nothing_more);
	tests = add_case(suite, "mtu");
	tcase_add_test(tests,
		       a_connection_blocked_by_a_large_packet_is_reset_though_the_peer_talks);
	tests = add_case(suite, "outage");
	tcase_add_loop_test(tests, traffic_resumes_at_once_after_an_outage, stall, stall + 1);
	return ry_run_suite(suite);
}
