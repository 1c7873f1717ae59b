/* libfabric, and the plugin's own init: what it warns of is what a job would be told. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/doctor/exam.h"
#include "cli/doctor/heard.h"
#include "cli/net_plugin.h"
#include "nccl/platform.h"
#include "ofi/nic.h"

#define COMMUNICATOR_ID 1
#define NO_GPUDIRECT "no GPUDirect on "
#define SEE_MORE "Run this again with FI_LOG_LEVEL=info for libfabric's side of it."

/* Lists what FI_PROVIDER could choose from. Whether a job gets any is for the start to say. */
void ry_check_libfabric(struct ry_exam *exam)
{
	struct ry_platform platform;
	unsigned major, minor;
	char providers[400];
	(void)unsetenv("FI_PROVIDER");
	ry_platform_read(&platform, "/sys");
	(void)ry_platform_prepare(&platform);
	ry_fabric_version(&major, &minor);
	int error = ry_usable_providers(providers, sizeof(providers));
	if (!error) {
		ry_find(&exam->findings, RY_FINE, "%u.%u from %s offers %s", major, minor,
			ry_fabric_file(), providers);
		return;
	}
	ry_find(&exam->findings, RY_WARNING, "%u.%u from %s offers no provider that will do", major,
		minor, ry_fabric_file());
	ry_advise(&exam->findings,
		  "Bring up a network interface, or install your fabric's libfabric.");
}

static void report_failure(struct ry_findings *findings, const struct ry_heard *heard)
{
	size_t last = heard->count;
	for (size_t i = 0; i < heard->count; i++)
		if (heard->lines[i].is_warning)
			last = i;
	for (size_t i = 0; i < last; i++)
		if (heard->lines[i].is_warning)
			ry_find_logged(findings, RY_WARNING, heard->lines[i].text, SEE_MORE);
	ry_find_logged(findings, RY_FAILURE,
		       last < heard->count ? heard->lines[last].text : "init failed", SEE_MORE);
}

static bool is_about_gpudirect(const char *text)
{
	return strncmp(text, NO_GPUDIRECT, strlen(NO_GPUDIRECT)) == 0;
}

static int count_gpudirect(const struct ry_net_plugin *plugin, int devices)
{
	int count = 0;
	for (int device = 0; device < devices; device++) {
		struct ry_nccl_properties_v12 properties;
		count += ry_net_properties(plugin, device, &properties) == RY_NCCL_SUCCESS &&
			 properties.memory_kinds & ~RY_NCCL_PTR_HOST;
	}
	return count;
}

static void report_gpudirect(struct ry_exam *exam, const struct ry_heard *heard, int with,
			     int devices)
{
	struct ry_findings *findings = &exam->findings;
	findings->check = "gpudirect";
	exam->has_gpudirect = with == devices;
	if (with)
		ry_find(findings, RY_FINE, "GPU memory registers on %d of %d devices", with,
			devices);
	else if (!exam->has_gpu)
		ry_find(findings, RY_NOTE, "not checked, as there is no GPU to use");
	for (size_t i = 0; exam->has_gpu && i < heard->count; i++) {
		char text[RY_FINDING_TEXT_BYTES];
		memcpy(text, heard->lines[i].text, sizeof(text));
		if (!is_about_gpudirect(text))
			continue;
		if (!heard->lines[i].is_warning) {
			ry_find(findings, RY_NOTE, "%s", text);
			continue;
		}
		char *consequence = strstr(text, " GPU data passes"); /* It is no remedy. */
		if (consequence)
			*consequence = '\0';
		ry_find_logged(findings, RY_WARNING, text, SEE_MORE);
	}
}

static void try_init(struct ry_exam *exam, const struct ry_net_plugin *plugin)
{
	struct ry_findings *findings = &exam->findings;
	const struct ry_heard *heard = ry_start_hearing();
	void *context = NULL;
	int devices = 0;
	if (ry_net_init(plugin, &context, COMMUNICATOR_ID, ry_hear) ||
	    ry_net_devices(plugin, &devices) || devices < 1) {
		report_failure(findings, heard);
		return;
	}
	int with_gpudirect = count_gpudirect(plugin, devices);
	ry_net_finalize(plugin, context);
	exam->plugin_starts = true;

	ry_find(findings, RY_FINE, "Railyard starts, with %d device%s", devices,
		devices == 1 ? "" : "s");
	for (size_t i = 0; i < heard->count; i++)
		if (heard->lines[i].is_warning && !is_about_gpudirect(heard->lines[i].text))
			ry_find_logged(findings, RY_WARNING, heard->lines[i].text, SEE_MORE);
	report_gpudirect(exam, heard, with_gpudirect, devices);
}

void ry_check_start(struct ry_exam *exam)
{
	struct ry_net_plugin plugin;
	char error[RY_NET_ERROR_BYTES] = "cannot find libnccl-net-railyard.so";
	if (!exam->settings_are_valid) {
		ry_find(&exam->findings, RY_NOTE, "not tried, as a bad setting stops Railyard");
	} else if (!*exam->library ||
		   ry_net_load(&plugin, exam->library, RY_NET_ABI_HIGHEST_FOUND, error)) {
		ry_find(&exam->findings, RY_FAILURE, "%s", error);
		ry_advise(&exam->findings,
			  "Install Railyard again, and keep its bin and lib folders together.");
	} else {
		if (exam->has_gpu) /* The plugin tries GPUDirect only in a process that uses one. */
			ry_start_using_gpu();
		try_init(exam, &plugin);
	}
}
