#!/usr/bin/env bash
# `railyard doctor` on one host. Each finding is provoked; GPUs and RDMA NICs are emulated.
# shellcheck disable=SC2317,SC2016 source=tests/cli/doctor/common.sh
source "$TEST_SOURCE_DIR/tests/cli/doctor/common.sh"

# doctor [VARIABLE=VALUE]...: after the commands in $before, with $rails rails or else one.
# shellcheck disable=SC2086 # options
doctor() {
	with-rails --rails ${rails:-1} bash -ec "${before:-}"$'\n''exec env "$@"' - "$@" \
		"${program:-railyard}" doctor --json ${options:-}
}

# case_of NAME STATUS FILTER [VARIABLE=VALUE]...
case_of() {
	check_row "$1" reports "$2" "$3" doctor "${@:4}"
}

rails=2 options=--strict check "a healthy Ethernet host without a GPU has no warning" reports 0 '
	troubles == [] and .host == "host-a" and .peer == null and
	([.findings[].check] | unique) == ["cables", "devices", "gin", "gpu", "gpudirect", "libfabric", "limits", "plugin",
		"rails", "settings", "start", "transfer"] and
	finds("transfer"; "ok"; "rail0, rail1") and finds("libfabric"; "ok"; "libfabric.so.* offers .*tcp") and
	[.rails[] | [.name, .address, .link, .standby]] ==
		[["rail0", "10.77.0.1", "up", "rail1"], ["rail1", "10.77.1.1", "up", "rail0"]]' \
	doctor RAILYARD_REQUIRE=tcp,rails=2 FI_PROVIDER=tcp
check "the text gives the fix, and shows outside text as text" exits_with 1 \
	"~FAIL +settings +RAILYARD_LANES cannot be '[?]\[2J'.*~ +fix: Correct.*~Failed: 1 failure" \
	bash -o pipefail -c 'with-rails env RAILYARD_LANES=$(printf "\033[2J") railyard doctor | tr "\n" "~"'
options=--strict case_of "--strict fails on a warning, here of a lone rail" 1 \
	'[troubles[].status] == ["warning"] and finds("devices"; "warning"; "rail0 has no second rail")'

rails='2 --nowhere b1' options=--strict check "--strict fails a rail that is up but unplugged" reports 1 '
	[troubles[].check] == ["cables"] and finds("cables"; "ok"; "answers on rail0 =>") and
	finds("cables"; "warning"; "rail1 is up, but no gateway or neighbour answers.* => Check its cable")' doctor
# Host b's addresses are far from ours, and it answers only ARP.
far_and_mute='with-rails on b nft "add table ip mute; add chain ip mute in { type filter hook input priority 0; policy drop; }"'
rails='2 --layout wires' before="$far_and_mute; ip route add default via 10.77.0.110 dev rail0" options=--strict \
	case_of "a gateway's answer counts, and our own other address does not" 1 \
	'finds("cables"; "ok"; "answers on rail0 =>") and finds("cables"; "warning"; "rail1 is up")'
rails=2 before='for n in 0 1; do echo >/dev/udp/10.77.$n.2/9; done; sleep 0.1; with-rails cut a1' options=--strict \
	case_of "a neighbour that answered before the cable was pulled does not count" 1 \
	'finds("cables"; "ok"; "answers on rail0 =>") and finds("cables"; "warning"; "rail1 is up")'
before='ip address add fd00::1/64 dev rail0 nodad; with-rails on b ip address add fd00::2/64 dev rail0 nodad' \
	options=--strict case_of "a neighbour answers over IPv6" 1 'finds("cables"; "ok"; "rail0")' NCCL_SOCKET_FAMILY=AF_INET6
check_row "without --strict, nothing leaves the host" exits_with 0 '^a0 0 0$' \
	with-rails --rails 1 sh -c 'railyard doctor && with-rails bytes a0'

case_of "misspelt and ignored settings" 0 '
	finds("settings"; "warning"; "RAILYARD_LANE is not.* => Did you mean RAILYARD_LANES") and
	finds("settings"; "warning"; "RAILYRAD_EAGER .* => Did you mean RAILYARD_EAGER") and
	finds("settings"; "warning"; "fi_provider .* => Did you mean FI_PROVIDER") and
	finds("settings"; "warning"; "OFI_NCCL_PROTOCOL") and finds("settings"; "ok"; "RAILYARD_SPIN=7") and
	(troubles | length) == 5' RAILYARD_LANE=2 RAILYRAD_EAGER=1 fi_provider=tcp OFI_NCCL_PROTOCOL=RDMA \
	RAILYARD_SPIN=7 NCCL_ENV_PLUGIN=none FI_PROVIDER_PATH=/nowhere
