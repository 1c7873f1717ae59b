/* gather.h: makes a report of this host or of a file, by the plugin's own steps. */
#pragma once

#include "base/host.h"
#include "cli/topo/report.h"
#include "ofi/nic.h"

/* Start from { 0 }. All but the report is there to hold the report's strings. */
struct ry_topo_gathered {
	struct ry_topo_report report;
	struct ry_nic_list list;
	struct ry_host host;
};

/* These two return 0, or -errno after a warning. A NULL provider is the best that has NICs. */
int ry_topo_gather_host(struct ry_topo_gathered *gathered, const char *provider);
int ry_topo_gather_file(struct ry_topo_gathered *gathered, const char *path, const char *provider);

/* After a failure too. */
void ry_topo_gathered_free(struct ry_topo_gathered *gathered);
