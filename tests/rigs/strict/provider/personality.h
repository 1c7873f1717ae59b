/* personality.h: what each emulated provider offers and demands, as data. */
#pragma once

#include <rdma/fabric.h>
#include <stdbool.h>

#define STRICT_MAX_IOV 4
#define STRICT_MAX_ADDRESS 40

enum strict_family {
	STRICT_EFA_DIRECT,
	STRICT_EFA,
	STRICT_CXI,
	STRICT_OPX,
};

/* What becomes of a write that carries an immediate. */
enum strict_immediate {
	STRICT_DELIVERED,
	STRICT_REFUSED,
	STRICT_LOST, /* The bytes arrive, but the target gets no completion. */
};

/* One libfabric fabric: the part that does not vary with the NIC or the release. */
struct strict_personality {
	enum strict_family family;
	const char *provider, *fabric, *domain_prefix, *domain_suffix;
	uint32_t protocol, address_format;
	size_t address_bytes;
	size_t bits_per_second;
	uint64_t mode, order;
	int mr_modes[4]; /* One fi_info each, per NIC. */
	unsigned mr_mode_count;
	bool needs_mr_hmem;
	uint32_t dmabuf_since;
	size_t provider_key_bytes, client_key_bytes, immediate_bytes;
	size_t max_send, max_rma, max_inject, max_rma_inject, max_iov;
	size_t default_queue, max_queue;
	size_t least_cq; /* The queue can overrun, and has at least this size; 0 if it cannot. */
	unsigned max_endpoints; /* per process and NIC; 0 for no limit */
	enum fi_threading threading;
	enum fi_progress progress;
	bool hardware_rma; /* The target need not poll. */
	/* Error codes of a transmit; 0 for silence. */
	int unreachable_error, revoked_key_error;
};

/* A value of STRICT_PROVIDER: some fabrics, on a kind of NIC, in a release of libfabric. */
struct strict_variant {
	const char *name;
	const struct strict_personality *fabrics[2];
	uint32_t release;
	uint64_t extra_mode;
	enum strict_immediate by_writedata, by_writemsg;
	bool no_device_rdma;
	bool needs_rx_cq_data;
};

/* Ends with a NULL name. */
extern const struct strict_variant strict_variants[];