printf '# a=b\nNCCL_NET_PLUGIN=none\nexport A=1\nB="1"\nRAILYARD_LANES=99\r\n' >"$scratch/nccl.conf"
case_of "NCCL's configuration file counts, below the environment" 1 '
	finds("settings"; "failure"; "RAILYARD_LANES cannot be .99") and finds("plugin"; "ok"; "") and
	finds("settings"; "warning"; "line 3 .*export") and finds("settings"; "warning"; "line 4 .*quotes") and
	finds("settings"; "warning"; "line 5 .*Windows") and finds("transfer"; "note"; "not checked")' \
	NCCL_CONF_FILE="$scratch/nccl.conf"

case_of "a folder for traces that can be made" 0 'finds("settings"; "ok"; "traces can be written in .*/new traces")' \
	RAILYARD_TRACE_DIR="$scratch/new traces"
check "and the check leaves nothing there" test ! -e "$scratch/new traces"
case_of "a folder for traces without a parent" 0 \
	'finds("settings"; "warning"; "no/traces .RAILYARD_TRACE_DIR.: No such file.* => .*parent")' \
	RAILYARD_TRACE_DIR="$scratch/no/traces"
case_of "a file in place of that folder" 0 'finds("settings"; "warning"; "RAILYARD_TRACE_DIR.: Not a directory")' \
	RAILYARD_TRACE_DIR="$scratch/nccl.conf"
before="mkdir '$scratch/read-only'; mount -t tmpfs -o ro none '$scratch/read-only'" \
	case_of "that folder is read-only" 0 'finds("settings"; "warning"; "RAILYARD_TRACE_DIR.: Read-only")' \
	RAILYARD_TRACE_DIR="$scratch/read-only"

