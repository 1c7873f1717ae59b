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
