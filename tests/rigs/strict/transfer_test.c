/* A client that keeps the rules gets its data through the strict provider, and meets its quirks. */
#include "rigs/cuda/driver.h"
#include "rigs/strict/client.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct node a, b;
static struct fi_context2 context, receive;

static const struct {
	const char *switches;
	int writedata;
	bool immediate_arrives;
} personalities[] = {
	{ "PROVIDER=efa-direct", 0, true },	     { "PROVIDER=efa", 0, true },
	{ "PROVIDER=cxi", -FI_ENOSYS, false },	     { "PROVIDER=opx", 0, true },
	{ "PROVIDER=cxi-writedata", 0, true },	     { "PROVIDER=opx-stub", -FI_ENOSYS, false },
	{ "PROVIDER=opx-lost-immediate", 0, false },
};
#define MAIN_PERSONALITIES 4

static void start(const char *switches)
{
	use(switches);
	open_pair(&a, &b);
	for (size_t i = 0; i < BUFFER_BYTES; i++)
		a.buffer.start[i] = (char)(1 + i % 251);
}

static void close_pair(void)
{
	node_close(&a);
	node_close(&b);
}

static void post_receive(size_t bytes)
{
	POST(&b, fi_recv(b.ep, b.buffer.start, bytes, b.buffer.desc, FI_ADDR_UNSPEC, &receive));
}

static void post_send(size_t bytes)
{
	POST(&a, fi_send(a.ep, a.buffer.start, bytes, a.buffer.desc, a.peer, &context));
}

static ssize_t write_with_immediate(void)
{
	return fi_writedata(a.ep, a.buffer.start, 64, a.buffer.desc, 0xfeedface, a.peer,
			    b.buffer.remote, b.buffer.key, &context);
}

static void expect_immediate(void *with_context)
{
	struct fi_cq_err_entry arrival = await(&b, &a).entry;
	ck_assert_uint_eq(arrival.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	ck_assert_uint_eq(arrival.data, 0xfeedface);
	ck_assert_ptr_eq(arrival.op_context, with_context);
	ck_assert_mem_eq(a.buffer.start, b.buffer.start, 64);
}

static void read_and_wait(const struct region *into, const struct region *from)
{
	POST(&a, fi_read(a.ep, into->start, BUFFER_BYTES, into->desc, a.peer, from->remote,
			 from->key, &context));
	ck_assert_int_eq(await(&a, &b).entry.err, 0);
}

START_TEST(messages_writes_and_reads_arrive_intact)
{
	start(personalities[_i].switches);
	size_t bytes = a.info->mode & FI_CONTEXT2 ? 8928 : BUFFER_BYTES - 1;
	post_send(bytes);
	post_receive(BUFFER_BYTES);
	ck_assert_uint_eq(await(&b, &a).entry.len, bytes);
	ck_assert_ptr_eq(await(&a, &b).entry.op_context, &context);
	ck_assert(memcmp(a.buffer.start, b.buffer.start, bytes) == 0);

	memset(b.buffer.start, 0, BUFFER_BYTES);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, &b, &b.buffer, BUFFER_BYTES), 0);
	ck_assert(memcmp(a.buffer.start, b.buffer.start, BUFFER_BYTES) == 0);

	memset(a.buffer.start, 0, BUFFER_BYTES);
	read_and_wait(&a.buffer, &b.buffer);
	ck_assert(memcmp(a.buffer.start, b.buffer.start, BUFFER_BYTES) == 0);
}
END_TEST

START_TEST(an_immediate_is_delivered_refused_or_lost)
{
	start(personalities[_i].switches);
	ssize_t result;
	while ((result = write_with_immediate()) == -FI_EAGAIN)
		drive(&a);
	ck_assert_int_eq(result, personalities[_i].writedata);
	if (personalities[_i].immediate_arrives)
		expect_immediate(NULL);
	else
		ck_assert(stays_quiet(&b, &a));
}
END_TEST

START_TEST(an_immediate_waits_for_a_receive_where_it_spends_one)
{
	start("PROVIDER=efa-direct-rx-cq-data");
	POST(&a, write_with_immediate());
	ck_assert(stays_quiet(&b, &a));
	ck_assert(stays_quiet(&a, &b));
	post_receive(8);
	expect_immediate(&receive);
	ck_assert_int_eq(await(&a, &b).entry.err, 0);
}
END_TEST

