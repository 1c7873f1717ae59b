#!/usr/bin/env bash
# What `railyard topo --input` makes of whole machines: ours, and real ones if TEST_TOPOLOGIES
# names a folder of their exports.
# shellcheck source=tests/cli/topo/common.sh
source "$TEST_SOURCE_DIR/tests/cli/topo/common.sh"

# A device a line, as "RAILS [STANDBY] for GPUS on NODE", without the usual parts of addresses.
# shellcheck disable=SC2016
sketch='def short: map(ltrimstr("0000:") | rtrimstr(":00.0")) | join(" ");
	(.devices[] | "\(.rails | short) [\(.standby | short)] for \(.gpus | short) on \(.numa_node)"),
	(.warnings[] | "\(.kind) \(.about)"), (.nccl_file | select(.needed) | "file")'

# groups FILE PROVIDER LINE...
groups() {
	same "$(printf '%s\n' "${@:3}")" query "$1" "$sketch" --provider "$2"
}

# ours WHAT NAME[/SED SCRIPT] PROVIDER LINE...
ours() {
	local name=${2%%/*}
	machine "$name" "${2:${#name}+1}" >machine.xml
	check "$1" groups machine.xml "${@:3}"
}

real() {
	if [[ -n ${TEST_TOPOLOGIES:-} ]]; then
		check "$1" groups "$TEST_TOPOLOGIES/$1.xml" "${@:2}"
	else
		skip "$1" "TEST_TOPOLOGIES names no folder of real servers"
	fi
}

ours "two GPUs share two NICs" two-nics verbs \
	'14 [15] for 13 on 0' '15 [14] for 16 on 0' '18 [14] for  on 0' 'far-nic 0000:18:00.0'
ours "two GPUs share four NICs, among decoys" four-nics efa \
	'24 25 [] for 28 on 0' '26 27 [] for 29 on 0' 'a5 a6 [] for a3 on 1' 'a8 a7 [] for a4 on 1' file
ours "the same machine has one NIC for verbs" four-nics verbs \
	'2a [] for 28 29 a3 a4 on 0' 'remote-gpu null'
ours "the ports of a card stay together, in any domain" two-ports verbs \
	'0001:01 0001:01:00.1 [] for 0003:01 on 0' '0002:01 0002:01:00.1 [] for 0004:01 on 0' \
	'00a1:01 00a1:01:00.1 [] for 00a2:01 on 8'
ours "GPUs without a NIC take the least used" few-nics cxi \
	'32 [71] for 31 81 82 on 1' '71 [32] for 61 72 on 0'
ours "a bus stands for a hidden switch" hidden-switches efa \
	'40:02.0 [c0:02.0] for 40:03.0 40:04.0 on 0' 'c0:02.0 [40:02.0] for c0:03.0 on 1' file
ours "one flat bus" flat efa '00:08.0 [] for 00:18.0 00:19.0 00:1b.0 on null' 'unknown-numa null'
g5='/gpu/s/$/ 10de:2237/'
ours "a flat bus whose layout is known" "flat/$g5" efa '00:08.0 [] for 00:18.0 00:19.0 00:1b.0 on 1' file
ours "no GPU" no-gpu verbs '04 [05] for  on 0' '05 [04] for  on 0' '81 [04] for  on 1'
ours "a container with one socket's GPUs" 'four-nics//gpu 0000:a/d;/efa_[0567]/d' efa \
	'25 26 [] for 28 on 0' '27 [25] for 29 on 0' 'a5 [27] for  on 1' 'far-nic 0000:a5:00.0' file
ours "a GPU's link is narrower than its twin's" 'two-nics//mlx5_2/d;/gpu 0000:16/s/$/ gen4x4/' verbs \
	'14 [15] for 13 on 0' '15 [14] for 16 on 0' 'narrow-link 0000:16:00.0'
ours "a switch is too narrow for its NICs" 'no-gpu//mlx5_2/d;/switch/s/$/ gen3x8/;s/device.*/gpu 0000:01:00.0/' \
	verbs '04 05 [] for 01 on 0' 'narrow-link 0000:02:00.0' file
ours "the wrong provider finds nothing" two-nics cxi 'no-nics null'
RAILYARD_RAILS=^mlx5_1,mlx5_2 ours "RAILYARD_RAILS applies to a plan" two-nics verbs '14 [] for 13 16 on 0'
NCCL_IB_HCA='=mlx5_1:1' ours "so does NCCL_IB_HCA" two-nics verbs '15 [] for 13 16 on 0'

real aws-p5 efa '4f 50 51 52 [] for 53 on 0' '60 61 62 63 [] for 64 on 0' '71 72 73 74 [] for 75 on 0' \
	'82 83 84 85 [] for 86 on 0' '93 94 95 96 [] for 97 on 1' 'a4 a5 a6 a7 [] for a8 on 1' \
	'b5 b6 b7 b8 [] for b9 on 1' 'c6 c7 c8 c9 [] for ca on 1' file
real aws-p4d efa '10:1b.0 [20:1b.0] for 10:1c.0 10:1d.0 on 0' '20:1b.0 [10:1b.0] for 20:1c.0 20:1d.0 on 0' \
	'90:1b.0 [a0:1b.0] for 90:1c.0 90:1d.0 on 1' 'a0:1b.0 [90:1b.0] for a0:1c.0 a0:1d.0 on 1' file
real aws-g5 efa "00:15.0 [] for $(echo 00:1{6,7,8,9,a,b,c,d}.0) on 1" file
real cray-ex235a cxi 'c5 [cd] for c1 c6 on 3' 'cd [c5] for c9 ce on 1' 'd5 [dd] for d1 d6 on 0' \
	'dd [d5] for d9 de on 2'
real power9-ac922 verbs '0003:01 [0003:01:00.1] for 0004:04 on 0' '0003:01:00.1 [0003:01] for 0004:05 on 0' \
	'0033:01 [0033:01:00.1] for 0035:03 on 8' '0033:01:00.1 [0033:01] for 0035:04 on 8'

nccl_file() {
	machine "$@" | railyard topo --input - --nccl-xml | sed -E 's/ (class|vendor|device)="0x[0-9a-f]*"//g'
}

check "NCCL's file credits the first rail with all" same '<system version="1">
  <cpu numaid="0">
    <pci busid="0000:21:00.0">
      <pci busid="0000:24:00.0" link_speed="16.0 GT/s PCIe" link_width="16"/>
      <pci busid="0000:26:00.0" link_speed="16.0 GT/s PCIe" link_width="16"/>
      <pci busid="0000:28:00.0"/>
      <pci busid="0000:29:00.0"/>
    </pci>
  </cpu>
</system>' nccl_file four-nics "/socket 1/,\$d"
check "and any switch that only the first is behind" same '<system version="1">
  <cpu numaid="0">
    <pci busid="0000:01:00.0"/>
    <pci busid="0000:02:00.0" link_speed="32.0 GT/s PCIe" link_width="32">
      <pci busid="0000:04:00.0" link_speed="32.0 GT/s PCIe" link_width="32"/>
    </pci>
  </cpu>
</system>' nccl_file no-gpu 's/device.*/gpu 0000:01:00.0/;/socket 1/,/bus/d'
check "it shows a hidden switch only where a NIC is present" same '<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:01:00.0" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:40:02.0"/>
      <pci busid="0000:40:03.0"/>
      <pci busid="0000:40:04.0"/>
    </pci>
  </cpu>
  <cpu numaid="1">
    <pci busid="0000:c0:03.0"/>
  </cpu>
</system>' nccl_file hidden-switches /efa_1/d
check "it splits a known flat bus between the sockets" same '<system version="1">
  <cpu numaid="0">
    <pci busid="0000:00:18.0"/>
    <pci busid="0000:00:19.0"/>
  </cpu>
  <cpu numaid="1">
    <pci busid="0000:00:08.0"/>
    <pci busid="0000:00:1b.0"/>
  </cpu>
</system>' nccl_file flat "$g5"

# with_processor ARCHITECTURE VENDOR
with_processor() {
	local infos
	infos=$(printf '<info name="%s" value="%s"/>' Architecture "$1" CPUVendor "$2" CPUFamilyNumber 6 CPUModelNumber 85)
	machine flat | sed "/type=\"Machine\"/a $infos" | railyard topo --input - --nccl-xml | grep '<cpu'
}

check "it names the processor" same \
	'  <cpu numaid="-1" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="85">' \
	with_processor x86_64 GenuineIntel
check "in NCCL's words" same '  <cpu numaid="-1" arch="arm64">' with_processor aarch64 ARM
check "unless that is markup" same '  <cpu numaid="-1">' with_processor x86_64 '&quot;&gt;'

# crowd KIND COUNT
crowd() {
	{
		printf 'socket 0\n  node 0\n'
		for ((i = 1; i <= $2; i++)); do printf '    bus %04x:00\n      %s %04x:01:00.0\n' "$i" "$1" "$i"; done
	} | make-machine | railyard topo --input - --nccl-xml
}

check "a file too large for NCCL is refused" exits_with 1 'more parts than' crowd nic 80
check "too many GPUs are an error" exits_with 1 'more than 64 GPUs' crowd gpu 65
finish
