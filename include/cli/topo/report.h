/* report.h: what `railyard topo` finds, by the plugin's own steps, and the forms that it prints. */
#pragma once

#include "base/host.h"
#include "base/settings.h"
#include "cli/output.h"
#include "ofi/nic.h"
#include "topo/layout.h"

struct ry_topo_warning {
	const char *kind; /* for programs: "narrow-link", "far-nic" and so on */
	int part;	  /* what it is about, or RY_NO_PART */
	struct ry_words words;
};

#define RY_NO_ROW (-1)

/* A line of the tree: a part, a NIC, or the heading of the NICs that have no place. */
struct ry_topo_row {
	int part, nic;	   /* either may be none */
	int parent, depth; /* an earlier row, or RY_NO_ROW at depth 0 */
	bool is_last;	   /* among its parent's */
	int device;	   /* of a NIC, or the first that a GPU uses; else -1 */
	struct ry_words name, address, link, network, grouping; /* empty where they do not apply */
};

/* Start from { 0 }. */
struct ry_topo_report {
	struct ry_layout layout;
	const char *source; /* the host's name, or the file's */
	const char *provider;
	bool imported;		/* Speeds are those of the NICs' models, and link widths unknown. */
	const char *users_file; /* the topology file that NCCL gets instead of ours, or NULL */
	bool software;		/* On such a provider the plugin gives NCCL no topology file. */
	struct ry_topo_row *rows; /* Parts that hold no GPU and no NIC in use are left out. */
	struct ry_topo_warning *warnings;
	unsigned row_count, warning_count;
	/* What a report of this host is made from. They hold its strings. */
	struct ry_nic_list list;
	struct ry_host host;
	struct ry_settings settings;
};

/* A NULL provider is the best that has NICs. The first returns -errno after a warning, or 0; the
 * second ends the program if it fails. */
int ry_topo_gather_host(struct ry_topo_report *report, const char *provider);
void ry_topo_gather_file(struct ry_topo_report *report, const char *path, const char *provider);
/* For this host: adds what the plugin would say of NICs that are missing. */
void ry_topo_preflight(struct ry_topo_report *report);

void ry_topo_list_rows(struct ry_topo_report *report);
void ry_topo_warn(struct ry_topo_report *report, const char *kind, int part, struct ry_words words);
/* Lists the rows, and adds the warnings that the layout calls for. */
void ry_topo_examine(struct ry_topo_report *report);

void ry_topo_print_json(const struct ry_topo_report *report);
void ry_topo_print_text(const struct ry_topo_report *report);
void ry_topo_print_svg(const struct ry_topo_report *report, FILE *stream);

/* The index of the device that has this NIC as a rail; `rail` may be NULL. */
unsigned ry_topo_device_of(const struct ry_layout *layout, int nic, unsigned *rail);
const struct ry_topo_row *ry_topo_row_of_nic(const struct ry_topo_report *report, int nic);

struct ry_words ry_say_speed(unsigned mbps); /* "400 Gbit/s" */
struct ry_words ry_say_gpus(uint64_t gpus);  /* "0-3,6" or "none" */
struct ry_words ry_say_summary(const struct ry_topo_report *report);
struct ry_words ry_say_nccl_file(const struct ry_topo_report *report);
