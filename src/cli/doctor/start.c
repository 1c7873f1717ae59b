/* Starts libfabric, CUDA and the plugin as a job would, and reports what they say. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"
#include "config.h"
#include "gpu/gpu.h"
#include "nccl/platform.h"
#include "nccl/preflight.h"
#include "nccl/rma.h"
#include "ofi/library.h"

#define INSTALL_LIBFABRIC \
	"Install your fabric's libfabric, %d.%d or later, and put its folder on LD_LIBRARY_PATH.", \
		OLDEST_LIBFABRIC_MAJOR, OLDEST_LIBFABRIC_MINOR
#define OLDEST_CUDA 12000
#define GPU_COUNT "the number of GPUs"
#define GIVE_GPUS "a container must be given its GPUs (--gpus all)."

enum cuda_result {
	STUB_LIBRARY = 34,
	NO_DEVICE = 100,
	SYSTEM_NOT_READY = 802,
	DRIVER_MISMATCH = 803,
};

/* Declared here, so that a build without CUDA has them too. */
struct basic_cuda {
	int (*cuInit)(unsigned flags);
	int (*cuDriverGetVersion)(int *version);
	int (*cuGetErrorString)(int result, const char **text);
	int (*cuDeviceGetCount)(int *count);
	int (*cuDevicePrimaryCtxRetain)(void **context, int device);
};

static bool load(struct basic_cuda *driver, char reason[RY_GPU_REASON_MAX])
{
	static const char *const names[] = {
		"cuInit",	    "cuDriverGetVersion",	"cuGetErrorString",
		"cuDeviceGetCount", "cuDevicePrimaryCtxRetain", NULL
	};
	return ry_cuda_bind(driver, names, true, reason) == 0;
}

static const char *remedy_for(int result)
{
	if (result == NO_DEVICE && getenv("CUDA_VISIBLE_DEVICES"))
		return "Correct or unset CUDA_VISIBLE_DEVICES.";
	if (result == STUB_LIBRARY)
		return "Take the CUDA toolkit's stubs folder off LD_LIBRARY_PATH.";
	if (result == SYSTEM_NOT_READY)
		return "Start nvidia-fabricmanager, of the same version as the driver.";
	if (result == DRIVER_MISMATCH)
		return "Install the libcuda of the loaded kernel driver, or reboot after an update.";
	return "Check nvidia-smi and dmesg; " GIVE_GPUS;
}

/* No GPU is no fault, unless the PCI bus has one. */
static void report_absence(const char *cause, const char *remedy)
{
	struct ry_machine machine;
	unsigned on_bus = 0;
	(void)ry_machine_probe(&machine);
	for (unsigned i = 0; i < machine.gpu_count; i++)
		on_bus += machine.parts[machine.gpus[i]].vendor == RY_VENDOR_NVIDIA;
	ry_machine_free(&machine);
	if (!on_bus) {
		ry_report(RY_NOTE, "this host has no NVIDIA GPU");
		return;
	}
	ry_report(RY_FAILURE, "the PCI bus has %u NVIDIA GPU%s, but CUDA has none: %s", on_bus,
		  RY_PLURAL(on_bus), cause);
	ry_advise("%s", remedy);
}

void ry_check_gpu(struct ry_doctor *doctor)
{
	struct basic_cuda driver;
	char cause[RY_GPU_REASON_MAX];
	if (!load(&driver, cause)) {
		ry_note_fact(doctor, ry_fact_of_number(RY_FACT_AMOUNT, GPU_COUNT, 0));
		report_absence(cause, "Install NVIDIA's driver; " GIVE_GPUS);
		return;
	}
	int count = 0, version = 0, result = driver.cuInit(0);
	if (!result)
		result = driver.cuDeviceGetCount(&count);
	if (!result)
		result = count ? driver.cuDriverGetVersion(&version) : NO_DEVICE;
	const char *text = NULL;
	if (result && (driver.cuGetErrorString(result, &text) || !text))
		text = "unknown error";
	doctor->has_gpu = !result;
	ry_note_fact(doctor,
		     ry_fact_of_number(RY_FACT_AMOUNT, GPU_COUNT, result ? 0 : (uint64_t)count));
	if (result == NO_DEVICE || result == STUB_LIBRARY) {
		report_absence(text, remedy_for(result));
	} else if (result) {
		ry_report(RY_FAILURE, "CUDA does not start: %s (error %d)", text, result);
		ry_advise("%s", remedy_for(result));
	} else {
		ry_report(version < OLDEST_CUDA ? RY_WARNING : RY_FINE,
			  "%d GPU%s, with a driver for CUDA %d.%d", count, RY_PLURAL(count),
			  version / 1000, version % 1000 / 10);
		ry_note_fact(
			doctor,
			ry_fact_of_text(RY_FACT_VERSION, "the CUDA driver",
					ry_say("%d.%d", version / 1000, version % 1000 / 10).text));
		if (version < OLDEST_CUDA)
			ry_advise("Install one for CUDA 12 or later, which GPUDirect needs.");
	}
}

