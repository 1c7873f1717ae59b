/* NVIDIA's driver. These few calls are declared here, so that a build without CUDA has them too. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/doctor/exam.h"
#include "topo/machine.h"

#define OLDEST_CUDA 12000

enum cuda_result {
	STUB_LIBRARY = 34,
	NO_DEVICE = 100,
	SYSTEM_NOT_READY = 802,
	DRIVER_MISMATCH = 803,
};

struct driver {
	int (*cuInit)(unsigned flags);
	int (*cuDriverGetVersion)(int *version);
	int (*cuGetErrorString)(int result, const char **text);
	int (*cuDeviceGetCount)(int *count);
	int (*cuDevicePrimaryCtxRetain)(void **context, int device);
};

/* NULL, or the loader's complaint. */
static const char *load(struct driver *driver)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(call) (driver->call = dlsym(library, #call))
	if (library && FIND(cuInit) && FIND(cuDriverGetVersion) && FIND(cuGetErrorString) &&
	    FIND(cuDeviceGetCount) && FIND(cuDevicePrimaryCtxRetain))
		return NULL;
	const char *complaint = dlerror();
	return complaint ? complaint : "libcuda.so.1 is incomplete";
}

void ry_start_using_gpu(void)
{
	struct driver driver;
	void *context;
	if (!load(&driver) && !driver.cuInit(0))
		driver.cuDevicePrimaryCtxRetain(&context, 0);
}

static unsigned count_gpus_on_bus(void)
{
	struct ry_machine machine;
	char why[200];
	unsigned count = 0;
	if (ry_machine_probe(&machine, why, sizeof(why)))
		return 0;
	for (unsigned i = 0; i < machine.gpu_count; i++)
		count += machine.parts[machine.gpus[i]].vendor == RY_VENDOR_NVIDIA;
	ry_machine_free(&machine);
	return count;
}

static const char *remedy_for(int result)
{
	if (result == NO_DEVICE && getenv("CUDA_VISIBLE_DEVICES"))
		return "Correct or unset CUDA_VISIBLE_DEVICES.";
	switch (result) {
	case STUB_LIBRARY:
		return "Take the CUDA toolkit's stubs folder off LD_LIBRARY_PATH.";
	case SYSTEM_NOT_READY:
		return "Start nvidia-fabricmanager, of the same version as the driver.";
	case DRIVER_MISMATCH:
		return "Install the libcuda of the loaded kernel driver, or reboot after an update.";
	default:
		return "Check nvidia-smi and dmesg; a container must be given its GPUs (--gpus all).";
	}
}

/* No GPU is no fault, unless the PCI bus has one. */
static void report_absence(struct ry_findings *findings, const char *cause, const char *remedy)
{
	unsigned on_bus = count_gpus_on_bus();
	if (!on_bus) {
		ry_find(findings, RY_NOTE, "this host has no NVIDIA GPU");
		return;
	}
	ry_find(findings, RY_FAILURE, "the PCI bus has %u NVIDIA GPU%s, but CUDA has none: %s",
		on_bus, on_bus == 1 ? "" : "s", cause);
	ry_advise(findings, "%s", remedy);
}

static void report_refusal(struct ry_findings *findings, const struct driver *driver, int result)
{
	const char *text = NULL;
	if (driver->cuGetErrorString(result, &text) || !text)
		text = "unknown error";
	if (result == NO_DEVICE || result == STUB_LIBRARY) {
		report_absence(findings, text, remedy_for(result));
		return;
	}
	ry_find(findings, RY_FAILURE, "CUDA does not start: %s (error %d)", text, result);
	ry_advise(findings, "%s", remedy_for(result));
}

void ry_check_gpu(struct ry_exam *exam)
{
	struct ry_findings *findings = &exam->findings;
	struct driver driver;
	const char *complaint = load(&driver);
	if (complaint) {
		char cause[400]; /* hwloc may use the loader too. */
		(void)snprintf(cause, sizeof(cause), "%s", complaint);
		report_absence(
			findings, cause,
			"Install NVIDIA's driver; a container must be given its GPUs (--gpus all).");
		return;
	}
	int count = 0, version = 0, result = driver.cuInit(0);
	if (!result)
		result = driver.cuDeviceGetCount(&count);
	if (!result)
		result = count ? driver.cuDriverGetVersion(&version) : NO_DEVICE;
	if (result) {
		report_refusal(findings, &driver, result);
		return;
	}
	exam->has_gpu = true;
	ry_find(findings, version < OLDEST_CUDA ? RY_WARNING : RY_FINE,
		"%d GPU%s, with a driver for CUDA %d.%d", count, count == 1 ? "" : "s",
		version / 1000, version % 1000 / 10);
	if (version < OLDEST_CUDA)
		ry_advise(findings, "Install one for CUDA 12 or later, which GPUDirect needs.");
}
