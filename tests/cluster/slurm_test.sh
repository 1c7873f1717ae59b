#!/usr/bin/env bash
# `railyard doctor --job`, `diagnose` and the example job under a real Slurm, on four namespaces.
# shellcheck disable=SC2317 source=tests/cluster/common.sh
source "$TEST_SOURCE_DIR/tests/cluster/common.sh"
((EUID == 0)) || ! echo "skipped: slurmd needs root" || exit 77
enter_cluster 'munged slurmctld slurmd srun' --own-pids --rate 200

# Slurm knows the nodes by other names than their own, as on many clusters. Their GPUs are files.
export SLURM_CONF=$scratch/slurm.conf
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=$scratch/munge
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MailProg=/bin/true
GresTypes=gpu
NodeName=gpu[08-11] NodeHostname=node[0-3] CPUs=2 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES
CONF
touch card{0..7}
echo "Name=gpu File=$scratch/card[0-7]" >gres.conf
echo CgroupPlugin=cgroup/v1 >cgroup.conf
(umask 077 && head -c 128 /dev/urandom >key)
munged --foreground --force --socket "$scratch/munge" --key-file key --seed-file seed --pid-file munged.pid &>munged.log &
eventually test -S munge
slurmctld -D &>slurmctld.log &
for n in 0 1 2 3; do
	with-hosts on node$n slurmd -D &>slurmd$n.log &
done

all_nodes_are_idle() {
	[[ $(sinfo --noheader --format '%D %t') == "4 idle" ]] || ! tail ./*.log
}

# The stand-in for torchrun says where it ran.
mkdir -p prefix/{bin,lib}
ln -s "$TEST_BUILD_DIR/railyard" prefix/bin && ln -s "$ours" prefix/lib
# shellcheck disable=SC2016
printf '#!/bin/sh\necho "trained on $SLURMD_NODENAME"\n' >prefix/bin/torchrun && chmod +x prefix/bin/torchrun

has_ended() {
	scontrol show job "$1" | grep -E "JobState=(COMPLETED|FAILED)"
}

# submit OPTION...: prints the example's output. `sbatch --wait` would look only every few seconds.
submit() {
	local id
	id=$(PREFIX=$scratch/prefix PATH=$scratch/prefix/bin:$PATH \
		sbatch --parsable "$@" "$TEST_SOURCE_DIR/examples/job.sbatch") &&
		patience=120 eventually has_ended "$id" && tee output <"slurm-$id.out"
}

the_example_stops_and_then_avoids_the_node() {
	local exclude
	with-hosts rate node2 rail1 40 && submit --nodes 4 && ! grep trained output &&
		exclude=$(sed -n 's/^sbatch //p' output) && [[ $exclude == --exclude=gpu10 ]] &&
		submit "$exclude,gpu08" && [[ $(sed -n 's/^trained on //p' output | sort | xargs) == "gpu09 gpu11" ]]
}

diagnose_names_a_rank() {
	srun --nodelist gpu09,gpu11 --nodes 2 ./job hung poll &
	eventually test -e hung/a.ready -a -e hung/b.ready &&
		eventually names_the_idle_rank node3 \
			srun --jobid "$(squeue --noheader --states running --format %i)" --overlap --label
	local status=$?
	touch hung/end
	wait
	return "$status"
}

check "Slurm starts" eventually all_nodes_are_idle
check "the example stops at an unfit node, and runs with the --exclude that it printed" \
	the_example_stops_and_then_avoids_the_node
check "srun gathers the snapshots, and diagnose names the rank" diagnose_names_a_rank
finish
