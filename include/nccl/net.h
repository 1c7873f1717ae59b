/* net.h: our declaration of NCCL's network plugin ABI, versions 6 to 12.
 * The names are ours, so that this header can be used beside NCCL's own. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RY_NCCL_HANDLE_BYTES 128
#define RY_NCCL_MAX_REQUESTS 32
#define RY_NCCL_ID_UNDEFINED (-1)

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
	char *name;
	char *pci_path;
	uint64_t guid;
	int memory_kinds;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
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

/* Each signature is named after the version that introduced it. */
typedef ry_nccl_result ry_nccl_init_v6_fn(ry_nccl_logger logger);
typedef ry_nccl_result ry_nccl_init_v10_fn(ry_nccl_logger logger, ry_nccl_profiler profiler);
typedef ry_nccl_result ry_nccl_init_v11_fn(void **context, uint64_t communicator_id,
					   struct ry_nccl_config *config, ry_nccl_logger logger,
					   ry_nccl_profiler profiler);
typedef ry_nccl_result ry_nccl_devices_fn(int *count);
typedef ry_nccl_result ry_nccl_listen_v6_fn(int device, void *handle, void **listener);
typedef ry_nccl_result ry_nccl_listen_v11_fn(void *context, int device, void *handle,
					     void **listener);
typedef ry_nccl_result ry_nccl_connect_v6_fn(int device, void *handle, void **comm);
typedef ry_nccl_result ry_nccl_connect_v7_fn(int device, void *handle, void **comm,
					     struct ry_nccl_device_handle **device_comm);
typedef ry_nccl_result ry_nccl_connect_v10_fn(int device, struct ry_nccl_config *config,
					      void *handle, void **comm,
					      struct ry_nccl_device_handle **device_comm);
typedef ry_nccl_result ry_nccl_connect_v11_fn(void *context, int device, void *handle, void **comm,
					      struct ry_nccl_device_handle **device_comm);
typedef ry_nccl_result ry_nccl_accept_v6_fn(void *listener, void **comm);
typedef ry_nccl_result ry_nccl_accept_v7_fn(void *listener, void **comm,
					    struct ry_nccl_device_handle **device_comm);
typedef ry_nccl_result ry_nccl_reg_mr_v6_fn(void *comm, void *data, int size, int kind,
					    void **region);
typedef ry_nccl_result ry_nccl_reg_mr_v8_fn(void *comm, void *data, size_t size, int kind,
					    void **region);
typedef ry_nccl_result ry_nccl_reg_mr_dmabuf_fn(void *comm, void *data, size_t size, int kind,
						uint64_t offset, int fd, void **region);
typedef ry_nccl_result ry_nccl_dereg_mr_fn(void *comm, void *region);
typedef ry_nccl_result ry_nccl_isend_v6_fn(void *comm, void *data, int size, int tag, void *region,
					   void **request);
typedef ry_nccl_result ry_nccl_isend_v9_fn(void *comm, void *data, size_t size, int tag,
					   void *region, void **request);
typedef ry_nccl_result ry_nccl_isend_v10_fn(void *comm, void *data, size_t size, int tag,
					    void *region, void *profile, void **request);
typedef ry_nccl_result ry_nccl_irecv_v6_fn(void *comm, int count, void **data, int *sizes,
					   int *tags, void **regions, void **request);
typedef ry_nccl_result ry_nccl_irecv_v9_fn(void *comm, int count, void **data, size_t *sizes,
					   int *tags, void **regions, void **request);
typedef ry_nccl_result ry_nccl_irecv_v10_fn(void *comm, int count, void **data, size_t *sizes,
					    int *tags, void **regions, void **profiles,
					    void **request);
typedef ry_nccl_result ry_nccl_iflush_fn(void *comm, int count, void **data, int *sizes,
					 void **regions, void **request);
