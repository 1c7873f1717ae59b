/* nccl_file.h: the XML that tells NCCL what it cannot find out, through NCCL_TOPO_FILE. */
#pragma once

#include "topo/layout.h"

#include <limits.h>
#include <stdio.h>

/* Why NCCL needs the file, as a clause for a message; NULL if it does not. */
const char *ry_nccl_file_reason(const struct ry_layout *layout);

/* Writes it, needed or not. Returns 0, or -E2BIG if it would be more than NCCL can hold. */
int ry_nccl_file_write(const struct ry_layout *layout, FILE *stream);

/* The file that the user or the administrator gave NCCL, which must stay in force; or NULL.
 * One that a parent process published does not count: its devices may differ from ours. */
const char *ry_nccl_file_of_user(void);

/* Stores the file where it outlives this process. It is named after its contents, so all runs with
 * one layout share it. Returns 0, or -errno after a warning. */
int ry_nccl_file_publish(const struct ry_layout *layout, char path[PATH_MAX]);
