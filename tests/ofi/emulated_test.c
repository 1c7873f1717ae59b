/* Endpoints on emulated hardware. The strict provider ends the process at any breach of
 * its rules. */
#include "base/system.h"
#include "rigs/ofi/rig.h"
#include "rigs/strict/provider/counters.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* More than an endpoint has receives for, where each immediate uses one up. */
#define WRITES 600

/* Not "opx-lost-immediate": nothing in its offer shows that its immediates vanish. */
static const char *const personalities[] = { "efa-both", "efa-direct", "efa-direct-rx-cq-data",
					     "efa",	 "cxi",	       "cxi-writedata",
					     "opx",	 "opx-stub" };

enum {
	EFA = 3,
	CXI = 4
};

static void open_emulated(struct rig *rig, int personality, enum ry_role role)
{
	*rig = (struct rig){ 0 };
	setenv("STRICT_PROVIDER", personalities[personality], 1);
	unsetenv("FI_PROVIDER");
	ck_assert_int_eq(ry_nics_discover(&rig->list), 0);
	rig->nic = &rig->list.nics[0];
	ck_assert(!rig->nic->traits.software);
	rig_pair(rig, role, true);
}

START_TEST(writes_keep_the_rules)
{
	struct rig rig;
	struct rig_transfer transfer;
	uint64_t writer;
	open_emulated(&rig, _i, RY_ROLE_OUT);
	if (rig.nic->traits.resolves_writers)
		ck_assert_int_eq(ry_endpoint_resolve(rig.to.endpoint,
						     ry_endpoint_address(rig.from.endpoint),
						     &writer),
				 0);
	rig_prepare(&rig, &transfer, 20000);
	for (uint32_t i = 0; i < WRITES; i++) {
		rig.from.event_count = rig.to.event_count = 0;
		transfer.write.immediate = transfer.source[0] = (uint8_t)i;
		rig_post_write(&rig, &transfer);
		rig_poll_until(&rig, 1, transfer.write.with_immediate);
		ck_assert(rig.from.events[0].op == &transfer.op && !rig.from.events[0].error);
		ck_assert(!transfer.write.with_immediate || rig.to.events[0].value == (uint8_t)i);
		ck_assert(!memcmp(transfer.destination, transfer.source, transfer.write.length));
	}
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(messages_keep_the_rules)
{
	struct rig rig;
	struct rig_transfer buffers;
	struct ry_op receive;
	open_emulated(&rig, _i, RY_ROLE_CONTROL);
	rig_prepare(&rig, &buffers, 8192);
	ck_assert_int_eq(
		ry_tcp_probe_start(rig.from.endpoint, ry_endpoint_address(rig.to.endpoint)),
		-ENOTSUP);
	size_t most = rig.nic->traits.max_inject;
	for (unsigned injected = 0; injected < 2; injected++) {
		RIG_POST(&rig, ry_endpoint_receive(rig.to.endpoint, buffers.destination, 8192,
						   buffers.destination_mr.descriptor, &receive));
		RIG_POST(&rig, injected ? ry_endpoint_inject(rig.from.endpoint, buffers.source,
							     most, rig.target)
					: ry_endpoint_send(rig.from.endpoint, buffers.source, 8192,
							   buffers.source_mr.descriptor, rig.target,
							   &buffers.op));
		rig_poll_until(&rig, 1, injected + 1);
		ck_assert_uint_eq(rig.to.events[injected].value, injected ? most : 8192);
		ck_assert(!memcmp(buffers.destination, buffers.source, 8192));
	}
	rig_close(&rig);
	rig_release(&buffers);
}
END_TEST

static const struct {
	int personality;
	bool waits;
} closings[] = { { EFA, false }, { CXI, true } };

static void hold_a_write(struct rig *rig, struct rig_transfer *transfer, int personality,
			 const char *close_ms)
{
	char path[32];
	int control = memfd_create("control", MFD_CLOEXEC);
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", control);
	setenv("STRICT_CONTROL", path, 1);
	setenv("STRICT_CLOSE_MS", close_ms, 1);
	ck_assert_int_gt(dprintf(control, "0 hold\n"), 0);
	open_emulated(rig, personality, RY_ROLE_OUT);
	rig_prepare(rig, transfer, 20000);
	rig_post_write(rig, transfer);
}

START_TEST(closing_waits_only_where_the_buffers_would_stay_in_use)
{
	struct rig rig;
	struct rig_transfer transfer;
	hold_a_write(&rig, &transfer, closings[_i].personality, "700");

	uint64_t began = ry_now();
	rig_close_side(&rig.from);
	ck_assert(closings[_i].waits || ry_now() - began < 250 * RY_MS);
	ck_assert_uint_eq(strict_counted(STRICT_closed_endpoints), closings[_i].waits);
	ck_assert_ptr_null(transfer.source_mr.handle);
	memset(&transfer.op, 0, sizeof(transfer.op));
	rig_close(&rig);
	rig_release(&transfer);
	while (strict_counted(STRICT_closed_endpoints) < 2)
		ry_sleep(RY_MS);
	ck_assert_uint_eq(strict_counted(STRICT_closed_endpoints), 2);
}
END_TEST

static void *close_sender(void *rig)
{
	rig_close_side(&((struct rig *)rig)->from);
	return NULL;
}

START_TEST(a_slow_close_holds_up_no_other_endpoint)
{
	struct rig rig;
	struct rig_transfer transfer;
	pthread_t closer;
	hold_a_write(&rig, &transfer, CXI, "3000");
	ck_assert_int_eq(pthread_create(&closer, NULL, close_sender, &rig), 0);
	ry_sleep(100 * RY_MS);
	ry_endpoint_close(rig_endpoint(&rig, RY_ROLE_CONTROL, false));
	ck_assert_int_eq(pthread_tryjoin_np(closer, NULL), EBUSY);
	pthread_join(closer, NULL);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi on emulated hardware");
	TCase *tests = tcase_create("emulated");
	tcase_add_loop_test(tests, writes_keep_the_rules, 0, COUNT(personalities));
	tcase_add_loop_test(tests, messages_keep_the_rules, 0, COUNT(personalities));
	tcase_add_loop_test(tests, closing_waits_only_where_the_buffers_would_stay_in_use, 0,
			    COUNT(closings));
	tcase_add_test(tests, a_slow_close_holds_up_no_other_endpoint);
	tcase_set_timeout(tests, 30);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
