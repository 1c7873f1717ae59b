#include "config.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/observe/options.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
	"Usage: railyard top [OPTION]... [PID]...\n"
	"\n"
	"Shows the rails and the slowest peers of every Railyard process on this host, or of those\n"
	"named, as they change. The arrow and page keys scroll, and q quits.\n"
	"\n"
	"  --interval TIME  time between updates (default 1s)\n";

#ifdef HAVE_NCURSES

#include "base/numbers.h"
#include "base/system.h"
#include "cli/observe/output.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <wchar.h>

#define DEFAULT_INTERVAL RY_SECOND
#define FIRST_INTERVAL (250 * RY_MS)
#define LONGEST_PAUSE (200 * RY_MS) /* in case a signal comes just before it */

static volatile sig_atomic_t quitting;

static void quit(int signal)
{
	(void)signal;
	quitting = true;
}

static attr_t attributes_of(enum ry_line_style style)
{
	switch (style) {
	case RY_LINE_TITLE:
		return A_BOLD;
	case RY_LINE_HEADING:
		return A_REVERSE;
	case RY_LINE_QUIET:
		return A_DIM;
	case RY_LINE_WARNING:
	case RY_LINE_ALARM:
		return A_BOLD | COLOR_PAIR(style);
	default:
		return A_NORMAL;
	}
}

/* Cuts the line at the edge, where ncurses would wrap it. */
static void paint_line(int row, const struct ry_line *line)
{
	move(row, 0);
	attrset(attributes_of(line->style));
	int column = 0;
	mbstate_t state = { 0 };
	for (const char *at = line->text; *at;) {
		wchar_t character;
		size_t length = mbrtowc(&character, at, strlen(at), &state);
		bool valid = length <= MB_CUR_MAX;
		int width = valid ? wcwidth(character) : -1;
		column += width < 0 ? 1 : width;
		if (column > COLS)
			return;
		addnstr(width < 0 ? "?" : at, width < 0 ? 1 : (int)length);
		at += valid ? length : 1;
		state = (mbstate_t){ 0 };
	}
	for (; line->style == RY_LINE_HEADING && column < COLS; column++)
		addch(' ');
}

/* The title stays. Returns how far the rest could be scrolled. */
static int paint(const struct ry_screen *screen, int scrolled)
{
	int hidden = (int)screen->count - LINES;
	if (scrolled > hidden)
		scrolled = hidden;
	if (scrolled < 0)
		scrolled = 0;
	erase();
	for (int row = 0; row < LINES && row < (int)screen->count; row++)
		paint_line(row, &screen->lines[row ? row + scrolled : 0]);
	refresh();
	return scrolled;
}

static int scroll_by(int key)
{
	switch (key) {
	case KEY_UP:
	case 'k':
		return -1;
	case KEY_DOWN:
	case 'j':
		return 1;
	case KEY_PPAGE:
		return 1 - LINES;
	case KEY_NPAGE:
	case ' ':
		return LINES - 1;
	default:
		return 0;
	}
}

/* ERR once `until` is near or has come. */
static int await_key(uint64_t until)
{
	uint64_t now = ry_now();
	timeout(now < until ? (int)ry_divide_up(ry_min(until - now, LONGEST_PAUSE), RY_MS) : 0);
	int key = getch();
	/* Where hang-ups are ignored, a terminal that has gone would leave us spinning. */
	if (key == 'q' || key == 'Q' || !isatty(STDIN_FILENO))
		quitting = true;
	return key;
}

static void watch(const struct ry_selection *selection, uint64_t interval)
{
	struct ry_screen screen = { .unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 };
	struct ry_survey survey;
	ry_survey_take(&survey, selection, NULL);
	uint64_t due = ry_now() + ry_min(interval, FIRST_INTERVAL);
	bool stale = true;
	for (int scrolled = 0; !quitting;) {
		if (stale) {
			screen.width = COLS;
			ry_screen_draw(&screen, &survey);
		}
		scrolled = paint(&screen, scrolled);
		int key = await_key(due);
		scrolled += scroll_by(key);
		stale = key == KEY_RESIZE;
		if (ry_now() >= due) {
			struct ry_survey earlier = survey;
			ry_survey_take(&survey, selection, &earlier);
			ry_survey_free(&earlier);
			due = ry_now() + interval;
			stale = true;
		}
	}
	ry_screen_clear(&screen);
	ry_survey_free(&survey);
}

static void set_up_terminal(void)
{
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, TRUE);
	const char *no_colour = getenv("NO_COLOR");
	if (!has_colors() || (no_colour && *no_colour))
		return;
	start_color();
	short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
	init_pair(RY_LINE_WARNING, COLOR_YELLOW, background);
	init_pair(RY_LINE_ALARM, COLOR_RED, background);
}

static int run(const struct ry_observe_options *options)
{
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
		RY_WARN("top needs a terminal (with ssh, -t; with docker or kubectl exec, -it). "
			"'railyard stats' prints the same once.");
		return EXIT_FAILURE;
	}
	(void)setlocale(LC_CTYPE, "");
	const struct sigaction action = { .sa_handler = quit };
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	SCREEN *terminal = newterm(NULL, stdout, stdin);
	/* A container seldom knows the terminal that its user sits at. */
	if (!terminal)
		terminal = newterm("xterm", stdout, stdin);
	if (!terminal) {
		RY_WARN("top has no description of this terminal. Install terminfo's (Debian: "
			"ncurses-base), or use 'railyard stats'.");
		return EXIT_FAILURE;
	}
	set_up_terminal();
	watch(&options->selection, options->interval ? options->interval : DEFAULT_INTERVAL);
	endwin();
	delscreen(terminal);
	return EXIT_SUCCESS;
}

#else

static int run(const struct ry_observe_options *options)
{
	(void)options;
	RY_WARN("this railyard was built without ncurses, which top needs. Use 'railyard stats', or "
		"install ncurses's headers (Debian: libncurses-dev) and build again.");
	return EXIT_FAILURE;
}

#endif

/* Conda's ncurses brings its own terminal library, and crashes if the one that we were linked with
 * comes first. Only a fresh start can change their order. */
static void restart_if_libraries_clash(int argc, char **argv)
{
	static char terminal_library[] = "libtinfow.so.6", program[] = "railyard";
	void *wide = dlopen(terminal_library, RTLD_LAZY | RTLD_NOLOAD);
	const char *preloaded = getenv("LD_PRELOAD");
	if (!wide || dlsym(wide, "keypad") == dlsym(RTLD_DEFAULT, "keypad") ||
	    (preloaded && strstr(preloaded, terminal_library)))
		return;
	char preload[PATH_MAX], *arguments[argc + 2];
	(void)snprintf(preload, sizeof(preload), "%s %s", preloaded ? preloaded : "",
		       terminal_library);
	arguments[0] = program;
	memcpy(arguments + 1, argv, (argc + 1) * sizeof(*argv));
	if (!setenv("LD_PRELOAD", preload, 1))
		execv("/proc/self/exe", arguments);
}

int ry_top_main(int argc, char **argv)
{
	restart_if_libraries_clash(argc, argv);
	static const struct option known[] = {
		{ "interval", required_argument, NULL, RY_OBSERVE_INTERVAL },
		{ "help", no_argument, NULL, RY_OBSERVE_HELP },
		{ 0 },
	};
	return ry_observe_main(argc, argv, known, usage, run);
}
