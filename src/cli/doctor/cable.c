/* Asks whether a rail's cable leads anywhere, which a link that is up does not show. It sends an
 * empty UDP packet to the rail's gateways and known neighbours, and failing those to the nearest
 * addresses of its subnet. An answer is the kernel's ARP succeeding, or an ICMP error. */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h> /* It needs time.h. */

#include "cli/doctor/doctor.h"
#include "ofi/netlink.h"

#define DISCARD_PORT 9
#define MOST_KNOWN 8
#define NEAREST 8 /* on each side; every address asked takes a place in the kernel's table */
#define LOOK_INTERVAL (20 * RY_MS)
#define KNOWN_FIRST (200 * RY_MS)
#define ARP_TIME (2 * RY_SECOND)
#define RENEWAL_TIME (5 * RY_SECOND) /* The kernel waits so long to ask for a known neighbour. */

struct cable {
	const struct ry_rail_entry *rail;
	struct ry_interface interface;
	int udp;
	unsigned known; /* gateways and neighbours that were asked */
	bool leads_somewhere;
};

struct survey {
	struct cable cables[RY_INVENTORY_RAILS_MAX];
	unsigned count;
	const struct ifaddrs *all;
	uint64_t start;
};

static bool ask(const struct survey *survey, const struct cable *cable, const void *host)
{
	union ry_ip_address to = cable->interface.address;
	memcpy((void *)ry_ip_host(&to), host, ry_ip_host_length(&to));
	to.v4.sin_port = htons(DISCARD_PORT);
	for (const struct ifaddrs *entry = survey->all; entry; entry = entry->ifa_next) {
		union ry_ip_address own = ry_ip_from(entry->ifa_addr);
		if (ry_ip_same_host(&own, &to))
			return false;
	}
	return sendto(cable->udp, "", 0, 0, &to.any, ry_ip_length(&to)) == 0;
}

/* With the subnet's first address, where a gateway usually is. */
static void ask_the_nearest(const struct survey *survey, const struct cable *cable)
{
	union ry_ip_address other = cable->interface.address;
	size_t last = ry_ip_host_length(&other) - 1;
	uint8_t *host = (uint8_t *)ry_ip_host(&other),
		mask = ry_ip_host(&cable->interface.mask)[last];
	int own = host[last], first = own & mask;
	for (int number = first; number <= (own | (uint8_t)~mask); number++) {
		host[last] = (uint8_t)number;
		if (number == first + 1 || (number >= own - NEAREST && number <= own + NEAREST))
			ask(survey, cable, host);
	}
}

typedef void table_reader(struct survey *survey, struct cable *cable, const struct nlmsghdr *entry);

static void ask_gateway(struct survey *survey, struct cable *cable, const struct nlmsghdr *entry)
{
	const unsigned *interface = ry_netlink_attribute(entry, sizeof(struct rtmsg), RTA_OIF);
	const void *gateway = ry_netlink_attribute(entry, sizeof(struct rtmsg), RTA_GATEWAY);
	if (interface && *interface == cable->interface.index && gateway && !cable->known)
		cable->known += ask(survey, cable, gateway);
}

static bool is_a_neighbour(const struct cable *cable, const struct nlmsghdr *entry, unsigned states)
{
	const struct ndmsg *neighbour = NLMSG_DATA(entry);
	return (unsigned)neighbour->ndm_ifindex == cable->interface.index &&
	       neighbour->ndm_state & states;
}

static void ask_neighbour(struct survey *survey, struct cable *cable, const struct nlmsghdr *entry)
{
	const void *host = ry_netlink_attribute(entry, sizeof(struct ndmsg), NDA_DST);
	if (is_a_neighbour(cable, entry, NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PERMANENT) &&
	    host && cable->known < MOST_KNOWN)
		cable->known += ask(survey, cable, host);
}

/* An entry stays "reachable" for half a minute after the cable is pulled, so its age counts. */
static void note_answer(struct survey *survey, struct cable *cable, const struct nlmsghdr *entry)
{
	const struct nda_cacheinfo *ages =
		ry_netlink_attribute(entry, sizeof(struct ndmsg), NDA_CACHEINFO);
	uint64_t tick = RY_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
	cable->leads_somewhere |= is_a_neighbour(cable, entry, NUD_REACHABLE) && ages &&
				  ages->ndm_confirmed * tick <= ry_now() - survey->start + tick;
}

