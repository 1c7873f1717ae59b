/* Sets up an emulated NIC and GPU for the GPU tests of this folder. */
#include "nccl/gpu_emulation.h"

#include "config.h"

void ry_emulate(const char *provider, const char *gpu_support)
{
	ry_set("STRICT_PROVIDER", provider);
	ry_set("STRICT_GPU", gpu_support);
	ry_set("TEST_GPU", "both");
}

void ry_move_buffer(struct ry_end *end, unsigned char *memory)
{
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
	ry_blank_unmap(end->memory, end->bytes);
	end->memory = memory;
	end->region = ry_region_open(end->comm, memory, end->bytes);
}

int ry_run_gpu_cases(const char *name, const struct ry_case *cases, int count)
{
#ifdef HAVE_CUDA
	return ry_run_strict_cases(name, cases, count);
#else
	(void)name, (void)cases, (void)count;
	return ry_skip_program("the plugin was built without CUDA's headers");
#endif
}
