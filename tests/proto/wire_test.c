/* Packets and handles, as a stranger or a bad link may deliver them. */
#include "proto/handle.h"
#include "rigs/support/suite.h"

#include <stdlib.h>
#include <string.h>

struct packet {
	struct ry_header header;
	union {
		struct ry_record record;
		struct ry_hello hello;
		struct ry_rts ask;
		uint32_t words[64];
	};
};

static struct packet packet_of(const void *record, size_t size)
{
	struct packet packet = { .header = { .version = RY_WIRE_VERSION, .rail_config = 1 } };
	memcpy(&packet.record, record, size);
	packet.header.length = sizeof(packet.header) + ry_padded(packet.record.length);
	return packet;
}

/* An exact copy lets the address sanitizer see a read past the end. */
static bool well_formed(const struct packet *packet, size_t length)
{
	void *copy = malloc(length + !length);
	bool verdict = ry_packet_well_formed(memcpy(copy, packet, length), length);
	free(copy);
	return verdict;
}

static const struct {
	uint8_t type, kind;
	uint32_t length;
	uint32_t fields[5];
	bool valid;
} records[] = {
	{ RY_RECORD_EAGER, 0, 24, { 0 }, true },
	{ RY_RECORD_EAGER, 0, 25, { 0 }, true },
	{ RY_RECORD_EAGER, 0, 23, { 0 }, false },
	{ 0, 0, 16, { 0 }, false },
	{ RY_RECORD_TYPES, 0, 16, { 0 }, false },
	{ RY_RECORD_RTS, 0, 32, { 7, 0, 0, 8192, 128 }, true },
	{ RY_RECORD_RTS, 0, 32, { 7, 0, 0, 8193, 128 }, false },
	{ RY_RECORD_RTS, 0, 32, { 7, 0, 0, 100, 0 }, false },
	{ RY_RECORD_RTS, 0, 32, { 7, 0, 0, 100, 64 }, false },
	{ RY_RECORD_RTS, 0, 32, { 7, 0, 0, 1U << 31, 1U << 30 }, false },
	{ RY_RECORD_CTS, RY_CTS_RETRY, 56, { 1 }, true },
	{ RY_RECORD_CTS, RY_CTS_RETRY + 1, 56, { 1 }, false },
	{ RY_RECORD_CTS, 0, 56, { 0 }, false },
	{ RY_RECORD_CTS, 0, 48, { 1 }, false },
	{ RY_RECORD_CTS, 0, 48 + 8 * RY_MAX_LANES, { 1 }, true },
	{ RY_RECORD_CTS, 0, 56 + 8 * RY_MAX_LANES, { 1 }, false },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_IN, 20 + RY_ADDRESS_MAX, { RY_MAX_LANES - 1 }, true },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_IN, 21 + RY_ADDRESS_MAX, { 0 }, false },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_IN, 20, { 0 }, true },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_IN, 19, { 0 }, false },
	{ RY_RECORD_PATH, RY_PATH_WAKE_STANDBY, 16, { 7 << 16 | 7 }, true },
	{ RY_RECORD_PATH, RY_PATH_WAKE_STANDBY + 1, 16, { 0 }, false },
	{ RY_RECORD_PATH, RY_PATH_FAILED, 16, { 8 }, false },
	{ RY_RECORD_PATH, RY_PATH_FAILED, 16, { 8 << 16 }, false },
	{ RY_RECORD_PATH, RY_PATH_FAILED, 15, { 0 }, false },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_IN, 36, { RY_MAX_LANES }, false },
	{ RY_RECORD_ENDPOINT, RY_ENDPOINT_CONTROL, 36, { RY_MAX_RAILS }, false },
};

START_TEST(each_field_that_indexes_or_sizes_something_is_checked)
{
	struct ry_record record = { records[_i].type, records[_i].kind, 0, records[_i].length, 1 };
	struct packet packet = packet_of(&record, sizeof(record));
	memcpy(&packet.words[3], records[_i].fields, sizeof(records[_i].fields));
	ck_assert_int_eq(well_formed(&packet, packet.header.length), records[_i].valid);
}
END_TEST

static const struct ry_hello hello = {
	.record = { .type = RY_RECORD_HELLO, .length = sizeof(hello) },
	.max_packet = RY_MIN_PACKET,
	.rail_config = 8,
	.lanes_per_rail = 2,
};

START_TEST(a_packet_cut_short_is_refused_even_if_its_header_agrees)
{
	struct packet packet = packet_of(&hello, sizeof(hello));
	size_t whole = packet.header.length;
	ck_assert(well_formed(&packet, whole));
	for (size_t length = 0; length < whole; length++) {
		packet.header.length = whole;
		ck_assert(!well_formed(&packet, length));
		packet.header.length = length;
		ck_assert_int_eq(well_formed(&packet, length), length == sizeof(packet.header));
	}
}
END_TEST

