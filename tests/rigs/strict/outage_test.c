/* The strict provider's rails fail and return as the control file says. */
#include "rigs/strict/client.h"
#include "rigs/strict/provider/counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct node a, b;
static struct fi_context2 context;
static int control;

static void command(const char *lines)
{
	ck_assert_int_eq(ftruncate(control, 0), 0);
	ck_assert_int_eq(pwrite(control, lines, strlen(lines), 0), (ssize_t)strlen(lines));
}

static void start(void)
{
	char path[32];
	control = memfd_create("control", MFD_CLOEXEC);
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", control);
	setenv("STRICT_CONTROL", path, 1);
	use("PROVIDER=cxi");
	open_pair(&a, &b);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, &b, &b.buffer, 1), 0);
	memset(a.buffer.start, 7, BUFFER_BYTES);
	memset(b.buffer.start, 0, BUFFER_BYTES);
}

static void post_write(void)
{
	struct iovec local = { a.buffer.start, BUFFER_BYTES };
	struct fi_rma_iov remote = { b.buffer.remote, BUFFER_BYTES, b.buffer.key };
	struct fi_msg_rma message = { &local, &a.buffer.desc, 1, a.peer, &remote, 1, &context, 0 };
	POST(&a, fi_writemsg(a.ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
}

static void await_count(enum strict_counter counter, uint64_t count)
{
	while (strict_counted(counter) < count)
		usleep(1000);
}

static bool landed(void)
{
	drive(&b); /* Its lock orders the NIC's thread before us. */
	return memchr(b.buffer.start, 7, BUFFER_BYTES);
}

#define PACKETS (BUFFER_BYTES / 65536)

static const struct {
	const char *lines;
	bool silent, lands;
	int error;
} outages[] = {
	{ "0 hold", true, true, 0 },
	{ "0 drop in\r\n", true, false, FI_EIO },
	{ "\n0 fail out\n", false, false, FI_EIO },
	{ "0 up\n0 late both\n", false, true, FI_EIO },
};

START_TEST(a_write_meets_the_fate_of_its_rail)
{
	command(outages[_i].lines);
	post_write();
	await_count(STRICT_cut_packets, PACKETS);
	if (outages[_i].silent)
		ck_assert(stays_quiet(&a, &b));
	else
		ck_assert_int_eq(await(&a, &b).entry.err, outages[_i].error);
	ck_assert(!landed());

	command("");
	if (outages[_i].silent)
		ck_assert_int_eq(await(&a, &b).entry.err, outages[_i].error);
	ck_assert(stays_quiet(&a, &b));
	ck_assert_int_eq(landed(), outages[_i].lands);
	ck_assert_uint_eq(strict_counted(STRICT_late_writes), outages[_i].lands);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, &b, &b.buffer, BUFFER_BYTES), 0);
	node_close(&a);
	node_close(&b);
}
END_TEST

START_TEST(a_held_write_outlasts_its_sender)
{
	command("0 hold");
	post_write();
	await_count(STRICT_cut_packets, PACKETS);
	node_close(&a);
	command("0 hold\n0 up");
	await_count(STRICT_late_writes, 1);
	ck_assert(landed());
	node_close(&b);
}
END_TEST

START_TEST(a_line_concerns_only_its_rail_and_process)
{
	char lines[64];
	(void)snprintf(lines, sizeof(lines), "1 fail\n0 fail %d\n1 no-registration", getppid());
	command(lines);
	struct region part = region_over_buffer(&b, 64, ALL_ACCESS);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, &b, &part, 64), 0);
	ck_assert_int_eq(fi_close(&part.mr->fid), 0);

	(void)snprintf(lines, sizeof(lines), "0 fail %d\n0 no-registration", getpid());
	command(lines);
	struct mr_request request;
	request_host(&request, b.buffer.start, 64, ALL_ACCESS);
	ck_assert_int_eq(try_register(&b, &request, &part.mr), -FI_ENOMEM);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, &b, &b.buffer, 64), FI_EIO);
	node_close(&a);
	node_close(&b);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("strict outages");
	TCase *tests = tcase_create("outages");
	tcase_add_checked_fixture(tests, start, NULL);
	tcase_add_loop_test(tests, a_write_meets_the_fate_of_its_rail, 0, RY_ROWS(outages));
	tcase_add_test(tests, a_held_write_outlasts_its_sender);
	tcase_add_test(tests, a_line_concerns_only_its_rail_and_process);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
