/* The channel's timers: when to resend, and when to acknowledge. */
#include "proto/channel.h"

#include "base/numbers.h"
#include "base/system.h"

/* Providers lose packets only when a connection breaks, so patience costs little. */
#define FIRST_RESEND_DELAY (100 * RY_MS)
#define LAST_RESEND_DELAY (800 * RY_MS)

void ry_channel_init(struct ry_channel *channel)
{
	*channel = (struct ry_channel){
		.acked = RY_FIRST_NUMBER,
		.sent = RY_FIRST_NUMBER,
		.opened = RY_FIRST_NUMBER,
		.expected = RY_FIRST_NUMBER,
		.told = RY_FIRST_NUMBER,
	};
}

bool ry_channel_resend_due(struct ry_channel *channel, uint64_t now, uint64_t lag)
{
	if (channel->acked == channel->sent || now < channel->resend_at)
		return false;
	bool was_running = channel->resend_delay;
	channel->resend_delay =
		ry_clamp(2 * channel->resend_delay, FIRST_RESEND_DELAY, LAST_RESEND_DELAY);
	channel->resend_at = now + channel->resend_delay + 4 * lag;
	return was_running;
}

void ry_channel_end_backoff(struct ry_channel *channel)
{
	if (channel->resend_delay <= FIRST_RESEND_DELAY)
		return;
	channel->resend_at -= channel->resend_delay - FIRST_RESEND_DELAY;
	channel->resend_delay = FIRST_RESEND_DELAY;
}

bool ry_channel_ack_due(struct ry_channel *channel)
{
	bool due = channel->ack_waited;
	channel->ack_waited = channel->told != channel->expected;
	return due;
}
