/* own_files.h: the private files of an install, which lie in the folder "railyard" beside the
 * plugin. Threads: locate them once, before any other thread asks. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

/* Takes the plugin's file, or NULL if there is none. */
void ry_own_files_locate(const char *plugin);

/* Where the file is, or else where it belongs. A build's folder has it next to the plugin. */
struct ry_file_path ry_own_file(const char *name);

/* Whether it is where a distribution keeps its libraries, such as /usr/lib64. */
bool ry_is_system_folder(const char *path);
