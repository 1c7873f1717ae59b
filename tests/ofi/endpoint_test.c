/* Addresses, registrations and the life of real endpoints. No bad address is ever sent to. */
#include "ofi/internal.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

static unsigned count_entries(const char *path)
{
	DIR *folder = opendir(path);
	ck_assert_ptr_nonnull(folder);
	unsigned count = 0;
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void expect_refusal(struct rig *rig, struct ry_address address)
{
	uint64_t target = 77;
	char text[80];
	ck_assert_int_eq(ry_endpoint_resolve(rig->from.endpoint, &address, &target), -EINVAL);
	ck_assert_uint_eq(target, 77);
	ry_endpoint_describe(rig->from.endpoint, &address, text, sizeof(text));
	ck_assert_ptr_nonnull(strstr(text, "not an address"));
}

START_TEST(malformed_addresses_are_refused)
{
	struct rig rig;
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	const struct ry_address good = *ry_endpoint_address(rig.to.endpoint);
	for (unsigned length = 0; length <= UINT8_MAX; length++) {
		struct ry_address cut = good;
		cut.length = (uint8_t)length;
		if (length != good.length)
			expect_refusal(&rig, cut);
	}
	struct ry_address filled = { .length = good.length };
	expect_refusal(&rig, filled);
	memset(filled.bytes, 'x', sizeof(filled.bytes));
	expect_refusal(&rig, filled);
	rig_close(&rig);
}
END_TEST

START_TEST(socket_address_needs_our_family_a_host_and_a_port)
{
	struct rig rig;
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	struct ry_address address = *ry_endpoint_address(rig.to.endpoint);
	struct sockaddr_in bad[3];
	for (int i = 0; i < 3; i++)
		memcpy(&bad[i], address.bytes, sizeof(*bad));
	bad[0].sin_family = AF_INET6;
	bad[1].sin_port = 0;
	bad[2].sin_addr.s_addr = INADDR_ANY;
	for (int i = 0; i < 3; i++) {
		memcpy(address.bytes, &bad[i], sizeof(*bad));
		expect_refusal(&rig, address);
	}
	rig_close(&rig);
}
END_TEST

START_TEST(addresses_read_as_people_write_them)
{
	struct rig rig;
	char text[80];
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	const struct ry_address *address = ry_endpoint_address(rig.to.endpoint);
	ry_endpoint_describe(rig.from.endpoint, address, text, sizeof(text));
	ck_assert_ptr_eq(strstr(text, _i == RIG_SHM ? "fi_ns://railyard-" : "127.0.0.1:"), text);
	ry_endpoint_describe(rig.from.endpoint, address, text, 4);
	ck_assert_uint_eq(strlen(text), 3);
	rig_close(&rig);
}
END_TEST

static bool has_ipv6_loopback(void)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6,
					.sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int probe = socket(AF_INET6, SOCK_STREAM, 0);
	if (probe < 0)
		return false;
	bool bound = !bind(probe, (struct sockaddr *)&address, sizeof(address));
	close(probe);
	return bound;
}

START_TEST(ipv6_carries_writes)
{
	RY_SKIP_UNLESS(has_ipv6_loopback(), "no IPv6 on loopback");
	struct rig rig;
	struct rig_transfer transfer;
	char text[80];
	setenv("NCCL_SOCKET_FAMILY", "AF_INET6", 1);
	rig_open(&rig, _i, RY_ROLE_OUT, false);
	ry_endpoint_describe(rig.from.endpoint, ry_endpoint_address(rig.to.endpoint), text,
			     sizeof(text));
	ck_assert_ptr_eq(strstr(text, "[::1]:"), text);
	rig_prepare(&rig, &transfer, 100);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	ck_assert_mem_eq(transfer.destination, transfer.source, 100);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(wanted_key_is_granted_unless_taken)
{
	static char bytes[64];
	static const uint64_t key = 0x123456789abcdef0;
	struct rig rig;
	struct ry_memory memory = { .start = bytes, .length = sizeof(bytes) };
	struct ry_mr first;
	struct ry_mr second;
	struct ry_mr elsewhere;
	rig_open(&rig, _i, RY_ROLE_IN, false);
	ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, key, &first), 0);
	ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, key, &second), 0);
	ck_assert_int_eq(ry_endpoint_register(rig.from.endpoint, &memory, key, &elsewhere), 0);
	ck_assert_uint_eq(first.key, key);
	ck_assert_uint_ne(second.key, key);
	ck_assert_uint_eq(elsewhere.key, key);
	rig_close(&rig);
}
END_TEST

