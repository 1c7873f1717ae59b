/* The terminal of `railyard top`: ANSI sequences out, and keys in. */
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>

#include "base/numbers.h"
#include "base/system.h"
#include "cli/observe/output.h"

#define FIRST_INTERVAL (250 * RY_MS)

/* The alternate screen, without a cursor or wrapping; and back. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

/* Without colour, and with. */
static const char *const attributes[][2] = {
	[RY_LINE_PLAIN] = { "0", "0" },	     [RY_LINE_TITLE] = { "1", "1" },
	[RY_LINE_HEADING] = { "7", "7" },    [RY_LINE_QUIET] = { "2", "2" },
	[RY_LINE_WARNING] = { "1", "1;33" }, [RY_LINE_ALARM] = { "1", "1;31" },
};

static const struct {
	const char *sequence;
	int lines, pages;
} scroll_keys[] = {
	{ "\033[A", -1, 0 },  { "\033OA", -1, 0 }, { "k", -1, 0 },
	{ "\033[5~", 0, -1 }, { "\033[B", 1, 0 },  { "\033OB", 1, 0 },
	{ "j", 1, 0 },	      { "\033[6~", 0, 1 }, { " ", 0, 1 },
};

struct terminal {
	struct termios original;
	sigset_t while_waiting; /* At other times our signals are blocked, so none is missed. */
	struct ry_screen screen;
	int height, scrolled;
	bool has_colour;
};

static volatile sig_atomic_t quitting, suspending, disturbed;

static void note_signal(int number)
{
	if (number == SIGTSTP)
		suspending = true;
	else if (number == SIGWINCH || number == SIGCONT)
		disturbed = true;
	else
		quitting = true;
}

static void catch_signals(struct terminal *terminal)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH };
	sigset_t caught;
	sigemptyset(&caught);
	for (size_t i = 0; i < RY_COUNT(numbers); i++) {
		sigaddset(&caught, numbers[i]);
		sigaction(numbers[i], &(struct sigaction){ .sa_handler = note_signal }, NULL);
	}
	sigprocmask(SIG_BLOCK, &caught, &terminal->while_waiting);
}

static void enter(struct terminal *terminal)
{
	struct termios raw = terminal->original;
	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	raw.c_cc[VMIN] = 1;
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	struct winsize size = { 0 };
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	terminal->screen.width = size.ws_col ? size.ws_col : 80;
	terminal->height = size.ws_row ? size.ws_row : 24;
	(void)fputs(ENTER, stdout);
}

static void leave(const struct terminal *terminal)
{
	(void)fputs(LEAVE, stdout);
	(void)fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, &terminal->original);
}

static void paint_line(const struct terminal *terminal, struct ry_line line)
{
	for (char *at = line.words.text; !terminal->screen.unicode && *at; at++)
		if (*at & 0x80)
			*at = '?';
	int rest = terminal->screen.width - ry_fit_width(line.words.text, terminal->screen.width);
	printf("\033[%sm%s%*s\033[m", attributes[line.style][terminal->has_colour], line.words.text,
	       line.style == RY_LINE_HEADING ? rest : 0, "");
}

/* The title stays, and the rest scrolls. */
static void paint(struct terminal *terminal)
{
	int count = (int)terminal->screen.count;
	terminal->scrolled = MAX(MIN(terminal->scrolled, count - terminal->height), 0);
	for (int row = 0; row < terminal->height; row++) {
		(void)printf("\033[%dH\033[K", row + 1);
		if (row < count)
			paint_line(terminal,
				   terminal->screen.lines[row ? row + terminal->scrolled : 0]);
	}
	(void)fflush(stdout);
}

static void await_keys(struct terminal *terminal, uint64_t until)
{
	uint64_t left = until - ry_min(until, ry_now());
	struct timespec time = { (time_t)(left / RY_SECOND), (long)(left % RY_SECOND) };
	if (ppoll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, &time,
		  &terminal->while_waiting) <= 0)
		return;
	char keys[256] = "";
	/* Where hang-ups are ignored, a terminal that has gone would leave us spinning. */
	if (read(STDIN_FILENO, keys, sizeof(keys) - 1) <= 0 || strpbrk(keys, "qQ"))
		quitting = true;
	for (const char *at = keys; *at; at++)
		for (size_t i = 0; i < RY_COUNT(scroll_keys); i++)
			if (!strncmp(at, scroll_keys[i].sequence, strlen(scroll_keys[i].sequence)))
				terminal->scrolled += scroll_keys[i].lines +
						      scroll_keys[i].pages * (terminal->height - 1);
}

static void watch(struct terminal *terminal, const struct ry_pid_list *selection, uint64_t interval)
{
	struct ry_snapshot snapshot = { 0 };
	ry_snapshot_renew(&snapshot, selection);
	uint64_t due = ry_now() + ry_min(interval, FIRST_INTERVAL);
	for (disturbed = true; !quitting; await_keys(terminal, due)) {
		if (suspending) {
			leave(terminal);
			(void)raise(SIGSTOP);
			disturbed = true;
		}
		if (disturbed)
			enter(terminal);
		bool is_due = ry_now() >= due;
		if (is_due) {
			ry_snapshot_renew(&snapshot, selection);
			due = ry_now() + interval;
		}
		if (is_due || disturbed)
			ry_screen_draw(&terminal->screen, &snapshot);
		suspending = disturbed = false;
		paint(terminal);
	}
	ry_snapshot_free(&snapshot);
}

void ry_top_run(const struct ry_pid_list *selection, uint64_t interval)
{
	const char *no_colour = getenv("NO_COLOR");
	struct terminal terminal = { .has_colour = !no_colour || !*no_colour };
	if (tcgetattr(STDIN_FILENO, &terminal.original) || !isatty(STDOUT_FILENO))
		RY_DIE("top needs a terminal (with ssh, -t; with docker or kubectl exec, -it). "
		       "'railyard stats' prints the same once.");
	(void)setlocale(LC_CTYPE, "");
	terminal.screen.unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
	catch_signals(&terminal);
	watch(&terminal, selection, interval);
	leave(&terminal);
	free(terminal.screen.lines);
}
