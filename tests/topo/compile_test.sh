#!/bin/bash
# A bad profile stops the build, and its place is named.
set -u
# shellcheck source=tests/support/tap.sh
. "$TEST_SOURCE_DIR/tests/support/tap.sh"

compile() {
	LC_ALL=C awk -f "$TEST_SOURCE_DIR/topology/compile.awk" "$@"
}

# refuses LINE PATTERN TEXT: the text follows a good profile, and two good lines of its own.
refuses() {
	printf 'name Bad\nprovider bad\n%b\n' "$3" >"$scratch/bad.profile"
	exits_with 1 "bad.profile:$1: .*$2" \
		compile "$TEST_SOURCE_DIR/topology/ethernet.profile" "$scratch/bad.profile"
}

every_profile_is_built_and_documented() {
	local profile variable
	for profile in "$TEST_SOURCE_DIR"/topology/*.profile; do
		grep -q "topology/${profile##*/}" "$TEST_SOURCE_DIR/src/topo/module.am" || return
		while read -r variable; do
			grep -F "\`$variable\`" "$TEST_SOURCE_DIR/docs/platforms.md" || return
		done < <(grep '^[A-Z].*=' "$profile")
	done
}

check "a default needs a reason" refuses 3 "needs a 'why'" 'A=1\nB=2\n why so'
check "so does the last" refuses 3 "needs a 'why'" 'A=1\n why'
check "a default is set once" refuses 5 'already set on line 3' 'A=1\n why so\nA=2\n why so'
check "a value has no spaces" refuses 3 'without spaces' 'A=1 2\n why so'
check "a value is not empty" refuses 3 'NAME=value' 'A=\n why so'
check "a value cannot end its C string" refuses 3 'without quotes' 'A="\n why so'
check "an unknown word is named" refuses 5 "'produce' is not" 'A=1\n why so\n produce p5'
check "a condition follows its default" refuses 3 'must follow' 'unless A=1'
check "a condition has a pattern" refuses 4 "not 'B'" 'A=1\n unless B\n why so'
check "an unknown need is named" refuses 4 "not 'luck'" 'A=1\n needs luck\n why so'
check "hardware comes first" refuses 5 'before the first' 'A=1\n why so\nsysfs class/x'
check "a path is within sysfs" refuses 3 "not '/sys/class'" 'sysfs /sys/class'
check "a provider has one profile" refuses 3 'belongs to .*ethernet' 'provider tcp'
check "our own settings cannot be set" refuses 3 'before a profile' 'RAILYARD_LANES=1\n why so'
check "what ranks must share cannot vary by host" refuses 4 'equal on all ranks' \
	'NCCL_BUFFSIZE=1\n product p5.*\n why so'
echo 'provider x' >"$scratch/nameless"
check "a profile needs a name" exits_with 1 "nameless:1: .*'name'" compile "$scratch/nameless"
: >"$scratch/empty"
check "an empty file is refused" exits_with 1 'empty:1: ' compile "$scratch/empty"
check "every profile is built and documented" every_profile_is_built_and_documented
finish
