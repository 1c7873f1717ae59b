/* Usage: rank FOLDER a|b RAILS stream|poll|sleep|late
 * One of two ranks to look at, which meet through files in FOLDER. It writes NAME.ready when there
 * is something to see, and ends when it finds the file "end".
 *   stream  exchanges messages until it finds "stop", then writes its totals to NAME.totals
 *   poll    a posts a send and a receive that b never matches, and tests them until they fail
 *   sleep   the same, but a does not call the plugin again
 *   late    b does not connect until it finds "stop"; then they stream */
#include "rigs/plugin/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAP 0.0005

static const size_t sizes[] = { 0, 1000, 70000, RY_LARGE, RY_LARGE, RY_LARGE, RY_LARGE };
#define MESSAGES RY_COUNT(sizes)

static const char *folder, *name, *other;
static struct ry_end out, in;
static uint64_t bytes, messages; /* each way */

static const char *path_of(const char *stem, const char *ending, char path[PATH_MAX])
{
	(void)snprintf(path, PATH_MAX, "%s/%s%s", folder, stem, ending);
	return path;
}

static bool exists(const char *stem, const char *ending)
{
	char path[PATH_MAX];
	return access(path_of(stem, ending, path), F_OK) == 0;
}

static void await_file(const char *stem, const char *ending)
{
	RY_AWAIT((ry_nap(20 * NAP), exists(stem, ending)));
}

static void publish(const char *ending, const void *data, size_t size)
{
	char draft[PATH_MAX], path[PATH_MAX];
	FILE *file = fopen(path_of(name, ".new", draft), "we");
	RY_EXPECT(file && fwrite(data, 1, size, file) == size && !fclose(file) &&
			  !rename(draft, path_of(name, ending, path)),
		  "cannot write %s", draft);
}

/* Of a's listeners, accept keeps asking two, gives up on one and never asks another. */
static void await_late_peer(void *context, int device, void *listener)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	void *second = ry_listener_open(context, device, handle);
	RY_EXPECT(!ry_try_accept(ry_listener_open(context, device, handle)), "nobody connected");
	ry_listener_open(context, device, handle);
	publish(".ready", "", 0);
	RY_AWAIT((ry_nap(NAP), ry_logged_print(), ry_logged_clear(),
		  ry_try_accept(listener) || ry_try_accept(second) || exists("stop", "")));
}

static void join(void *context, int device, bool late)
{
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 }, path[PATH_MAX];
	void *listener = ry_listener_open(context, device, handle);
	publish(".handle", handle, sizeof(handle));
	if (late && *name == 'a') {
		await_late_peer(context, device, listener);
		publish(".waited", "", 0);
	} else if (late) {
		publish(".ready", "", 0);
		await_file(other, ".waited");
	}
	await_file(other, ".handle");
	FILE *file = fopen(path_of(other, ".handle", path), "re");
	RY_EXPECT(file && fread(handle, sizeof(handle), 1, file) && !fclose(file), "no handle");
	struct ry_connection link = ry_connection_join(context, device, handle, listener,
						       ry_room_for(MESSAGES, RY_LARGE));
	out = link.sender;
	in = link.receiver;
}

static struct ry_parcel parcel(int index, size_t size)
{
	struct ry_parcel message = ry_nth(index, RY_LARGE);
	message.size = size;
	return message;
}

static bool all_finished(const struct ry_end *end, void **requests)
{
	bool all = true;
	for (int i = 0; i < MESSAGES; i++)
		all &= !requests[i] || ry_try_finish(end, parcel(i, sizes[i]), &requests[i]);
	return all;
}

static void exchange(void)
{
	void *sends[MESSAGES], *receives[MESSAGES];
	for (int i = 0; i < MESSAGES; i++) {
		receives[i] = ry_post(&in, parcel(i, sizes[i]));
		sends[i] = ry_post(&out, parcel(i, sizes[i]));
		bytes += sizes[i];
		messages++;
	}
	RY_AWAIT((ry_nap(NAP), all_finished(&out, sends) + all_finished(&in, receives) == 2));
}

static void stream(void)
{
	publish(".ready", "", 0);
	for (double began = ry_seconds(); ry_seconds() - began < RY_PATIENCE_SECONDS;) {
		/* b cannot end a round before a has begun it, and so has a's word by then. */
		char round[32];
		(void)snprintf(round, sizeof(round), ".last-%ju", (uintmax_t)messages);
		if (*name == 'a' && exists("stop", ""))
			publish(round, "", 0);
		exchange();
		if (exists("a", round))
			break;
	}
	char totals[64];
	publish(".totals", totals,
		(size_t)snprintf(totals, sizeof(totals), "%ju %ju\n", (uintmax_t)bytes,
				 (uintmax_t)messages));
}

static void hang(bool polls)
{
	void *receive = NULL;
	if (*name == 'a') {
		receive = ry_post(&in, (struct ry_parcel){ RY_GUARD, .size = 4096, .tag = 7 });
		ry_post(&out, (struct ry_parcel){ RY_GUARD, .size = RY_LARGE, .tag = 9 });
	}
	publish(".ready", "", 0);
	ry_nccl_result result;
	if (receive && polls)
		RY_AWAIT((ry_nap(NAP), ry_has_ended(receive, NULL, &result) || exists("end", "")));
	ry_logged_print();
	(void)fflush(NULL);
}

int main(int argc, char **argv)
{
	RY_EXPECT(argc == 5, "usage: rank FOLDER a|b RAILS stream|poll|sleep|late");
	folder = argv[1];
	name = argv[2];
	other = *name == 'a' ? "b" : "a";
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	bool late = strcmp(argv[4], "late") == 0;
	join(context, ry_fuse_first((int)strtol(argv[3], NULL, 10)), late);
	if (late || strcmp(argv[4], "stream") == 0)
		stream();
	else
		hang(strcmp(argv[4], "poll") == 0);
	await_file("end", "");
	ry_end_close(&out);
	ry_end_close(&in);
	ry_communicator_close(context);
	return EXIT_SUCCESS;
}
