/* What users see of peers and paths: warnings, and their states in the stats. */
#include "base/log.h"
#include "engine/link/private.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ADDRESS_TEXT 128
#define RAILS_TEXT ((size_t)RY_MAX_RAILS * (RY_NIC_NAME_MAX + 2))

_Static_assert(sizeof((struct ry_hello){ 0 }.nics) == sizeof((struct ry_peer_counters){ 0 }.nics),
	       "the page has the names of a peer's NICs");

static const char *rail_name(const struct ry_link *link, unsigned rail)
{
	return link->peer.core->config.nics[rail]->name;
}

static void name_rails(const struct ry_link *link, char text[RAILS_TEXT])
{
	size_t at = 0;
	for (unsigned i = 0; i < link->peer.core->config.rail_count; i++)
		at += (size_t)snprintf(text + at, RAILS_TEXT - at, "%s%s", i ? ", " : "",
				       rail_name(link, i));
}

static void describe_address(const struct ry_link *link, unsigned peer_rail, char *text,
			     size_t size)
{
	ry_endpoint_describe(link->links->rails[0].control, &link->paths.addresses[peer_rail], text,
			     size);
}

void ry_link_describe(const struct ry_peer *peer, unsigned peer_rail, char text[RY_PEER_TEXT])
{
	char address[ADDRESS_TEXT];
	describe_address(ry_link_of(peer), peer_rail, address, sizeof(address));
	(void)snprintf(text, RY_PEER_TEXT, "%.96s%s (process %u, %s)",
		       ry_say_rank_and_job_on(&peer->hello.launch).text,
		       *peer->hello.host ? peer->hello.host : "the peer", peer->hello.pid, address);
}

void ry_report_path(struct ry_link *link, const struct ry_path *path)
{
	static const enum ry_health healths[] = {
		[RY_PATH_UNTRIED] = RY_HEALTH_UNTRIED, [RY_PATH_UP] = RY_HEALTH_UP,
		[RY_PATH_AVOIDED] = RY_HEALTH_UP,      [RY_PATH_DOWN] = RY_HEALTH_DOWN,
		[RY_PATH_HELD] = RY_HEALTH_HELD_OFF,
	};
	enum ry_health health = healths[path->health.state];
	if (health == RY_HEALTH_UNTRIED && link->paths.reported &&
	    !(ry_rails_in(link->paths.answered) & RY_BIT(path->rail)))
		health = RY_HEALTH_UNREACHABLE;
	ry_stats_path(&link->peer.stats, path->rail, path->peer_rail, health);
}

void ry_link_publish(struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	char address[RY_PAGE_TEXT] = "";
	if (link->paths.addresses[0].length)
		describe_address(link, 0, address, sizeof(address));
	ry_peer_stats_name(&peer->stats, peer->hello.host, peer->hello.pid, &peer->hello.launch,
			   address);
	if (peer->state != RY_PEER_NEW && peer->stats.index != RY_OTHER_PEERS)
		memcpy(peer->stats.counters->nics, peer->hello.nics, sizeof(peer->hello.nics));
	RY_EACH_BIT (pair, link->paths.pairing.all)
		ry_report_path(link, ry_path_of(link, pair));
}

static enum ry_presence presence_of(const struct ry_link *link)
{
	if (ry_link_departed(link))
		return RY_PRESENCE_GONE;
	bool overdue = !link->heard && link->silent_since &&
		       ry_link_clock(link) - link->silent_since > RY_SECOND;
	return link->liveness >= RY_LOST || overdue ? RY_PRESENCE_SILENT : RY_PRESENCE_ANSWERING;
}

void ry_report_tick(struct ry_link *link, uint64_t elapsed)
{
	bool waiting = ry_link_awaited(link) && !link->transfers;
	ry_peer_stats_tick(&link->peer.stats, presence_of(link), link->waits,
			   waiting ? elapsed : 0);
}