START_TEST(an_impossible_hello_or_another_version_is_refused)
{
	struct packet packet = packet_of(&hello, sizeof(hello));
	if (_i == 0)
		packet.hello.rail_config = 0;
	else if (_i == 1)
		packet.hello.lanes_per_rail = 3;
	else if (_i == 2)
		packet.hello.max_packet--;
	else if (_i == 3)
		memset(packet.hello.host, 'x', sizeof(packet.hello.host));
	else if (_i == 4)
		packet.header.from_rail = 1;
	else
		packet.header.version++;
	ck_assert(!well_formed(&packet, packet.header.length));
}
END_TEST

static void check_lanes(unsigned regular, unsigned standbys)
{
	uint8_t config = regular + standbys + standbys * RY_RAIL_CONFIG_STANDBY;
	ck_assert(ry_rail_config_valid(config));
	ck_assert_uint_eq(ry_standby_mask(config), ((1U << standbys) - 1) << regular);
	ck_assert_uint_eq(ry_most_lanes_per_rail(config), RY_MAX_LANES / (regular + !!standbys));
	for (unsigned lanes = 1; lanes <= ry_most_lanes_per_rail(config); lanes++) {
		ck_assert_uint_eq(ry_first_lane(config, lanes, regular), regular * lanes);
		for (unsigned rail = 0; rail < regular + standbys; rail++)
			ck_assert_uint_lt(ry_first_lane(config, lanes, rail),
					  ry_first_lane(config, lanes, rail + 1));
		ck_assert_uint_le(ry_first_lane(config, lanes, regular + standbys), RY_MAX_LANES);
	}
}

START_TEST(every_rail_has_lanes_and_more_standbys_take_none_from_the_others)
{
	for (unsigned standbys = 0; standbys <= RY_MAX_STANDBYS; standbys++)
		for (unsigned regular = 1; regular + standbys <= RY_MAX_RAILS; regular++)
			check_lanes(regular, standbys);
}
END_TEST

static struct ry_handle handle_with(uint8_t address_length, uint8_t nonzero)
{
	struct ry_handle handle = { RY_WIRE_VERSION,
				    77,
				    0x1122334455667788,
				    99,
				    8,
				    8,
				    { { 0 } },
				    4242,
				    "gpu-node-0123.cluster.example.org" };
	for (int i = 0; i < RY_MAX_RAILS; i++) {
		handle.addresses[i].length = address_length;
		memset(handle.addresses[i].bytes, 'a' + i, nonzero);
	}
	return handle;
}

/* Length, bytes before the trailing zeros, and how many fit: for cxi, IPv4, IPv6, efa, opx,
 * InfiniBand, and the longest. */
static const unsigned fitting[][3] = { { 8, 8, 8 },   { 16, 8, 8 },  { 28, 24, 3 }, { 32, 24, 3 },
				       { 40, 40, 2 }, { 48, 40, 2 }, { 63, 63, 1 } };

START_TEST(a_handle_carries_as_many_addresses_as_fit)
{
	struct ry_handle sent = handle_with(fitting[_i][0], fitting[_i][1]), received;
	char bytes[1 + RY_HANDLE_BYTES];
	ry_handle_encode(&sent, bytes + 1);
	ck_assert_int_eq(ry_handle_decode(bytes + 1, &received), RY_HANDLE_GOOD);
	ck_assert(received.engine == sent.engine && received.listener == sent.listener);
	ck_assert(received.protocol_id == sent.protocol_id &&
		  received.rail_config == sent.rail_config);
	ck_assert(received.pid == sent.pid && strlen(received.host) >= 12);
	ck_assert_mem_eq(received.host, sent.host, strlen(received.host));
	ck_assert_uint_eq(received.address_count, fitting[_i][2]);
	ck_assert_mem_eq(received.addresses, sent.addresses,
			 received.address_count * sizeof(struct ry_address));
}
END_TEST

START_TEST(any_flipped_bit_in_a_handle_is_noticed)
{
	struct ry_handle sent = handle_with(16, 8), received;
	for (unsigned bit = 0; bit < 8 * RY_HANDLE_BYTES; bit++) {
		uint8_t bytes[RY_HANDLE_BYTES];
		ry_handle_encode(&sent, bytes);
		bytes[bit / 8] ^= 1 << bit % 8;
		enum ry_handle_verdict expected =
			bit < 40 ? RY_HANDLE_OTHER_VERSION : RY_HANDLE_DAMAGED;
		ck_assert_int_eq(ry_handle_decode(bytes, &received),
				 bit < 32 ? RY_HANDLE_FOREIGN : expected);
	}
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("wire");
	TCase *tests = tcase_create("wire");
	tcase_add_loop_test(tests, each_field_that_indexes_or_sizes_something_is_checked, 0,
			    RY_ROWS(records));
	tcase_add_test(tests, a_packet_cut_short_is_refused_even_if_its_header_agrees);
	tcase_add_loop_test(tests, an_impossible_hello_or_another_version_is_refused, 0, 6);
	tcase_add_test(tests, every_rail_has_lanes_and_more_standbys_take_none_from_the_others);
	tcase_add_loop_test(tests, a_handle_carries_as_many_addresses_as_fit, 0, RY_ROWS(fitting));
	tcase_add_test(tests, any_flipped_bit_in_a_handle_is_noticed);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
