/* gather.h: makes a report of this host or of a file, by the plugin's own steps. */
#pragma once

#include "base/host.h"
#include "base/settings.h"
#include "cli/topo/report.h"
#include "ofi/nic.h"

/* Start from { 0 }. The rest is what a report of this host is made from, and holds its strings. */
struct ry_topo_gathered {
	struct ry_topo_report report;
	struct ry_nic_list list;
	struct ry_host host;
	struct ry_settings settings;
};

/* These two return 0, or -errno after a warning. A NULL provider is the best that has NICs. */
int ry_topo_gather_host(struct ry_topo_gathered *gathered, const char *provider);
int ry_topo_gather_file(struct ry_topo_gathered *gathered, const char *path, const char *provider);

/* For this host: adds what the plugin would say of NICs that are missing. */
void ry_topo_preflight(struct ry_topo_gathered *gathered);

/* After a failure too. */
void ry_topo_gathered_free(struct ry_topo_gathered *gathered);