static uint64_t our_nic(const struct ry_link *link, const struct ry_path *path)
{
	return (uintptr_t)link->peer.core->config.nics[path->rail];
}

/* One NIC takes down every path that it has, in every communicator, and is worth one warning. */
static bool is_news(const struct ry_link *link, const struct ry_path *path, enum ry_culprit culprit)
{
	struct ry_process_state *process = link->peer.core->config.process;
	return (culprit == RY_CULPRIT_OURS ||
		ry_process_report_nic(process, ry_peer_nic(link, path))) &&
	       (culprit == RY_CULPRIT_THEIRS ||
		ry_process_report_nic(process, our_nic(link, path)));
}

static void name_culprit(const struct ry_link *link, const struct ry_path *path,
			 enum ry_culprit culprit, char text[RY_PEER_TEXT])
{
	const char *ours = rail_name(link, path->rail),
		   *theirs = link->peer.hello.nics[path->peer_rail];
	if (culprit == RY_CULPRIT_OURS)
		(void)snprintf(text, RY_PEER_TEXT,
			       "our NIC %s or its switch: no peer answers there", ours);
	else if (culprit == RY_CULPRIT_THEIRS)
		(void)snprintf(text, RY_PEER_TEXT,
			       "the peer's NIC %s or the way to it: others answer on ours", theirs);
	else
		(void)snprintf(text, RY_PEER_TEXT, "either end, our %s or the peer's %s", ours,
			       theirs);
}

void ry_report_path_down(struct ry_link *link, const struct ry_path *path, enum ry_path_fault fault,
			 enum ry_culprit culprit)
{
	static const char *const evidence[] = {
		[RY_PATH_SILENT] = "it is silent while another rail gets answers",
		[RY_PATH_WRITES_FAIL] = "writes over it keep failing",
		[RY_PATH_WRITES_STALL] =
			"small packets get through, but writes do not (check the MTU)",
		[RY_PATH_PEER_SAYS] = "the peer has given up on it",
	};
	const struct ry_path_set *paths = &link->paths;
	bool missed = paths->missed & RY_BIT(path->pair);
	if (missed)
		ry_stats_failover(&link->peer.stats, path->rail);
	ry_report_path(link, path);
	if (link->peer.core->stage != RY_STAGE_RUNNING)
		return;
	char peer[RY_PEER_TEXT], place[RY_PEER_TEXT];
	ry_link_describe(&link->peer, path->peer_rail, peer);
	name_culprit(link, path, culprit, place);
	ry_log(missed && is_news(link, path, culprit) ? RY_LOG_WARN : RY_LOG_INFO, __FILE__,
	       __LINE__,
	       "rail %s to %s is down: %s. The fault is at %s. Traffic moves to %s "
	       "until it has answered for %.2g s.",
	       rail_name(link, path->rail), peer, evidence[fault], place,
	       paths->chosen & paths->pairing.standby ? "a standby" : "the other rails",
	       (double)ry_health_hold(&path->health) / RY_SECOND);
}

void ry_report_path_up(const struct ry_link *link, const struct ry_path *path)
{
	ry_process_clear_nic(link->peer.core->config.process, our_nic(link, path));
	ry_process_clear_nic(link->peer.core->config.process, ry_peer_nic(link, path));
	if (!(link->paths.answered & RY_BIT(path->pair)))
		return;
	char peer[RY_PEER_TEXT];
	ry_link_describe(&link->peer, path->peer_rail, peer);
	RY_INFO("rail %s to %s is back.", rail_name(link, path->rail), peer);
}

