/* wire.h: what travels on the channel, as docs/dev/protocol.md specifies it.
 * A packet is a header and then records, each padded to 8 bytes. Integers are little-endian. */
#pragma once

#include "base/address.h"
#include "base/host.h"
#include "base/nccl_variables.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define RY_WIRE_VERSION 3

/* Counters start just short of their wrap, so that every run exercises it. */
#define RY_FIRST_NUMBER (UINT32_MAX - 99)

#define RY_MAX_RAILS 8
#define RY_MAX_LANES 16 /* in each direction, over all the rails of an engine */
#define RY_MAX_GROUP 8
#define RY_MAX_RECEIVES 32
#define RY_MAX_SENDS (RY_MAX_RECEIVES * RY_MAX_GROUP)
#define RY_MAX_MESSAGE INT32_MAX /* NCCL takes sizes back as int. */
#define RY_MIN_PACKET 1152	 /* Everyone takes this much, so it is safe before the hello. */
#define RY_USUAL_PACKET 4096	 /* A provider must move this much at once. */
#define RY_TAG_CLASSES 8

/* A write's immediate is the low bits of its slot, a flag, and the index of its chunk. */
#define RY_MAX_CHUNKS 64U
#define RY_ENDS_MESSAGE RY_MAX_CHUNKS /* The last chunk of a message that has no RTS. */
#define RY_SLOT_SHIFT 7
#define RY_CHUNK_ALIGNMENT 128 /* LL128 must never see part of a line. */

enum ry_header_flags {
	RY_HEADER_ACK_NOW = 1,
	RY_HEADER_PROBE = 2, /* Echo this, over the same two rails. */
	RY_HEADER_ECHO = 4,
	RY_HEADER_UNHEARD = 8, /* Earlier probes got no echo. */
};

/* An engine's rail config is its number of rails, plus this for each standby. Those come last. */
#define RY_RAIL_CONFIG_STANDBY 0x40
#define RY_MAX_STANDBYS 3

static inline unsigned ry_rail_count(uint8_t rail_config)
{
	return rail_config % RY_RAIL_CONFIG_STANDBY;
}

static inline unsigned ry_standby_count(uint8_t rail_config)
{
	return rail_config / RY_RAIL_CONFIG_STANDBY;
}

static inline uint8_t ry_standby_mask(uint8_t rail_config)
{
	unsigned all = 1U << ry_rail_count(rail_config);
	return all - (all >> ry_standby_count(rail_config));
}

static inline bool ry_rail_config_valid(uint8_t rail_config)
{
	return ry_rail_count(rail_config) > ry_standby_count(rail_config) &&
	       ry_rail_count(rail_config) <= RY_MAX_RAILS;
}

/* The standbys together get the room of one rail, so that more of them slow nothing. */
unsigned ry_most_lanes_per_rail(uint8_t rail_config);
/* Lanes are numbered rail by rail. For the rail after the last, gives their count. */
unsigned ry_first_lane(uint8_t rail_config, unsigned lanes_per_rail, unsigned rail);

/* A packet with no records is not numbered: it only acknowledges, probes or echoes. */
struct ry_header {
	uint8_t version;
	uint8_t flags;
	uint8_t from_rail;
	uint8_t rail_config;
	uint32_t length;
	uint32_t number;
	uint32_t ack;	   /* the number that the sender expects next */
	uint64_t to, from; /* engine tokens; the first plus the generations of both links */
};

enum ry_record_type {
	RY_RECORD_HELLO = 1,
	RY_RECORD_ENDPOINT,
	RY_RECORD_GOODBYE,
	RY_RECORD_PATH,
	RY_RECORD_CONNECT,
	RY_RECORD_ACCEPT,
	RY_RECORD_CLOSE,
	RY_RECORD_EAGER,
	RY_RECORD_RTS,
	RY_RECORD_CTS,
	RY_RECORD_CREDIT,
	RY_RECORD_DELIVERED,
	RY_RECORD_RETRY,
	RY_RECORD_TYPES,
};

struct ry_record {
	uint8_t type;
	uint8_t kind;	 /* Its meaning depends on the type. */
	uint16_t flags;	 /* likewise */
	uint32_t length; /* without padding */
	uint32_t comm;	 /* the addressee's id for it, or 0 */
};

enum ry_hello_features {
	RY_FEATURE_IMMEDIATE = 1,
	RY_FEATURE_LL128_ALLOWED = 2,
	RY_FEATURE_LL128_RULED_OUT = 4,
	RY_FEATURE_LENGTHS = 8,	  /* An immediate comes with the length of its write. */
	RY_FEATURE_TRAILERS = 16, /* Immediates come in sends behind their writes. */
};

