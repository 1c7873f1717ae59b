/* Finds the files that were installed with the plugin, wherever the install has been moved. */
#include "base/own_files.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[PATH_MAX];

void ry_own_files_locate(const char *plugin)
{
	if (plugin && realpath(plugin, folder))
		*strrchr(folder, '/') = '\0';
	else
		*folder = '\0';
}

struct ry_file_path ry_own_file(const char *name)
{
	if (!*folder)
		return (struct ry_file_path){ "" };
	struct ry_file_path installed = ry_path("%s/railyard/%s", folder, name),
			    beside = ry_path("%s/%s", folder, name);
	return access(installed.text, F_OK) && !access(beside.text, F_OK) ? beside : installed;
}

bool ry_is_system_folder(const char *path)
{
	return !fnmatch("?(/usr)/lib?(64)?(/*-linux-gnu)", path, FNM_EXTMATCH | FNM_PATHNAME);
}
