/* gpu_emulation.h: what the GPU tests of this folder share. They are linked with the strict
 * provider and the fake CUDA driver. */
#pragma once

#include "rigs/cuda/driver.h"
#include "rigs/plugin/cases.h"
#include "rigs/strict/provider/counters.h"

#define RY_LINK_BYTES ry_room_for(1, RY_LARGE)

/* Values of STRICT_PROVIDER and STRICT_GPU. Both ends of every link will be on a GPU. */
void ry_emulate(const char *provider, const char *gpu_support);

/* Frees the end's buffer, and registers another of the same size in its place. */
void ry_move_buffer(struct ry_end *end, unsigned char *memory);

/* Skips them all if the plugin was built without CUDA's headers. */
int ry_run_gpu_cases(const char *name, const struct ry_case *cases, int count);
