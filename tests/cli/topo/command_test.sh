#!/usr/bin/env bash
# `railyard topo`: files as they arrive, what it prints, and the live host.
# shellcheck source=tests/cli/topo/common.sh
source "$TEST_SOURCE_DIR/tests/cli/topo/common.sh"
machine server >server.xml
railyard topo --input - <server.xml >server.txt

# reads_alike COMMAND...: its output is the same machine, also to an hwloc without libxml2.
reads_alike() {
	"$@" <server.xml >variant.xml &&
		railyard topo --input - <variant.xml | diff server.txt - &&
		HWLOC_LIBXML=0 railyard topo --input - <variant.xml | diff server.txt -
}

as_utf16() {
	sed 's/$/\r/' | iconv -f UTF-8 -t UTF-16
}

check "hwloc 1.x" reads_alike make-machine --hwloc1 "$TEST_SOURCE_DIR/tests/rigs/machines/server.machine"
check "CRLF" reads_alike sed 's/$/\r/'
check "a byte-order mark" reads_alike sed '1s/^/\xef\xbb\xbf/'
check "a blank line first, and no declaration" reads_alike sed '1s/.*//;2d'
check "UTF-16" reads_alike as_utf16
check "a comment first, as in AWS's files" reads_alike sed '2a<!--\n a licence, <object> & all\n-->'
check "comments inside and after" reads_alike sed '/"PCIDev"/s/$/<!-- a card -->/;s,</topology>,&<!-- end -->,'
check "a style sheet" reads_alike sed '1a<?xml-stylesheet href="a.xsl"?>'
check "single quotes" reads_alike tr '"' "'"
check "all on one line" reads_alike tr -d '\n'
check "Latin-1" reads_alike sed '1s/UTF-8/ISO-8859-1/;2a<!-- caf\xe9 -->'
check "NICs of another PCI class" reads_alike sed 's/"020[07] /"0c06 /'

odd_class() {
	sed 's/"020[07] /"0c06 /' server.xml | railyard topo --input - --nccl-xml | grep -o 'class="[^"]*" vendor="0x15b3"' | uniq
}

check "and NCCL is told that they are NICs" same 'class="0x020000" vendor="0x15b3"' odd_class
RAILYARD_RAILS=mlx5,mlx6 check "an entry of RAILYARD_RAILS that matches nothing" \
	same '"mlx6" in RAILYARD_RAILS matches no NIC.' query server.xml '.warnings[] | select(.kind == "unmatched-rail").text'

# refuses CAUSE COMMAND...: its output is refused, in one line and with nothing else printed.
refuses() {
	"${@:2}" <server.xml >bad.xml
	exits_with 1 "^railyard: cannot read bad.xml: .*$1" railyard topo --input bad.xml --json &&
		[[ $(railyard topo --input bad.xml --json 2>&1 | wc -l) == 1 ]]
}

check "a missing file" exits_with 1 'cannot read nowhere.xml: No such file' railyard topo --input nowhere.xml
check "a folder" exits_with 1 'Is a directory' railyard topo --input .
check "a file without end" exits_with 1 'bad XML in line 1' railyard topo --input /dev/zero
check "an empty file" refuses empty true
check "a text file" refuses 'bad XML in line 1 .*lstopo' cat server.txt
check "a compressed file" refuses 'bad XML in line 1 ' gzip
check "half a file" refuses 'bad XML in line 21 .Premature end' head -n 20
check "NCCL's file" refuses "NCCL's topology file" railyard topo --input - --nccl-xml
check "other XML" refuses "not hwloc's" railyard topo --input - --svg -
check "a damaged file" refuses 'tag mismatch' sed '0,/<\/object>/{/<\/object>/d}'
check "an object that hwloc does not know" refuses damaged sed 's/"Package"/"Parcel"/'
check "bytes that XML forbids" refuses 'bad XML in line' sed 's/mlx5_5/\x1b[2J\xff/'
check "a file that crashes hwloc 2.9" refuses 'line 5: .*complete_cpuset' sed '/"Package"/s/ complete_cpuset="[^"]*"//'
check "a file from a later hwloc" refuses newer sed 's/version="2.0"/version="9.0"/'

check "--help" exits_with 0 '^Usage: railyard topo' railyard topo --help
check "a mistyped option" exits_with 2 'mean --nccl-xml' railyard topo --ncl-xml
check "a file without --input" exits_with 2 'mean --input server.xml' railyard topo server.xml
check "a missing value" exits_with 2 'svg needs a value' railyard topo --svg --json
check "two formats" exits_with 2 'only one' railyard topo --json --nccl-xml
check "an unknown provider" exits_with 2 'efa, cxi or verbs' railyard topo --input server.xml --provider ib
check "a provider as the log spells it" same verbs query server.xml .provider --provider 'Verbs;ofi_rxm'
check "the right provider is suggested" exits_with 0 'try --provider verbs' railyard topo --input server.xml --provider efa
check "a drawing that cannot be saved" exits_with 1 'cannot write /dev/full: No space' railyard topo --input server.xml --svg /dev/full

manual_is_current() {
	local docs=$TEST_SOURCE_DIR/docs
	railyard topo --input server.xml --svg server.svg |
		diff - <(sed -n '/^server.xml, provider/,/^```/p' "$docs/topology.md" | head -n -1) &&
		diff server.svg "$docs/images/topology.svg"
}