START_TEST(posts_are_reordered_and_refused_unless_switched_off)
{
	start(_i ? "PROVIDER=opx" : "PROVIDER=opx CHAOS=0");
	enum {
		MESSAGES = 250
	};
	int refusals = 0, overtaken = 0;
	bool seen[MESSAGES] = { false };
	for (int i = 0; i < MESSAGES; i++)
		for (; fi_inject(a.ep, &(uint8_t){ (uint8_t)i }, 1, a.peer) == -FI_EAGAIN;
		     refusals++)
			drive(&a);
	for (int i = 0; i < MESSAGES; i++) {
		post_receive(1);
		await(&b, &a);
		uint8_t number = (uint8_t)b.buffer.start[0];
		ck_assert(number < MESSAGES && !seen[number]);
		seen[number] = true;
		overtaken += number != i;
	}
	ck_assert_int_eq(refusals > 0, _i);
	ck_assert_int_eq(overtaken > 0, _i);
}
END_TEST

START_TEST(a_post_with_fi_more_waits_for_the_next)
{
	start("PROVIDER=efa-direct");
	const struct iovec iov = { a.buffer.start, 8 };
	const struct fi_msg message = { &iov, &a.buffer.desc, 1, a.peer, &context, 0 };
	post_receive(8);
	POST(&a, fi_sendmsg(a.ep, &message, FI_MORE));
	ck_assert(stays_quiet(&b, &a));
	POST(&a, fi_inject(a.ep, "", 1, a.peer));
	ck_assert_int_eq(await(&b, &a).entry.err, 0);
}
END_TEST

START_TEST(closing_the_target_region_stops_a_write)
{
	start(_i ? "PROVIDER=cxi" : "PROVIDER=efa-direct");
	struct region revoked = region_over_buffer(&b, BUFFER_BYTES, FI_REMOTE_WRITE);
	fi_close(&revoked.mr->fid);
	ck_assert_int_ne(write_and_wait(&a, &a.buffer, &b, &revoked, BUFFER_BYTES), 0);
	ck_assert_ptr_null(memchr(b.buffer.start, 1, BUFFER_BYTES));
}
END_TEST

START_TEST(hardware_serves_writes_while_the_target_sleeps)
{
	use("PROVIDER=efa-direct");
	node_open(&a);
	node_create(&b, look_up(usual_hints()), &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD });
	node_enable(&b);
	node_insert(&a, &b);
	node_insert(&b, &a);
	ck_assert_int_eq(write_and_wait(&a, &a.buffer, NULL, &b.buffer, 64), 0);

	struct pollfd wait = { .events = POLLIN };
	struct fid *cq = &b.cq->fid;
	ck_assert_int_eq(fi_control(cq, FI_GETWAIT, &wait.fd), 0);
	ck_assert_int_eq(fi_trywait(b.fabric, &cq, 1), 0);
	ck_assert_int_eq(poll(&wait, 1, 0), 0);
	POST(&a, write_with_immediate());
	ck_assert_int_eq(poll(&wait, 1, -1), 1);
	ck_assert_int_eq(fi_trywait(b.fabric, &cq, 1), -FI_EAGAIN);
}
END_TEST

START_TEST(software_serves_writes_only_when_the_target_polls)
{
	start("PROVIDER=opx");
	POST(&a, write_with_immediate());
	ck_assert_int_eq(await(&a, NULL).entry.err, 0);
	ck_assert(stays_quiet(&a, NULL));
	ck_assert_int_eq(b.buffer.start[0], 0);
	expect_immediate(NULL);
}
END_TEST

START_TEST(a_send_to_a_closed_endpoint_fails_in_a_longer_entry)
{
	start("PROVIDER=efa");
	node_close(&b);
	b = (struct node){ 0 };
	post_send(64);
	struct completion failure = await(&a, NULL);
	ck_assert_int_eq(failure.entry.err, FI_ENOTCONN);
	ck_assert_uint_eq(failure.src_addr, FI_ADDR_NOTAVAIL);
}
END_TEST

