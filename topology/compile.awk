# Turns the profiles named on the command line into C. docs/platforms.md describes their form.

function refuse(line, why) {
	print file ":" line ": " why > "/dev/stderr"
	failed = 1
}

function quoted(text) {
	return "\"" text "\""
}

# The words of this line after its first, each of which must have the given form.
function words(form, example,    i, list) {
	if (NF < 2)
		refuse(FNR, "'" $1 "' needs a value, such as " example)
	for (i = 2; i <= NF; i++) {
		if ($i !~ form)
			refuse(FNR, "'" $1 "' takes values such as " example ", not '" $i "'")
		list = list quoted($i) ", "
	}
	return list
}

function member(field, list) {
	return list == "" ? "" : ", ." field " = (const char *const[]){ " list "NULL }"
}

function end_default() {
	if (variable == "")
		return
	if (!explained)
		refuse(variable_line, variable " needs a 'why' line")
	rows = rows "\t\t{ .name = " quoted(variable) ", .value = " quoted(value) \
		member("products", products) member("unless", unless) needs " },\n"
	variable = products = unless = needs = explained = ""
}

function end_profile() {
	end_default()
	if (name == "" || providers == "")
		refuse(1, "a profile needs a 'name' line and a 'provider' line")
	print "\t{ .name = " quoted(name) member("providers", providers) member("sysfs", sysfs) ","
	print "\t  .defaults = (const struct ry_default[]){\n" rows "\t\t{ 0 } } },"
	name = providers = sysfs = rows = ""
}

BEGIN {
	# NCCL does not check that ranks agree on these, and a job may mix products.
	SAME_ON_ALL_RANKS = "^NCCL_(.*BUFFSIZE|.*CHUNKSIZE|.*CHANNELS.*|ALGO|PROTO|CROSS_NIC)$"
	print "/* Made from the profiles in topology/. */\n#include \"topo/profile.h\"\n"
	print "const struct ry_profile ry_profiles[] = {"
}

FNR == 1 {
	if (file != "")
		end_profile()
	file = FILENAME
	was_read[file] = 1
}

/^[ \t]*(#|$)/ { next }

$1 != "why" && /[^\t -~]|["\\]|\?\?/ {
	refuse(FNR, "only plain ASCII may stand here, without quotes, backslashes or '??'")
	next
}

$1 ~ /=/ {
	end_default()
	if (NF != 1 || $1 !~ /^[A-Z][A-Z0-9_]*=./)
		refuse(FNR, "write a default as NAME=value, without spaces")
	variable = substr($1, 1, index($1, "=") - 1)
	value = substr($1, index($1, "=") + 1)
	variable_line = FNR
	if (variable ~ /^(RAILYARD_|FI_PROVIDER$)/)
		refuse(FNR, variable " is read before a profile is chosen")
	if ((file, variable) in line_of)
		refuse(FNR, variable " is already set on line " line_of[file, variable])
	line_of[file, variable] = FNR
	next
}

$1 ~ /^(name|provider|sysfs)$/ {
	if (variable != "")
		refuse(FNR, "'" $1 "' must come before the first default")
	if ($1 == "provider") {
		providers = providers words("^[a-z0-9_]+$", "verbs")
		for (i = 2; i <= NF; i++) {
			if ($i in file_of)
				refuse(FNR, "the provider " $i " already belongs to " file_of[$i])
			file_of[$i] = file
		}
	} else if ($1 == "sysfs") {
		sysfs = sysfs words("^[a-z]+/", "class/cxi/cxi*")
	} else {
		name = $2
		for (i = 3; i <= NF; i++)
			name = name " " $i
	}
	next
}

$1 ~ /^(why|product|unless|needs)$/ {
	if (variable == "")
		refuse(FNR, "'" $1 "' must follow a default")
	if ($1 ~ /^(product|needs)$/ && variable ~ SAME_ON_ALL_RANKS)
		refuse(FNR, variable " must be equal on all ranks, so it cannot depend on the host")
	if ($1 == "why")
		explained = explained || NF > 1
	else if ($1 == "product")
		products = products words(".", "p4d.24xlarge")
	else if ($1 == "unless")
		unless = unless words("^[A-Z][A-Z0-9_]*=.", "NAME=*")
	else if (words("^userfaultfd$", "userfaultfd") != "")
		needs = ", .needs_userfaultfd = true"
	next
}

{
	refuse(FNR, "'" $1 "' is not NAME=value, name, provider, sysfs, why, product, unless or needs")
}

END {
	if (file != "")
		end_profile()
	print "\t{ 0 },\n};"
	for (i = 1; i < ARGC; i++) {
		file = ARGV[i]
		if (!(file in was_read))
			refuse(1, "the file is empty")
	}
	exit failed
}