/* Shows each entry of one of the kernel's tables to each cable of its family. */
static void read_table(struct survey *survey, uint16_t request, table_reader *read)
{
	static struct nlmsghdr buffer[2048];
	int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (netlink < 0)
		return;
	const struct nlmsghdr question[2] = { { NLMSG_LENGTH(sizeof(struct rtmsg)), request,
						.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP } };
	bool goes_on = send(netlink, question, question->nlmsg_len, 0) > 0;
	for (ssize_t left; goes_on && (left = recv(netlink, buffer, sizeof(buffer), 0)) > 0;)
		for (const struct nlmsghdr *at = buffer;
		     NLMSG_OK(at, left) && (goes_on = at->nlmsg_type >= NLMSG_MIN_TYPE);
		     at = NLMSG_NEXT(at, left))
			for (unsigned i = 0; i < survey->count; i++)
				if (((const struct rtgenmsg *)NLMSG_DATA(at))->rtgen_family ==
				    survey->cables[i].interface.address.any.sa_family)
					read(survey, &survey->cables[i], at);
	close(netlink);
}

/* Our own kernel reports a failed ARP the same way, but as "no route to host". */
static void read_refusals(struct cable *cable)
{
	struct cmsghdr control[16];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	while (recvmsg(cable->udp, &message, MSG_ERRQUEUE) >= 0) {
		const struct sock_extended_err *error = (const void *)CMSG_DATA(control);
		cable->leads_somewhere |= message.msg_controllen && error->ee_errno == ECONNREFUSED;
		message.msg_controllen = sizeof(control);
	}
}

static void await_answers(struct survey *survey, uint64_t time, uint64_t time_if_known)
{
	for (bool waits = true; waits;) {
		ry_sleep(LOOK_INTERVAL);
		read_table(survey, RTM_GETNEIGH, note_answer);
		waits = false;
		for (struct cable *cable = survey->cables; cable < survey->cables + survey->count;
		     cable++) {
			read_refusals(cable);
			waits |= !cable->leads_somewhere &&
				 ry_now() - survey->start < (cable->known ? time_if_known : time);
		}
	}
}

static void add_cable(struct survey *survey, const struct ry_rail_entry *rail)
{
	const struct ifaddrs *entry = ry_find_address(survey->all, NULL, rail->address);
	/* There is no ARP on a loopback, a tunnel or an ipvlan that routes. */
	if (!rail->mtu || rail->link == RY_LINK_DOWN || !entry ||
	    entry->ifa_flags & (IFF_LOOPBACK | IFF_NOARP))
		return;
	union ry_ip_address own;
	struct cable cable = {
		rail, .interface = ry_interface_in(survey->all, entry->ifa_name, entry->ifa_addr),
		.udp = ry_open_probe_socket(rail, &own)
	};
	if (cable.udp < 0)
		return;
	bool is_v4 = entry->ifa_addr->sa_family == AF_INET;
	ry_set_socket_option(cable.udp, is_v4 ? IPPROTO_IP : IPPROTO_IPV6,
			     is_v4 ? IP_RECVERR : IPV6_RECVERR, 1);
	ry_set_socket_option(cable.udp, is_v4 ? IPPROTO_IP : IPPROTO_IPV6,
			     is_v4 ? IP_UNICAST_IF : IPV6_UNICAST_IF,
			     (int)htonl(cable.interface.index));
	survey->cables[survey->count++] = cable;
}

/* It runs in a child, whose end frees everything. */
void ry_check_cables(struct ry_doctor *doctor)
{
	static struct survey survey;
	(void)getifaddrs((struct ifaddrs **)&survey.all);
	for (unsigned i = 0; i < doctor->here.count; i++)
		add_cable(&survey, &doctor->here.rails[i]);
	survey.start = ry_now();
	read_table(&survey, RTM_GETROUTE, ask_gateway);
	read_table(&survey, RTM_GETNEIGH, ask_neighbour);
	await_answers(&survey, 0, KNOWN_FIRST);
	for (unsigned i = 0; i < survey.count; i++)
		if (!survey.cables[i].leads_somewhere)
			ask_the_nearest(&survey, &survey.cables[i]);
	await_answers(&survey, ARP_TIME, ARP_TIME + RENEWAL_TIME);

	char answered[RY_FINDING_TEXT_BYTES / 2] = "";
	for (const struct cable *cable = survey.cables; cable < survey.cables + survey.count;
	     cable++) {
		if (cable->leads_somewhere) {
			ry_text_add(answered, sizeof(answered), ", ", "%s", cable->rail->name);
			continue;
		}
		ry_report(RY_WARNING,
			  "the link of %s is up, but no gateway or neighbour answers on it",
			  cable->rail->name);
		ry_advise(
			"Check its cable, and its switch port's VLAN. If the other hosts' addresses are far from this one's, test it with --connect or --job.");
	}
	if (*answered)
		ry_report(RY_FINE, "another machine answers on %s", answered);
	if (survey.count < doctor->here.count)
		ry_report(RY_NOTE, "%u of %u rails were not tried, as they have no ARP or no link",
			  doctor->here.count - survey.count, doctor->here.count);
}
