/* Each rule of the strict provider, broken on purpose. */
#include "rigs/cuda/driver.h"
#include "rigs/strict/client.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct node a, b;
static struct fi_context2 context;
static struct mr_request request;

static void send_bytes(void *start, size_t bytes, void *desc, void *with_context)
{
	POST(&a, fi_send(a.ep, start, bytes, desc, a.peer, with_context));
}

static void send_small(void)
{
	send_bytes(a.buffer.start, 64, a.buffer.desc, &context);
}

static void write_small(void)
{
	write_and_wait(&a, &a.buffer, &b, &b.buffer, 64);
}

static void register_request(void)
{
	region_open(&a, &request);
}

static void omit_context(void)
{
	send_bytes(a.buffer.start, 64, a.buffer.desc, NULL);
}

static void touch_end_of_context(void)
{
	send_small();
	context.internal[7] = NULL;
	static struct fi_context2 receive;
	POST(&b, fi_recv(b.ep, b.buffer.start, 64, b.buffer.desc, 0, &receive));
	await(&a, &b);
}

static void reuse_context(void)
{
	send_small();
	memset(&context, 0, sizeof(context));
	send_small();
}

static void change_vector(void)
{
	struct iovec iov = { a.buffer.start, 64 };
	POST(&a, fi_sendv(a.ep, &iov, NULL, 1, a.peer, &context));
	iov.iov_len = 0;
	await(&a, &b);
}

static void send_two_buffers(void)
{
	const struct iovec iov[] = { { a.buffer.start, 8 }, { a.buffer.start, 8 } };
	fi_sendv(a.ep, iov, NULL, 2, a.peer, &context);
}

static void omit_descriptor(void)
{
	send_bytes(a.buffer.start, 64, NULL, &context);
}

static void overrun_descriptor(void)
{
	a.buffer = region_over_buffer(&a, 63, ALL_ACCESS);
	send_small();
}

static void use_closed_descriptor(void)
{
	fi_close(&a.buffer.mr->fid);
	send_small();
}

static void close_region_twice(void)
{
	fi_close(&a.buffer.mr->fid);
	fi_close(&a.buffer.mr->fid);
}

static void send_from_receive_buffer(void)
{
	a.buffer = region_over_buffer(&a, 64, FI_RECV);
	send_small();
}

static void write_to_readable(void)
{
	b.buffer = region_over_buffer(&b, 64, FI_REMOTE_READ);
	write_small();
}

static void cut_key(void)
{
	b.buffer.key = (uint32_t)b.buffer.key;
	write_small();
}

static void repeat_key(void)
{
	request_host(&request, a.buffer.start, 64, ALL_ACCESS);
	request.attr.requested_key = a.buffer.key;
	register_request();
}

static void swap_address_and_offset(void)
{
	b.buffer.remote = b.buffer.remote ? 0 : (uintptr_t)b.buffer.start;
	write_small();
}

static void write_past_end(void)
{
	b.buffer.remote += BUFFER_BYTES - 63;
	write_small();
}

static void read_key_early(void)
{
	request_host(&request, b.buffer.start, 64, ALL_ACCESS);
	try_register(&b, &request, &b.buffer.mr);
	b.buffer.key = fi_mr_key(b.buffer.mr);
	write_small();
}

static void send_too_much(void)
{
	send_bytes(a.buffer.start, 9000, a.buffer.desc, &context);
}

static void inject_too_much(void)
{
	fi_inject(a.ep, a.buffer.start, a.info->tx_attr->inject_size + 1, a.peer);
}

static void inject_a_write(void)
{
	fi_inject_write(a.ep, a.buffer.start, 1, a.peer, b.buffer.remote, b.buffer.key);
}

static void write_immediate(uint64_t immediate)
{
	POST(&a, fi_writedata(a.ep, a.buffer.start, 8, a.buffer.desc, immediate, a.peer,
			      b.buffer.remote, b.buffer.key, &context));
	await(&a, &b);
}

static void use_wide_immediate(void)
{
	write_immediate(UINT64_C(1) << 32);
}

static void write_as_stranger(void)
{
	fi_av_remove(b.av, &b.peer, 1, 0);
	write_small();
}

