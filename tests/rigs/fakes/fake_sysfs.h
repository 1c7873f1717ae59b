/* fake_sysfs.h: a made-up sysfs in a temporary folder, one for each test program. */
#pragma once

#include <check.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char sysfs[] = "/tmp/railyard-sysfs-XXXXXX";

/* Each entry is a path and its content. Content that starts with '/' makes a link to that place. */
static inline void make_sysfs(const char *const tree[][2], size_t count)
{
	ck_assert_ptr_nonnull(mkdtemp(sysfs));
	for (size_t i = 0; i < count; i++) {
		char path[PATH_MAX];
		char target[PATH_MAX];
		(void)snprintf(path, sizeof(path), "%s%s", sysfs, tree[i][0]);
		(void)snprintf(target, sizeof(target), "%s%s", sysfs, tree[i][1]);
		for (char *slash = path + strlen(sysfs); (slash = strchr(slash + 1, '/'));) {
			*slash = '\0';
			mkdir(path, 0700);
			*slash = '/';
		}
		if (tree[i][1][0] == '/') {
			ck_assert_int_eq(symlink(target, path), 0);
			continue;
		}
		FILE *file = fopen(path, "w");
		ck_assert(file && fputs(tree[i][1], file) >= 0 && !fclose(file));
	}
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
			       struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

static inline void remove_sysfs(void)
{
	nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
