/* net.h: our declaration of NCCL's network plugin ABI, versions 6 to 12.
 * The names are ours, so that this header can be used beside NCCL's own. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RY_NCCL_HANDLE_BYTES 128
#define RY_NCCL_MAX_REQUESTS 32
#define RY_NCCL_ID_UNDEFINED (-1)

/* For the tables that NCCL looks up; everything else is hidden. */
#define RY_EXPORTED __attribute__((visibility("default")))

typedef enum {
	RY_NCCL_SUCCESS = 0,
	RY_NCCL_CUDA_ERROR = 1,
	RY_NCCL_SYSTEM_ERROR = 2,
	RY_NCCL_INTERNAL_ERROR = 3,
	RY_NCCL_INVALID_ARGUMENT = 4,
	RY_NCCL_INVALID_USAGE = 5,
	RY_NCCL_REMOTE_ERROR = 6,
	RY_NCCL_IN_PROGRESS = 7,
} ry_nccl_result;

enum ry_nccl_memory {
	RY_NCCL_PTR_HOST = 1,
	RY_NCCL_PTR_CUDA = 2,
	RY_NCCL_PTR_DMABUF = 4,
};

typedef void (*ry_nccl_logger)(int level, unsigned long subsystems, const char *file, int line,
			       const char *format, ...);
typedef ry_nccl_result (*ry_nccl_profiler)(void **event, int type, void *parent, int64_t plugin_id,
					   void *details);

struct ry_nccl_config {
	int traffic_class;
};

/* Only plugins that run on the GPU look inside these. */
struct ry_nccl_device_handle;
struct ry_nccl_net_attributes;

struct ry_nccl_members_v9 {
	int count;
	int devices[4];
};

struct ry_nccl_members_v12 {
	int count;
	int devices[8];
};

struct ry_nccl_properties_v6 {
	char *name;
	char *pci_path;
	uint64_t guid;
	int memory_kinds;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
};

struct ry_nccl_properties_v7 {
	struct ry_nccl_properties_v6 v6;
	int device_type;
	int device_version;
};

struct ry_nccl_properties_v8 {
	char *name;
	char *pci_path;
	uint64_t guid;
	int memory_kinds;
	int registration_is_global;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
	int device_type;
	int device_version;
};

/* Version 10 uses this one too. */
struct ry_nccl_properties_v9 {
	char *name;
	char *pci_path;
	uint64_t guid;
	int memory_kinds;
	int registration_is_global;
	int force_flush;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
	int device_type;
	int device_version;
	struct ry_nccl_members_v9 members;
	size_t max_p2p_bytes;
	size_t max_collective_bytes;
};

struct ry_nccl_properties_v11 {
	struct ry_nccl_properties_v9 v9;
	int max_multi_request;
};

struct ry_nccl_properties_v12 {
	char *name;
	char *pci_path;
	uint64_t guid;
	int memory_kinds;
	int registration_is_global;
	int force_flush;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
	int device_type;
	int device_version;
	struct ry_nccl_members_v12 members;
	size_t max_p2p_bytes;
	size_t max_collective_bytes;
	int max_multi_request;
	int16_t rail_id;
	int16_t plane_id;
};

/* The table of any version, since a member keeps its place. Where a signature has changed, the
 * newest has the plain name, and each older one is named after the version that introduced it. */
