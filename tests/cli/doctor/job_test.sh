#!/usr/bin/env bash
# `railyard doctor --job` over namespaces. GPUs and RDMA NICs are emulated.
# shellcheck disable=SC2317,SC2016 source=tests/cli/doctor/common.sh
source "$TEST_SOURCE_DIR/tests/cli/doctor/common.sh"
with-hosts --hosts 1 true || exit 77
export scratch relay

# cluster WITH_HOSTS_OPTION... SCRIPT
cluster() {
	with-hosts "${@:1:$#-1}" bash -c "${!#}"
}

fields_are_documented() {
	local field
	for field in $(jq -r '[paths | last | strings] | unique[]' "$scratch/json"); do
		sed -n '/^## doctor$/,/^## /p' "$TEST_SOURCE_DIR/docs/commands.md" | grep -qF "\`$field\`" ||
			! echo "$field" || return
	done
	[[ $field ]]
}

# The rails are so slow that the shaping alone decides, however busy the machine.
check "each host at fault is named, and none of their partners" reports 1 '
	.exclude == ["node1", "node2", "node3"] and [.hosts[].fit] == [true, false, false, false, true] and
	blames("node1"; "failure"; "rail1 is slow") and blames("node2"; "failure"; "rail0 is dead") and
	blames("node3"; "failure"; "MTU of rail0 is 1400, but 1500") and
	blames("node4"; "warning"; "RAILYARD_SPIN is 3, but unset") and
	[.hosts[1].rails[].state] == ["ok", "slow"] and .hosts[1].rails[1].out_mbps < 60' \
	cluster --hosts 5 --rate 200 'with-hosts rate node1 rail1 40; with-hosts unplug node2 rail0
		with-hosts on node3 ip link set rail0 mtu 1400; set -o pipefail
		on_4=RAILYARD_SPIN=3 launch --json --rail-timeout 3 | tee "$scratch/json"'
check "the manual has every JSON field" fields_are_documented
check_row "a healthy job passes --strict, and names nobody" reports 0 \
	'troubles == [] and .exclude == [] and .missing == [] and .rounds == 1' \
	cluster --hosts 2 --rate 200 'launch --json --strict --min-rate 2'
echo NCCL_BUFFSIZE=8192 >"$scratch/nccl.conf"
check_row "the tests between hosts follow nccl.conf too" reports 0 '[.hosts[].rails[].state] == ["ok", "ok"]' \
	cluster --hosts 2 --rails 1 --rate 200 'on_1=NCCL_BUFFSIZE=8192 NCCL_CONF_FILE=$scratch/nccl.conf launch --json'
check_row "hosts that cannot work with the others are named" reports 1 '
	.exclude == ["node1", "node2", "node4"] and blames("node1"; "failure"; "number of NICs is 1, but 2") and
	blames("node2"; "failure"; "NCCL_BUFFSIZE is 8192, but unset") and
	blames("node4"; "failure"; "RAILYARD_LANES cannot be") and .hosts[0].rails[1].state == "ok"' \
	cluster --hosts 5 --rate 200 'on_1=RAILYARD_RAILS=rail1 on_2=NCCL_BUFFSIZE=8192 on_3=NCCL_BUFFSIZE=4194304 \
		on_4=RAILYARD_LANES=99 launch --json'
check_row "a host that never arrives is named from Slurm's list, and so is one that stops" exits_with 1 \
	'~FAIL +hosts +node1: its doctor did not answer.*~FAIL +hosts +node3: never arrived.*~sbatch --exclude=node1,node3~$' \
	cluster --rails 1 --rate 200 'set -o pipefail; SLURM_STEP_NODELIST="node[0-3]" on_3=true \
		on_1="timeout --foreground -s STOP 2" launch --timeout 8 >"$scratch/text"; status=$?
		tr "\n" "~" <"$scratch/text"; exit $status'
