#!/usr/bin/env bash
# Every command takes variables from NCCL's configuration files, by NCCL's rules.
# shellcheck disable=SC2317,SC2016 source=tests/cli/common.sh
source "$TEST_SOURCE_DIR/tests/cli/common.sh"
PATH=$TEST_SOURCE_DIR/scripts:$PATH
export NCCL_CONF_FILE=$scratch/nccl.conf

# lanes_are VALUE TEXT [VARIABLE=VALUE]...: with that text, a printf format, in the file.
lanes_are() {
	# shellcheck disable=SC2059
	printf "$2" >"$scratch/nccl.conf"
	exits_with 0 "^RAILYARD_LANES = $1 " env "${@:3}" railyard settings
}

check "a setting comes from the file" lanes_are 3 'RAILYARD_LANES=3'
check "the environment wins" lanes_are 2 'RAILYARD_LANES=3\n' RAILYARD_LANES=2
check "even where it is empty" lanes_are auto 'RAILYARD_LANES=3\n' RAILYARD_LANES=
check "the first line wins" lanes_are 3 'RAILYARD_LANES=3\nRAILYARD_LANES=2\n'
check "comments and other lines are passed over" lanes_are 2 '#RAILYARD_LANES=3\n\nword\n=\nRAILYARD_LANES=2\n'
check "export is part of the name, as in NCCL" lanes_are auto 'export RAILYARD_LANES=3\n'
check "and is pointed out" exits_with 0 "line 1 of .*'export'" railyard settings
printf 'A=%02000d\n' 0 >"$NCCL_CONF_FILE"
check "so is a value that NCCL cuts short" exits_with 0 'first 1023 bytes' railyard settings
for command in topo stats 'dump 0' top 'bench --runs 0' 'bench nccl --runs 0'; do
	# shellcheck disable=SC2086
	check "$command says that the file cannot be read" \
		grep 'cannot read NCCL_CONF_FILE=.*directory' <(NCCL_CONF_FILE=$scratch railyard $command 2>&1 </dev/null)
done

if ! with-rails true; then
	skip "interfaces and the usual places" "no network namespace with veth"
	finish
fi

# with_rail1 FILTER ARGUMENT...: on a host with two rails, the command's JSON passes.
with_rail1() {
	echo NCCL_SOCKET_IFNAME=rail1 >"$NCCL_CONF_FILE"
	with-rails env -u NCCL_SOCKET_IFNAME railyard "${@:2}" --json | jq -es "debug | .[0] | $1"
}
check "topo shows the NICs that a job would get" with_rail1 '[.. | strings | select(test("^rail[01]$"))] | unique == ["rail1"]' topo
check "bench uses them" with_rail1 '.networks[1].device == "rail1"' bench --sizes 8 --runs 1 --duration 2ms

# in_places HOME: prints the settings, where the user database gives $scratch/user as the home.
in_places() {
	with-rails env -u NCCL_CONF_FILE HOME="$1" sh -c 'mount --bind "$0" /etc && railyard settings 2>&1' \
		"$scratch/etc" | grep -E '^RAILYARD_(LANES|WORKERS) |would not read' | LC_ALL=C sort | tr '\n' '~'
}
mkdir "$scratch"/{etc,user,home}
cp -a /etc/{ld.so.cache,alternatives} "$scratch/etc" # for the loader
echo "root:x:0:0::$scratch/user:/bin/sh" >"$scratch/etc/passwd"
printf 'RAILYARD_LANES=4\nRAILYARD_WORKERS=4\n' >"$scratch/etc/nccl.conf"
echo RAILYARD_LANES=2 >"$scratch/user/.nccl.conf"
check "the user's file comes before /etc/nccl.conf" \
	exits_with 0 '^RAILYARD_LANES = 2 [^~]*~RAILYARD_WORKERS = 4 [^~]*~$' in_places "$scratch/user/"
check "a file that only older releases read is pointed out" \
	exits_with 0 'LANES = 2 .*NCCL 2.30 and later would not read it' in_places "$scratch/home"
echo RAILYARD_LANES=3 >"$scratch/home/.nccl.conf"
check "the file in HOME wins, as from NCCL 2.30" \
	exits_with 0 'LANES = 3 .*NCCL before 2.30 would not read it' in_places "$scratch/home"
finish
