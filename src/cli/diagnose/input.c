/* Finds the snapshots in files, in folders and in the mixed output of launchers. */
#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/numbers.h"
#include "cli/diagnose/job.h"
#include "stats/snapshot.h"

#define LONGEST_VALUE (64 * RY_MIB)
#define DEEPEST_FOLDER 4
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define RECORD_KEY "\"at\":"
#define TRACE_BEGIN "{\"displayTimeUnit\""

struct text {
	char *bytes;
	size_t length, room;
};

/* A JSON value of several lines, all with one prefix. */
struct document {
	struct text text;
	long depth;
};

struct stream {
	struct ry_evidence *evidence;
	json_t *numbers; /* of the documents, by prefix */
	struct document *documents;
	size_t document_count, lines, found, damaged;
	struct ry_words first_damage;
	bool has_trace, too_long; /* Only records are looked for after a trace has begun. */
};

static void complain(struct ry_evidence *evidence, struct ry_words words)
{
	json_array_append_new(evidence->damage, ry_json_text(words.text));
}

static bool append(struct text *text, const char *bytes, size_t length)
{
	if (text->length + length > LONGEST_VALUE)
		return false;
	if (text->length + length >= text->room)
		text->bytes =
			ry_resize(text->bytes, text->room = 2 * (text->length + length + 1), 1);
	memcpy(text->bytes + text->length, bytes, length);
	text->bytes[text->length += length] = '\0';
	return true;
}

static void take(struct stream *stream, const char *text, size_t length, size_t flags)
{
	json_error_t error;
	json_t *value = json_loadb(text, length, flags, &error);
	size_t found = value ? ry_evidence_add(stream->evidence, value) : 0;
	stream->found += found;
	stream->evidence->found += found;
	/* Other programs' JSON is no damage, but what starts like a record is. */
	bool like_a_record = strncmp(text, RY_RECORD_BEGIN, strlen(RY_RECORD_BEGIN)) == 0;
	if ((!value || (like_a_record && !found)) && !stream->damaged++)
		stream->first_damage =
			ry_say("ends in line %zu: %s", stream->lines,
			       value ? "a field of the record is missing or of the wrong type"
				     : error.text);
	json_decref(value);
}

/* The first object with a record's key, which need not come first: jq may have sorted them. */
static const char *find_record(const char *text)
{
	for (const char *key; (key = strstr(text, RECORD_KEY)); text = key + 1) {
		const char *record = memrchr(text, '{', (size_t)(key - text));
		if (record)
			return record;
	}
	return NULL;
}

/* Each is parsed by itself, so one that was cut or has another's line in it costs no other. */
static bool take_records(struct stream *stream, const char *text)
{
	const char *record = find_record(text);
	if (!record)
		return false;
	for (const char *next; record; record = next) {
		next = find_record(record + 1);
		take(stream, record, next ? (size_t)(next - record) : strlen(record),
		     JSON_DISABLE_EOF_CHECK);
	}
	return true;
}

/* Such as " 3:" (srun), "node7:" (pdsh), "[1,3]<stdout>:" (mpirun) or "[pod/a/b]" (kubectl). */
static size_t prefix_length(const char *line)
{
	const char *at = line + strspn(line, " ");
	if (*at == '[') {
		size_t inside = strcspn(at + 1, "[]{\"");
		if (!inside || at[1 + inside] != ']')
			return 0;
		at += inside + 2;
	} else if (!isalnum((unsigned char)*at) || !at[strcspn(at, " \t{\"")]) {
		return 0;
	}
	return (size_t)(at - line) + strcspn(at, " \t{}[]\"");
}

