/* A libFuzzer target. The first byte of an input says what the rest is: a packet or a handle for
 * the parsers alone, or the deeds of a lying peer (liar.c). */
#include "proto/handle.h"
#include "rigs/fuzz/liar.h"
#include "rigs/sim/hosts.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Its own allocation makes a read past the end visible. */
static void parse_packet(const uint8_t *data, size_t size)
{
	char *packet = memcpy(sim_new(size + !size), data, size);
	if (ry_packet_well_formed(packet, size)) {
		size_t at = sizeof(struct ry_header);
		while (at < size)
			at += ry_padded(((const struct ry_record *)(void *)(packet + at))->length);
		SIM_REQUIRE(at == size);
	}
	free(packet);
}

/* As docs/dev/protocol.md has it. Few inputs would get past it otherwise. */
static void mend_checksum(uint8_t *bytes)
{
	enum {
		CHECKSUM_AT = 6
	};
	uint16_t checksum = 0xffff;
	memset(bytes + CHECKSUM_AT, 0, sizeof(checksum));
	for (size_t i = 0; i < RY_HANDLE_BYTES; i++) {
		checksum ^= bytes[i] << 8;
		for (int bit = 0; bit < 8; bit++)
			checksum = checksum << 1 ^ (checksum & 0x8000 ? 0x1021 : 0);
	}
	memcpy(bytes + CHECKSUM_AT, &checksum, sizeof(checksum));
}

static void require_round_trip(const uint8_t *bytes)
{
	struct ry_handle handle, again;
	uint8_t encoded[RY_HANDLE_BYTES];
	if (ry_handle_decode(bytes, &handle) != RY_HANDLE_GOOD)
		return;
	SIM_REQUIRE(ry_rail_config_valid(handle.rail_config) &&
		    memchr(handle.host, 0, sizeof(handle.host)));
	SIM_REQUIRE(handle.address_count &&
		    handle.address_count <= ry_rail_count(handle.rail_config));
	ry_handle_encode(&handle, encoded);
	SIM_REQUIRE(ry_handle_decode(encoded, &again) == RY_HANDLE_GOOD);
	SIM_REQUIRE(again.engine == handle.engine && again.listener == handle.listener);
	SIM_REQUIRE(!memcmp(again.addresses, handle.addresses, sizeof(again.addresses[0])));
}

/* The input is laid over a real handle, which is then given to connect. */
static void connect_with(const uint8_t *data, size_t size, bool keeps_checksum)
{
	uint8_t handle[RY_HANDLE_BYTES], mended[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *comm = NULL;
	sim_make_plain_world();
	sim_net.hostile = true;
	sim_traits.max_receives = 2;
	struct sim_host *ours = sim_add_host(2), *theirs = sim_add_host(3);
	sim_start_engines();
	SIM_REQUIRE(!ry_listen(theirs->engine, NULL, handle, &listener));
	mend_checksum(memcpy(mended, handle, sizeof(handle)));
	SIM_REQUIRE(!memcmp(mended, handle, sizeof(handle)));
	for (size_t i = 0; i < size && i < sizeof(handle); i++)
		handle[i] ^= data[i];
	if (!keeps_checksum)
		mend_checksum(handle);
	require_round_trip(handle);
	for (int i = 0; i < 4 && !comm && !ry_connect(ours->engine, NULL, handle, &comm); i++)
		sim_pass(60 * RY_MS);
	sim_kill_engine(ours);
	sim_kill_engine(theirs);
	sim_end_world();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	if (data[0] < 16)
		parse_packet(data + 1, size - 1);
	else if (data[0] < 32)
		connect_with(data + 1, size - 1, data[0] == 16);
	else
		fuzz_as_lying_peer(data[0], data + 1, size - 1);
	return 0;
}
