# shellcheck shell=bash
# shellcheck disable=SC2016,SC2034,SC2317
# Sourced by the tests that run other projects' launchers and servers. They run only inside
# with-hosts, so they listen on none of this machine's interfaces, and end with the test.
PATH=$TEST_SOURCE_DIR/scripts:$PATH:/usr/sbin

# enter_cluster PROGRAMS WITH_HOSTS_OPTION...: runs this test again in there, or skips it.
enter_cluster() {
	local program
	for program in $1; do
		command -v "$program" >/dev/null || ! echo "skipped: $program is not installed" || exit 77
	done
	[[ ${HOSTS-} && $(hostname) == login ]] || exec with-hosts "${@:2}" "$0"
	# shellcheck source=tests/cli/doctor/common.sh
	source "$TEST_SOURCE_DIR/tests/cli/doctor/common.sh"
	export TMPDIR=$scratch HOME=$scratch
	cd "$scratch" || exit
	# Usage: job FOLDER WHAT. Ranks 0 and 1 of any launcher become those of tests/cli/observe.
	cat >job <<-'JOB'
		#!/bin/bash
		rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${RANK:-$SLURM_PROCID}}} names=(a b)
		mkdir -p "$1"
		exec "$TEST_BUILD_DIR/tests/cli/observe/rank" "$1" "${names[rank % 2]}" 2 "$2"
	JOB
	chmod +x job
}

# eventually COMMAND...
eventually() {
	local deadline=$((SECONDS + ${patience:-40}))
	until "$@" >"$scratch/.try" 2>&1; do
		((SECONDS < deadline)) || ! cat "$scratch/.try" || return
		sleep 0.2
	done
}

# names_the_idle_rank HOST COMMAND...: it runs `dump --json` on the hosts of a job whose rank 1,
# on that host, posts nothing.
names_the_idle_rank() {
	"${@:2}" railyard dump --json | tee dumps | railyard diagnose --json - | tee verdict
	jq -e --arg host "$1" '[.culprits[] | [.kind, .host, .rank]] == [["stopped-posting", $host, 1]] and
		.damaged == []' verdict
}
