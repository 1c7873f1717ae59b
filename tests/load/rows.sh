# shellcheck shell=bash
# The loads that must not be taken for failures, and the failures that must be found under load.
# A row runs jobs of all-pairs and names what they must show. Whoever sources this defines:
#   expect WHAT VALUE '<='|'>='|'==' TARGET     for what holds on any machine
#   expect_speed, with the same arguments       for what needs a quiet one

# For each process, in any second, as docs/reliability.md promises.
readonly most_probes=5000 most_connects=200
readonly says_ours='at our NIC' says_peers="at the peer's NIC"

declare -A measured
extra_options=() launcher=()

# job OPTION=VALUE...: prints the job's report, and leaves it in $report and its figures in $measured.
job() {
	local status=0
	report=$(run_job "$@") || status=$?
	take_report "$@"
	return $status
}

run_job() {
	"${launcher[@]}" "$TEST_BUILD_DIR/tests/load/all-pairs" "$@" "${extra_options[@]}" 2>&1
}

take_report() {
	local name value
	echo "all-pairs $* ${extra_options[*]}"
	echo "$report"
	measured=()
	while IFS=': ' read -r name value; do
		measured[$name]=$value
	done < <(grep -E '^[a-z-]+: [0-9.]+$' <<<"$report")
}

expect_no_harm() {
	expect 'failed requests' "${measured[failed]}" == 0
	expect 'connections that carry nothing' "${measured[starved-connections]}" == 0
	[[ ! -v measured[healthy-paths-given-up] ]] ||
		expect 'healthy paths given up' "${measured[healthy-paths-given-up]}" == 0
	expect 'probes a second, in one process' "${measured[peak-probes]}" '<=' $most_probes
	expect 'plain connects a second, in one process' "${measured[peak-connects]}" '<=' $most_connects
}

# undisturbed OPTION=VALUE...
undisturbed() {
	job "$@" && expect_calm
}

expect_calm() {
	expect 'rails called down' "${measured[called-down]}" == 0
	expect 'warnings' "${measured[warnings]}" == 0
	expect_no_harm
}

# with_cut OPTION=VALUE...: host0 loses a rail.
with_cut() {
	local blamed
	job "$@" || return
	blamed=$(grep -cE "^rank [0-9]+ on (host0, warning 1 .*$says_ours|host[1-9][0-9]*, warning 1 .*$says_peers)" <<<"$report")
	expect 'warnings before the cut' "${measured[unprovoked-warnings]}" == 0
	expect 'most warnings in a process' "${measured[most-warnings]}" == 1
	expect 'processes that do not say whose NIC failed' $((measured[ranks] - blamed)) == 0
	[[ ! -v measured[broken-paths-given-up] ]] ||
		expect 'broken paths given up' "${measured[broken-paths-given-up]}" '>=' 1
	expect_no_harm
}

# A quota that is never reached proves nothing.
expect_throttling() {
	expect 'periods in which the quota was used up' "${measured[throttled-periods]}" '>=' 1
}

# black_hole TIMEOUT: the only rail passes small packets, and loses large ones.
black_hole() {
	RAILYARD_PEER_TIMEOUT=$1 job ranks=2 rails=1 comms=1 mtu=9000 mixed=1 nap=0.001 seconds=0.5 patience=$(($1 + 10)) || return
	expect 'ranks without an error' "${measured[ranks-without-failure]}" == 0
	expect 'ranks whose first warning names the MTU' "$(grep -c ', warning 1 .*MTU' <<<"$report")" == 2
	expect_speed "seconds to the error, at a timeout of $1" "${measured[all-failed-by]}" '<=' $(($1 + 2))
}
