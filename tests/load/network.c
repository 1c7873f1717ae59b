/* Hosts in network namespaces, behind one bridge for each rail. Rail R of host H
 * is 10.78.R.(H+1). */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "load/job.h"
#include "rigs/support/namespace.h"

static int host_networks[RY_MOST_RANKS];

static FILE *start_tool(const char *command)
{
	FILE *tool = popen(command, "we"); /* NOLINT(cert-env33-c): the commands are constants. */
	RY_EXPECT(tool, "cannot start %s: %m", command);
	return tool;
}

static void finish_tool(FILE *tool, const char *lacking)
{
	if (pclose(tool))
		ry_load_skip(lacking);
}

static int own_network(void)
{
	int network = open("/proc/self/ns/net", O_RDONLY);
	RY_EXPECT(network >= 0, "cannot open the network namespace: %m");
	return network;
}

static void join(int network)
{
	RY_EXPECT(!setns(network, CLONE_NEWNET), "cannot enter a network namespace: %m");
}

static void wire_up(void)
{
	FILE *ip = start_tool("ip -batch -");
	for (int rail = 0; rail < ry_load_job->rails; rail++) {
		(void)fprintf(ip, "link add name bridge%d up type bridge\n", rail);
		for (int host = 0; host < ry_load_job->hosts; host++)
			(void)fprintf(ip,
				      "link add name port%d-%d up master bridge%d type veth "
				      "peer name rail%d index %d netns /proc/self/fd/%d\n",
				      host, rail, rail, rail, 1000 + rail, host_networks[host]);
	}
	finish_tool(ip, "cannot make veth pairs and bridges");
}

/* Offloaded segments would be lost 45 at a time, and would pass any MTU. */
static void configure(int host, bool single_packets)
{
	FILE *ip = start_tool("ip -batch - >/dev/null");
	(void)fputs("link set lo up\n", ip);
	for (int rail = 0; rail < ry_load_job->rails; rail++) {
		(void)fprintf(ip, "link set rail%d mtu %d addrgenmode none%s\n", rail,
			      ry_load_job->mtu, single_packets ? " gso_max_segs 1" : "");
		(void)fprintf(ip, "address add 10.78.%d.%d/24 dev rail%d\n", rail, host + 1, rail);
		/* A new link counts as running only once the kernel has looked. */
		(void)fprintf(ip, "link set rail%d up\nlink show rail%d\n", rail, rail);
	}
	finish_tool(ip, "cannot configure a host");
}

static void shape_ports(double mbits, double queue_ms)
{
	FILE *tc = start_tool("tc -batch -");
	for (int rail = 0; rail < ry_load_job->rails; rail++)
		for (int host = 0; host < ry_load_job->hosts; host++)
			(void)fprintf(tc,
				      "qdisc add dev port%d-%d root tbf rate %gmbit burst %.0f "
				      "latency %gms\n",
				      host, rail, mbits, 16e3 + 500 * mbits, queue_ms);
	finish_tool(tc, "cannot shape ports with tc");
}

static void lose_packets(double percent)
{
	FILE *nft = start_tool("nft -f -");
	(void)fputs("add table netdev loss\n", nft);
	for (int rail = 0; rail < ry_load_job->rails; rail++)
		for (int host = 0; host < ry_load_job->hosts; host++)
			(void)fprintf(nft,
				      "add chain netdev loss port%d-%d { type filter hook ingress "
				      "device port%d-%d priority 0; "
				      "meta protocol ip numgen random mod 10001 < %.0f drop; }\n",
				      host, rail, host, rail, percent * 100);
	finish_tool(nft, "cannot drop packets with nft");
}

void ry_network_build(double port_mbits, double queue_ms, double loss_percent)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s:/usr/sbin:/sbin", getenv("PATH") ?: "/usr/bin");
	ry_set("PATH", path);
	ry_set("NCCL_SOCKET_IFNAME", "rail");
	if (!ry_enter_network_namespace())
		ry_load_skip("cannot make namespaces, as root or in a user namespace");
	int switch_network = own_network();
	for (int host = 0; host < ry_load_job->hosts; host++) {
		RY_EXPECT(!unshare(CLONE_NEWNET), "cannot make a network namespace: %m");
		host_networks[host] = own_network();
	}
	join(switch_network);
	wire_up();
	for (int host = 0; host < ry_load_job->hosts; host++) {
		join(host_networks[host]);
		configure(host, loss_percent > 0 || ry_load_job->mtu > RY_SWITCH_MTU);
	}
	join(switch_network);
	/* Likewise, a bridge forwards only to ports that it has seen running. */
	FILE *ip = start_tool("ip -batch - >/dev/null");
	for (int rail = 0; rail < ry_load_job->rails; rail++)
		for (int host = 0; host < ry_load_job->hosts; host++)
			(void)fprintf(ip, "link show port%d-%d\n", host, rail);
	finish_tool(ip, "cannot list the ports");
	if (port_mbits > 0)
		shape_ports(port_mbits, queue_ms);
	if (loss_percent > 0)
		lose_packets(loss_percent);
}

void ry_network_enter(int host)
{
	char name[32];
	(void)snprintf(name, sizeof(name), "host%d", host);
	join(host_networks[host]);
	RY_EXPECT(!unshare(CLONE_NEWUTS) && !sethostname(name, strlen(name)),
		  "cannot name the host: %m");
	/* The plugin does without sysfs, where a container forbids this. */
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		return;
	(void)mount("sysfs", "/sys", "sysfs", 0, NULL);
	/* libfabric's verbs provider reads all of it, which is most of a rank's start. */
	(void)mount("/dev/null", "/proc/kallsyms", NULL, MS_BIND, NULL);
}

void ry_network_cut(int host, int rail)
{
	FILE *ip = start_tool("ip -batch -");
	(void)fprintf(ip, "link set port%d-%d nomaster\n", host, rail);
	RY_EXPECT(!pclose(ip), "cannot cut the rail");
}
