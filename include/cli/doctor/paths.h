/* paths.h: which rails of two hosts to test with each other, and what the results mean.
 * It does no I/O: the test of a path is the caller's function. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "cli/doctor/findings.h"
#include "ofi/nic.h"
#include "topo/layout.h"

#define RY_INVENTORY_RAILS_MAX 64
#define RY_ADDRESS_TEXT_BYTES 64

enum ry_link_state {
	RY_LINK_UNKNOWN,
	RY_LINK_UP,
	RY_LINK_DOWN,
	RY_LINK_STATES,
};

struct ry_rail_entry {
	char name[RY_NIC_NAME_MAX], device[RY_DEVICE_NAME_MAX];
	char address[RY_ADDRESS_TEXT_BYTES]; /* its IP address, or else its PCI address; or empty */
	char subnet[RY_ADDRESS_TEXT_BYTES];  /* empty unless it is a network interface */
	char gpu[RY_PCI_TEXT_MAX];	     /* the first that its device serves; or empty */
	uint32_t speed_mbps, speed_is_known;
	uint32_t mtu;	 /* of the interface that has its IP address; or 0 */
	uint32_t link;	 /* enum ry_link_state */
	int32_t standby; /* of its device: another rail, or RY_NO_NIC */
};

/* A host's rails, as the plugin finds them. It travels to the other host as it is. */
struct ry_inventory {
	char host[RY_NIC_NAME_MAX], provider[RY_NIC_NAME_MAX];
	uint32_t protocol_id, is_software, uses_sockets; /* as in struct ry_nic */
	uint32_t required_rails, has_gpudirect;
	uint32_t least_mbps; /* --min-rate, or 0 */
	uint32_t own_mbps;   /* within the host, if measured: what its CPUs can do */
	uint32_t cpus;
	uint64_t must_share;   /* Hosts that differ in it refuse to connect. */
	uint32_t stands_aside; /* for NCCL's own transport */
	uint32_t failures;     /* among the host's own checks */
	uint32_t count;	       /* 0 if the plugin does not start */
	struct ry_rail_entry rails[RY_INVENTORY_RAILS_MAX];
};

/* Up to the end of its last rail. */
static inline size_t ry_inventory_bytes(const struct ry_inventory *inventory)
{
	return offsetof(struct ry_inventory, rails) + inventory->count * sizeof(*inventory->rails);
}

/* Whether a job on this rail's device would go on, given which rails work. */
bool ry_device_survives(const struct ry_inventory *inventory, unsigned rail, const bool *works);

#define RY_TEXT_ENDS(array) (memchr(array, '\0', sizeof(array)) != NULL)

/* For one that came from outside: whether its numbers are in range and its texts end. */
bool ry_inventory_is_valid(const struct ry_inventory *inventory);

#define RY_PATHS_MAX 1024
#define RY_PATH_ERROR_BYTES 1000

enum ry_path_end {
	RY_HERE,
	RY_THERE,
	RY_ENDS,
};

/* Best first. */
enum ry_path_result {
	RY_PATH_OK,
	RY_PATH_SLOW,
	RY_PATH_DIVERTED, /* The data arrived, but the kernel took it over another interface. */
	RY_PATH_DEAD,
	RY_PATH_CORRUPT,
	RY_PATH_STATES,
};

enum ry_test_stage {
	RY_IN_HOST_MEMORY,
	RY_IN_ABORT,
	RY_IN_GPU_MEMORY,
	RY_TEST_STAGES,
};

/* It travels to the other host as it is. */
struct ry_tested_path {
	uint32_t rails[RY_ENDS];
	uint32_t state, stage; /* the last that was begun */
	/* If dead: whether small messages got across, and the largest packet that does, or 0 */
	uint32_t small_messages_arrive, mtu;
	float latency_us, mbps_from[RY_ENDS]; /* NaN unless measured */
	float abort_ms, gpu_mbps;	      /* likewise; of the slower end and direction */
	char error[RY_PATH_ERROR_BYTES];
};

/* Likewise for a path between these two. */
bool ry_path_is_valid(const struct ry_tested_path *path, const struct ry_inventory *here,
		      const struct ry_inventory *there);

float ry_slower_direction(const struct ry_tested_path *path);

/* Shares of what others manage. Where the CPUs set the pace, one measurement of a healthy rail may
 * fall below the first. */
#define RY_SLOW_SHARE 0.6F
#define RY_HOPELESS_SHARE 0.3F

/* Whether this rate is too low for these rails, even if all others are as slow. If so, returns the
 * speed of their link, and otherwise 0. */
unsigned ry_link_speed_missed(const struct ry_inventory *hosts[RY_ENDS],
			      const uint32_t rails[RY_ENDS], float mbps);

#define RY_CHECK_THE_NETWORK \
	"Check shaping (tc qdisc), the PCIe width (railyard topo), the switches, and other traffic. If this network gives no more, set --min-rate."
#define RY_CHECK_THE_SPEED \
	"Check the link's speed and error counters (ethtool), shaping (tc qdisc), the PCIe width (railyard topo), and other traffic on it."
#define RY_SEPARATE_THE_RAILS \
	"Give each interface a subnet of its own; or a routing table of its own (ip rule add from ADDRESS), with the sysctls arp_ignore=1 and arp_announce=2."
#define RY_CHECK_THE_WAY \
	"Check its cable and switch port, its address and routes, and any firewall or security group."

struct ry_tested_paths {
	uint32_t count;
	struct ry_tested_path list[RY_PATHS_MAX];
};

struct ry_path_search {
	const struct ry_inventory *hosts[RY_ENDS];
	struct ry_tested_paths *paths;
	/* Fills all but the rails, and never says slow. */
	void (*try_path)(void *context, struct ry_tested_path *path);
	void *context;
};

/* Finds each rail a partner that it reaches, and marks the slow paths. */
void ry_paths_explore(const struct ry_path_search *search);

/* Names the rails at fault. */
void ry_paths_report(const struct ry_inventory *hosts[RY_ENDS],
		     const struct ry_tested_paths *paths);
