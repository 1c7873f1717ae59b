#!/usr/bin/env bash
# `railyard doctor --job` and `diagnose` under a real mpirun, MPICH's or Open MPI's, on namespaces.
# TEST_MPIRUN names another than that on PATH.
# shellcheck disable=SC2317 source=tests/cluster/common.sh
source "$TEST_SOURCE_DIR/tests/cluster/common.sh"
program=${TEST_MPIRUN:-mpirun}
enter_cluster "$program" --own-pids --rate 200

# shellcheck disable=SC2016
printf '#!/bin/sh\nexec with-hosts ssh "$@"\n' >ssh && chmod +x ssh
if "$program" --version | grep -q HYDRA; then
	mpirun=("$program" -launcher ssh -launcher-exec "$scratch/ssh" -ppn 1) hosts=-hosts label=-prepend-rank
else
	export OMPI_MCA_plm_rsh_agent=$scratch/ssh PRTE_MCA_plm_ssh_agent=$scratch/ssh
	mpirun=("$program" --allow-run-as-root --bind-to none --map-by ppr:1:node) hosts=-H label=--tag-output
fi

diagnose_names_a_rank() {
	"${mpirun[@]}" "$hosts" node0,node3 "$scratch/job" "$scratch/hung" poll &
	eventually test -e hung/a.ready -a -e hung/b.ready &&
		eventually names_the_idle_rank node3 "${mpirun[@]}" "$hosts" node0,node3 "$label"
	local status=$?
	touch hung/end
	wait
	return "$status"
}

# mpirun may add a complaint of its own to the output.
doctor() {
	"${mpirun[@]}" "$hosts" node3,node1,node2 railyard doctor --job --json | sed '/^}/q'
	return "${PIPESTATUS[0]}"
}

check "mpirun gathers the snapshots, and diagnose names the rank" diagnose_names_a_rank
with-hosts rate node2 rail1 40
check "doctor finds rank 0 with no address given, and names the slow host" reports 1 \
	'.exclude == ["node2"] and [.hosts[].host] == ["node3", "node1", "node2"]' doctor
finish