# An install that was moved, with the links that `make install` makes.
moved="$scratch/moved here"
mkdir -p "$moved"/{bin,lib/railyard} "$scratch/other"
cp "$TEST_BUILD_DIR/railyard" "$moved/bin" && cp "$ours" "$moved/lib"
ln -s ../libnccl-net-railyard.so "$moved/lib/railyard/libnccl-net.so"
ln -s ../libnccl-net-railyard.so "$moved/lib/railyard/libnccl-net-ofi.so"
ln -s "$stand_in" "$scratch/other/libnccl-net.so"
ln -s "$stand_in" "$scratch/other/libcuda.so.1"
cp "$ours" "$scratch/renamed.so"
echo text >"$scratch/text.so"
path() {
	echo "LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}

program=$moved/bin/railyard case_of "no plugin is named; the fix has the moved folder" 0 \
	'finds("plugin"; "warning"; "own transports.* => export NCCL_NET_PLUGIN=railyard .*moved here/lib:")' \
	-u NCCL_NET_PLUGIN
case_of "lib/railyard takes over an unchanged job" 0 \
	'finds("plugin"; "ok"; "lib/railyard/libnccl-net.so") and finds("plugin"; "note"; "tested here")' \
	-u NCCL_NET_PLUGIN "$(path "$moved/lib/railyard")" NCCL_NET='AWS Libfabric'
case_of "a list is searched past what is missing, no plugin, or ruled out" 0 \
	'finds("plugin"; "ok"; "libnccl-net-ofi.so")' "$(path "$moved/lib/railyard")" \
	NCCL_NET_PLUGIN="absent,libm.so.6,$stand_in,ofi" NCCL_NET=railyard
case_of "a renamed copy is still Railyard" 0 'finds("plugin"; "ok"; "renamed.so")' \
	NCCL_NET_PLUGIN="$scratch/renamed.so"
case_of "another plugin comes first" 0 'finds("plugin"; "warning"; "load Other from .*other/libnccl-net.so")' \
	-u NCCL_NET_PLUGIN "$(path "$scratch/other:$moved/lib/railyard")" STAND_IN_CUDA=100
case_of "NCCL_NET names a plugin that does not load" 1 \
	'finds("plugin"; "failure"; "no network called .Railyard.*text.so does not load.*absent.so is not on")' \
	NCCL_NET_PLUGIN="$scratch/text.so,absent" NCCL_NET=Railyard
case_of "NCCL_NET rules Railyard out, though it is required" 1 \
	'finds("plugin"; "failure"; "NCCL_NET=Socket rules out => export NCCL_NET=Railyard")' \
	NCCL_NET=Socket RAILYARD_REQUIRE=tcp
case_of "the tuner is found by NCCL's rule" 0 'finds("plugin"; "ok"; "tuner from .*libnccl-tuner-railyard.so")' \
	NCCL_TUNER_PLUGIN=railyard "$(path "${ours%/*}")"
case_of "a tuner that is not found" 0 'finds("plugin"; "warning"; "libnccl-tuner-absent.so is not on")' \
	NCCL_TUNER_PLUGIN=absent
case_of "a plugin that crashes" 1 'finds("plugin"; "failure"; "crashed while loading")' \
	NCCL_NET_PLUGIN="$stand_in" STAND_IN_FAULT=crash RAILYARD_LANES=99
options='--timeout 3' case_of "a driver that hangs" 1 'finds("gpu"; "failure"; "hung for 3 s")' \
	"$(path "$scratch/other")" STAND_IN_FAULT=hang RAILYARD_LANES=99

case_of "FI_PROVIDER names one that is absent" 1 \
	'finds("start"; "failure"; "FI_PROVIDER=.cxi. => Correct") and finds("libfabric"; "ok"; "tcp")' FI_PROVIDER=cxi
case_of "a required provider is absent" 1 'finds("start"; "failure"; "asks for provider efa")' \
	RAILYARD_REQUIRE=efa
case_of "required GPUDirect is absent" 1 'finds("start"; "failure"; "asks for gpudirect")' \
	RAILYARD_REQUIRE=gpudirect
# unplug N: commands that pull the far end, and wait until the kernel has noticed.
unplug() {
	echo "with-rails cut b$1 down; while ip link show rail$1 | grep -q 'state UP'; do sleep 0.1; done"
}
rails=2 before=$(unplug 1) case_of "a required rail has no link" 1 \
	'any(troubles[]; .status == "failure" and (.message | test("asks for 2 rails|link of rail1")))' \
	RAILYARD_REQUIRE=rails=2
case_of "no interface matches" 1 'finds("start"; "failure"; "NCCL_SOCKET_IFNAME=eth9 => .*rail0")' \
	NCCL_SOCKET_IFNAME=eth9
case_of "loopback alone" 0 'finds("rails"; "warning"; "lo reaches no other host")' NCCL_SOCKET_IFNAME==lo
rails=4 before="with-rails cut a1 down; $(unplug 2); ip address flush rail3" \
	case_of "links that are off, down or without an address" 0 '
	finds("rails"; "warning"; "rail1 .*switched off => ip link set rail1 up") and
	finds("rails"; "warning"; "rail2.* is down") and finds("rails"; "warning"; "rail3 .*no IP address")'
rails='2 --layout switch --no-source-routes' case_of "rails that share a subnet, and so a wire" 0 \
	'finds("rails"; "warning"; "rail1 shares a subnet with rail0.* => .*arp_ignore=1")'
before='ip address add 10.88.0.1/24 dev rail0' case_of "of two addresses, the first is in use" 0 \
	'[.rails[].address] == ["10.77.0.1"]'
before='ip address add fd00::1/64 dev rail0 nodad' case_of "the address is that of the family in use" 0 \
	'[.rails[].address] == ["fd00::1"]' NCCL_SOCKET_FAMILY=AF_INET6
before='ip address add 10.99.0.1/32 dev lo' case_of "a routable address on lo reaches other hosts" 0 \
	'[.rails[].address] == ["10.99.0.1"] and (finds("rails"; "warning"; "no other host") | not)' \
	NCCL_SOCKET_IFNAME==lo
before='ip link set lo down' options='--rail-timeout 1' case_of "a transfer that does not arrive" 1 \
	'finds("transfer"; "failure"; "from rail0 to itself failed.* => Check that lo is up")'

before=$(fabric_nic mlx5_0 ACTIVE) case_of "a fabric NIC that libfabric does not offer" 0 \
	'finds("start"; "warning"; "does not offer: mlx5_0 => .*verbs")'

before=$(fabric_nic mlx5_0 "'4: ACTIVE'")
if ldconfig -p | grep -q libibverbs.so.1; then
	options=--strict case_of "Railyard stands aside for NCCL's own transport" 0 '.rails == [] and
		finds("start"; "note"; "stands aside.*mlx5_0.* => .*NCCL_NET=Railyard") and
		finds("transfer"; "note"; "as Railyard stands aside")'
	echo NCCL_NET=Railyard >"$scratch/asks.conf"
	case_of "but not if nccl.conf asks for it" 0 'finds("start"; "ok"; "Railyard starts") and
		finds("transfer"; "ok"; "rail0")' NCCL_CONF_FILE="$scratch/asks.conf"
	check "and bench always asks" with-rails bash -ec "$before
		railyard bench --sizes 8 --runs 1 --duration 2ms"
else
	skip "standing aside" "NCCL's own transport needs libibverbs"
fi
before=

limited() {
	echo "ulimit $*; set -- unshare --user \"\$@\""
}
before='ulimit -n 1000' case_of "few descriptors" 0 'finds("limits"; "warning"; "only 1000 desc.*ulimit")'
before='ulimit -n 100' case_of "too few descriptors" 1 'finds("limits"; "failure"; "only 100 desc")'

efa=("$strict" STRICT_PROVIDER=efa-direct)
if unshare --user true 2>/dev/null; then
	before=$(limited -l 64) case_of "tcp needs no locked memory" 0 'finds("limits"; "ok"; "64 KiB")'
	before=$(limited -l 64) case_of "an RDMA NIC does" 1 \
		'finds("limits"; "failure"; "limited to 64 KiB.* => ulimit -l unlimited")' env "${efa[@]}"
else
	skip "locked memory" "no user namespaces, in which root has the limit too"
fi
echo '1 no-registration' >"$scratch/outage"
case_of "a NIC that refuses memory is named, though it has a standby" 1 '.rails as $rails |
	finds("transfer"; "ok"; "to \($rails[0].name) =>") and
	finds("transfer"; "failure"; "from \($rails[1].name) to itself failed.*regist")' \
	"${efa[@]}" STRICT_RAILS=2 STRICT_CONTROL="$scratch/outage"
before=$(fabric_nic rdmap0s0 DOWN) case_of "the only RDMA link is down" 1 \
	'finds("rails"; "failure"; "link of rdmap0s0.* is down") and .rails[0].link == "down"' "${efa[@]}"

machine gpu <<'PARTS'
socket 0
  node 0
    bus 0000:60
      gpu 0000:61:00.0 10de:2330
PARTS
case_of "a GPU that CUDA does not show" 1 \
	'finds("gpu"; "failure"; "1 NVIDIA GPU.* => .*CUDA_VISIBLE_DEVICES") and finds("devices"; "warning"; "far from any GPU")' \
	HWLOC_XMLFILE="$scratch/gpu.xml" "$(path "$scratch/other")" STAND_IN_CUDA=100
case_of "a driver that does not match its kernel" 1 'finds("gpu"; "failure"; "error 803. => .*reboot")' \
	"$(path "$scratch/other")" STAND_IN_CUDA=803
case_of "an old driver, over tcp" 0 \
	'finds("gpu"; "warning"; "CUDA 11.8") and finds("gpudirect"; "note"; "host memory")' "$(path "$scratch/other")"
if grep -q '^#define HAVE_CUDA 1' "$TEST_BUILD_DIR/config.h"; then
	gpus=$(path "$TEST_BUILD_DIR/tests/rigs/cuda/.libs")
	case_of "GPUDirect works" 0 'finds("gpu"; "ok"; "2 GPUs") and finds("gpudirect"; "ok"; "1 of 1")' \
		"$gpus" "${efa[@]}" STRICT_GPU=dmabuf
	case_of "one-sided operations are off over tcp" 0 'finds("gin"; "note"; "off: .* RAILYARD_GIN=staged")' "$gpus"
	case_of "they are staged" 0 'finds("gin"; "ok"; "on: staged")' "$gpus" RAILYARD_GIN=staged
	case_of "GPU memory does not register" 0 'finds("gpudirect"; "warning"; " => Load nvidia-peermem")' \
		"$gpus" "${efa[@]}" STRICT_GPU=claimed
else
	skip "GPUDirect" "built without CUDA's headers"
fi

options_are_documented() {
	diff <(railyard doctor --help | grep -oE -- '--[a-z-]+' | sort -u) \
		<(sed -n '/^## doctor$/,/^## /p' "$TEST_SOURCE_DIR/docs/commands.md" |
			grep '^Options: ' | grep -oE -- '--[a-z-]+' | sort -u)
}
check "the manual and the help have the same options" options_are_documented
while IFS='|' read -r options complaint; do
	# shellcheck disable=SC2086
	check_row "refuses $options" exits_with 2 "$complaint" with-rails railyard doctor $options
done <<'CASES'
--jsno|mean --json
--connect|--connect needs a value
--port 7000|needs --listen or --connect
--listen --connect 127.0.0.1|one --listen or one --connect
--min-rate 90G|--min-rate needs
--listen --min-rate 9fast|--min-rate takes a rate
--listen --min-rate nan|--min-rate takes a rate
--rail-timeout 0|--rail-timeout takes a time
CASES
finish