#define COMMUNICATOR_ID 1
#define NO_GPUDIRECT "no GPUDirect on "
#define GIN "GPU-initiated networking is "
#define SEE_MORE "Run this again with FI_LOG_LEVEL=info for libfabric's side of it."

/* Lists what FI_PROVIDER could choose from. Whether a job gets any is for the start to say. */
void ry_check_libfabric(struct ry_doctor *doctor)
{
	struct ry_platform platform;
	unsigned major, minor;
	char providers[400];
	(void)unsetenv("FI_PROVIDER");
	ry_platform_read(&platform, "/sys");
	(void)ry_platform_prepare(&platform);
	const struct ry_fabric_library *library = ry_fabric_library();
	if (!library->handle) {
		ry_report(RY_FAILURE, "there is none to use: %s", library->passed_over);
		ry_advise(INSTALL_LIBFABRIC);
		return;
	}
	ry_fabric_version(&major, &minor);
	ry_note_fact(doctor, ry_fact_of_text(RY_FACT_VERSION, "libfabric",
					     ry_say("%u.%u", major, minor).text));
	if (*platform.product)
		ry_note_fact(doctor,
			     ry_fact_of_text(RY_FACT_MODEL, "the machine", platform.product));
	if (library->replaces_a_vendors) {
		ry_report(platform.fabric ? RY_WARNING : RY_NOTE,
			  "%.200s is in use, in place of a vendor's: %s", library->file,
			  library->passed_over);
		ry_advise("Update the vendor's, or add the libraries that it lacks.");
	}
	if (doctor->remote.mode == RY_JOB) /* It would not print the list. */
		return;
	if (library->is_bundled) {
		ry_report(platform.fabric ? RY_WARNING : RY_NOTE,
			  "the bundled one is in use, which has only tcp: %s",
			  library->passed_over);
		if (platform.fabric)
			ry_advise(INSTALL_LIBFABRIC);
	}
	int error = ry_usable_providers(providers, sizeof(providers));
	if (!error) {
		ry_report(RY_FINE, "%u.%u from %s offers %s", major, minor, library->file,
			  providers);
		return;
	}
	ry_report(RY_WARNING, "%u.%u from %s offers no provider that will do", major, minor,
		  library->file);
	ry_advise("Bring up a network interface, or install your fabric's libfabric.");
}

void ry_start_fabric_for_drivers(const struct ry_doctor *doctor)
{
	struct ry_platform platform;
	char providers[400];
	if (!doctor->here.uses_sockets)
		return;
	ry_platform_read(&platform, "/sys");
	if (!ry_platform_prepare(&platform))
		(void)ry_usable_providers(providers, sizeof(providers));
}

static void report_failure(const struct ry_captured_log *log)
{
	size_t last = log->count;
	for (size_t i = 0; i < log->count; i++)
		if (log->lines[i].is_warning)
			last = i;
	for (size_t i = 0; i < last; i++)
		if (log->lines[i].is_warning)
			ry_report_logged(RY_WARNING, log->lines[i].text, SEE_MORE);
	ry_report_logged(RY_FAILURE, last < log->count ? log->lines[last].text : "init failed",
			 SEE_MORE);
}

static bool is_about_gpudirect(const char *text)
{
	return strncmp(text, NO_GPUDIRECT, strlen(NO_GPUDIRECT)) == 0;
}

static bool is_about_gin(const char *text)
{
	return strncmp(text, GIN, strlen(GIN)) == 0;
}

