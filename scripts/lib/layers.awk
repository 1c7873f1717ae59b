# The rules of scripts/check-layers, over files that clang-format has laid out: only a function's
# head and other declarations start in the first column. A module is a source with the header of
# the same name, such as "engine/bulk/lane".

function refuse(where, why) {
	print where ": " why
	status = 1
}

function rank(order, heights,    levels, level, names, i) {
	for (level = split(order, levels, " "); level; level--)
		for (i = split(levels[level], names, ","); i; i--)
			heights[names[i]] = level
}

function layer_of(module) {
	sub(/\/.*/, "", module)
	return module
}

function part_of(module,    names) {
	split(module, names, "/")
	return index(" " top_files " ", " " names[2] " ") ? "top" : names[2]
}

function folder_of(path) {
	sub(/\/[^\/]*$/, "", path)
	return path
}

function points_up(from, to, heights) {
	return from != to && (from in heights) && (to in heights) && heights[to] >= heights[from]
}

# `deed` says how one module depends on the other, such as "include base/log.h".
function depend(where, from, to, deed) {
	if (points_up(layer_of(from), layer_of(to), layer_height))
		refuse(where, layer_of(from) " may not " deed ", which is not below it")
	else if (layer_of(from) == "engine" && layer_of(to) == "engine" &&
		 points_up(part_of(from), part_of(to), part_height))
		refuse(where, part_of(from) " may not " deed ", which is not below it")
	else if (from != to && !((from, to) in arrow))
		arrow[from, to] = where ": " deed
}

function read_include(header,    target) {
	target = header
	sub(/\.[ch]$/, "", target)
	if (header ~ /(^|\/)\.\.?\//)
		refuse(here, header " is a relative path; name it from include/")
	else if (header ~ /^rdma\// && layer_of(module) != "ofi")
		refuse(here, "only ofi may include " header)
	else if (header ~ /\/private\.h$/ && folder_of(FILENAME) != "src/" folder_of(header))
		refuse(here, "only the sources in src/" folder_of(header) " may include " header)
	else
		depend(here, module, target, "include " header)
}

# The line without its comments, strings and characters.
function code_of(line,    code, end) {
	while (line != "") {
		if (in_comment) {
			if (!(end = index(line, "*/")))
				return code
			line = substr(line, end + 2)
			in_comment = 0
		} else if (match(line, /\/\*|\/\/.*|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/)) {
			in_comment = substr(line, RSTART, RLENGTH) == "/*"
			code = code substr(line, 1, RSTART - 1) " "
			line = substr(line, RSTART + RLENGTH)
		} else {
			return code line
		}
	}
	return code
}

function read_tag(code,    words) {
	gsub(/__attribute__\(\(.*\)\)/, "", code)
	if (!match(code, /(struct|union|enum) +[A-Za-z_][A-Za-z_0-9]* *[{]/))
		return
	split(substr(code, RSTART, RLENGTH), words, /[ {]+/)
	if (words[2] in tagged_at)
		refuse(here, "the tag " words[2] " is taken at " tagged_at[words[2]])
	else
		tagged_at[words[2]] = here
}

# Several sources may define one function, for builds with and without a library.
function read_functions(code,    name) {
	gsub(/(struct|union|enum) +ry_[a-z_0-9]+/, "type", code)
	if (code ~ /^[A-Za-z]/ && match(code, /ry_[a-z_0-9]+\(/) && code !~ /=/) {
		name = substr(code, RSTART, RLENGTH - 1)
		if (FILENAME ~ /\.c$/ && code !~ /(^| )static |;/)
			defined_in[name] = defined_in[name] " " module
		return
	}
	while (match(code, /[^A-Za-z_0-9]ry_[a-z_0-9]+/)) {
		name = substr(code, RSTART + 1, RLENGTH - 1)
		code = substr(code, RSTART + RLENGTH)
		if (!((module, name) in used_at))
			used_at[module, name] = here
	}
}

function resolve_uses(    use, pair, homes, i) {
	for (use in used_at) {
		split(use, pair, SUBSEP)
		if (index(defined_in[pair[2]] " ", " " pair[1] " "))
			continue
		for (i = split(defined_in[pair[2]], homes, " "); i; i--)
			depend(used_at[use], pair[1], homes[i], "use " pair[2] " of " homes[i])
	}
}

function mark_reachable(start, from,    i) {
	for (i = 1; i <= module_count; i++) {
		if ((from, modules[i]) in arrow && !((start, modules[i]) in reaches)) {
			reaches[start, modules[i]] = 1
			mark_reachable(start, modules[i])
		}
	}
}

# A circle is a set of modules that all reach each other.
function check_circle_of(first,    members, size, names, i, j) {
	for (i = 1; i <= module_count; i++) {
		if ((first, modules[i]) in reaches && (modules[i], first) in reaches) {
			members[++size] = modules[i]
			names = names " " modules[i]
			in_circle[modules[i]] = 1
		}
	}
	if (size <= largest_circle)
		return
	refuse("a circle of " size " modules", substr(names, 2))
	for (i = 1; i <= size; i++)
		for (j = 1; j <= size; j++)
			if ((members[i], members[j]) in arrow)
				print "  " arrow[members[i], members[j]]
}

BEGIN {
	rank(layers, layer_height)
	rank(parts, part_height)
}

{ here = FILENAME ":" FNR }

FNR == 1 {
	module = FILENAME
	gsub(/^(include|src)\/|\.[ch]$/, "", module)
	if (!(layer_of(module) in layer_height))
		refuse(here, "this file is in no layer (" layers ")")
	else if (layer_of(module) == "engine" && !(part_of(module) in part_height))
		refuse(here, "this file is in no part of the engine (" parts ")")
	else if (layer_of(module) != "cli" && !listed[module]++)
		modules[++module_count] = module
}

!in_comment && /^[ \t]*#[ \t]*include/ {
	split($0, pieces, /[<>"]/)
	read_include(pieces[2])
}

{
	text = code_of($0)
	read_tag(text)
	read_functions(text)
}

END {
	resolve_uses()
	for (m = 1; m <= module_count; m++)
		mark_reachable(modules[m], modules[m])
	for (m = 1; m <= module_count; m++)
		if (!(modules[m] in in_circle))
			check_circle_of(modules[m])
	exit status
}