/* NULL for a new prefix, unless a document begins. In a log, each line may have its own. */
static struct document *document_of(struct stream *stream, const char *line, size_t length,
				    bool begins)
{
	struct ry_words prefix = ry_say("%.*s", (int)ry_min(length, 256), line);
	const json_t *number = json_object_get(stream->numbers, prefix.text);
	if (number)
		return &stream->documents[json_integer_value(number)];
	if (!begins)
		return NULL;
	json_object_set_new_nocheck(stream->numbers, prefix.text,
				    json_integer((json_int_t)stream->document_count));
	struct document *document = RY_APPEND(stream->documents, stream->document_count);
	*document = (struct document){ 0 };
	return document;
}

static void end_document(struct stream *stream, struct document *document)
{
	if (document->text.length && !take_records(stream, document->text.bytes))
		take(stream, document->text.bytes, document->text.length, 0);
	free(document->text.bytes);
	*document = (struct document){ 0 };
}

/* Returns the rest of the line, after the end of the document. */
static const char *extend(struct stream *stream, struct document *document, const char *line)
{
	const char *at = line;
	for (bool quoted = false; *at && (at == line || document->depth > 0); at++) {
		if (quoted && *at == '\\' && at[1])
			at++;
		else if (*at == '"')
			quoted = !quoted;
		else if (!quoted)
			document->depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
	}
	stream->too_long |= !append(&document->text, line, (size_t)(at - line));
	if (document->depth <= 0)
		end_document(stream, document);
	return at;
}

static void take_line(struct stream *stream, char *line)
{
	stream->lines++;
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	stream->has_trace |= strncmp(line, TRACE_BEGIN, strlen(TRACE_BEGIN)) == 0;
	if (take_records(stream, line) || stream->has_trace)
		return;
	size_t length = prefix_length(line), indent = strspn(line + length, " \t");
	const char *rest = line + length + indent;
	if (strcmp(rest, RY_SNAPSHOT_BEGIN) == 0 || !*rest)
		return;
	struct document *document = document_of(stream, line, length, *rest == '{' || *rest == '[');
	if (!document)
		return;
	/* Only the first line of a dump is not indented, so the one before was cut short. */
	if (*rest == '{' && indent <= (length > 0))
		end_document(stream, document);
	/* Anything else between documents is a launcher's chatter. */
	while (*rest && (document->depth || *rest == '{' || *rest == '[')) {
		rest = extend(stream, document, rest);
		rest += strspn(rest, " \t");
	}
}

static bool read_line(struct stream *stream, FILE *file, struct text *line)
{
	char part[4096];
	bool ended = false, any = false;
	line->length = 0;
	while (!ended && !stream->too_long) {
		size_t length = 0;
		int byte = 0;
		while (length < sizeof(part) && (byte = getc_unlocked(file)) != EOF && byte != '\n')
			part[length++] = (char)(byte == '\r' || !byte ? ' ' : byte);
		ended = length < sizeof(part);
		any |= length || byte == '\n';
		stream->too_long |= !append(line, part, length);
	}
	while (line->length && line->bytes[line->length - 1] == ' ')
		line->bytes[--line->length] = '\0';
	return any && !stream->too_long;
}

/* A trace in a folder is not read to its end. What the user has joined may have snapshots after
 * one. */
static void read_stream(struct ry_evidence *evidence, FILE *file, const char *name, bool in_folder)
{
	struct stream stream = { evidence, .numbers = json_object() };
	struct text line = { 0 };
	while (!(stream.has_trace && in_folder && !stream.found) && read_line(&stream, file, &line))
		take_line(&stream, line.bytes);
	if (ferror(file))
		complain(evidence, ry_say("%s cannot be read: %m.", name));
	RY_EACH_IN (document, stream.documents, stream.document_count)
		end_document(&stream, document);
	if (stream.too_long)
		complain(evidence, ry_say("%s has a line or value of over 64 MiB.", name));
	else if (stream.damaged)
		complain(evidence,
			 ry_say("%s has %zu damaged part%s. The first %s.", name, stream.damaged,
				RY_PLURAL(stream.damaged), stream.first_damage.text));
	else if (!stream.found && !stream.has_trace && !ferror(file))
		complain(evidence, ry_say("%s holds no snapshot.", name));
	free(line.bytes);
	free(stream.documents);
	json_decref(stream.numbers);
}

