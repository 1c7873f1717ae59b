/* channel.h: the numbering that makes the packets to one peer a reliable, ordered stream. */
#pragma once

#include "proto/wire.h"

#define RY_CHANNEL_WINDOW 64

struct ry_channel {
	/* Our packets: acked <= sent <= opened. */
	uint32_t acked, sent, opened;
	uint64_t resend_at, resend_delay; /* 0 while the timer is off */
	/* The peer's packets. */
	uint32_t expected, told;
	bool ack_waited;
};

enum ry_packet_order {
	RY_PACKET_NEXT,
	RY_PACKET_EARLY,
	RY_PACKET_REPEATED,
	RY_PACKET_STRAY,
};

void ry_channel_init(struct ry_channel *channel);

static inline bool ry_channel_has_room(const struct ry_channel *channel)
{
	return channel->opened - channel->acked < RY_CHANNEL_WINDOW;
}

/* Acknowledgements normally ride on other traffic; a one-way stream has to ask for them. */
static inline bool ry_channel_needs_ack(const struct ry_channel *channel, uint32_t number)
{
	return number - channel->acked >= RY_CHANNEL_WINDOW / 4 &&
	       number % (RY_CHANNEL_WINDOW / 4) == 0;
}

static inline enum ry_packet_order ry_channel_order(const struct ry_channel *channel,
						    uint32_t number)
{
	if (number == channel->expected)
		return RY_PACKET_NEXT;
	if (ry_before(number, channel->expected))
		return RY_PACKET_REPEATED;
	return number - channel->expected < RY_CHANNEL_WINDOW ? RY_PACKET_EARLY : RY_PACKET_STRAY;
}

/* Returns how many packets the acknowledgement frees: none if it is old or impossible. */
static inline uint32_t ry_channel_take_ack(struct ry_channel *channel, uint32_t ack)
{
	uint32_t freed = ack - channel->acked;
	if (!freed || freed > channel->sent - channel->acked)
		return 0;
	channel->acked = ack;
	channel->resend_at = channel->resend_delay = 0;
	return freed;
}

static inline void ry_channel_ack_left(struct ry_channel *channel)
{
	channel->told = channel->expected;
	channel->ack_waited = false;
}

/* The way to the peer works, so the next resend need wait no longer than the first. */
void ry_channel_end_backoff(struct ry_channel *channel);

/* Timers, to be asked at every tick. */
bool ry_channel_resend_due(struct ry_channel *channel, uint64_t now, uint64_t lag);
bool ry_channel_ack_due(struct ry_channel *channel);