struct ry_nccl_net {
	const char *name;
	union {
		ry_nccl_result (*init_v6)(ry_nccl_logger logger);
		ry_nccl_result (*init_v10)(ry_nccl_logger logger, ry_nccl_profiler profiler);
		ry_nccl_result (*init)(void **context, uint64_t communicator_id,
				       struct ry_nccl_config *config, ry_nccl_logger logger,
				       ry_nccl_profiler profiler);
	};
	ry_nccl_result (*devices)(int *count);
	union {
		ry_nccl_result (*get_properties_v6)(int device, struct ry_nccl_properties_v6 *out);
		ry_nccl_result (*get_properties_v7)(int device, struct ry_nccl_properties_v7 *out);
		ry_nccl_result (*get_properties_v8)(int device, struct ry_nccl_properties_v8 *out);
		ry_nccl_result (*get_properties_v9)(int device, struct ry_nccl_properties_v9 *out);
		ry_nccl_result (*get_properties_v11)(int device,
						     struct ry_nccl_properties_v11 *out);
		ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v12 *out);
	};
	union {
		ry_nccl_result (*listen_v6)(int device, void *handle, void **listener);
		ry_nccl_result (*listen)(void *context, int device, void *handle, void **listener);
	};
	union {
		ry_nccl_result (*connect_v6)(int device, void *handle, void **comm);
		ry_nccl_result (*connect_v7)(int device, void *handle, void **comm,
					     struct ry_nccl_device_handle **device_comm);
		ry_nccl_result (*connect_v10)(int device, struct ry_nccl_config *config,
					      void *handle, void **comm,
					      struct ry_nccl_device_handle **device_comm);
		ry_nccl_result (*connect)(void *context, int device, void *handle, void **comm,
					  struct ry_nccl_device_handle **device_comm);
	};
	union {
		ry_nccl_result (*accept_v6)(void *listener, void **comm);
		ry_nccl_result (*accept)(void *listener, void **comm,
					 struct ry_nccl_device_handle **device_comm);
	};
	union {
		ry_nccl_result (*reg_mr_v6)(void *comm, void *data, int size, int kind,
					    void **region);
		ry_nccl_result (*reg_mr)(void *comm, void *data, size_t size, int kind,
					 void **region);
	};
	ry_nccl_result (*reg_mr_dmabuf)(void *comm, void *data, size_t size, int kind,
					uint64_t offset, int fd, void **region);
	ry_nccl_result (*dereg_mr)(void *comm, void *region);
	union {
		ry_nccl_result (*isend_v6)(void *comm, void *data, int size, int tag, void *region,
					   void **request);
		ry_nccl_result (*isend_v9)(void *comm, void *data, size_t size, int tag,
					   void *region, void **request);
		ry_nccl_result (*isend)(void *comm, void *data, size_t size, int tag, void *region,
					void *profile, void **request);
	};
	union {
		ry_nccl_result (*irecv_v6)(void *comm, int count, void **data, int *sizes,
					   int *tags, void **regions, void **request);
		ry_nccl_result (*irecv_v9)(void *comm, int count, void **data, size_t *sizes,
					   int *tags, void **regions, void **request);
		ry_nccl_result (*irecv)(void *comm, int count, void **data, size_t *sizes,
					int *tags, void **regions, void **profiles, void **request);
	};
	ry_nccl_result (*iflush)(void *comm, int count, void **data, int *sizes, void **regions,
				 void **request);
	ry_nccl_result (*test)(void *request, int *done, int *sizes);
	ry_nccl_result (*close_send)(void *comm);
	ry_nccl_result (*close_recv)(void *comm);
	ry_nccl_result (*close_listen)(void *listener);
	ry_nccl_result (*get_device_mr)(void *comm, void *region, void **device_region);
	ry_nccl_result (*irecv_consumed)(void *comm, int count, void *request);
	union {
		ry_nccl_result (*fuse_v9)(int *device, struct ry_nccl_members_v9 *members);
		ry_nccl_result (*fuse)(int *device, struct ry_nccl_members_v12 *members);
	};
	ry_nccl_result (*finalize)(void *context);
	ry_nccl_result (*set_net_attributes)(void *context, struct ry_nccl_net_attributes *values);
};

/* How much of the table a version has. */
static inline size_t ry_nccl_net_bytes(int version)
{
	if (version < 7)
		return offsetof(struct ry_nccl_net, get_device_mr);
	if (version < 9)
		return offsetof(struct ry_nccl_net, fuse);
	return version < 11 ? offsetof(struct ry_nccl_net, finalize) : sizeof(struct ry_nccl_net);
}