START_TEST(keys_fit_a_narrow_provider)
{
	static char bytes[64];
	struct rig rig;
	struct ry_memory memory = { .start = bytes, .length = sizeof(bytes) };
	struct ry_mr mrs[40];
	rig_discover(&rig, RIG_NATIVE_TCP);
	rig.nic->fabric->info->domain_attr->mr_key_size = 1;
	rig.to.endpoint = rig_endpoint(&rig, RY_ROLE_IN, false);
	for (int i = 0; i < 40; i++) {
		ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, 0x1234, &mrs[i]),
				 0);
		ck_assert_uint_le(mrs[i].key, 0xff);
		ck_assert((mrs[i].key == 0x34) == (i == 0));
	}
	rig_close(&rig);
}
END_TEST

START_TEST(traffic_class_is_passed_only_where_it_helps)
{
	static const struct {
		unsigned provider_classes;
		int wanted;
		uint32_t label;
	} cases[] = { { 0, 3, FI_TC_UNSPEC },
		      { 2, 1, FI_TC_LOW_LATENCY },
		      { 2, 3, FI_TC_UNSPEC },
		      { 2, -1, FI_TC_UNSPEC },
		      { 2, 33, FI_TC_UNSPEC } };
	struct rig rig;
	rig_discover(&rig, RIG_NATIVE_TCP);
	struct ry_quirks quirks = *rig.nic->fabric->quirks;
	quirks.traffic_classes |= cases[_i].provider_classes;
	rig.nic->fabric->quirks = &quirks;
	struct ry_endpoint_options options = { .role = RY_ROLE_OUT,
					       .traffic_class = cases[_i].wanted };
	ck_assert_int_eq(ry_endpoint_open(rig.nic, &options, &rig.from.endpoint), 0);
	ck_assert_uint_eq(rig.from.endpoint->info->tx_attr->tclass, cases[_i].label);
	rig_close(&rig);
}
END_TEST

START_TEST(close_resets_the_registrations_that_are_left)
{
	static char bytes[64];
	static const struct ry_mr none;
	struct rig rig;
	struct ry_memory memory = { .start = bytes, .length = sizeof(bytes) };
	struct ry_mr mrs[3];
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_IN, false);
	for (unsigned i = 0; i < 3; i++)
		ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, i, &mrs[i]), 0);
	ry_endpoint_deregister(rig.to.endpoint, &mrs[_i]);
	ry_endpoint_deregister(rig.to.endpoint, &mrs[_i]);
	for (int i = 0; i < 3; i++)
		ck_assert(!mrs[i].handle == (i == _i));
	rig_close(&rig);
	for (int i = 0; i < 3; i++)
		ck_assert_mem_eq(&mrs[i], &none, sizeof(none));
}
END_TEST

static void use_once(int provider)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_open(&rig, provider, RY_ROLE_OUT, true);
	rig_prepare(&rig, &transfer, 4096);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	rig_post_write(&rig, &transfer); /* Still in flight at the close. */
	rig_close(&rig);
	rig_release(&transfer);
}

START_TEST(no_descriptor_or_thread_is_left_behind)
{
	use_once(_i); /* libfabric keeps a few descriptors from its first use on. */
	unsigned descriptors = count_entries("/proc/self/fd");
	unsigned threads = count_entries("/proc/self/task");
	for (int round = 0; round < 3; round++)
		use_once(_i);
	ck_assert_uint_eq(count_entries("/proc/self/fd"), descriptors);
	ck_assert_uint_eq(count_entries("/proc/self/task"), threads);
}
END_TEST

START_TEST(endpoints_start_no_threads)
{
	struct rig rig;
	rig_discover(&rig, _i);
	unsigned threads = count_entries("/proc/self/task");
	rig.from.endpoint = rig_endpoint(&rig, RY_ROLE_CONTROL, true);
	ck_assert_uint_eq(count_entries("/proc/self/task"), threads);
	rig_close(&rig);
}
END_TEST

START_TEST(running_out_of_descriptors_at_any_step_is_one_warning)
{
	struct rig rig;
	struct rlimit usual;
	struct ry_endpoint_options options = { .waitable = true, .traffic_class = -1 };
	rig_discover(&rig, RIG_NATIVE_TCP);
	ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
	unsigned descriptors = count_entries("/proc/self/fd");
	unsigned failures = 0;
	for (struct rlimit tight = { 3, usual.rlim_max };; tight.rlim_cur++, failures++) {
		rig_capture_warnings();
		setrlimit(RLIMIT_NOFILE, &tight);
		int error = ry_endpoint_open(rig.nic, &options, &rig.from.endpoint);
		setrlimit(RLIMIT_NOFILE, &usual);
		if (!error)
			break;
		ck_assert_int_lt(error, 0);
		rig_expect_one_warning("ulimit -n");
		ck_assert_ptr_null(rig.from.endpoint);
		ck_assert_uint_eq(count_entries("/proc/self/fd"), descriptors);
	}
	ck_assert_uint_gt(failures, 3);
	rig_close(&rig);
}
END_TEST

