/* Loads the empty library that bears the soname libnccl-net.so. */
#include "nccl/default_name.h"

#include "base/log.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STAND_IN "railyard-default-name.so"

static char own_folder[PATH_MAX];

/* The path may be relative, and the application may change its directory later. */
__attribute__((constructor)) static void find_own_folder(void)
{
	Dl_info library;
	if (dladdr(own_folder, &library) && realpath(library.dli_fname, own_folder))
		*strrchr(own_folder, '/') = '\0';
	else
		*own_folder = '\0';
}

static bool load_from(const char *subfolder)
{
	char path[PATH_MAX + 64];
	(void)snprintf(path, sizeof(path), "%s/%s" STAND_IN, own_folder, subfolder);
	return *own_folder && dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

void ry_default_name_claim(void)
{
	static bool tried;
	if (tried)
		return;
	tried = true;
	if (!load_from("railyard/") && !load_from("") && getenv("NCCL_NET_PLUGIN") &&
	    !getenv("NCCL_NET_PLUGIN_REF_COUNT"))
		RY_WARN("cannot load %.300s/railyard/" STAND_IN ". Without it, NCCL 2.28 and 2.29 "
			"forget NCCL_NET_PLUGIN when the last communicator goes. Install that file "
			"too, or set NCCL_NET_PLUGIN_REF_COUNT=1.",
			own_folder);
	(void)dlerror(); /* The application's next error is its own. */
}