static void send_to_nobody(void)
{
	a.peer++;
	send_small();
}

static void reopen(struct node *node, struct fi_info *hints, struct fi_cq_attr *cq)
{
	node_create(node, look_up(hints), cq);
	node_enable(node);
	node_insert(&a, &b);
	node_insert(&b, &a);
}

static void overrun_cq(void)
{
	reopen(&b, usual_hints(), &(struct fi_cq_attr){ .size = 4 });
	for (int i = 0; i < 5; i++)
		write_immediate(1);
}

static void write_without_capability(void)
{
	struct fi_info *hints = usual_hints();
	hints->caps |= FI_REMOTE_WRITE;
	reopen(&a, hints, NULL);
	write_small();
}

static void open_17_endpoints(void)
{
	for (int open = 2; open < 17; open++)
		node_open(&a);
}

static void *poll_for_ever(void *node)
{
	while (node)
		drive(node);
	return NULL;
}

static void poll_from_two_threads(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, poll_for_ever, &a);
	poll_for_ever(&a);
}

static void retry_without_polling(void)
{
	for (int i = 0; i < 1000000; i++)
		fi_inject(a.ep, "", 1, a.peer);
}

static void set_option_late(void)
{
	fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, NEWER_OPT_SHARED_MEMORY_PERMITTED, &(bool){ false },
		  sizeof(bool));
}

static void try_to_wait(void)
{
	fi_trywait(a.fabric, &(struct fid *){ &a.cq->fid }, 1);
}

static void leave_attr_unpadded(void)
{
	request_host(&request, a.buffer.start, 64, ALL_ACCESS);
	request.tail.hmem_data = &request;
	register_request();
}

static void leave_error_entry_unset(void)
{
	POST(&a, fi_recv(a.ep, a.buffer.start, 64, NULL, 0, &context));
	fi_cancel(&a.ep->fid, &context);
	fi_cq_readerr(a.cq, &(struct completion){ .entry.err_data_size = 9 }.entry, 0);
}

static void send_from_gpu(void)
{
	request_gpu(&request, false);
	a.buffer = region_open(&a, &request);
	send_small();
}

static void inject_from_gpu(void)
{
	fi_inject(a.ep, request_gpu(&request, false), 8, a.peer);
}

static void write_from_unregistered_gpu(void)
{
	a.buffer = (struct region){ .start = request_gpu(&request, false) };
	write_small();
}

static void call_gpu_memory_host(void)
{
	request_gpu(&request, false);
	request.attr.iface = FI_HMEM_SYSTEM;
	register_request();
}

static void name_wrong_gpu(void)
{
	request_gpu(&request, false);
	request.attr.device.cuda = 0;
	register_request();
}

static void register_dmabuf(void)
{
	request_gpu(&request, true);
	register_request();
}

static void close_dmabuf_first(void)
{
	request_gpu(&request, true);
	close(request.dmabuf.fd);
	register_request();
}

static void take_buffer_for_base(void)
{
	char *base = request_gpu(&request, true);
	request.dmabuf.base_addr = base + 65536;
	request.dmabuf.len = 64;
	register_request();
}

static void write_to_remapped_gpu(void)
{
	char *memory = request_gpu(&request, false);
	b.buffer = region_open(&b, &request);
	cuMemFree_v2((uintptr_t)memory);
	request_gpu(&request, false);
	write_small();
}

static void flush_through_shm(void)
{
	request_gpu(&request, false);
	struct region gpu = region_open(&a, &request);
	node_insert(&a, &a);
	POST(&a, fi_read(a.ep, a.buffer.start, 4, a.buffer.desc, a.peer, gpu.remote, gpu.key,
			 &context));
	await(&a, NULL);
}