static void *open_and_close(void *rig)
{
	for (int round = 0; round < 10; round++)
		ry_endpoint_close(rig_endpoint(rig, RY_ROLE_CONTROL, round % 2));
	return NULL;
}

START_TEST(threads_open_and_close_on_one_nic_at_once)
{
	struct rig rig;
	pthread_t threads[4];
	rig_discover(&rig, _i);
	for (int i = 0; i < 4; i++)
		ck_assert_int_eq(pthread_create(&threads[i], NULL, open_and_close, &rig), 0);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	rig_close(&rig);
}
END_TEST

static void age_segments(pid_t owner, size_t expected)
{
	char pattern[64];
	glob_t found = { 0 };
	(void)snprintf(pattern, sizeof(pattern), "/dev/shm/railyard-shm-%d-*", owner);
	(void)glob(pattern, 0, NULL, &found);
	ck_assert_uint_eq(found.gl_pathc, expected);
	for (size_t i = 0; i < found.gl_pathc; i++)
		ck_assert_int_eq(utime(found.gl_pathv[i], &(struct utimbuf){ 1, 1 }), 0);
	globfree(&found);
}

START_TEST(segments_of_a_killed_process_are_removed_and_live_ones_kept)
{
	struct rig rig;
	pid_t child = fork();
	rig_open(&rig, RIG_SHM, RY_ROLE_CONTROL, false);
	if (!child)
		(void)raise(SIGKILL);
	ck_assert_int_eq(waitpid(child, NULL, 0), child);
	age_segments(child, 2);
	age_segments(getpid(), 2);
	ry_endpoint_close(rig_endpoint(&rig, RY_ROLE_CONTROL, false));
	age_segments(child, 0);
	age_segments(getpid(), 3); /* A closed one stays until the last closes. */
	rig_close(&rig);
	age_segments(getpid(), 0);
}
END_TEST

START_TEST(segments_left_under_our_process_id_do_not_block_shm)
{
	char names[4][32];
	for (int i = 0; i < COUNT(names); i++) {
		(void)snprintf(names[i], sizeof(names[i]), "/%d:%u:%d", getpid(), getuid(), i);
		int fd = shm_open(names[i], O_CREAT | O_RDWR, 0600);
		/* The provider takes a segment for alive if its owner's id, at byte 4, is. */
		int header[2] = { 0, getpid() };
		ck_assert(!ftruncate(fd, 1 << 20) && write(fd, header, sizeof(header)) > 0 &&
			  !close(fd));
	}
	struct rig rig;
	rig_open(&rig, RIG_SHM, RY_ROLE_CONTROL, false);
	rig_close(&rig);
	for (int i = 0; i < COUNT(names); i++)
		ck_assert_int_eq(shm_unlink(names[i]), 0);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi endpoints");
	TCase *tests = tcase_create("endpoints");
	tcase_add_loop_test(tests, malformed_addresses_are_refused, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, socket_address_needs_our_family_a_host_and_a_port, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, addresses_read_as_people_write_them, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, ipv6_carries_writes, 0, RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, wanted_key_is_granted_unless_taken, 0, RIG_PROVIDERS);
	tcase_add_test(tests, segments_left_under_our_process_id_do_not_block_shm);
	tcase_add_test(tests, keys_fit_a_narrow_provider);
	tcase_add_loop_test(tests, traffic_class_is_passed_only_where_it_helps, 0, 5);
	tcase_add_loop_test(tests, close_resets_the_registrations_that_are_left, 0, 3);
	tcase_add_loop_test(tests, no_descriptor_or_thread_is_left_behind, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, endpoints_start_no_threads, 0, RIG_PROVIDERS);
	tcase_add_test(tests, running_out_of_descriptors_at_any_step_is_one_warning);
	tcase_add_loop_test(tests, threads_open_and_close_on_one_nic_at_once, 0, RIG_PROVIDERS);
	tcase_add_test(tests, segments_of_a_killed_process_are_removed_and_live_ones_kept);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
