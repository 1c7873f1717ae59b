/* The baseline. It has a plugin's calls, so that the same code drives and checks it.
 * A comm is one socket with no framing: a receive must be exactly as large as its message. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/side.h"

struct tcp_request {
	struct tcp_queue *queue;
	char *rest;
	size_t left;
	int size;
};

/* Requests finish in the order of posting. */
struct tcp_queue {
	int socket;
	bool sends;
	uint64_t posted, finished;
	struct tcp_request requests[RY_NCCL_MAX_REQUESTS];
};

/* A listener is one too. */
struct tcp_comm {
	int socket;
	struct tcp_queue out, in;
	char filler; /* stands for an empty message, which a stream cannot carry */
};

static union ry_ip_address this_host, other_host;

static ry_nccl_result failure(const char *action, int error)
{
	RY_WARN("plain TCP cannot %s: %s", action, strerror(-error));
	return RY_NCCL_SYSTEM_ERROR;
}

static ry_nccl_result wrap_socket(int socket, const char *action, void **out)
{
	if (socket < 0)
		return failure(action, socket);
	struct tcp_comm *comm = ry_zeroed(1, sizeof(*comm));
	comm->socket = comm->out.socket = comm->in.socket = socket;
	comm->out.sends = true;
	*out = comm;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result tcp_init(ry_nccl_logger logger)
{
	(void)logger;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result tcp_listen(int device, void *handle, void **listener)
{
	(void)device;
	union ry_ip_address address = this_host;
	address.v4.sin_port = 0;
	int socket = ry_socket_listen(&address, false);
	memcpy(handle, &address.v4.sin_port, sizeof(in_port_t));
	return wrap_socket(socket, "listen", listener);
}

/* Only the port comes from the handle, so a peer cannot send us to another host. */
static ry_nccl_result tcp_connect(int device, void *handle, void **comm,
				  struct ry_nccl_device_handle **device_comm)
{
	(void)device, (void)device_comm;
	union ry_ip_address address = other_host;
	memcpy(&address.v4.sin_port, handle, sizeof(in_port_t));
	/* No need to wait: until it is connected, the socket just takes no data. */
	return wrap_socket(ry_socket_connect(&address, 0), "connect", comm);
}

static ry_nccl_result tcp_accept(void *listener, void **comm,
				 struct ry_nccl_device_handle **device_comm)
{
	(void)device_comm;
	*comm = NULL;
	int socket = ry_socket_accept(((struct tcp_comm *)listener)->socket,
				      &(union ry_ip_address){ 0 });
	return socket == -EAGAIN ? RY_NCCL_SUCCESS : wrap_socket(socket, "accept", comm);
}

static ry_nccl_result tcp_reg_mr(void *comm, void *data, size_t size, int kind, void **region)
{
	(void)comm, (void)data, (void)size, (void)kind;
	*region = NULL;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result tcp_dereg_mr(void *comm, void *region)
{
	(void)comm, (void)region;
	return RY_NCCL_SUCCESS;
}

/* One system call, for the oldest unfinished request. */
static ry_nccl_result progress(struct tcp_queue *queue)
{
	struct tcp_request *request = &queue->requests[queue->finished % RY_NCCL_MAX_REQUESTS];
	ssize_t moved = queue->sends
				? send(queue->socket, request->rest, request->left, MSG_NOSIGNAL)
				: recv(queue->socket, request->rest, request->left, 0);
	if (moved < 0 && (errno == EAGAIN || errno == EINTR))
		return RY_NCCL_SUCCESS;
	if (moved <= 0)
		return failure(queue->sends ? "send" : "receive", moved ? -errno : -ECONNRESET);
	request->rest += moved;
	request->left -= (size_t)moved;
	queue->finished += !request->left;
	return RY_NCCL_SUCCESS;
}

static void *post(struct tcp_comm *comm, struct tcp_queue *queue, void *data, int size)
{
	struct tcp_request *request = &queue->requests[queue->posted++ % RY_NCCL_MAX_REQUESTS];
	*request =
		(struct tcp_request){ queue, size ? data : &comm->filler, size ? size : 1, size };
	return request;
}

static ry_nccl_result tcp_isend(void *object, void *data, int size, int tag, void *region,
				void **request)
{
	(void)tag, (void)region;
	struct tcp_comm *comm = object;
	*request = post(comm, &comm->out, data, size);
	return progress(&comm->out);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is NCCL's. */
static ry_nccl_result tcp_irecv(void *object, int count, void **data, int *sizes, int *tags,
				void **regions, void **request)
{
	(void)count, (void)tags, (void)regions;
	struct tcp_comm *comm = object;
	*request = post(comm, &comm->in, data[0], sizes[0]);
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result tcp_test(void *object, int *done, int *sizes)
{
	struct tcp_request *request = object;
	ry_nccl_result result = request->left ? progress(request->queue) : RY_NCCL_SUCCESS;
	*done = !request->left;
	*sizes = request->size;
	return result;
}

static ry_nccl_result tcp_close(void *comm)
{
	close(((struct tcp_comm *)comm)->socket);
	free(comm);
	return RY_NCCL_SUCCESS;
}

void ry_plain_tcp_load(struct ry_net_plugin *plugin, int remote_link)
{
	static const struct ry_nccl_net table = {
		.name = "plain TCP",
		.init_v6 = tcp_init,
		.listen_v6 = tcp_listen,
		.connect_v7 = tcp_connect,
		.accept = tcp_accept,
		.reg_mr = tcp_reg_mr,
		.dereg_mr = tcp_dereg_mr,
		.isend_v6 = tcp_isend,
		.irecv_v6 = tcp_irecv,
		.test = tcp_test,
		.close_send = tcp_close,
		.close_recv = tcp_close,
		.close_listen = tcp_close,
	};
	this_host.v4 = (struct sockaddr_in){ AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	other_host = this_host;
	getsockname(remote_link, &this_host.any, &(socklen_t){ sizeof(this_host) });
	getpeername(remote_link, &other_host.any, &(socklen_t){ sizeof(other_host) });
	ry_net_use_table(plugin, &table, 8);
}
