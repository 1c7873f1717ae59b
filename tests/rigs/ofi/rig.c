/* Opens, polls and closes a pair of endpoints. */
#include "rigs/ofi/rig.h"

#include "base/log.h"
#include "base/system.h"
#include "rigs/support/leaks.h"
#include "rigs/support/namespace.h"

#include <check.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char last_warning[1024];
static unsigned warning_count;

void rig_confine(void)
{
	/* As the Ethernet profile would; rxm otherwise fills 64 MiB for each endpoint. */
	setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
	(void)ry_enter_network_namespace();
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	unsetenv("NCCL_SOCKET_FAMILY");
}

void rig_discover(struct rig *rig, int provider)
{
	static const char *const names[] = { "tcp", "tcp;ofi_rxm", "shm" };
	*rig = (struct rig){ 0 };
	setenv("FI_PROVIDER", names[provider], 1);
	ck_assert_int_eq(ry_nics_discover(&rig->list), 0);
	ck_assert_uint_eq(rig->list.count, 1);
	rig->nic = &rig->list.nics[0];
}

struct ry_endpoint *rig_endpoint(const struct rig *rig, enum ry_role role, bool waitable)
{
	struct ry_endpoint_options options = { .role = role,
					       .waitable = waitable,
					       .traffic_class = -1 };
	struct ry_endpoint *endpoint;
	ck_assert_int_eq(ry_endpoint_open(rig->nic, &options, &endpoint), 0);
	return endpoint;
}

void rig_pair(struct rig *rig, enum ry_role role, bool waitable)
{
	rig->from.endpoint = rig_endpoint(rig, role, waitable);
	rig->to.endpoint = rig_endpoint(rig, role == RY_ROLE_OUT ? RY_ROLE_IN : role, waitable);
	const struct ry_address *address = ry_endpoint_address(rig->to.endpoint);
	ck_assert_int_eq(ry_endpoint_resolve(rig->from.endpoint, address, &rig->target), 0);
}

void rig_open(struct rig *rig, int provider, enum ry_role role, bool waitable)
{
	rig_discover(rig, provider);
	rig_pair(rig, role, waitable);
}

void rig_close_side(struct rig_side *side)
{
	ry_endpoint_close(side->endpoint);
	side->endpoint = NULL;
}

void rig_close(struct rig *rig)
{
	rig_close_side(&rig->from);
	rig_close_side(&rig->to);
	ry_nics_free(&rig->list);
}

void rig_visit(const struct rig_side *side)
{
	if (side->network && setns(side->network, CLONE_NEWNET))
		ck_abort_msg("cannot enter the network: %s", strerror(errno));
}

void rig_poll_side(struct rig_side *side)
{
	if (!side->endpoint)
		return;
	/* A passing assertion costs Check a write to disk, which is too much for this loop. */
	if (side->event_count + RY_POLL_MAX > RIG_EVENTS_MAX)
		ck_abort_msg("too many completions");
	rig_visit(side);
	int count = ry_endpoint_poll(side->endpoint, side->events + side->event_count);
	if (count < 0)
		ck_abort_msg("polling failed: %s", strerror(-count));
	side->event_count += (unsigned)count;
	ry_endpoint_tick(side->endpoint, ry_now());
}

void rig_poll(struct rig *rig)
{
	rig_poll_side(&rig->from);
	rig_poll_side(&rig->to);
	rig_visit(&rig->from);
	sched_yield();
}

void rig_poll_until(struct rig *rig, unsigned from_events, unsigned to_events)
{
	while (rig->from.event_count < from_events || rig->to.event_count < to_events)
		rig_poll(rig);
}

void rig_poll_a_while(struct rig *rig)
{
	for (int round = 0; round < 50; round++) {
		rig_poll(rig);
		ry_sleep(RY_MS);
	}
}

void rig_prepare(struct rig *rig, struct rig_transfer *transfer, size_t length)
{
	*transfer = (struct rig_transfer){ .source = ry_map_pages(length),
					   .destination = ry_map_pages(length) };
	ck_assert(transfer->source && transfer->destination);
	for (size_t i = 0; i < length; i++)
		transfer->source[i] = (uint8_t)(i % 251 + 1);

	struct ry_memory source = { .start = transfer->source, .length = length };
	struct ry_memory destination = { .start = transfer->destination, .length = length };
	if (rig->nic->traits.local_mr)
		ck_assert_int_eq(ry_endpoint_register(rig->from.endpoint, &source, ry_random(),
						      &transfer->source_mr),
				 0);
	ck_assert_int_eq(ry_endpoint_register(rig->to.endpoint, &destination, ry_random(),
					      &transfer->destination_mr),
			 0);
	transfer->write = (struct ry_rma){
		.local = transfer->source,
		.descriptor = transfer->source_mr.descriptor,
		.length = length,
		.target = rig->target,
		.remote_address =
			rig->nic->traits.virtual_addresses ? (uintptr_t)transfer->destination : 0,
		.key = transfer->destination_mr.key,
		.immediate = 0xfedcba98,
		.with_immediate = rig->nic->traits.immediate,
	};
	memset(&transfer->op, 0xa5, sizeof(transfer->op)); /* The engine does not clear it. */
}

void rig_post_write(struct rig *rig, struct rig_transfer *transfer)
{
	RIG_POST(rig, ry_endpoint_write(rig->from.endpoint, &transfer->write, &transfer->op));
}

void rig_release(struct rig_transfer *transfer)
{
	ry_unmap_pages(transfer->source, transfer->write.length);
	ry_unmap_pages(transfer->destination, transfer->write.length);
}

void rig_exchange(struct rig *rig)
{
	static struct ry_op receive;
	static char received[8];
	rig->to.event_count = 0;
	rig_visit(&rig->from);
	RIG_POST(rig,
		 ry_endpoint_receive(rig->to.endpoint, received, sizeof(received), NULL, &receive));
	RIG_POST(rig, ry_endpoint_inject(rig->from.endpoint, "arrived", 8, rig->target));
	rig_poll_until(rig, 0, 1);
	ck_assert_int_eq(rig->to.events[0].error, 0);
	ck_assert_str_eq(received, "arrived");
	rig->from.event_count = rig->to.event_count = 0;
}

enum ry_tcp_probe_result rig_probe(const struct ry_endpoint *from, const struct ry_address *to)
{
	int probe = ry_tcp_probe_start(from, to);
	ck_assert_int_ge(probe, 0);
	enum ry_tcp_probe_result answer;
	while ((answer = ry_tcp_probe_check(probe)) == RY_TCP_PROBE_PENDING)
		ry_sleep(RY_MS);
	ry_tcp_probe_end(probe);
	return answer;
}

unsigned rig_open_descriptors(void)
{
	unsigned count = 0;
	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

__attribute__((format(printf, 5, 6))) static void keep_warning(int level, unsigned long subsystems,
							       const char *file, int line,
							       const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	if (level != RY_LOG_WARN)
		return;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(last_warning, sizeof(last_warning), format, arguments);
	va_end(arguments);
	warning_count++;
}

void rig_capture_warnings(void)
{
	warning_count = 0;
	ry_log_use(keep_warning);
}

unsigned rig_warning_count(void)
{
	return warning_count;
}

void rig_expect_last_warning(const char *part)
{
	ck_assert_msg(strstr(last_warning, part), "no \"%s\" in: %s", part, last_warning);
}

void rig_expect_one_warning(const char *part)
{
	ck_assert_uint_eq(warning_count, 1);
	rig_expect_last_warning(part);
}