static void report_gpudirect(struct ry_doctor *doctor, const struct ry_captured_log *log, int with,
			     int devices)
{
	doctor->findings.check = "gpudirect";
	doctor->here.has_gpudirect = with == devices;
	if (with)
		ry_report(RY_FINE, "GPU memory registers on %d of %d devices", with, devices);
	else if (!doctor->has_gpu)
		ry_report(RY_NOTE, "not checked, as there is no GPU to use");
	for (size_t i = 0; doctor->has_gpu && i < log->count; i++) {
		char text[RY_FINDING_TEXT_BYTES];
		memcpy(text, log->lines[i].text, sizeof(text));
		if (!is_about_gpudirect(text))
			continue;
		if (!log->lines[i].is_warning) {
			ry_report(RY_NOTE, "%s", text);
			continue;
		}
		char *consequence = strstr(text, " GPU data passes"); /* It is no remedy. */
		if (consequence)
			*consequence = '\0';
		ry_report_logged(RY_WARNING, text, SEE_MORE);
	}
}

/* The plugin's own line says what it chose, and why. */
static void report_gin(struct ry_doctor *doctor, const struct ry_captured_log *log)
{
	doctor->findings.check = "gin";
	if (!doctor->has_gpu)
		ry_report(RY_NOTE, "not checked, as there is no GPU to use");
	for (size_t i = 0; doctor->has_gpu && i < log->count; i++) {
		const char *text = log->lines[i].text;
		if (!is_about_gin(text))
			continue;
		if (log->lines[i].is_warning)
			ry_report_logged(RY_WARNING, text, NULL);
		else
			ry_report(strstr(text, GIN "on") ? RY_FINE : RY_NOTE, "%s", text);
	}
}

static void try_init(struct ry_doctor *doctor, const struct ry_net_plugin *plugin)
{
	struct basic_cuda driver;
	char reason[RY_GPU_REASON_MAX];
	/* The plugin tries GPUDirect only in a process that uses a GPU. */
	if (doctor->has_gpu && load(&driver, reason) && !driver.cuInit(0))
		driver.cuDevicePrimaryCtxRetain(&(void *){ NULL }, 0);

	const struct ry_captured_log *log = ry_capture_log();
	void *context = NULL;
	int devices = 0, with_gpudirect = 0;
	ry_net_show_warnings();
	if (ry_net_init(plugin, &context, COMMUNICATOR_ID, ry_capturing_logger) ||
	    plugin->table.devices(&devices) || devices < 1) {
		report_failure(log);
		return;
	}
	for (int device = 0; device < devices; device++) {
		struct ry_nccl_properties_v12 properties;
		with_gpudirect += !ry_net_properties(plugin, device, &properties) &&
				  properties.memory_kinds & ~RY_NCCL_PTR_HOST;
	}
	const struct ry_nccl_rma *rma = dlsym(plugin->library, "ncclRmaPlugin_v14");
	if (rma && doctor->has_gpu)
		rma->setup.init(&(void *){ NULL }, COMMUNICATOR_ID, ry_capturing_logger);
	ry_net_finalize(plugin, context);
	doctor->plugin_starts = true;

	ry_report(RY_FINE, "Railyard starts, with %d device%s", devices, RY_PLURAL(devices));
	for (size_t i = 0; i < log->count; i++)
		if (log->lines[i].is_warning && !is_about_gpudirect(log->lines[i].text) &&
		    !is_about_gin(log->lines[i].text))
			ry_report_logged(RY_WARNING, log->lines[i].text, SEE_MORE);
	report_gpudirect(doctor, log, with_gpudirect, devices);
	report_gin(doctor, log);
}

void ry_check_start(struct ry_doctor *doctor)
{
	struct ry_net_plugin plugin;
	char error[RY_NET_ERROR_BYTES] = "cannot find " RY_OWN_LIBRARY;
	struct ry_words deferral = ry_find_reason_to_defer("/sys");
	if (!doctor->settings_are_valid) {
		ry_report(RY_NOTE, "not tried, as a bad setting stops Railyard");
	} else if (*deferral.text) {
		doctor->here.stands_aside = true;
		/* What RAILYARD_REQUIRE asks for would then go unchecked. */
		ry_report_logged(doctor->requirements ? RY_FAILURE : RY_NOTE, deferral.text, NULL);
	} else if (!*doctor->library ||
		   ry_net_load(&plugin, doctor->library, RY_NET_ABI_HIGHEST_FOUND, error)) {
		ry_report(RY_FAILURE, "%s", error);
		ry_advise("Install Railyard again, and keep its bin and lib folders together.");
	} else {
		try_init(doctor, &plugin);
	}
}