check_row "a host that dies in mid-test is named, and its partner is not" reports 1 \
	'.exclude == ["node1"] and blames("node1"; "failure"; "has gone") and .hosts[0].rails[0].state == "ok"' \
	cluster --hosts 3 --rails 1 --rate 20 'echo "\"\$@\" & until ((\$(cat /sys/class/net/rail0/statistics/rx_bytes) > 100000))
		do sleep 0.05; done; kill -KILL \$!; exit 1" >"$scratch/mortal"; on_1="bash $scratch/mortal" launch --json'
# Rank 0 starts its member, and that the checks.
cat >"$scratch/frozen" <<'SCRIPT'
railyard doctor --job --name node0 --timeout 2 &
pid=$!
for _ in member checks; do
	until read -r child _ <"/proc/$pid/task/$pid/children" || [[ $child ]]; do :; done
	pid=$child
done
kill -STOP "$pid"
wait $!
SCRIPT
check_row "a host whose own checks hang is named" exits_with 1 'checks of this host hang.*FAIL +hosts +node0: its doctor' \
	cluster --hosts 1 --rails 1 'RANK=0 WORLD_SIZE=1 timeout 60 bash "$scratch/frozen" >"$scratch/text" 2>&1; status=$?
		tr "\n" " " <"$scratch/text"; exit $status'
check_row "a host of another version is named" reports 1 \
	'.exclude == ["node1"] and blames("node1"; "failure"; "another version.* => Install one release")' \
	cluster --hosts 1 --rails 1 'export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1; with-hosts on node0 "$relay" 7000 7246 16 -1 &
		RANK=1 with-hosts on node0 railyard doctor --job 127.0.0.1:7000 --name node1 &
		RANK=0 with-hosts on node0 railyard doctor --job --json'
check_row "one rank stands for its host, and strangers and other jobs are turned away" reports 0 '
	[.hosts[].rank] == [0] and finds("hosts"; "note"; "several ranks") and finds("traffic"; "note"; "no traffic")' \
	cluster --hosts 1 --rails 1 'export WORLD_SIZE=2 MASTER_ADDR=node0 SLURM_JOB_ID=7; on=(with-hosts on node0 railyard doctor --job)
		RANK=0 "${on[@]}" --json & leader=$!
		RANK=1 SLURM_JOB_ID=8 "${on[@]}" 2>&1 | grep "of job 8, and rank 0 of job 7" >&2 &&
			RANK=1 WORLD_SIZE=3 "${on[@]}" 2>&1 | grep "counts 3 ranks" >&2 || exit 3
		exec 3>/dev/tcp/node0/7246 4>/dev/tcp/node0/7246; echo "GET /index.html HTTP/1.0" >&3; printf RYD >&4
		RANK=1 "${on[@]}" && wait $leader'
check_row "without srun, the other hosts are not excluded" reports 1 '.exclude - ["node0"] == [] and .missing == [1, 2, 3, 4] and
	[.hosts[1:][] | [.host, .rank, .fit]] == [["node1", 2, null], ["node2", 4, null]] and
	finds("hosts"; "failure"; "no other rank reached rank 0, on node0.* => .*srun")' \
	cluster --hosts 1 --rails 1 'SLURM_PROCID=0 SLURM_NTASKS=5 SLURM_JOB_NODELIST="node[0-2]" \
		SLURM_TASKS_PER_NODE="2(x2),1" with-hosts on node0 railyard doctor --job --json --timeout 1'
check_row "a setting that is bad on all hosts excludes none" reports 1 \
	'.exclude == [] and finds("settings"; "failure"; "so it is the job.s")' \
	cluster --hosts 2 --rails 1 'RAILYARD_LANES=99 launch --json'
check_row "without rank 0, the others say so and end" exits_with 1 'cannot connect to node0, port 29500.*rank 0' \
	cluster --hosts 2 'RANK=1 WORLD_SIZE=2 MASTER_ADDR=node0 MASTER_PORT=29500 railyard doctor --job --timeout 1'

