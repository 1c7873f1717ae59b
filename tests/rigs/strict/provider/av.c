/* Addresses and address vectors. */
#include "rigs/strict/provider/objects.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every byte matters, so a client that cuts an address short reaches nobody. */
int strict_address_export(const struct strict_personality *is, struct strict_address address,
			  void *bytes, size_t *size)
{
	size_t room = *size;
	for (size_t i = 0; i < is->address_bytes && i < room; i++)
		((uint8_t *)bytes)[i] = ((uint8_t *)&address)[i % sizeof(address)];
	*size = is->address_bytes;
	return room < is->address_bytes ? -FI_ETOOSMALL : 0;
}

static struct strict_address import(const struct strict_personality *is, const char *bytes)
{
	struct strict_address address;
	memcpy(&address, bytes, sizeof(address));
	bool whole =
		memcmp(bytes, bytes + sizeof(address), is->address_bytes - sizeof(address)) == 0;
	return whole ? address : (struct strict_address){ 0 };
}

static size_t index_of(const struct strict_av *av, struct strict_address address)
{
	size_t i = 0;
	while (i < av->count &&
	       !(av->entries[i].references && strict_same_address(av->entries[i].address, address)))
		i++;
	return i;
}

bool strict_av_holds(const struct strict_av *av, struct strict_address address)
{
	return index_of(av, address) < av->count;
}

static struct strict_av_entry *entry_at(const struct strict_av *av, fi_addr_t index)
{
	if (index >= av->count || !av->entries[index].references)
		strict_breach("fi-addr", "%#llx is not in the address vector",
			      (unsigned long long)index);
	return &av->entries[index];
}

struct strict_address strict_av_address(const struct strict_av *av, fi_addr_t index)
{
	return entry_at(av, index)->address;
}

/* Of duplicates, cxi keeps count, efa does not, and opx makes new entries. */
static fi_addr_t insert_one(struct strict_av *av, struct strict_address address)
{
	enum strict_family family = av->domain->is->family;
	size_t index = family == STRICT_OPX ? av->count : index_of(av, address);
	if (index < av->count) {
		av->entries[index].references += family == STRICT_CXI;
		return index;
	}
	struct strict_av_entry *grown = realloc(av->entries, (av->count + 1) * sizeof(*grown));
	if (!grown)
		strict_fail("no memory for an address");
	av->entries = grown;
	av->entries[av->count] = (struct strict_av_entry){ address, 1 };
	return av->count++;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	(void)context;
	struct strict_av *av = (struct strict_av *)fid;
	const struct strict_personality *is = av->domain->is;
	if (flags & ~FI_MORE)
		return -FI_EBADFLAGS;
	strict_enter(av->domain);
	for (size_t i = 0; i < count; i++) {
		fi_addr_t index =
			insert_one(av, import(is, (const char *)addresses + i * is->address_bytes));
		if (indices)
			indices[i] = index;
	}
	strict_leave(av->domain);
	return (int)count;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	(void)flags;
	struct strict_av *av = (struct strict_av *)fid;
	strict_enter(av->domain);
	for (size_t i = 0; i < count; i++)
		entry_at(av, indices[i])->references--;
	strict_leave(av->domain);
	return 0;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *bytes, size_t *size)
{
	struct strict_av *av = (struct strict_av *)fid;
	strict_enter(av->domain);
	int result =
		strict_address_export(av->domain->is, strict_av_address(av, index), bytes, size);
	strict_leave(av->domain);
	return result;
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *text, size_t *size)
{
	const struct strict_personality *is = ((struct strict_av *)fid)->domain->is;
	*size = 1 + (size_t)snprintf(text, *size, "fi_addr_%s://%u", is->provider,
				     ntohs(import(is, bytes).port));
	return text;
}

static int av_close(struct fid *fid)
{
	struct strict_av *av = (struct strict_av *)fid;
	int err = strict_disown(av->domain, &av->users);
	if (err)
		return err;
	free(av->entries);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = { .close = av_close };
static struct fi_ops_av av_ops = {
	.insert = av_insert, .remove = av_remove, .lookup = av_lookup, .straddr = av_straddr
};
STRICT_FILL_GAPS(av_fid_ops)
STRICT_FILL_GAPS(av_ops)

int strict_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **out,
		   void *context)
{
	if (attr->name || attr->flags)
		return -FI_ENOSYS;
	struct strict_av *av = strict_allocate(sizeof(*av));
	av->domain = (struct strict_domain *)fid;
	av->fid.ops = &av_ops;
	strict_adopt(av->domain, &av->fid.fid, (struct fid){ FI_CLASS_AV, context, &av_fid_ops });
	*out = &av->fid;
	return 0;
}