static const struct {
	const char *rule, *switches;
	void (*commit)(void);
} breaches[] = {
	{ "context", "PROVIDER=efa-direct", omit_context },
	{ "context", "PROVIDER=efa-direct", touch_end_of_context },
	{ "context-reuse", "PROVIDER=opx-stub", reuse_context },
	{ "async-iov", "PROVIDER=opx", change_vector },
	{ "iov-limit", "PROVIDER=cxi", send_two_buffers },
	{ "descriptor", "PROVIDER=efa-direct", omit_descriptor },
	{ "descriptor", "PROVIDER=efa-direct", overrun_descriptor },
	{ "descriptor", "PROVIDER=efa", use_closed_descriptor },
	{ "descriptor", "PROVIDER=cxi GPU=both", write_from_unregistered_gpu },
	{ "closed-region", "PROVIDER=efa", close_region_twice },
	{ "local-access", "PROVIDER=efa-direct", send_from_receive_buffer },
	{ "remote-access", "PROVIDER=cxi", write_to_readable },
	{ "key", "PROVIDER=cxi", cut_key },
	{ "duplicate-key", "PROVIDER=opx", repeat_key },
	{ "remote-address", "PROVIDER=efa", swap_address_and_offset },
	{ "remote-address", "PROVIDER=cxi", swap_address_and_offset },
	{ "remote-address", "PROVIDER=opx", write_past_end },
	{ "mr-enable", "PROVIDER=cxi", read_key_early },
	{ "message-size", "PROVIDER=efa-direct", send_too_much },
	{ "inject-size", "PROVIDER=opx", inject_too_much },
	{ "inject-size", "PROVIDER=efa-direct", inject_a_write },
	{ "immediate-size", "PROVIDER=efa", use_wide_immediate },
	{ "initiator-in-av", "PROVIDER=efa-direct", write_as_stranger },
	{ "fi-addr", "PROVIDER=efa", send_to_nobody },
	{ "cq-overrun", "PROVIDER=efa-direct", overrun_cq },
	{ "capability", "PROVIDER=cxi", write_without_capability },
	{ "endpoint-limit", "PROVIDER=opx", open_17_endpoints },
	{ "threading", "PROVIDER=opx", poll_from_two_threads },
	{ "retry", "PROVIDER=cxi", retry_without_polling },
	{ "enable", "PROVIDER=efa", set_option_late },
	{ "trywait", "PROVIDER=opx", try_to_wait },
	{ "mr-attr-size", "PROVIDER=efa", leave_attr_unpadded },
	{ "error-entry", "PROVIDER=cxi", leave_error_entry_unset },
	{ "gpu-copy", "PROVIDER=efa GPU=both", send_from_gpu },
	{ "gpu-copy", "PROVIDER=cxi GPU=both", inject_from_gpu },
	{ "gpu-iface", "PROVIDER=efa GPU=both", call_gpu_memory_host },
	{ "gpu-ordinal", "PROVIDER=efa GPU=both", name_wrong_gpu },
	{ "gpu-stale", "PROVIDER=efa-direct GPU=both", write_to_remapped_gpu },
	{ "gpu-shm", "PROVIDER=efa GPU=both", flush_through_shm },
	{ "dmabuf-version", "PROVIDER=opx-stub GPU=both", register_dmabuf },
	{ "dmabuf-fd", "PROVIDER=efa GPU=both", close_dmabuf_first },
	{ "dmabuf-range", "PROVIDER=efa GPU=both", take_buffer_for_base },
};

START_TEST(a_breach_aborts_and_names_its_rule)
{
	FILE *log = tmpfile();
	ck_assert_ptr_nonnull(log);
	use(breaches[_i].switches);
	pid_t child = fork();
	if (child == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		dup2(fileno(log), STDERR_FILENO);
		open_pair(&a, &b);
		breaches[_i].commit();
		_exit(0);
	}
	int status = 0;
	waitpid(child, &status, 0);
	char said[4096] = "", expected[64];
	ck_assert_int_ge(pread(fileno(log), said, sizeof(said) - 1, 0), 0);
	(void)fclose(log);
	(void)snprintf(expected, sizeof(expected), "strict: breach of %s: ", breaches[_i].rule);
	ck_assert_msg(strstr(said, expected), "wanted '%s', got '%s'", expected, said);
	ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("strict breaches");
	TCase *tests = tcase_create("breaches");
	tcase_add_loop_test(tests, a_breach_aborts_and_names_its_rule, 0, RY_ROWS(breaches));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