void ry_report_unpaired_rails(struct ry_link *link)
{
	const struct ry_core *core = link->peer.core;
	uint8_t unpaired =
		ry_low_bits(ry_regular_rails(&core->config)) & ~ry_rails_in(link->paths.answered);
	link->paths.reported = true;
	ry_link_publish(&link->peer);
	RY_EACH_BIT (rail, unpaired & ~link->links->unpaired_rails) {
		char peer[RY_PEER_TEXT];
		ry_link_describe(&link->peer, link->paths.control->peer_rail, peer);
		RY_WARN("rail %s reaches no rail of %s, and is left out until it does. Check its "
			"link and routes, or exclude it with RAILYARD_RAILS=^%s.",
			rail_name(link, rail), peer, rail_name(link, rail));
	}
	link->links->unpaired_rails |= unpaired;
}

/* Two hosts with the same private address, as on a container bridge, each connect to themselves. */
static void explain_own_address(const struct ry_link *link, char *text, size_t size)
{
	*text = '\0';
	for (unsigned i = 0; i < link->paths.peer_rails && link->peer.state == RY_PEER_NEW; i++) {
		if (!link->paths.addresses[i].length ||
		    !ry_endpoint_is_own_address(link->links->rails[0].control,
						&link->paths.addresses[i]))
			continue;
		char address[ADDRESS_TEXT];
		describe_address(link, i, address, sizeof(address));
		(void)snprintf(text, size,
			       " Its address %s is also one of this host's own, so unless the peer "
			       "runs here, nothing sent there reaches it. Choose an interface that "
			       "joins the hosts with NCCL_SOCKET_IFNAME.",
			       address);
		return;
	}
}

void ry_report_paused(const struct ry_link *link)
{
	char peer[RY_PEER_TEXT], own_address[400];
	ry_link_describe(&link->peer, 0, peer);
	explain_own_address(link, own_address, sizeof(own_address));
	RY_WARN("%s has not answered for %" PRIu64 " s, but its host does, so it is taken to be "
		"paused, as by a debugger or a checkpoint. This rank waits for it; set "
		"RAILYARD_PEER_TIMEOUT to fail instead.%s",
		peer, link->peer.core->config.settings.peer_timeout, own_address);
}

void ry_report_resumed(const struct ry_link *link)
{
	char peer[RY_PEER_TEXT];
	ry_link_describe(&link->peer, 0, peer);
	RY_INFO("%s answers again after its pause.", peer);
}

bool ry_link_explain_loss(struct ry_peer *peer, enum ry_link_event event, char *text, size_t size)
{
	struct ry_link *link = ry_link_of(peer);
	char name[RY_PEER_TEXT], rails[RAILS_TEXT], own_address[400];
	uint64_t timeout = peer->core->config.settings.peer_timeout;
	ry_link_describe(peer, 0, name);
	name_rails(link, rails);
	if (event == RY_LINK_PACKETS_STALLED || event == RY_LINK_WRITES_STALLED) {
		(void)snprintf(
			text, size,
			"%s answers, but no large message has reached it over %s for %" PRIu64
			" s. Check the MTU, and that no firewall blocks its other ports.",
			name, rails, timeout);
		return true;
	}
	if (link->liveness == RY_LOST_AND_TOLD)
		return false;
	if (link->liveness == RY_LOST)
		link->liveness = RY_LOST_AND_TOLD;
	explain_own_address(link, own_address, sizeof(own_address));
	if (event == RY_LINK_SILENT)
		(void)snprintf(text, size,
			       "%s has not answered on %s for %" PRIu64
			       " s (RAILYARD_PEER_TIMEOUT). Its process has ended or is stopped, "
			       "or the network to it is down.%s",
			       name, rails, timeout, own_address);
	else if (peer->state == RY_PEER_NEW)
		(void)snprintf(text, size,
			       "%s has never answered on %s, and connections to it are refused. It "
			       "has ended, or a firewall or another host answers in its place.%s",
			       name, rails, own_address);
	else
		(void)snprintf(
			text, size,
			"%s is gone: it does not answer on %s, and connections to it are "
			"refused. Unless a firewall has begun to refuse them, its process was "
			"killed or has crashed; look for the cause there.",
			name, rails);
	return true;
}