check "the manual shows today's tree and drawing" manual_is_current
check "a device in JSON" same \
	'{"name":"mlx5_4","rails":["0000:9a:00.0"],"gpus":["0000:99:00.0"],"standby":["0000:9b:00.0"],"pci_path":"0000:9a:00.0","speed_mbps":200000,"numa_node":1,"rail_id":2,"plane_id":0}' \
	query server.xml '.devices[2]'

# XML allows some control characters, such as CSI; a file's name allows any.
hostile=$'\e[2J<b>&\xff\xc2\x9b\xef\xbf\xbe.xml'
machine server $'s/mlx5_5/\\&lt;i\\&gt;\\&quot;\\&amp;\xc2\x9bH\\&#10;\xc3\xa9/;/gpu/s/$/ title=\\&lt;script\\&gt;/' >"$hostile"

hostile_topo() {
	HWLOC_LIBXML=0 railyard topo --input "$hostile" "$@"
}

text_stays_text() {
	hostile_topo >text && grep -aF 'NIC <i>"&??H?é' text && ! LC_ALL=C grep -aE $'\e|\xc2\x9b' text
}

json_stays_json() {
	hostile_topo --json | jq -e '.devices[3].name == "<i>\"&\u009bH\n\u00e9" and (.source | contains("\u001b[2J<b>&\ufffd"))'
}

drawing_stays_a_drawing() {
	hostile_topo --svg - >hostile.svg && xmllint --xpath 'string(/)' hostile.svg | grep -F 'NIC <i>"&??H?é' &&
		same 'path rect svg text title' eval "grep -o '<[a-z][a-z]*' hostile.svg | tr -d '<' | sort -u | xargs"
}

check "hostile names in the tree" text_stays_text
check "hostile names in JSON" json_stays_json
check_xml "hostile names in the drawing" drawing_stays_a_drawing
check "hostile names stay out of NCCL's file" same "$(railyard topo --input server.xml --nccl-xml)" hostile_topo --nccl-xml

live() {
	"$@" railyard topo --json | jq -c '[.devices[] | [.name, .rails, .gpus, .standby]]'
}

check "a NIC without an address goes by its name" same '[["lo",["lo"],[],[]]]' eval "live env | jq -c '.[0][2] = []'"
HWLOC_XMLFILE=server.xml check "and the GPUs are shown beside it" exits_with 0 ': 4 GPUs, 1 NIC' railyard topo
check "no NIC is the plugin's error" exits_with 1 'no-such-nic' env NCCL_SOCKET_IFNAME==no-such-nic railyard topo
check "so is a bad setting" exits_with 1 RAILYARD_LANES env RAILYARD_LANES=many railyard topo
RAILYARD_REQUIRE=rails=2 check "an unmet requirement is told" exits_with 0 'would not start' railyard topo
NCCL_TOPO_FILE=mine.xml check "the user's file is respected" exits_with 0 'keeps .*"mine.xml"' railyard topo

sed '/socket 1/,$d;/eth0/d;s/rdma=efa_/class=0b40 net=rail/' "$TEST_SOURCE_DIR/tests/rigs/machines/four-nics.machine" >rails.machine
on_rails=(with-machine rails.machine env 'FI_PROVIDER=tcp,net' NCCL_SOCKET_IFNAME=rail "TMPDIR=$scratch")

plugin_publishes_the_same_file() {
	local path on_cxi=(with-machine "$TEST_SOURCE_DIR/tests/rigs/machines/paired.machine" env
		"LD_PRELOAD=$TEST_BUILD_DIR/tests/rigs/strict/.libs/libstrict.so" STRICT_PROVIDER=cxi STRICT_RAILS=5
		"ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0" "TMPDIR=$scratch" RAILYARD_RAILS=^cxi0)
	path=$("${on_cxi[@]}" "$TEST_BUILD_DIR/tests/rigs/plugin/start" | sed -n 's/^NCCL_TOPO_FILE=//p')
	"${on_cxi[@]}" railyard topo --nccl-xml | diff "$path" - && grep link_width "$path"
}

no_file_on_tcp() {
	"${on_rails[@]}" "$TEST_BUILD_DIR/tests/rigs/plugin/start" >started && ! grep ^NCCL_TOPO_FILE= started &&
		"${on_rails[@]}" railyard topo | grep 'gets no topology file.*--nccl-xml' &&
		"${on_rails[@]}" railyard topo --json | jq -e '.nccl_file.needed == false'
}

if "${on_rails[@]}" true 2>/dev/null; then
	check "live NICs are found in the tree, whatever their class" same \
		'[["rail0+rail2",["0000:24:00.0","0000:26:00.0"],["0000:28:00.0"],[]],["rail3",["0000:27:00.0"],["0000:29:00.0"],["0000:24:00.0"]]]' \
		live "${on_rails[@]}" RAILYARD_RAILS=^rail1
	check "the plugin gives NCCL the file that is shown (emulated NICs)" plugin_publishes_the_same_file
	check "on tcp the plugin sets no file, and topo says so" no_file_on_tcp
else
	skip "a live host with several NICs" "no namespaces"
fi
finish
