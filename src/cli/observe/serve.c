/* `railyard stats --listen`: answers each scrape with a fresh snapshot. */
#include <microhttpd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/socket.h"
#include "cli/observe/output.h"

#define DEFAULT_PORT 7247
#define IDLE_SECONDS 10U
#define MOST_CONNECTIONS 256U

/* An int before release 0.9.71, and an enum since. */
typedef __typeof__(MHD_queue_response(NULL, 0, NULL)) http_result;

static unsigned write_page(FILE *out, const char *method, const char *path,
			   const struct ry_pid_list *selection)
{
	if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
		return MHD_HTTP_METHOD_NOT_ALLOWED;
	if (strcmp(path, "/metrics") != 0) {
		(void)fputs("Railyard's counters are at /metrics.\n", out);
		return strcmp(path, "/") ? MHD_HTTP_NOT_FOUND : MHD_HTTP_OK;
	}
	struct ry_snapshot snapshot = { 0 };
	ry_snapshot_renew(&snapshot, selection);
	ry_write_scrape(out, &snapshot);
	ry_snapshot_free(&snapshot);
	return MHD_HTTP_OK;
}

/* The library's one thread calls it. */
static http_result answer(void *selection, struct MHD_Connection *connection, const char *path,
			  const char *method, const char *version, const char *upload,
			  size_t *upload_bytes, void **state)
{
	(void)version, (void)upload, (void)upload_bytes, (void)state;
	char *page;
	size_t bytes;
	FILE *out = open_memstream(&page, &bytes);
	if (!out)
		RY_DIE("out of memory");
	unsigned status = write_page(out, method, path, selection);
	struct MHD_Response *response =
		ferror(out) | fclose(out)
			? NULL
			: MHD_create_response_from_buffer(bytes, page, MHD_RESPMEM_MUST_FREE);
	if (!response)
		RY_DIE("out of memory");
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	http_result result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

void ry_serve_prometheus(const char *address, const struct ry_pid_list *selection)
{
	struct ry_remote remote = { .mode = RY_LISTEN };
	if (ry_host_parse(address, &remote.host))
		RY_REFUSE(
			"--listen takes PORT, HOST, HOST:PORT or [IPV6]:PORT, with a port up to 65535, not '%s'",
			address);
	if (!*remote.host.name)
		RY_PRINT(remote.host.name, "127.0.0.1");
	if (remote.host.port == RY_PORT_UNSET)
		remote.host.port = DEFAULT_PORT;
	/* Process 1 of a container would ignore these. */
	sigset_t endings;
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &endings, NULL);
	struct MHD_Daemon *server = MHD_start_daemon(
		MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, (void *)selection,
		MHD_OPTION_LISTEN_SOCKET, ry_remote_listen(&remote), MHD_OPTION_CONNECTION_TIMEOUT,
		IDLE_SECONDS, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_END);
	if (!server)
		RY_DIE("cannot start the HTTP server: %m");
	sigwait(&endings, &(int){ 0 });
	MHD_stop_daemon(server);
}
