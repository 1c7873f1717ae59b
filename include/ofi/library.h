/* library.h: which libfabric this process uses. It is loaded at the first call, not linked, so that
 * the plugin loads on a host that has none. Threads: any. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct ry_fabric_library {
	void *handle; /* NULL if none will do */
	char file[PATH_MAX];
	bool is_bundled;
	bool is_global;		 /* The application, or a library of its, has made it so. */
	bool host_has_unfit;	 /* too old, or it does not load */
	bool replaces_a_vendors; /* Another of the host's serves, as that one is unfit. */
	char passed_over[400]; /* Why the host's, or that vendor's, is not in use; or else empty. */
};

const struct ry_fabric_library *ry_fabric_library(void);

/* Returns 0 if there is one, or -ENODEV after a warning that names the cause. */
int ry_fabric_library_check(void);

/* Has `function` called at exit(), while libfabric still works. Only the first call counts. */
void ry_fabric_call_at_exit(void (*function)(void));

/* Of rdma/providers/fi_prov.h, which 1.15 does not install. */
struct fi_provider;
int fi_param_get(struct fi_provider *provider, const char *param_name, void *value);

/* For that function, as its last step: gives the endpoints that are closing time to do so. */
void ry_fabric_finish_closes(void);

/* The one export of railyard-exit-hook.so. */
void ry_exit_hook_set(void (*function)(void));
