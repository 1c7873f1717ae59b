#include "ofi/imports.h"

#include <fnmatch.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#define IS_IMPORT(type) false
#endif

struct library {
	uintptr_t base;
	uintptr_t tags[DT_JMPREL + 1];	    /* of its dynamic section */
	uintptr_t sealed_start, sealed_end; /* the pages made read-only after linking */
};

static uintptr_t page_of(uintptr_t address)
{
	return address & -(uintptr_t)sysconf(_SC_PAGESIZE);
}

static struct library read_headers(const struct dl_phdr_info *info)
{
	struct library library = { .base = info->dlpi_addr };
	for (int i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *header = &info->dlpi_phdr[i];
		uintptr_t start = library.base + header->p_vaddr;
		if (header->p_type == PT_GNU_RELRO) {
			library.sealed_start = page_of(start);
			library.sealed_end = page_of(start + header->p_memsz);
		}
		if (header->p_type != PT_DYNAMIC)
			continue;
		for (const ElfW(Dyn) *entry = (const void *)start; entry->d_tag != DT_NULL; entry++)
			if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL)
				library.tags[entry->d_tag] = entry->d_un.d_val;
	}
	return library;
}

/* glibc turns these offsets into addresses as it loads a library, and others do not. */
static const void *table_at(const struct library *library, int tag)
{
	uintptr_t value = library->tags[tag];
	return (const void *)(value < library->base ? library->base + value : value);
}

static void store(const struct library *library, uintptr_t address, uintptr_t function)
{
	uintptr_t *slot = (uintptr_t *)address;
	void *page = (void *)page_of(address);
	bool sealed = address >= library->sealed_start && address < library->sealed_end;
	if (*slot == function || (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE)))
		return;
	__atomic_store_n(slot, function, __ATOMIC_RELEASE);
	if (sealed)
		mprotect(page, 1, PROT_READ);
}

static void replace_in(const struct library *library, int table_tag, int size_tag,
		       const struct ry_import *imports)
{
	const ElfW(Rela) *entries = table_at(library, table_tag);
	const ElfW(Sym) *symbols = table_at(library, DT_SYMTAB);
	const char *names = table_at(library, DT_STRTAB);
	for (size_t i = 0; i < library->tags[size_tag] / sizeof(*entries); i++) {
		if (!IS_IMPORT(ELF64_R_TYPE(entries[i].r_info)))
			continue;
		const char *name = names + symbols[ELF64_R_SYM(entries[i].r_info)].st_name;
		for (const struct ry_import *import = imports; import->name; import++)
			if (!strcmp(name, import->name))
				store(library, library->base + entries[i].r_offset,
				      (uintptr_t)import->replacement);
	}
}

static int visit(struct dl_phdr_info *info, size_t size, void *imports)
{
	(void)size;
	const char *slash = strrchr(info->dlpi_name, '/');
	const char *name = slash ? slash + 1 : info->dlpi_name;
	if (fnmatch("libfabric.so*", name, 0) && fnmatch("lib*-fi.so", name, 0))
		return 0;
	struct library library = read_headers(info);
	replace_in(&library, DT_JMPREL, DT_PLTRELSZ, imports);
	replace_in(&library, DT_RELA, DT_RELASZ, imports);
	return 0;
}

void ry_imports_replace(const struct ry_import *imports)
{
	dl_iterate_phdr(visit, (void *)imports);
}
