/* settings.h: the RAILYARD_* variables. One row yields the field, the parser and the manual. */
#pragma once

#include "base/text.h"

#include <stdbool.h>

/* The value of a setting left to Railyard's own choice; the user spells it "auto". */
#define RY_AUTO UINT64_MAX

/* In the order of RAILYARD_BULK's words. */
enum ry_bulk_setting {
	RY_BULK_IMMEDIATE,
	RY_BULK_NOTICE,
};

/* In the order of RAILYARD_GIN's words. */
enum ry_gin_setting {
	RY_GIN_OFF,
	RY_GIN_DIRECT,
	RY_GIN_STAGED,
};

/* In the order of RAILYARD_LIBFABRIC's words. */
enum ry_libfabric_setting {
	RY_LIBFABRIC_HOST,
	RY_LIBFABRIC_BUNDLED,
};

/* A row is the field of struct ry_settings, then the members of its struct ry_setting.
 * After changing one, run `make update-docs`. */
/* clang-format off */
#define RY_SETTINGS(X) \
	X(eager, .name = "RAILYARD_EAGER", .kind = RY_SETTING_BYTES, \
	  .fallback = RY_AUTO, .least = 0, .most = 256 << 10, .alias = "OFI_NCCL_EAGER_MAX_SIZE", \
	  .help = "The largest message that is sent without waiting for the receiver.") \
	X(chunk, .name = "RAILYARD_CHUNK", .kind = RY_SETTING_BYTES, \
	  .fallback = RY_AUTO, .least = 4 << 10, .most = 64 << 20, .alias = "OFI_NCCL_MIN_STRIPE_SIZE", \
	  .help = "The smallest piece into which a bulk message is cut.") \
	X(lanes, .name = "RAILYARD_LANES", .kind = RY_SETTING_COUNT, \
	  .fallback = RY_AUTO, .least = 1, .most = 16, .alias = "OFI_NCCL_NIC_DUP_CONNS", \
	  .help = "Bulk endpoints for each NIC and direction.") \
	X(workers, .name = "RAILYARD_WORKERS", .kind = RY_SETTING_COUNT, \
	  .fallback = RY_AUTO, .least = 0, .most = 64, .words = { "none" }, \
	  .help = "Threads that copy bulk data, in each process.") \
	X(spin, .name = "RAILYARD_SPIN", .kind = RY_SETTING_MICROSECONDS, \
	  .fallback = 25, .least = 0, .most = 1000000, \
	  .help = "How long an idle worker polls before it sleeps.") \
	X(bulk, .name = "RAILYARD_BULK", .kind = RY_SETTING_WORD, \
	  .fallback = RY_AUTO, .words = { "immediate", "notice" }, \
	  .help = "How the receiver learns that bulk data arrived: from immediate data on the " \
		  "write itself, or from a notice sent after it.") \
	X(batch, .name = "RAILYARD_BATCH", .kind = RY_SETTING_SWITCH, \
	  .fallback = RY_AUTO, .words = { "no", "yes" }, \
	  .help = "Whether small messages wait for NCCL's next poll, so as to share a packet.") \
	X(peer_timeout, .name = "RAILYARD_PEER_TIMEOUT", .kind = RY_SETTING_SECONDS, \
	  .fallback = 30, .least = 0, .most = 1000 * UINT64_C(3600), .words = { "never" }, \
	  .help = "How long a peer may be silent before its requests fail. While this is unset, a " \
		  "peer whose host or NIC still answers is paused and not lost; once set, it " \
		  "applies to such peers too.") \
	X(rails, .name = "RAILYARD_RAILS", .kind = RY_SETTING_TEXT, \
	  .fallback = RY_AUTO, .least = 1, .most = 1, \
	  .accepts = "auto, or the beginnings of names, joined by commas; whole names after =, " \
		     "and all others after ^ or ^=", \
	  .help = "The NICs to use, in place of what NCCL_SOCKET_IFNAME and NCCL_IB_HCA say; or, " \
		  "after ^, those to leave out as well.") \
	X(libfabric, .name = "RAILYARD_LIBFABRIC", .kind = RY_SETTING_WORD, \
	  .fallback = RY_AUTO, .words = { "host", "bundled" }, \
	  .help = "Which libfabric to load. The default is the host's if it is new enough, and " \
		  "otherwise the one that a release bundles, which has only tcp.") \
	X(latency, .name = "RAILYARD_LATENCY", .kind = RY_SETTING_MICROSECONDS, \
	  .fallback = RY_AUTO, .least = 0, .most = 100000, .alias = "OFI_NCCL_NET_LATENCY", \
	  .help = "The latency reported to NCCL, which steers its choice of algorithm.") \
	X(dmabuf, .name = "RAILYARD_DMABUF", .kind = RY_SETTING_SWITCH, \
	  .fallback = 1, .words = { "no", "yes" }, .alias = "OFI_NCCL_DISABLE_DMABUF", \
	  .help = "Whether GPU memory may be registered as a dma-buf, where that works.") \
	X(gin, .name = "RAILYARD_GIN", .kind = RY_SETTING_WORD, \
	  .fallback = RY_AUTO, .words = { "off", "direct", "staged" }, \
	  .help = "How GPU-initiated networking and one-sided puts reach the GPU: by GPUDirect " \
		  "and GDRCopy, which auto takes if both are there, or through host memory, for " \
		  "about 520 MiB of GPU memory.") \
	X(trace_dir, .name = "RAILYARD_TRACE_DIR", .kind = RY_SETTING_TEXT, \
	  .fallback = 0, .most = 1, .words = { "none" }, .accepts = "none or the path of a folder", \
	  .help = "A folder in which a rank that errs, aborts or has waited for 30 s leaves a " \
		  "snapshot for railyard diagnose. An error also leaves a trace that Perfetto " \
		  "opens.") \
	X(require, .name = "RAILYARD_REQUIRE", .kind = RY_SETTING_REQUIREMENTS, \
	  .fallback = 0, .accepts = RY_REQUIREMENTS_ACCEPTED, \
	  .help = "What the plugin must have, or else fail to start: that every NIC reaches GPU " \
		  "memory, that the process has at least N NICs, or that provider.")