struct ry_hello {
	struct ry_record record;
	uint32_t pid;
	uint64_t boot_id;
	uint32_t max_packet;
	uint32_t max_eager;
	uint32_t features;
	uint8_t rail_config;
	uint8_t lanes_per_rail;
	uint16_t reserved;
	char host[RY_HOST_NAME_MAX];
	uint16_t variables[RY_SHARED_VARIABLES]; /* hashes of NCCL's */
	char nics[RY_MAX_RAILS][16];
	struct ry_launch launch;
};

enum ry_endpoint_kind {
	RY_ENDPOINT_CONTROL, /* The index is a rail. */
	RY_ENDPOINT_IN,	     /* The index is a lane. */
	RY_ENDPOINT_OUT,
};

struct ry_endpoint_record {
	struct ry_record record;
	uint32_t index;
	uint32_t epoch;
	uint8_t address[]; /* None says that a lane stays closed. */
};

enum ry_path_kind {
	RY_PATH_FAILED,
	RY_PATH_AVOID,
	RY_PATH_WAKE_STANDBY, /* Open the lanes of your standby rail. */
};

struct ry_path_record {
	struct ry_record record;
	uint16_t rail, peer_rail; /* the sender's, and the addressee's */
};

struct ry_connect {
	struct ry_record record;
	uint32_t send_comm;
	uint64_t listener;
};

struct ry_accept {
	struct ry_record record;
	uint32_t receive_comm;
};

/* The kind of an RY_RECORD_CLOSE, which has no other fields. */
enum ry_close_kind {
	RY_CLOSE_ORDERLY, /* Every message that had a CTS has been delivered. */
	RY_CLOSE_ABORTED,
	RY_CLOSE_OVERSIZE,
	RY_CLOSE_NO_LISTENER,
	RY_CLOSE_NO_ROOM,
	RY_CLOSE_CONFLICT,
	RY_CLOSE_KINDS,
};

struct ry_eager {
	struct ry_record record;
	int32_t tag;
	uint64_t first_cts; /* It is for no buffer whose CTS has a lower number. */
	uint8_t payload[];
};

/* Request to send. */
struct ry_rts {
	struct ry_record record;
	int32_t tag;
	uint64_t first_cts; /* likewise */
	uint32_t size;
	uint32_t chunk_size;
};

enum ry_cts_kind {
	RY_CTS_AHEAD,	/* For a message not seen yet; position is the next one expected. */
	RY_CTS_ANSWER,	/* For the RTS at that position. */
	RY_CTS_RENEWAL, /* New keys for the slot, after a reset. */
	RY_CTS_RETRY,	/* Likewise, and the chunks in doubt may now be repeated. */
};

#define RY_CTS_PREFERS_WRITE 1 /* A flag: eager data would need a loopback read. */

/* Clear to send. Both ends number those sent ahead, from 0. */
struct ry_cts {
	struct ry_record record;
	uint32_t slot;
	int32_t tag;
	uint32_t position;
	uint32_t capacity;
	uint32_t epoch;
	uint64_t address;
	union {
		uint64_t arrived;     /* a bit per chunk */
		uint64_t oldest_open; /* In one sent ahead: the buffers of lower numbers are
					 matched. */
	};
	uint64_t keys[]; /* one per lane, or one for all */
};

struct ry_credit_record {
	struct ry_record record;
	uint32_t position;
	uint16_t returned[RY_TAG_CLASSES];
};

/* From either end: the whole message of this slot is in the receiver's buffer. */
struct ry_delivered {
	struct ry_record record;
	uint32_t slot;
	uint32_t size; /* From the sender of a message that had no RTS; otherwise 0. */
	uint32_t cts;  /* With a size: the low half of the number of the slot's CTS. */
};

/* Chunks that went to these lanes under this epoch may or may not still arrive. */
struct ry_retry {
	struct ry_record record;
	uint32_t slot;
	uint32_t epoch;
	uint32_t lanes;
};

static inline size_t ry_padded(size_t length)
{
	return (length + 7) & ~(size_t)7;
}

static inline unsigned ry_cts_key_count(const struct ry_cts *cts)
{
	return (cts->record.length - sizeof(*cts)) / sizeof(cts->keys[0]);
}

static inline struct ry_address ry_endpoint_record_address(const struct ry_endpoint_record *record)
{
	struct ry_address address = { .length = record->record.length - sizeof(*record) };
	memcpy(address.bytes, record->address, address.length);
	return address;
}

/* Whether a comes before b, on a counter that wraps. */
static inline bool ry_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Checks all that needs no state, so that handlers may trust every length and range. */
bool ry_packet_well_formed(const void *packet, size_t length);
