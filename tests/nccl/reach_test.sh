#!/bin/bash
# Peers that plain TCP reaches, but not in the usual way, between two network namespaces.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -u
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

with_rails=$TEST_SOURCE_DIR/scripts/with-rails
if ! reason=$("$with_rails" true 2>&1); then
	echo "Skipped: $reason"
	exit 77
fi

# carries FROM TO RAILS SETUP INTERFACES: after the setup has run on host a, those carry the data.
carries() {
	"$with_rails" --rails "$3" bash -ec "$4"'; exec "$@"' bash with-rails on "$1" \
		"$TEST_BUILD_DIR/tests/nccl/carry" "$5" "$5" with-rails on "$2"
}

# rewrite HOST NUMBER: its connections seem to come from 10.77.0.NUMBER.
rewrite() {
	echo "with-rails on $1 ip address add 10.77.0.$2/24 dev rail0; with-rails on $1 nft 'table ip nat {
		chain out { type nat hook postrouting priority 100; oifname rail0 snat to 10.77.0.$2; }; }'"
}

if reason=$("$with_rails" bash -ec "$(rewrite a 101)" 2>&1); then
	check_row "the source of the side that connects is rewritten" carries a b 1 "$(rewrite a 101)" rail0
	check_row "the source of the side that listens is rewritten" carries b a 1 "$(rewrite a 101)" rail0
	check_row "both sources are rewritten" carries a b 1 "$(rewrite a 101); $(rewrite b 102)" rail0
else
	skip "rewritten sources" "${reason%%$'\n'*}"
fi

# only_on FROM TO RAILS: host b is only on the last of a's subnets.
only_on() {
	local last=$(($3 - 1)) setup=true i
	for ((i = 0; i < last; i++)); do
		setup+="; with-rails on b ip address flush rail$i"
	done
	[[ $1 == b ]] || export CARRY_WARNING='rail rail0 reaches no rail'
	CARRY_UNFUSED=1 carries "$@" "$setup" "rail$last"
}

# Four rails could not each have eight lanes.
with_many_lanes() {
	RAILYARD_LANES=8 RAILYARD_WORKERS=2 "$@"
}

check_row "to a peer that shares only our third subnet" only_on a b 3
check_row "from a peer that shares only our third subnet" only_on b a 3
check_row "to one on the fourth, with many lanes" with_many_lanes only_on a b 4
check_row "from one on the fourth, with many lanes" with_many_lanes only_on b a 4
finish
