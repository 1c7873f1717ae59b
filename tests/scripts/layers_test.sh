#!/usr/bin/env bash
# scripts/check-layers, on trees with a planted breach.
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

# check_tree_with FILE LINE
check_tree_with() {
	local tree
	tree=$(mktemp -d -p "$scratch")
	mkdir -p "$tree"/{include,src} "$tree/${1%/*}"
	printf '#include <sys/types.h>\n%s\n' "$2" >"$tree/$1"
	"$TEST_SOURCE_DIR/scripts/check-layers" "$tree"
}

allows() {
	check "$1 may say $2" check_tree_with "$@"
}

refuses() {
	check "$1 may not say $2" exits_with 1 "^$1:[12]: " check_tree_with "$@"
}

allows src/engine/a.c '#include "ofi/nic.h"'
allows src/proto/a.c '#include "proto/wire.h"'
allows src/cli/bench/a.c '#include "nccl/net.h"'
allows src/ofi/a.c '#include <rdma/fabric.h>'
refuses src/base/a.c '#include "proto/wire.h"'
refuses include/proto/a.h ' # include <engine/comm.h> /* why not */'
refuses src/nccl/a.c '#include "cli/json.h"'
refuses src/gpu/a.c '#include "ofi/nic.h"'
refuses src/engine/a.c '#include <rdma/fabric.h>'
refuses src/base/a.c '#include "../engine/private.h"'
refuses src/misc/a.c '#include "base/log.h"'
finish
