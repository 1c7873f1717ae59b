/* The benchmark's data check, and its readers of what users type and peers send. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/bench/frame.h"
#include "cli/bench/payload.h"
#include "cli/bench/socket.h"
#include "rigs/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))
#define LONGEST 67

START_TEST(a_wrong_byte_is_found_at_every_offset_of_every_size)
{
	for (size_t bytes = 0; bytes <= LONGEST; bytes++) {
		struct ry_payload payload = { ry_payload_key(1, 0, bytes), bytes, true };
		uint8_t message[LONGEST + 1] = { 0 };
		ry_payload_write(&payload, message, false);
		ck_assert_uint_eq(message[bytes], 0);
		ck_assert_uint_eq(ry_payload_find_wrong(&payload, message), bytes);
		for (size_t offset = 0; offset < bytes; offset++) {
			message[offset] ^= 1;
			ck_assert_uint_eq(ry_payload_find_wrong(&payload, message), offset);
			message[offset] ^= 1;
		}
	}
}
END_TEST

START_TEST(spot_checks_reach_every_offset_in_time)
{
	for (size_t offset = 0; offset < LONGEST; offset++) {
		int caught = 0;
		for (uint64_t number = 0; number < 100; number++) {
			struct ry_payload payload = { ry_payload_key(1, 0, number), LONGEST,
						      false };
			uint8_t message[LONGEST] = { 0 };
			ry_payload_write(&payload, message, false);
			ck_assert_uint_eq(ry_payload_find_wrong(&payload, message), LONGEST);
			message[offset] ^= 1;
			caught += ry_payload_find_wrong(&payload, message) == offset;
		}
		ck_assert_int_ge(caught, offset < 8 || offset >= LONGEST - 8 ? 100 : 1);
	}
}
END_TEST

START_TEST(another_message_or_offset_does_not_pass)
{
	uint8_t message[2 * LONGEST];
	ry_payload_write(&(struct ry_payload){ ry_payload_key(1, 2, 3), sizeof(message), true },
			 message, false);
	const uint64_t keys[] = { ry_payload_key(~UINT64_C(1), 2, 3), ry_payload_key(1, 3, 3),
				  ry_payload_key(1, 2, 4) };
	struct ry_payload expected = { .bytes = 8 };
	for (int i = 0; i < COUNT(keys); i++) {
		expected.key = keys[i];
		ck_assert_uint_lt(ry_payload_find_wrong(&expected, message), 8);
	}
	expected.key = ry_payload_key(1, 2, 3);
	for (size_t shift = 1; shift < LONGEST; shift++)
		ck_assert_uint_lt(ry_payload_find_wrong(&expected, message + shift), 8);
}
END_TEST

static const struct {
	const char *text, *name; /* no name if the text is refused */
	int port;
} hosts[] = {
	{ "", "", RY_PORT_UNSET },
	{ " node-1.example \r\n", "node-1.example", RY_PORT_UNSET },
	{ "192.0.2.1", "192.0.2.1", RY_PORT_UNSET },
	{ "node:65535", "node", 65535 },
	{ "7000", "", 7000 },
	{ ":0", "", 0 },
	{ "2001:db8::1", "2001:db8::1", RY_PORT_UNSET },
	{ "[::1] ", "::1", RY_PORT_UNSET },
	{ "[fe80::1%lo]:80", "fe80::1%lo", 80 },
	{ .text = "node:" },
	{ .text = "node:http" },
	{ .text = "node:65536" },
	{ .text = "[::1" },
	{ .text = "[::1]80" },
};

START_TEST(hosts_are_read_as_people_write_them)
{
	struct ry_host_port host;
	ck_assert_int_eq(ry_host_parse(hosts[_i].text, &host), hosts[_i].name ? 0 : -EINVAL);
	if (hosts[_i].name) {
		ck_assert_str_eq(host.name, hosts[_i].name);
		ck_assert_int_eq(host.port, hosts[_i].port);
	}
}
END_TEST

static int deliver(const struct ry_frame *frame)
{
	int link[2];
	struct ry_frame received;
	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, link), 0);
	ck_assert_int_eq(ry_frame_send(link[0], frame, RY_NO_DEADLINE), 0);
	close(link[0]);
	int error = ry_frame_receive(link[1], &received, RY_NO_DEADLINE);
	close(link[1]);
	return error;
}

