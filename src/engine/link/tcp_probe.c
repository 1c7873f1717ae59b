/* Asks a peer's kernel, with plain connections, whether a silent path on tcp works and whether the
 * peer still exists. */
#include "engine/link/private.h"

#define TIMEOUT (250 * RY_MS)
#define RECHECK_EVERY RY_SECOND
#define STALL_SHOWS_WITHIN (3 * RY_SECOND)
#define MOST_TCP_PROBES 128

/* A firewall refuses too, and so does the old address of a replaced endpoint. */
#define REFUSED_FOR (2 * RY_SECOND)

static void end_tcp_probe(struct ry_link *link, struct ry_path *path)
{
	if (path->tcp_probe < 0)
		return;
	ry_tcp_probe_end(path->tcp_probe);
	path->tcp_probe = -1;
	link->links->tcp_probes--;
}

void ry_probes_end(struct ry_link *link)
{
	RY_EACH_BIT (pair, link->paths.pairing.all)
		end_tcp_probe(link, ry_path_of(link, pair));
}

static bool is_long_refused(const struct ry_link *link, const struct ry_path *path)
{
	return path->tcp_result == RY_TCP_PROBE_REFUSED &&
	       ry_link_clock(link) - path->tcp_refused_since >= REFUSED_FOR;
}

static bool refused_everywhere(const struct ry_link *link)
{
	const struct ry_path_set *paths = &link->paths;
	/* With no echo yet, the channel follows the path that the peer was last heard on. Before
	 * that, the guesses may be refused only because they pair the wrong rails. */
	uint64_t first = link->peer.state == RY_PEER_NEW ? paths->pairing.likely
							 : RY_BIT(paths->control->pair);
	uint64_t decisive = paths->answered ? paths->up : first;
	RY_EACH_BIT (pair, paths->pairing.all) {
		const struct ry_path *path = ry_path_of(link, pair);
		if (path->tcp_result == RY_TCP_PROBE_CONNECTED)
			return false;
		if (decisive & RY_BIT(pair) && paths->addresses[path->peer_rail].length &&
		    !is_long_refused(link, path))
			return false;
	}
	return decisive && !(paths->answered & ~paths->up && link->heard);
}

bool ry_path_reset_stalled(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (!ry_endpoint_reset_stalled(link->links->rails[path->rail].control,
				       &link->paths.addresses[path->peer_rail]))
		return false;
	if (!ry_link_connections_stall(link) && !link->heard_in_vain)
		link->blocked_since =
			ry_max(link->blocked_since, clock - ry_min(clock, STALL_SHOWS_WITHIN));
	link->tcp_stalled_at = clock;
	path->outage = true;
	ry_channel_end_backoff(&link->channel);
	return true;
}

/* A paused process accepts nothing, and a new connection each second would fill its backlog. So the
 * probe stays open, unless other peers need the room. */
static void on_connected(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (link->links->tcp_probes > MOST_TCP_PROBES / 2)
		end_tcp_probe(link, path);
	bool stalled = ry_path_reset_stalled(link, path);
	if (!ry_link_connections_stall(link))
		link->host_heard_at = clock;
	if (stalled || path->tcp_result != RY_TCP_PROBE_CONNECTED)
		path->probe_at = path->backoff_since = clock;
	path->tcp_result = RY_TCP_PROBE_CONNECTED;
	path->tcp_refused_since = 0;
	path->tcp_failures = link->links->rails[path->rail].tcp_failures = 0;
}

static void on_not_connected(struct ry_link *link, struct ry_path *path,
			     enum ry_tcp_probe_result result)
{
	end_tcp_probe(link, path);
	if (result == RY_TCP_PROBE_REFUSED && path->tcp_refused_since <= path->health.asked_at)
		path->tcp_refused_since = ry_link_clock(link);
	path->tcp_result = result;
	path->tcp_failures += path->tcp_failures < UINT8_MAX;
	link->links->rails[path->rail].tcp_failures++;
	path->outage = true;
	link->tcp_failed_at = link->blocked_since = ry_link_clock(link);
	if (is_long_refused(link, path))
		link->refused = refused_everywhere(link);
}

void ry_path_check_tcp_probe(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link), age = clock - path->tcp_probed_at;
	bool held = path->tcp_held;
	if (!path->health.asked_at || (held && path->tcp_result != RY_TCP_PROBE_CONNECTED)) {
		end_tcp_probe(link, path);
		return;
	}
	if (held && age < RECHECK_EVERY)
		return;
	enum ry_tcp_probe_result result = ry_tcp_probe_check(path->tcp_probe);
	if (result == RY_TCP_PROBE_CONNECTED) {
		path->tcp_held = true;
		path->tcp_probed_at = clock;
		on_connected(link, path);
	} else if (held) {
		end_tcp_probe(link, path); /* A new one tells why it ended. */
	} else if (result != RY_TCP_PROBE_PENDING) {
		on_not_connected(link, path, result);
	} else if (age >= TIMEOUT + 2 * link->links->lag.time) {
		on_not_connected(link, path, RY_TCP_PROBE_FAILED);
	}
}

void ry_path_start_tcp_probe(struct ry_link *link, struct ry_path *path, uint64_t gap)
{
	struct ry_links *links = link->links;
	uint64_t clock = ry_link_clock(link);
	if (path->tcp_result == RY_TCP_PROBE_CONNECTED)
		gap = ry_max(gap, RECHECK_EVERY);
	else if (path->tcp_failures == 1)
		gap = 0; /* A verdict waits for the second. */
	if (path->tcp_probe >= 0 || !ry_core_traits(links->core)->sockets ||
	    !ry_path_is_unheard(link, path) || clock - path->tcp_probed_at < gap ||
	    links->tcp_probes == MOST_TCP_PROBES ||
	    links->rails[path->rail].state == RY_RAIL_BROKEN)
		return;
	/* When many peers die at once, the first verdict must not wait until all have been asked.
	 */
	bool confirms = is_long_refused(link, path) && refused_everywhere(link);
	if (!(confirms && ry_link_spend(link, path, RY_BUDGET_CONFIRM)) &&
	    !ry_link_spend(link, path, RY_BUDGET_CONNECT)) {
		/* A host that has not been asked may be that of a paused peer. */
		if (link->tcp_failed_at < link->silent_since && !ry_link_connections_stall(link))
			link->host_heard_at = clock;
		return;
	}
	path->tcp_probed_at = clock;
	path->tcp_held = false;
	int probe = path->tcp_probe = ry_tcp_probe_start(links->rails[path->rail].control,
							 &link->paths.addresses[path->peer_rail]);
	if (probe >= 0)
		links->tcp_probes++;
	else if (probe == -ECONNREFUSED)
		on_not_connected(link, path, RY_TCP_PROBE_REFUSED);
	else if (probe != -ENOTSUP && probe != -EMFILE && probe != -ENFILE)
		on_not_connected(link, path, RY_TCP_PROBE_FAILED);
}
