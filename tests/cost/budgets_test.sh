#!/bin/bash
# The plugin's instructions per message stay within tests/cost/budgets.
set -u
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

built_with() {
	sed -n "s/^$1 = //p" "$TEST_BUILD_DIR/Makefile"
}

obstacle() {
	local compiler flags
	read -ra compiler < <(built_with CC)
	flags=$(built_with CFLAGS)
	if ! command -v valgrind >/dev/null; then
		echo "valgrind is not installed"
	elif [[ $flags == *-fsanitize* ]]; then
		echo "a sanitizer adds instructions"
	elif [[ $(uname -m) != x86_64 || " $flags " != *" -O2 "* || $flags == *-f[a-z]* ]] ||
		! "${compiler[@]}" -v 2>&1 | grep -q '^gcc version'; then
		echo "the budgets are for plain gcc -O2 on x86-64"
	fi
}

count() {
	"$TEST_SOURCE_DIR/scripts/count-instructions" "$TEST_BUILD_DIR" >"$scratch/counts"
}

within_budget() {
	local spent
	spent=$(awk -v work="$1" '$1 == work { print $2 }' "$scratch/counts")
	echo "$1 takes ${spent:-an unknown number of} instructions." \
		"See where with scripts/count-instructions --functions."
	((spent > 0 && spent <= $2))
}

why=$(obstacle)
if [[ -n $why ]]; then
	skip "instructions per message" "$why"
	finish
fi
check "callgrind counts the workload" count
sed 's/^/# /' "$scratch/counts"
while read -r work budget _; do
	check "$work takes at most $budget instructions" within_budget "$work" "$budget"
done < <(grep -v '^#' "$TEST_SOURCE_DIR/tests/cost/budgets")
finish