# qualify VARIABLE=VALUE...: two hosts on one emulated fabric. The second also gets those in $second.
qualify() {
	with-hosts --hosts 1 --rails 1 with-hosts on node0 bash -c 'export WORLD_SIZE=2 MASTER_ADDR=node0
		RANK=1 env "$@" $0 railyard doctor --job --name secret-b &
		RANK=0 env "$@" railyard doctor --job --name secret-a --json --report "$scratch/report"' "${second:-}" "$@"
}
report_holds() {
	cat "$scratch/report"
	jq -e "$1" "$scratch/report" && ! grep -E "secret|node0|10\.78\.|$scratch" "$scratch/report"
}
if grep -q '^#define HAVE_CUDA 1' "$TEST_BUILD_DIR/config.h"; then
	efa=("LD_LIBRARY_PATH=$TEST_BUILD_DIR/tests/rigs/cuda/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$strict"
		STRICT_PROVIDER=efa-direct NCCL_COMM_ID=10.78.99.1:1 NCCL_BUFFSIZE=8192 "NCCL_PROTO=secret,Simple")
	through_gpu_memory() {
		reports 0 '.hosts[1].rails[0].state == "ok"' qualify "${efa[@]}" STRICT_GPU="$1" &&
			report_holds '.tests == {host_memory: {passed: 1}, abort: {passed: 1}, gpu_memory: {passed: 1}} and
				.rails[0].gpu_memory_mbps.least > 0 and .rails[0].abort_ms.most > 0 and
				.facts.GPUDirect == {on: 2} and .facts.NCCL_BUFFSIZE == {"8192": 2} and .facts.NCCL_COMM_ID == {set: 2}'
	}
	check "--report tests an abort and GPU memory, and names nothing of the site" through_gpu_memory dmabuf
	check_row "so it does without dma-buf" through_gpu_memory peermem
	second=STRICT_GPU=claimed check_row "a host without GPUDirect is unfit" reports 1 \
		'.exclude == ["secret-b"] and blames("secret-b"; "failure"; "GPUDirect is off, but on")' \
		qualify "${efa[@]}" STRICT_GPU=dmabuf
else
	skip "GPU memory" "built without CUDA's headers"
fi
a_late_write_is_found() {
	faulty_install && second="-u NCCL_NET_PLUGIN PATH=$scratch/bad/bin FAULT=late-write FAULT_BYTES=8" \
		reports 1 'finds("traffic"; "failure"; "corrupts data in an abort.*after deregMr")' qualify &&
		report_holds '.tests.abort == {"written after deregMr": 2}'
}
check_row "a write after an abort fails the report" a_late_write_is_found

while IFS='|' read -r variables options status complaint; do
	# shellcheck disable=SC2086
	check_row "refuses $variables $options" exits_with "$status" "$complaint" \
		with-rails --rails 1 env $variables railyard doctor $options
done <<'CASES'
RANK=2 WORLD_SIZE=2|--job|2|needs a launcher
RANK=0 WORLD_SIZE=65537|--job|2|up to 65536 ranks
RANK=1 WORLD_SIZE=2|--job|2|set MASTER_ADDR
MASTER_PORT=http|--job|2|MASTER_PORT must be a port.*or give --port
MASTER_PORT=tcp://master:29500|--job --port 7000|2|needs a launcher
MASTER_PORT=tcp://master:29500|--job localhost:7000|2|needs a launcher
SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NODELIST=a[1-|--job|2|SLURM_STEP_NODELIST is not a list
RANK=0 WORLD_SIZE=1|--job --report /no/folder|1|cannot write the report
RANK=0 WORLD_SIZE=1|--job --name a,b|2|no comma
RANK=0 WORLD_SIZE=1|--job --listen|2|do not go together
RANK=0 WORLD_SIZE=1|--report file|2|--report needs --job
CASES
finish