/* As Windows PowerShell saves what is redirected. */
static void read_utf16(struct ry_evidence *evidence, FILE *file, const char *name, bool in_folder)
{
	char *wide = NULL;
	size_t length = 0;
	for (int byte; (byte = getc_unlocked(file)) != EOF;)
		*RY_APPEND(wide, length) = (char)byte;
	size_t room = 2 * length;
	char *text = ry_resize(NULL, room, 1), *from = wide, *to = text;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	bool opened = (intptr_t)converter != -1;
	if (!opened || iconv(converter, &from, &length, &to, &room) == (size_t)-1 || ferror(file))
		complain(evidence, ry_say("%s cannot be read to its end as UTF-16: %m.", name));
	if (opened)
		iconv_close(converter);
	free(wide);
	FILE *converted = fmemopen(text, (size_t)(to - text), "r");
	if (!converted)
		RY_DIE("cannot read %s: %m", name);
	read_stream(evidence, converted, name, in_folder);
	(void)fclose(converted);
	free(text);
}

static void read_file(struct ry_evidence *evidence, FILE *file, const char *name, bool in_folder)
{
	int first = getc(file), second = getc(file);
	/* glibc takes back more than one byte. */
	(void)ungetc(second, file);
	(void)ungetc(first, file);
	if (first == 0x1f && second == 0x8b)
		complain(evidence,
			 ry_say("%s is compressed with gzip. Use 'zcat %s | railyard diagnose -'.",
				name, file == stdin ? "FILE" : name));
	else if ((first == 0xff && second == 0xfe) || (first == 0xfe && second == 0xff))
		read_utf16(evidence, file, name, in_folder);
	else
		read_stream(evidence, file, name, in_folder);
}

static int is_visible(const struct dirent *entry)
{
	return *entry->d_name != '.';
}

/* Ranks name their files snapshot-HOST-PID-XXXXXX.json. */
static void note_bare_file(struct ry_evidence *evidence, const char *path)
{
	const char *name = basename(path);
	if (fnmatch("snapshot-*-*.json*", name, 0))
		return;
	const char *owner = strchr(name, '-') + 1, *end = strrchr(name, '-');
	json_object_set_new_nocheck(evidence->bare_files,
				    ry_say("%.*s", (int)(end - owner), owner).text, json_null());
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited. */
static void read_path(struct ry_evidence *evidence, const char *path, int depth)
{
	struct stat status;
	struct dirent **entries;
	FILE *file;
	int count;
	size_t before = evidence->found;
	if (stat(path, &status)) {
		complain(evidence, ry_say("%s cannot be read: %m.", path));
	} else if (depth > DEEPEST_FOLDER ||
		   (depth && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))) {
		complain(evidence, ry_say("%s is too deep, or is no plain file.", path));
	} else if (S_ISDIR(status.st_mode) &&
		   (count = scandir(path, &entries, is_visible, versionsort)) >= 0) {
		for (int i = 0; i < count; i++) {
			read_path(evidence,
				  ry_path("%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
					  entries[i]->d_name)
					  .text,
				  depth + 1);
			free(entries[i]);
		}
		free(entries);
	} else if (!S_ISDIR(status.st_mode) && (file = fopen(path, "re"))) {
		read_file(evidence, file, path, depth > 0);
		(void)fclose(file);
	} else {
		complain(evidence, ry_say("%s cannot be opened: %m.", path));
	}
	if (evidence->found == before)
		note_bare_file(evidence, path);
}

void ry_evidence_read(struct ry_evidence *evidence, const char *path)
{
	if (strcmp(path, "-") == 0)
		read_file(evidence, stdin, "the standard input", false);
	else
		read_path(evidence, path, 0);
}
