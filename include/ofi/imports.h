/* imports.h: makes libfabric, and no other code, call a function of ours in place of libc's. */
#pragma once

struct ry_import {
	const char *name;
	void (*replacement)(void);
};

/* Edits the import tables of libfabric and of its loaded providers, as the dynamic linker does.
 * The list ends with a row that has no name. A table that cannot be written is left alone.
 * One caller at a time. */
void ry_imports_replace(const struct ry_import *imports);
