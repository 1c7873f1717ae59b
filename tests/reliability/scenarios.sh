# shellcheck shell=bash
# Sourced by the scripts here. A row is one run of tests/reliability/scenario. Rows mostly wait, so
# several run at once; `finish_scenarios` reports them all, in order.
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

unset FI_PROVIDER
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
with_rails=$TEST_SOURCE_DIR/scripts/with-rails
scenario=$TEST_BUILD_DIR/tests/reliability/scenario
names=()
no_rails=$("$with_rails" true 2>&1) || no_rails=${no_rails:-with-rails failed}
no_filter=$("$with_rails" with-rails cut 0 reset 2>&1) || no_filter=${no_filter:-nft failed}

# length SHORT FULL: TEST_FULL asks for the second.
length() {
	[[ ${TEST_FULL:-} ]] && echo "$2" || echo "$1"
}

# start_row NAME COMMAND...
start_row() {
	local share=${TEST_ROWS:-1/1} out=$scratch/${#names[@]}
	[[ $1 =~ ${TEST_ONLY:-.} ]] || return 0
	if ((rows++ % ${share#*/} + 1 != ${share%/*})); then
		skip "$1" "TEST_ROWS=$share"
		return
	fi
	names+=("$1")
	while (($(jobs -pr | wc -l) >= ${TEST_SCENARIOS:-4})); do
		wait -n
	done
	{
		"${@:2}" >"$out" 2>&1
		echo $? >"$out.status"
	} &
}

# on_tcp 'OPTIONS OF with-rails' [VARIABLE=VALUE]... SCENARIO [OPTION=VALUE]...
on_tcp() {
	local rig name="${*:2} on tcp${1:+, $1}" variables=()
	read -ra rig <<<"$1"
	shift
	while [[ $1 == *=* ]]; do
		variables+=("$1") && shift
	done
	local lacking=$no_rails
	[[ $1 == nccl-* ]] || lacking=${lacking:-$no_filter}
	if [[ $lacking ]]; then
		skip "$name" "${lacking%%$'\n'*}"
		return
	fi
	start_row "$name" "$with_rails" --rate 100 "${rig[@]}" env "${variables[@]}" "$scenario" "$@"
}

# emulated PERSONALITY [VARIABLE=VALUE]... SCENARIO [OPTION=VALUE]...
emulated() {
	local name="${*:2} on emulated $1" variables=(STRICT_PROVIDER="$1")
	shift
	while [[ $1 == *=* ]]; do
		variables+=("$1") && shift
	done
	start_row "$name" env LD_PRELOAD="$TEST_BUILD_DIR/tests/rigs/strict/.libs/libstrict.so" \
		STRICT_RAILS=2 STRICT_CONTROL="$scratch/${#names[@]}.outages" "${variables[@]}" \
		"$scenario" "$@"
}

passed() {
	cat "$1"
	[[ $(<"$1.status") == 0 ]]
}

finish_scenarios() {
	local i
	wait
	for i in "${!names[@]}"; do
		check "${names[i]}" passed "$scratch/$i"
		! passed "$scratch/$i" >/dev/null || grep '^# ' "$scratch/$i"
	done
	finish
}
