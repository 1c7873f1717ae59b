/* Sends packets that do not belong to the job. */
#include "reliability/stranger.h"

#include <errno.h>
#include <string.h>

#include "ofi/endpoint.h"
#include "rigs/plugin/expect.h"
#include "rigs/plugin/payload.h"
#include "rigs/plugin/peer.h"

struct stranger {
	struct ry_endpoint *endpoint;
	uint64_t target;
	int sent;
};

struct forged_packet {
	struct ry_header header;
	struct ry_record record;
	int32_t tag;
	unsigned char payload[64];
};

static void send_bytes(struct stranger *stranger, const void *data, size_t length)
{
	struct ry_op op;
	struct ry_completion completions[RY_POLL_MAX];
	int error = 0;
	RY_AWAIT((ry_endpoint_poll(stranger->endpoint, completions),
		  error = ry_endpoint_send(stranger->endpoint, data, length, NULL, stranger->target,
					   &op),
		  error != -EAGAIN));
	RY_EXPECT(!error, "cannot send: %s", strerror(-error));
	RY_AWAIT(ry_endpoint_poll(stranger->endpoint, completions) > 0);
	stranger->sent++;
}

static void send_cut_short(struct stranger *stranger, const struct forged_packet *whole)
{
	for (size_t length = 0; length < sizeof(*whole); length++)
		send_bytes(stranger, whole, length);
}

static void send_each_fault(struct stranger *stranger, const struct forged_packet *whole)
{
	struct forged_packet faulty[8];
	for (int i = 0; i < RY_COUNT(faulty); i++)
		faulty[i] = *whole;
	faulty[0].header.to++; /* meant for an engine that had this port before */
	faulty[1].header.version++;
	faulty[2].header.length = UINT32_MAX;
	faulty[3].header.from++; /* from the middle of a channel that is gone */
	faulty[4].header.from_rail = UINT8_MAX;
	faulty[5].record.length = UINT32_MAX;
	faulty[6].record.type = UINT8_MAX;
	ry_payload_write((unsigned char *)&faulty[7], sizeof(*faulty), 0);
	for (int i = 0; i < RY_COUNT(faulty); i++)
		send_bytes(stranger, &faulty[i], sizeof(*faulty));
}

static void write_to(struct ry_endpoint *lane, const struct ry_address *port, struct ry_rma write)
{
	struct ry_op op;
	struct ry_completion completions[RY_POLL_MAX];
	int error = ry_endpoint_resolve(lane, port, &write.target);
	RY_EXPECT(!error, "cannot resolve a port");
	RY_AWAIT((ry_endpoint_poll(lane, completions),
		  (error = ry_endpoint_write(lane, &write, &op)) != -EAGAIN));
	RY_EXPECT(!error, "cannot write: %s", strerror(-error));
	RY_AWAIT(ry_endpoint_poll(lane, completions) > 0);
	RY_EXPECT(completions[0].error, "a write with the key %d was taken", (int)write.key);
}

/* The keys are those that a counter would have given. */
static void write_everywhere(const struct ry_nic *nic, const struct ry_stranger_aim *aim)
{
	static const char text[] = "not the job's";
	struct ry_endpoint_options options = { .role = RY_ROLE_OUT, .traffic_class = -1 };
	struct ry_endpoint *lane = NULL;
	RY_EXPECT(!ry_endpoint_open(nic, &options, &lane), "the stranger has no lane");
	for (int i = 0; i < aim->port_count; i++) {
		struct ry_address port = { .length = sizeof(*aim->ports) };
		memcpy(port.bytes, &aim->ports[i], port.length);
		for (uint64_t key = 0; key < 4; key++)
			write_to(lane, &port,
				 (struct ry_rma){ .local = (void *)text,
						  .length = sizeof(text),
						  .key = key,
						  .with_immediate = key % 2 });
	}
	ry_endpoint_close(lane);
}

void ry_stranger_run(int line, int variant)
{
	(void)variant;
	struct ry_stranger_aim aim;
	ry_hear(line, &aim, sizeof(aim));
	struct ry_nic_list list = { 0 };
	struct stranger stranger = { 0 };
	struct ry_endpoint_options options = { .role = RY_ROLE_CONTROL, .traffic_class = -1 };
	RY_EXPECT(!ry_nics_discover(&list) &&
			  !ry_endpoint_open(list.nics, &options, &stranger.endpoint) &&
			  !ry_endpoint_resolve(stranger.endpoint, aim.target.addresses,
					       &stranger.target),
		  "the stranger has no endpoint");

	const struct forged_packet whole = {
		.header = { .version = RY_WIRE_VERSION,
			    .rail_config = 1,
			    .length = sizeof(whole),
			    .number = RY_FIRST_NUMBER + 1000000,
			    .ack = RY_FIRST_NUMBER,
			    .to = aim.target.engine,
			    .from = aim.its_peer.engine },
		.record = { .type = RY_RECORD_EAGER,
			    .length = sizeof(whole) - sizeof(whole.header) },
	};
	RY_EXPECT(ry_packet_well_formed(&whole, sizeof(whole)), "each fault must be the only one");
	send_bytes(&stranger, &whole, sizeof(whole)); /* far outside the channel's window */
	send_cut_short(&stranger, &whole);
	send_each_fault(&stranger, &whole);
	write_everywhere(list.nics, &aim);

	ry_tell(line, &stranger.sent, sizeof(stranger.sent));
	ry_meet(line);
	ry_endpoint_close(stranger.endpoint);
	ry_nics_free(&list);
}
