/* quirks.h: what is special about each provider, beyond what its fi_info says. */
#pragma once

#include <rdma/fabric.h>
#include <stdbool.h>

/* Best first. */
enum ry_rank {
	RY_RANK_OWN_FABRIC,	  /* The provider made for this very hardware. */
	RY_RANK_EMULATING_FABRIC, /* Likewise, with protocols of its own on top. */
	RY_RANK_VERBS,
	RY_RANK_OTHER_HARDWARE,
	RY_RANK_NATIVE_TCP,
	RY_RANK_LAYERED_TCP,
	RY_RANK_UNKNOWN,
	RY_RANK_SLOW,
	RY_RANK_ONE_HOST,
};

/* An endpoint option that must be off on lanes with GPU memory. */
struct ry_gpu_option {
	int name;
	const char *variable; /* If set to variable_value, that has the same effect. May be NULL. */
	bool variable_value;
	const char *refusal; /* What it means if the provider refuses, and the cure. */
};

struct ry_gpu_quirks {
	uint32_t dmabuf_since;	  /* Earlier releases would take a dma-buf for an iovec. */
	uint32_t ordering_vendor; /* Its NICs write each aligned 128 bytes in order; 0 if none. */
	bool has_efa_options;	  /* It tells whether writes are emulated, and whether ordered. */
	struct ry_gpu_option disabled[3]; /* up to the first without a refusal */
};

struct ry_quirks {
	const char *provider;
	const char *fabric;    /* If set, the row is only for fabrics whose name starts so. */
	const char *false_nic; /* Domains with this in their name are no NIC of their own. */
	const struct ry_gpu_quirks *gpu; /* NULL if it is never given GPU memory. */
	const char *writedata_variable; /* If set, immediates need it on, and go by fi_writedata. */
	const char *if_invalid; /* Advice for when opening an endpoint gives EINVAL, or NULL. */
	const char *if_domain_refused;	      /* Likewise for when opening a domain fails. */
	const char *immediates_lost_variable; /* If set and on, immediates never arrive, so trailers
						 stand in. */
	enum ry_rank rank;
	/* The first libfabric whose write-with-data is safe; 0 if none. */
	uint32_t immediate_since;
	/* The first whose target learns the length of such a write; 0 if none. */
	uint32_t lengths_since;
	/* If set, closing may wait for a peer, and from this release on it touches neither buffers
	 * nor contexts. Ending the registrations then stops late writes, with no need to reopen the
	 * endpoint. */
	uint32_t revocable_since;
	/* Up to this release, messages up to max_copied go through packets of its own. */
	uint32_t copies_until;
	size_t max_copied;
	unsigned max_endpoints;
	unsigned traffic_classes; /* Bit n: the label FI_TC_BEST_EFFORT + n has an effect. */
	size_t max_send;	  /* 0 if max_msg_size holds for sends too. */
	float latency_us;	  /* A typical figure, which only steers NCCL's tuning. */
	bool software;
	bool immediate_crashes;
	bool copies_with_cuda;	  /* The reason why `gpu` is NULL, though it may offer FI_HMEM. */
	bool registers_per_write; /* It pins a buffer that comes without a descriptor, each time. */
	bool ip_interfaces;	  /* Its domains are the kernel's network interfaces. */
	bool waitable;		  /* Its wait descriptor tells of all work, connections included. */
	bool shares_domain_state; /* Keep its own locks on, and close one domain at a time. */
	bool one_domain;  /* A NIC's endpoints share it, and none holds up another by that. */
	bool one_queue;	  /* Posts to all peers share the entries that tx_attr counts. */
	bool keys_recur;  /* Unless told not to, it gives new memory the key of a closed one. */
	bool pins_queues; /* An endpoint pins a packet for each entry of its queues. */
	bool posts_message_buffers; /* An endpoint that may receive posts many megabytes. */
	bool hastens_control; /* Unless NCCL names a class, control packets take the fastest. */
	bool lends_mapping; /* Closing an endpoint unmaps memory that this process's others use. */
	bool named_by_pid;  /* A dead process's leftovers would block the next one with its id. */
	bool removes_addresses; /* fi_av_remove is quick, and safe even if that peer comes back. */
	bool numbers_sends; /* After one has failed, the peer takes no more from that endpoint. */
	bool may_emulate_writes; /* An option tells. A failure does not end such a write. */
	bool needs_event_queue;	 /* Without one it aborts when an operation of its own fails. */
	bool resolves_writers, nic_acknowledges, connects; /* See struct ry_traits. */
};

/* Never NULL: an unknown provider gets cautious values. */
const struct ry_quirks *ry_quirks_of(const struct fi_info *info);

static inline bool ry_is_tcp(const struct ry_quirks *quirks)
{
	return quirks->rank == RY_RANK_NATIVE_TCP || quirks->rank == RY_RANK_LAYERED_TCP;
}
