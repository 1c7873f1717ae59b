# Turns the --help of a command into its manual page; make-man-page sets the environment.
# The help starts with "Usage:" lines. After those, an indented line with a gap of two spaces is a
# term and its meaning, deeper lines continue it, and all else is prose.

function escaped(text,    result, i, c) {
	for (i = 1; i <= length(text); i++) {
		c = substr(text, i, 1)
		result = result (c in glyph ? glyph[c] : c)
	}
	return (text ~ /^\./ ? "\\&" : "") result
}

function trimmed(text) {
	sub(/^ +/, "", text)
	return text
}

# Sets `term` and `meaning` from the two sides of the line's first gap.
function split_at_gap(line) {
	term = trimmed(line)
	meaning = ""
	if (match(term, /  +/)) {
		meaning = substr(term, RSTART + RLENGTH)
		term = substr(term, 1, RSTART - 1)
	}
}

function summary(command,    lines, count, i) {
	if (command == "")
		return "tools for the Railyard NCCL network plugin"
	count = split(ENVIRON["OVERVIEW"], lines, "\n")
	for (i = 1; i <= count; i++) {
		split_at_gap(lines[i])
		if (term == command || index(term, "railyard " command " ") == 1)
			return tolower(substr(meaning, 1, 1)) substr(meaning, 2)
	}
	print "the help of the command above does not list '" command "'" >"/dev/stderr"
	failed = 1
	exit
}

function enter(name) {
	if (section != name)
		print ".SH " name
	else if (after_blank && !starts_term)
		print ".PP"
	section = name
	after_blank = starts_term = 0
}

function print_term(name) {
	starts_term = 1
	enter(name)
	print ".TP\n\\fB" escaped(term) "\\fR"
	if (meaning != "")
		print escaped(meaning)
}

BEGIN {
	glyph["\\"] = "\\e"
	glyph["-"] = "\\-"
	glyph["'"] = "\\(aq"
	command = ENVIRON["COMMAND"]
	page = command == "" ? "railyard" : "railyard " command
	gsub(/ /, "-", page)
	print ".TH " toupper(page) " 1 \"\" \"Railyard " ENVIRON["VERSION"] "\"\n.nh\n.ad l"
	print ".SH NAME\n" page " \\- " escaped(summary(command))
}

NR == 1 && !sub(/^Usage:/, "") {
	print "the help of '" page "' does not start with 'Usage:'" >"/dev/stderr"
	failed = 1
	exit
}

/^ *$/ {
	past_usage = after_blank = 1
	term_depth = 0
	next
}

{
	split_at_gap($0)
	depth = match($0, /[^ ]/) - 1
}

!past_usage {
	print_term("SYNOPSIS")
	next
}

term_depth && depth > term_depth && !(term ~ /^--/ && meaning != "") {
	print escaped(trimmed($0))
	next
}

/^[A-Z][a-z]+:$/ {
	enter(toupper(substr($0, 1, length($0) - 1)))
	next
}

sub(/^Examples?: */, "") || (section == "EXAMPLES" && depth) {
	after_blank = 1
	enter("EXAMPLES")
	print ".nf\n" escaped(trimmed($0)) "\n.fi"
	next
}

depth && (term ~ /^-/ || meaning != "") {
	term_depth = depth
	print_term(term ~ /^-/ ? "OPTIONS" : section)
	next
}

{
	after_blank = after_blank || term_depth
	term_depth = 0
	enter(section == "SYNOPSIS" ? "DESCRIPTION" : section ~ /OPTIONS|EXAMPLES/ ? "NOTES" : section)
	print escaped(trimmed($0))
}

END {
	if (failed)
		exit 1
	if (command != "")
		print ".SH SEE ALSO\n.BR railyard (1),\n.BR railyard\\-settings (7)"
}
