/* profile.h: the files in topology/, as the build compiles them.
 * A list of strings ends with NULL, and is itself NULL if the file does not give it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct ry_default {
	const char *name, *value;
	const char *const *products; /* patterns, of which the host's product must fit one */
	const char *const *unless;   /* "NAME=pattern", of which the user's values must fit none */
	bool needs_userfaultfd;
};

struct ry_profile {
	const char *name;
	const char *const *providers;	   /* core providers; each is in one profile only */
	const char *const *sysfs;	   /* patterns of paths that show the hardware */
	const struct ry_default *defaults; /* ends with one that has no name */
};

/* Best first. Ends with one that has no name. */
extern const struct ry_profile ry_profiles[];
