/* machine.h: where a machine's GPUs and network adapters sit, as a tree of parts.
 * The levels are: machine, socket, NUMA node, host bridge, any number of switches, PCI function.
 * Threads: loading changes the environment for a moment, so as for base/environment.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RY_GPUS_MAX 64
#define RY_NO_PART (-1)
#define RY_PCI_TEXT_MAX 20
#define RY_PART_NAME_MAX 64

#define RY_CLASS_NETWORK 0x02
#define RY_VENDOR_AMAZON 0x1d0f
#define RY_VENDOR_AMD 0x1002
#define RY_VENDOR_NVIDIA 0x10de

enum ry_part_kind {
	RY_PART_MACHINE,
	RY_PART_SOCKET,
	RY_PART_NUMA,
	RY_PART_HOST_BRIDGE,
	RY_PART_SWITCH,
	RY_PART_GPU,
	RY_PART_ADAPTER, /* of the network class or with a network or RDMA device, used or not */
};

/* The PCIe link above a part. What is unknown is 0. */
struct ry_pci_link {
	unsigned mbps, lanes;		/* as it runs now */
	unsigned most_mbps, most_lanes; /* the best that both ends can do; known on a live host */
};

struct ry_part {
	enum ry_part_kind kind;
	int parent;    /* an earlier part; RY_NO_PART for the machine */
	int64_t id;    /* a socket's or node's number, -1 if unknown; otherwise ry_pci_address() */
	int numa_node; /* -1 if unknown */
	uint16_t pci_class, vendor, model;
	struct ry_pci_link link;
	char address[RY_PCI_TEXT_MAX]; /* of a switch or function */
	bool rdma;		       /* The export shows an RDMA device here. */
	uint64_t guid;		       /* that device's, or 0 */
	char name[RY_PART_NAME_MAX];   /* the kernel's, from an export; may be empty */
	char title[RY_PART_NAME_MAX];  /* the product's; may be empty */
};

/* In NCCL's words. Unknown unless there is an architecture; only x86_64 has the rest. */
struct ry_processor {
	const char *architecture;
	char vendor[16]; /* letters only */
	unsigned family, model;
};

struct ry_machine {
	struct ry_part *parts; /* The first is the machine. Siblings are in order of id. */
	unsigned count;
	int gpus[RY_GPUS_MAX]; /* their parts, by PCI address */
	unsigned gpu_count;
	struct ry_processor processor;
	unsigned numa_count;
	bool numa_supplied; /* The hypervisor hides the NUMA nodes, but we know this model. */
};

/* These two return NULL; or the cause, which lasts until the next call, and an empty machine. */
const char *ry_machine_probe(struct ry_machine *machine);
/* From hwloc's XML; "-" is the standard input. It needs libxml2, so not for the plugin. */
const char *ry_machine_import(struct ry_machine *machine, const char *path);

/* Takes an empty machine too. */
void ry_machine_free(struct ry_machine *machine);

/* The adapter at a sysfs path or a bare PCI address, or RY_NO_PART. Takes NULL. */
int ry_machine_find_adapter(const struct ry_machine *machine, const char *pci_path);

/* Whether `part` is `top` or lies below it. */
bool ry_part_is_within(const struct ry_machine *machine, int part, int top);

/* A bit for each of the machine's `gpus` within a part. */
uint64_t ry_part_gpus(const struct ry_machine *machine, int part);

/* The lowest part that holds both; RY_NO_PART if either is. */
int ry_parts_meet(const struct ry_machine *machine, int a, int b);

static inline int64_t ry_pci_address(unsigned domain, unsigned bus, unsigned slot,
				     unsigned function)
{
	return (int64_t)domain << 16 | (bus & 0xff) << 8 | (slot & 0x1f) << 3 | (function & 7);
}

/* Equal for the functions of one card, which share its link. */
static inline int64_t ry_pci_card(int64_t address)
{
	return address >> 3;
}

/* Writes the likes of "0000:4f:00.0", and returns `text`. */
const char *ry_pci_text(int64_t address, char text[RY_PCI_TEXT_MAX]);