START_TEST(faults_come_with_and_without_delivery)
{
	start("PROVIDER=cxi FAULTS=2");
	int outcomes[2][2] = { 0 };
	for (int i = 0; i < 100; i++) {
		b.buffer.start[0] = 0;
		bool failed = write_and_wait(&a, &a.buffer, &b, &b.buffer, 1);
		outcomes[failed][b.buffer.start[0] != 0]++;
	}
	ck_assert_int_eq(outcomes[false][false], 0);
	ck_assert(outcomes[false][true] && outcomes[true][false] && outcomes[true][true]);
}
END_TEST

static struct region gpu_region(struct node *node, bool by_dmabuf)
{
	struct mr_request request;
	request_gpu(&request, by_dmabuf);
	struct region region = region_open(node, &request);
	if (by_dmabuf)
		close(request.dmabuf.fd);
	return region;
}

START_TEST(bytes_pass_through_gpu_memory_at_both_ends)
{
	use("GPU=both");
	start(personalities[_i].switches);
	struct region near = gpu_region(&a, false), far = gpu_region(&b, true);
	ck_assert_int_eq(cuMemcpyHtoD_v2((uintptr_t)near.start, a.buffer.start, BUFFER_BYTES), 0);
	ck_assert_int_eq(write_and_wait(&a, &near, &b, &far, BUFFER_BYTES), 0);
	ck_assert_int_eq(cuMemcpyDtoH_v2(b.buffer.start, (uintptr_t)far.start, BUFFER_BYTES), 0);
	ck_assert(memcmp(a.buffer.start, b.buffer.start, BUFFER_BYTES) == 0);

	memset(a.buffer.start, 0, BUFFER_BYTES);
	read_and_wait(&a.buffer, &far);
	ck_assert(memcmp(a.buffer.start, b.buffer.start, BUFFER_BYTES) == 0);
	fi_close(&near.mr->fid);
	fi_close(&far.mr->fid);
}
END_TEST

START_TEST(a_read_from_self_fills_gpu_memory_unless_switched_off)
{
	start(_i ? "PROVIDER=efa-direct GPU=dmabuf"
		 : "PROVIDER=efa-direct GPU=dmabuf SELF_READS=0");
	struct region gpu = gpu_region(&a, true);
	node_insert(&a, &a);
	POST(&a, fi_read(a.ep, gpu.start, 64, gpu.desc, a.peer, a.buffer.remote, a.buffer.key,
			 &context));
	ck_assert_int_eq(!stays_quiet(&a, NULL), _i);
	ck_assert_int_eq(cuMemcpyDtoH_v2(b.buffer.start, (uintptr_t)gpu.start, 64), 0);
	ck_assert_int_eq(memcmp(a.buffer.start, b.buffer.start, 64) == 0, _i);
	fi_close(&gpu.mr->fid);
}
END_TEST

START_TEST(the_cpu_faults_on_gpu_memory)
{
	struct mr_request request;
	const volatile char *memory = request_gpu(&request, false);
	int status = 0;
	if (fork() == 0) {
		(void)signal(SIGSEGV, SIG_DFL);
		_exit(*memory);
	}
	wait(&status);
	ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("strict transfers");
	TCase *tests = tcase_create("transfers");
	tcase_add_checked_fixture(tests, NULL, close_pair);
	tcase_add_loop_test(tests, messages_writes_and_reads_arrive_intact, 0, MAIN_PERSONALITIES);
	tcase_add_loop_test(tests, an_immediate_is_delivered_refused_or_lost, 0,
			    RY_ROWS(personalities));
	tcase_add_test(tests, an_immediate_waits_for_a_receive_where_it_spends_one);
	tcase_add_loop_test(tests, posts_are_reordered_and_refused_unless_switched_off, 0, 2);
	tcase_add_test(tests, a_post_with_fi_more_waits_for_the_next);
	tcase_add_loop_test(tests, closing_the_target_region_stops_a_write, 0, 2);
	tcase_add_test(tests, hardware_serves_writes_while_the_target_sleeps);
	tcase_add_test(tests, software_serves_writes_only_when_the_target_polls);
	tcase_add_test(tests, a_send_to_a_closed_endpoint_fails_in_a_longer_entry);
	tcase_add_test(tests, faults_come_with_and_without_delivery);
	tcase_add_loop_test(tests, bytes_pass_through_gpu_memory_at_both_ends, 0,
			    MAIN_PERSONALITIES);
	tcase_add_loop_test(tests, a_read_from_self_fills_gpu_memory_unless_switched_off, 0, 2);
	tcase_add_test(tests, the_cpu_faults_on_gpu_memory);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
