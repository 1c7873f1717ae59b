#!/usr/bin/env bash
# scripts/check-layers, on small trees with a planted fault and on their sound neighbours.
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

# check_tree_with [FILE TEXT]...: TEXT starts on the second line, and may hold \n and \t.
check_tree_with() {
	local tree
	tree=$(mktemp -d -p "$scratch")
	mkdir -p "$tree"/{include,src}
	while (($#)); do
		mkdir -p "$tree/${1%/*}"
		printf '#include <sys/types.h>\n%b\n' "$2" >>"$tree/$1"
		shift 2
	done
	"$TEST_SOURCE_DIR/scripts/check-layers" "$tree"
}

allows() {
	check "$1 may say $2" check_tree_with "$@"
}

# refuses FILE LINE REASON
refuses() {
	check "$1 may not say $2" exits_with 1 "^$1:[12]: .*$3" check_tree_with "$1" "$2"
}

# function_using NAME STATEMENT
function_using() {
	printf 'int %s(void)\n{\n\t%s\n}' "$1" "$2"
}

# check_circle_of KIND FOLDER SIZE: each module includes the next one's header, or calls its function.
check_circle_of() {
	local i next files=()
	for ((i = 0; i < $3; i++)); do
		next=$(((i + 1) % $3))
		if [[ $1 == includes ]]; then
			files+=("src/$2/m$i.c" "#include \"$2/m$next.h\"")
		else
			files+=("include/$2/private.h" "int ry_f$i(void);" "src/$2/m$i.c"
				"#include \"$2/private.h\"\n$(function_using "ry_f$i" "return ry_f$next();")")
		fi
	done
	check_tree_with "${files[@]}"
}

# check_use STATEMENT: the link part says it, and the bulk part defines ry_above.
check_use() {
	check_tree_with src/engine/link/a.c "$(function_using ry_below "$1")" \
		src/engine/bulk/a.c "$(function_using ry_above 'return ry_below();')"
}

allows src/engine/link/a.c '#include "ofi/nic.h"'
allows src/proto/a.c '#include "proto/wire.h"'
allows src/cli/bench/a.c '#include "nccl/net.h"'
allows src/ofi/a.c '#include <rdma/fabric.h>'
refuses src/base/a.c '#include "proto/wire.h"' 'not below'
refuses include/proto/a.h ' # include <engine/link.h> /* why not */' 'not below'
refuses src/nccl/a.c '#include "cli/json.h"' 'not below'
refuses src/gpu/a.c '#include "ofi/nic.h"' 'not below'
refuses src/engine/link/a.c '#include <rdma/fabric.h>' 'only ofi'
refuses src/base/a.c '#include "../engine/private.h"' 'relative path'
refuses src/misc/a.c '#include "base/log.h"' 'no layer'

allows include/engine/core.h '#include "engine/config.h"'
allows include/engine/link.h '#include "engine/core.h"'
allows src/engine/message/a.c '#include "engine/link.h"'
allows src/engine/progress.c '#include "engine/message.h"'
allows src/engine/progress_thread.c '#include "engine/engine.h"'
refuses src/engine/config.c '#include "engine/core.h"' 'not below'
refuses src/engine/core.c '#include "engine/link.h"' 'not below'
refuses src/engine/link/a.c '#include "engine/bulk/lane.h"' 'not below'
refuses include/engine/bulk.h '#include "engine/message.h"' 'not below'
refuses src/engine/message/a.c '#include "engine/engine.h"' 'not below'
refuses src/engine/misc.c '#include "engine/core.h"' 'no part'

upwards='^src/engine/link/a.c:4: link may not use ry_above'
check "a part may not call up" exits_with 1 "$upwards" check_use 'return ry_above();'
check "nor take an address from above" exits_with 1 "$upwards" check_use 'run(ry_above);'
check "nor after a comment" exits_with 1 "$upwards" check_use 'f("/*"); /* " */ ry_above();'
check "a comment, a string and a tag are no calls" \
	check_use '/* See\n\t * ry_above(). */\n\tstruct ry_above *a = f("ry_above()");'

allows src/engine/link/a.c '#include "engine/link/private.h"'
allows src/engine/calls.c '#include "engine/private.h"'
refuses src/engine/bulk/a.c '#include "engine/link/private.h"' 'only the sources'
refuses src/engine/engine.c '#include "engine/message/private.h"' 'only the sources'
refuses include/engine/link.h '#include "engine/link/private.h"' 'only the sources'
refuses src/engine/link/a.c '#include "engine/private.h"' 'only the sources'
refuses src/nccl/a.c '#include "engine/private.h"' 'only the sources'

for kind in includes calls; do
	check "three modules may form a circle of $kind" check_circle_of $kind engine/bulk 3
	check "four may not" exits_with 1 '^a circle of 4 modules: (engine/bulk/m[0-3] ?){4}$' \
		check_circle_of $kind engine/bulk 4
done
check "two circles of three that share a module are one of five" \
	exits_with 1 '^a circle of 5 ' check_tree_with \
	src/ofi/a.c '#include "ofi/b.h"\n#include "ofi/d.h"' \
	src/ofi/b.c '#include "ofi/c.h"' src/ofi/c.c '#include "ofi/a.h"' \
	src/ofi/d.c '#include "ofi/e.h"' include/ofi/e.h '#include "ofi/a.h"'

check "two structs may not share a tag" \
	exits_with 1 '^src/cli/a.c:2: the tag ry_path is taken at include/proto/a.h:2' check_tree_with \
	include/proto/a.h 'struct ry_path {\n};' src/cli/a.c 'static struct ry_path {\n} path;'
check "a tag may be declared and used anywhere" check_tree_with \
	include/proto/a.h 'struct ry_path {\n};' src/cli/a.c 'struct ry_path;\nstruct ry_path path = {};'
check "a tree without sources does not pass" exits_with 2 '' check_tree_with
finish