static const struct {
	struct ry_frame frame;
	int result;
} frames[] = {
	{ { RY_FRAME_LISTEN, .handles.count = RY_CONNECT_ROUND }, 0 },
	{ { RY_FRAME_LISTEN, .handles.count = RY_CONNECT_ROUND + 1 }, -EPROTO },
	{ { RY_FRAME_CONNECT, .handles.count = RY_CONNECT_ROUND + 1 }, -EPROTO },
	{ { RY_FRAME_CONNECT, .handles.count = 0 }, -EPROTO },
	{ { RY_FRAME_PASS, .pass = { .count = 1, .bytes = RY_BENCH_MAX_BYTES } }, 0 },
	{ { RY_FRAME_PASS, .pass = { .count = 1, .bytes = RY_BENCH_MAX_BYTES + 1 } }, -EPROTO },
	{ { RY_FRAME_PASS, .pass = { .count = 1, .traffic = RY_TRAFFIC_KINDS } }, -EPROTO },
	{ { RY_FRAME_PASS, .pass = { .count = 0 } }, -EPROTO },
};

START_TEST(frames_out_of_range_are_refused)
{
	ck_assert_int_eq(deliver(&frames[_i].frame), frames[_i].result);
}
END_TEST

START_TEST(texts_without_an_end_are_refused)
{
	struct ry_frame frame = { .kind = _i ? RY_FRAME_FAILED : RY_FRAME_OPEN };
	ck_assert_int_eq(deliver(&frame), 0);
	memset(frame.error, 'x', _i ? sizeof(frame.error) : 0);
	memset(frame.identity.name, 'x', sizeof(frame.identity.name));
	ck_assert_int_eq(deliver(&frame), -EPROTO);
}
END_TEST

static const struct {
	char header[17];
	int result;
} headers[] = {
	{ "RAILYARD\1\0\0\0\0\0\0\0", 0 },
	{ "RAILROAD\1\0\0\0\0\0\0\0", -EPROTO },
	{ "RAILYARD\377\0\0\0\0\0\0\0", -EPROTO },	 /* no such kind */
	{ "RAILYARD\1\0\0\0\377\377\377\177", -EPROTO }, /* not that kind's length */
	{ "RAILYARD\0\0\0\0\40\0\0\0", -ETIMEDOUT },	 /* a hello that never follows */
};

START_TEST(headers_are_checked_before_a_body_is_read)
{
	int link[2];
	struct ry_frame frame;
	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, link), 0);
	ck_assert_int_eq(write(link[0], headers[_i].header, 16), 16);
	ck_assert_int_eq(ry_frame_receive(link[1], &frame, 0), headers[_i].result);
	close(link[0]);
	close(link[1]);
}
END_TEST

START_TEST(each_field_of_a_workload_has_a_limit)
{
	struct ry_workload workload = { .comms = 1, .depth = 1 };
	ck_assert(!*ry_workload_objection(&workload, 1).text);
	size_t offset = (size_t)_i * sizeof(uint64_t);
	bool is_text = offset == offsetof(struct ry_workload, devices);
	memset((char *)&workload + offset, 0xff,
	       is_text ? sizeof(workload.devices) : sizeof(uint64_t));
	ck_assert(strstr(ry_workload_objection(&workload, 1).text, "out of range"));
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("bench");
	tcase_add_test(tests, a_wrong_byte_is_found_at_every_offset_of_every_size);
	tcase_add_test(tests, spot_checks_reach_every_offset_in_time);
	tcase_add_test(tests, another_message_or_offset_does_not_pass);
	tcase_add_loop_test(tests, hosts_are_read_as_people_write_them, 0, COUNT(hosts));
	tcase_add_loop_test(tests, frames_out_of_range_are_refused, 0, COUNT(frames));
	tcase_add_loop_test(tests, texts_without_an_end_are_refused, 0, 2);
	tcase_add_loop_test(tests, headers_are_checked_before_a_body_is_read, 0, COUNT(headers));
	tcase_add_loop_test(tests, each_field_of_a_workload_has_a_limit, 0,
			    offsetof(struct ry_workload, devices) / sizeof(uint64_t) + 1);
	Suite *suite = suite_create("bench");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