typedef ry_nccl_result ry_nccl_test_fn(void *request, int *done, int *sizes);
typedef ry_nccl_result ry_nccl_close_fn(void *object);
typedef ry_nccl_result ry_nccl_get_device_mr_fn(void *comm, void *region, void **device_region);
typedef ry_nccl_result ry_nccl_irecv_consumed_fn(void *comm, int count, void *request);
typedef ry_nccl_result ry_nccl_set_net_attributes_fn(void *context,
						     struct ry_nccl_net_attributes *attributes);

struct ry_nccl_net_v6 {
	const char *name;
	ry_nccl_init_v6_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v6 *properties);
	ry_nccl_listen_v6_fn *listen;
	ry_nccl_connect_v6_fn *connect;
	ry_nccl_accept_v6_fn *accept;
	ry_nccl_reg_mr_v6_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v6_fn *isend;
	ry_nccl_irecv_v6_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
};

struct ry_nccl_net_v7 {
	const char *name;
	ry_nccl_init_v6_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v7 *properties);
	ry_nccl_listen_v6_fn *listen;
	ry_nccl_connect_v7_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v6_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v6_fn *isend;
	ry_nccl_irecv_v6_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
};

struct ry_nccl_net_v8 {
	const char *name;
	ry_nccl_init_v6_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v8 *properties);
	ry_nccl_listen_v6_fn *listen;
	ry_nccl_connect_v7_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v8_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v6_fn *isend;
	ry_nccl_irecv_v6_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
};

struct ry_nccl_net_v9 {
	const char *name;
	ry_nccl_init_v6_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v9 *properties);
	ry_nccl_listen_v6_fn *listen;
	ry_nccl_connect_v7_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v8_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v9_fn *isend;
	ry_nccl_irecv_v9_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
	ry_nccl_result (*make_virtual_device)(int *device, struct ry_nccl_members_v9 *members);
};

struct ry_nccl_net_v10 {
	const char *name;
	ry_nccl_init_v10_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v9 *properties);
	ry_nccl_listen_v6_fn *listen;
	ry_nccl_connect_v10_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v8_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v10_fn *isend;
	ry_nccl_irecv_v10_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
	ry_nccl_result (*make_virtual_device)(int *device, struct ry_nccl_members_v9 *members);
};

struct ry_nccl_net_v11 {
	const char *name;
	ry_nccl_init_v11_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v11 *properties);
	ry_nccl_listen_v11_fn *listen;
	ry_nccl_connect_v11_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v8_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v10_fn *isend;
	ry_nccl_irecv_v10_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
	ry_nccl_result (*make_virtual_device)(int *device, struct ry_nccl_members_v9 *members);
	ry_nccl_close_fn *finalize;
	ry_nccl_set_net_attributes_fn *set_net_attributes;
};

struct ry_nccl_net_v12 {
	const char *name;
	ry_nccl_init_v11_fn *init;
	ry_nccl_devices_fn *devices;
	ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v12 *properties);
	ry_nccl_listen_v11_fn *listen;
	ry_nccl_connect_v11_fn *connect;
	ry_nccl_accept_v7_fn *accept;
	ry_nccl_reg_mr_v8_fn *reg_mr;
	ry_nccl_reg_mr_dmabuf_fn *reg_mr_dmabuf;
	ry_nccl_dereg_mr_fn *dereg_mr;
	ry_nccl_isend_v10_fn *isend;
	ry_nccl_irecv_v10_fn *irecv;
	ry_nccl_iflush_fn *iflush;
	ry_nccl_test_fn *test;
	ry_nccl_close_fn *close_send, *close_recv, *close_listen;
	ry_nccl_get_device_mr_fn *get_device_mr;
	ry_nccl_irecv_consumed_fn *irecv_consumed;
	ry_nccl_result (*make_virtual_device)(int *device, struct ry_nccl_members_v12 *members);
	ry_nccl_close_fn *finalize;
	ry_nccl_set_net_attributes_fn *set_net_attributes;
};
