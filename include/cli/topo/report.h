/* report.h: what `railyard topo` has found, and the forms that it prints it in. */
#pragma once

#include "topo/layout.h"

#include <stdio.h>

#define RY_LABEL_MAX 512

struct ry_topo_warning {
	const char *kind; /* for programs: "narrow-link", "far-nic" and so on */
	int part;	  /* what it is about, or RY_NO_PART */
	char text[RY_LABEL_MAX];
};

struct ry_topo_report {
	struct ry_layout layout;
	const char *source; /* the host's name, or the file's */
	const char *provider;
	bool imported;		/* Speeds are those of the NICs' models, and link widths unknown. */
	const char *users_file; /* the topology file that NCCL gets instead of ours, or NULL */
	bool software;		/* On such a provider the plugin gives NCCL no topology file. */
	struct ry_topo_warning *warnings;
	unsigned warning_count;
};

/* Adds a warning. Control characters become '?'. */
__attribute__((format(printf, 4, 5))) void
ry_topo_warn(struct ry_topo_report *report, const char *kind, int part, const char *format, ...);
/* Adds those that the layout calls for. */
void ry_topo_examine(struct ry_topo_report *report);

void ry_topo_print_json(const struct ry_topo_report *report, FILE *stream);
void ry_topo_print_text(const struct ry_topo_report *report, FILE *stream);
void ry_topo_print_svg(const struct ry_topo_report *report, FILE *stream);

/* Returned by value, so that `ry_label_link(part).text` can be an argument. Always printable. */
struct ry_label {
	char text[RY_LABEL_MAX];
};

__attribute__((format(printf, 2, 3))) void ry_label_add(struct ry_label *label, const char *format,
							...);

/* A line of the tree: a part, or one of the NICs at a part, or a NIC that has no place. */
struct ry_topo_row {
	int part; /* RY_NO_PART for the last kind */
	int nic;  /* RY_NO_NIC for the first kind */
};

/* Steps through the rows below a part, or through the placeless NICs if that is RY_NO_PART. Parts
 * that hold no GPU and no NIC in use are left out. Start with a cursor of 0. */
bool ry_topo_next_row(const struct ry_layout *layout, int parent, unsigned *cursor,
		      struct ry_topo_row *row);

/* The index of the device that has this NIC as a rail; `rail` may be NULL. */
unsigned ry_topo_device_of(const struct ry_layout *layout, int nic, unsigned *rail);

struct ry_label ry_label_speed(unsigned mbps);		   /* "400 Gbit/s" */
struct ry_label ry_label_link(const struct ry_part *part); /* "x16, 252 Gbit/s" or "" */
struct ry_label ry_label_gpus(uint64_t gpus);		   /* "0-3,6" or "none" */
struct ry_label ry_label_row(const struct ry_layout *layout, struct ry_topo_row row); /* "GPU 0" */
struct ry_label ry_label_address(const struct ry_layout *layout, struct ry_topo_row row);
struct ry_label ry_label_summary(const struct ry_topo_report *report);
struct ry_label ry_label_nccl_file(const struct ry_topo_report *report);