/* clang-format on */

#define RY_SETTING_FIELD(field, ...) uint64_t field;

/* A field is within its row's range, or is RY_AUTO if that is its row's fallback. */
struct ry_settings {
	RY_SETTINGS(RY_SETTING_FIELD)
	bool peer_timeout_is_set; /* by the user, so that it applies to a paused peer too */
};

void ry_settings_default(struct ry_settings *settings);

/* Reads "NAME=value" strings, such as environ. Warns of each bad value and unknown name.
 * Returns -EINVAL if any value was bad; such a field holds its default. */
int ry_settings_read(struct ry_settings *settings, char *const *environment);

/* One line of information for the OFI_NCCL_* variables followed, and one warning for the rest. */
void ry_aliases_log(char *const *environment);
#define RY_ALIAS_OF_EXCLUDED_INTERFACES "OFI_NCCL_EXCLUDE_TCP_IF" /* Discovery reads this one. */

/* The value of a setting that is text, without spaces or quotes around it. False if it has none. */
bool ry_setting_text(const char *name, char *const *environment, char *text, size_t size);

/* One setting, for code that may run before they are all read. A bad value counts as the default.
 */
uint64_t ry_setting_value(const char *name, char *const *environment);

/* The rest is for those who list the settings. */

enum ry_setting_kind {
	RY_SETTING_BYTES,
	RY_SETTING_COUNT,
	RY_SETTING_MICROSECONDS,
	RY_SETTING_SECONDS,
	RY_SETTING_SWITCH,
	RY_SETTING_WORD,
	RY_SETTING_REQUIREMENTS,
	RY_SETTING_TEXT, /* The field is 1 if it is set; ry_setting_text has the rest. */
};

#define RY_SETTING_WORDS_MAX 4

struct ry_setting {
	const char *name;
	enum ry_setting_kind kind;
	uint64_t fallback;
	uint64_t least, most;			 /* of numbers */
	const char *words[RY_SETTING_WORDS_MAX]; /* names of the values 0, 1 and so on */
	const char *alias;   /* aws-ofi-nccl's variable for it, or NULL; the opposite of a switch */
	const char *accepts; /* in prose; NULL if that follows from the range and the words */
	const char *help;
	size_t offset; /* in struct ry_settings */
};

/* Ends with a row that has no name. */
extern const struct ry_setting ry_settings_table[];

/* Like getenv(), but "" for a variable that is not set. */
const char *ry_variable_text(const char *name, char *const *environment);

/* One setting's value in the environment, perhaps through an alias, or -EINVAL. Says nothing. */
int ry_setting_find(const struct ry_setting *setting, char *const *environment, uint64_t *value);

/* A value, as the parser would take it back; and the values that the parser takes, in prose. */
struct ry_words ry_say_value(const struct ry_setting *setting, uint64_t value);
struct ry_words ry_say_accepted(const struct ry_setting *setting);

/* The value of RAILYARD_REQUIRE is packed into the one word that a setting has. */
#define RY_REQUIRE_GPUDIRECT 1

/* A fixed list, so that a misspelt word is an error before any job waits in a queue for it. */
#define RY_REQUIREMENTS_ACCEPTED \
	"none, or any of these, joined by commas: gpudirect, rails=N (1 to 64), provider=NAME " \
	"(efa, cxi, opx, verbs, psm3, tcp, shm, ucx, udp, sockets)"

/* "gpudirect, provider=efa, rails=4" or "none". The word "provider=" may be left out. */
bool ry_requirements_parse(const char *text, uint64_t *requirements);
struct ry_words ry_say_requirements(uint64_t requirements);

const char *ry_required_provider(uint64_t requirements); /* NULL for any */
unsigned ry_required_rails(uint64_t requirements);	 /* the fewest NICs that will do */

/* Whether a provider, as libfabric spells it, is good enough: "verbs;ofi_rxm" is verbs. */
bool ry_requirements_allow(uint64_t requirements, const char *provider);
