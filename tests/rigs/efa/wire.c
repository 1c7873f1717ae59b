/* Carries requests to their targets and answers back: with delays, outages and retries. */
#include "rigs/efa/device.h"

#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>

#define NEVER UINT64_MAX
#define RETRY_UNREADY (100 * RY_US)
#define RETRY_LOST (5 * RY_MS)
#define NAP (200 * RY_US)
#define MAX_OUTAGES 64

static struct ry_list in_flight = { &in_flight, &in_flight };
static _Atomic uint64_t next_due = NEVER;
static sem_t has_work;

static struct outage {
	unsigned nic;
	pid_t pid; /* 0 for every host */
	bool in, out, loopback;
} outages[MAX_OUTAGES];
static unsigned outage_count;

static void read_outages(void)
{
	FILE *file = efa_settings.outages ? fopen(efa_settings.outages, "re") : NULL;
	char line[64];
	for (outage_count = 0;
	     file && outage_count < MAX_OUTAGES && fgets(line, sizeof(line), file);
	     outage_count++) {
		char *rest;
		struct outage *outage = &outages[outage_count];
		outage->nic = (unsigned)strtoul(line, &rest, 10);
		outage->pid = (pid_t)strtol(rest + strcspn(rest, "123456789"), NULL, 10);
		outage->loopback = strstr(rest, "all");
		bool both = outage->loopback || strstr(rest, "both");
		outage->in = both || strstr(rest, "in");
		outage->out = both || strstr(rest, "out");
		if (rest == line || !(outage->in || outage->out))
			strict_fail("an outage must be NIC in|out|both|all [PID], not %s", line);
	}
	if (file)
		(void)fclose(file);
}

static bool strikes(const struct outage *outage, efa_port port)
{
	return outage->nic == port % EFA_MAX_NICS &&
	       (!outage->pid || outage->pid == efa_host_at(port)->pid);
}

static bool is_cut(const struct efa_request *request, efa_port from, efa_port to)
{
	for (const struct outage *outage = outages; outage < outages + outage_count; outage++)
		if ((outage->loopback || !efa_is_loopback(request)) &&
		    ((outage->out && strikes(outage, from)) || (outage->in && strikes(outage, to))))
			return true;
	return false;
}

/* An answer needs the way out as well, since only a repeated request brings another. A read's data
 * is its answer. */
static bool is_lost(const struct efa_request *request)
{
	efa_port source = efa_port_of(request->qp->nic);
	return is_cut(request, source, request->target) ||
	       ((request->answered || request->opcode == IBV_WC_RDMA_READ) &&
		is_cut(request, request->target, source));
}

static void send_off(struct efa_request *request, uint64_t earliest)
{
	request->due = earliest + (efa_settings.reorder ? ry_random() % efa_settings.reorder : 0);
	request->step = efa_network->step;
}

static void end(struct efa_request *request, enum efa_status status)
{
	const struct ibv_qp *qp = &request->qp->verbs.qp_base;
	efa_count(EFA_failures, request->qp->nic, status && status != EFA_NOT_READY);
	efa_complete(efa_self, ((struct efa_cq *)qp->send_cq)->slot,
		     &(struct efa_completion){ .id = request->id,
					       .pair = qp->qp_num,
					       .serial = request->qp->shared->serial,
					       .length = request->length,
					       .opcode = request->opcode,
					       .status = status });
	ry_list_unlink(&request->link);
	free(request);
}

static bool may_retry(struct efa_request *request)
{
	unsigned retries = request->qp->rnr_retries;
	efa_count(EFA_not_ready, request->qp->nic, 1);
	return retries == EFA_RETRY_FOR_EVER || request->refusals++ < retries;
}

static bool is_held(const struct efa_request *request)
{
	return efa_network->held && request->step == efa_network->step && !efa_is_loopback(request);
}

/* Returns when the request is next due, or NEVER if it has ended. */
static uint64_t advance(struct efa_request *request, uint64_t now)
{
	while (request->due <= now && !is_held(request)) {
		if (is_lost(request)) {
			efa_count(EFA_lost, request->qp->nic, 1);
			if (!request->lost_since)
				request->lost_since = now;
			if (now - request->lost_since < efa_settings.give_up)
				return request->due = now + RETRY_LOST;
			request->status = EFA_UNRESPONSIVE;
		} else if (!request->answered) {
			request->status = efa_deliver(request);
			request->answered = request->status != EFA_NOT_READY || !may_retry(request);
			request->lost_since = 0;
			send_off(request, request->answered ? now : now + RETRY_UNREADY);
			continue;
		}
		end(request, request->status);
		return NEVER;
	}
	return request->due;
}

static void advance_all(void)
{
	uint64_t now = ry_now(), earliest = NEVER;
	read_outages();
	RY_LIST_EACH (request, &in_flight, struct efa_request, link)
		earliest = ry_min(earliest, advance(request, now));
	if (atomic_exchange(&next_due, earliest) == NEVER && earliest != NEVER)
		sem_post(&has_work);
}

void efa_launch(struct ry_list *requests)
{
	RY_LIST_EACH (request, requests, struct efa_request, link) {
		ry_list_append(&in_flight, &request->link);
		send_off(request, ry_now());
		enum efa_status status = efa_check(request);
		if (status)
			end(request, status);
	}
	advance_all();
}

void efa_recall(const struct efa_qp *qp)
{
	RY_LIST_EACH (request, &in_flight, struct efa_request, link) {
		if (request->qp == qp) {
			ry_list_unlink(&request->link);
			free(request);
		}
	}
}

void efa_progress(void)
{
	if (next_due == NEVER || next_due > ry_now())
		return;
	efa_lock();
	advance_all();
	efa_unlock();
}

/* A NIC needs no polling. */
static void *run_nics(void *unused)
{
	for (;;) {
		if (next_due == NEVER)
			sem_wait(&has_work);
		ry_sleep(NAP);
		efa_progress();
	}
	return unused;
}

void efa_wire_start(void)
{
	pthread_t thread;
	if (sem_init(&has_work, false, 0) || ry_thread_start(&thread, "efa-nic", run_nics, NULL))
		strict_fail("cannot start the NICs' thread");
	pthread_detach(thread);
}
