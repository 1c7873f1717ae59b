#!/usr/bin/env bash
# `railyard bench` on one host: its options and its output.
# shellcheck disable=SC2317,SC2016 source=tests/cli/common.sh
source "$TEST_SOURCE_DIR/tests/cli/common.sh"

table_has_every_row() {
	local table size network number='[0-9.]+'
	table=$(bench) || return
	echo "$table"
	for size in '8 B' '1 KiB' '8 KiB' '64 KiB' '512 KiB' '4 MiB'; do
		for network in 'plain TCP' Railyard; do
			grep -qE "^ *$size +$network( +$number){6}$" <<<"$table" || return
		done
	done
}

manual() {
	sed -n '/^## bench$/,/^## /p' "$TEST_SOURCE_DIR/docs/commands.md"
}

every_field_is_documented() {
	local fields field
	fields=$(bench --json --sizes 8 | jq -r '[paths | last | strings] | unique[]')
	[[ $fields ]] || return
	for field in $fields; do
		grep -qF "\`$field\`" <(manual) || ! echo "$field" || return
	done
}

every_option_is_documented() {
	diff <(railyard bench --help | grep -oE -- '--[a-z-]+' | grep -vx -- --help | sort -u) \
		<(manual | sed -n '/^Options: /,/^$/p' | grep -oE -- '--[a-z-]+' | sort -u)
}

moved_install_finds_its_library() {
	local prefix="$scratch/moved here"
	mkdir -p "$prefix"/{bin,lib} && cp "$TEST_BUILD_DIR/railyard" "$prefix/bin" &&
		cp "$ours" "$prefix/lib" || return
	PATH=$prefix/bin:$PATH json_holds '.networks[1].library | contains("moved here/lib/")' --sizes 8
}

in_folder() {
	cd "$1" && "${@:2}"
}

# It is the only interface in this namespace that a plugin would choose by itself.
loopback_is_the_default() {
	unshare -rn bash -c 'ip link set lo up && ip link add wire type veth peer name far &&
		ip address add 192.0.2.1/24 dev wire && ip link set wire up && ip link set far up &&
		env -u NCCL_SOCKET_IFNAME railyard bench --json --sizes 8 --runs 1 --duration 2ms' |
		jq -es '.[0].networks[1].device == "lo"'
}

# over_rails COUNT COMMAND...: with that many interfaces to choose from, in a namespace.
over_rails() {
	"$TEST_SOURCE_DIR/scripts/with-rails" --rails "$1" "${@:2}"
}

# uses_device NAME RAILS OPTION...
uses_device() {
	over_rails "$2" railyard bench --json --no-baseline --sizes 256K --runs 1 --duration 2ms "${@:3}" |
		jq -es --arg name "$1" '.[0].networks[0].device | debug == $name'
}

check "the table has a row for each size and network" table_has_every_row
check "JSON figures agree with each other" json_holds '
	def near(a; b): (a / b - 1 | fabs) < 1e-6;
	.networks as [$tcp, $ours] | $tcp.results[0] as $base | $ours.results[0] as $own |
	.peer == null and .runs == 3 and $tcp.name == "plain TCP" and $tcp.library == null and
	$ours.name == "Railyard" and $ours.abi == 12 and $ours.device == "lo" and
	$own.bytes == 65536 and $own.cpu_s_per_gb > 0 and
	near($own.gb_per_s * 1e9; $own.messages_per_s * 65536) and
	near($own.latency_vs_tcp; $own.latency_us / $base.latency_us) and
	near($own.rate_vs_tcp; $own.messages_per_s / $base.messages_per_s)' --sizes 64K --runs 3
check "the manual has every JSON field" every_field_is_documented
check "the manual and the help have the same options" every_option_is_documented

sizes='[.networks[1].results[].bytes]'
check "sizes are read as people write them" \
	json_holds "$sizes == [1, 4099, 1536, 16]" --sizes '1, 4099,1.5 KiB,1,' --sizes=0x10
check "--min and --max double, and end at the maximum" \
	json_holds "$sizes == [3, 6, 12, 20]" --min 3 --max 20
check "empty messages have a rate, and no cost per byte" json_holds \
	'[.networks[].results[0] | .messages_per_s > 0 and .cpu_s_per_gb == null] == [true, true]' --sizes 0
check "--only latency" json_holds \
	'.networks[1].results[0] | .latency_us > 0 and .gb_per_s == null' --only latency --sizes 8
check "--only bandwidth, --no-baseline" json_holds '(.networks | length) == 1 and
	(.networks[0].results[0] | .latency_us == null and .rate_vs_tcp == null and .gb_per_s > 0)' \
	--only bandwidth --no-baseline --sizes 8
check "busy and idle comms are all connected" json_holds \
	'.comms == 3 and .idle_comms == 200 and .networks[0].setup.descriptors == 204' \
	--comms 3 --idle-comms 200 --sizes 1K,256K
for depth in 1 32; do
	check "--depth $depth" json_holds ".depth == $depth" --depth $depth --sizes 8,256K
done
for abi in 6 7 8 9 10 v11; do
	check "--abi $abi" json_holds ".networks[1] | .abi == ${abi#v} and .device == \"lo\"" \
		--abi $abi --sizes 256K
done

check "plugins stand side by side" json_holds \
	'[.networks[] | .name, .abi] == ["plain TCP", null, "Faulty", 8, "Railyard", 12]' \
	--plugin "$faulty" --plugin "$ours" --sizes 8
check "namesakes are told apart" \
	exits_with 0 '^ *8 B +Railyard #2 ' bench --plugin "$ours" --plugin "$ours" --sizes 8
LD_LIBRARY_PATH=${ours%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} check "a plugin is found by NCCL's name" \
	json_holds '.networks[1].name == "Railyard"' --plugin railyard --sizes 8
check "a plugin is found in the current folder" in_folder "${ours%/*}" \
	json_holds '.networks[1].name == "Railyard"' --plugin "${ours##*/}" --sizes 8
check "a moved install finds its library" moved_install_finds_its_library
if unshare -rn ip link add wire type veth peer name far 2>/dev/null; then
	check "one host means loopback" loopback_is_the_default
else
	skip "one host means loopback" "no network namespace with veth"
fi

if over_rails 1 true; then
	check "all interfaces are fused by default" uses_device rail0+rail1+rail2 3
	check "an older ABI fuses four at most" uses_device rail0+rail1+rail2+rail3 5 --abi 9
	check "without makeVDevice the first device runs" uses_device rail0 2 --plugin "$faulty"
	check "one device is named" uses_device rail1 3 --device rail1
	check "a list is fused" uses_device rail0+rail2 3 --device '0, rail2,0'
	check "a list needs makeVDevice" exits_with 1 'cannot fuse 2 devices.*has no makeVDevice' \
		over_rails 2 railyard bench --device 0,1 --abi 8
	check "an unknown name lists the devices" exits_with 1 'no device eth9: .* 2: rail0, rail1' \
		over_rails 2 railyard bench --device eth9
else
	skip "fused devices" "no network namespace with veth"
fi
check "a stream shows its progress" exits_with 0 '^ +0[.][0-9]{3} s +[0-9.]+ GB/s  Railyard$' \
	bench --only bandwidth --sizes 64K --duration 40ms --progress 1ms

echo 'not a library' >"$scratch/text.so"
check "a missing library" exits_with 1 'cannot load plugin.*No such file' bench --plugin "$scratch/no.so"
check "a file that is no library" exits_with 1 'cannot load plugin.*text.so' bench --plugin "$scratch/text.so"
check "a library that is no plugin" exits_with 1 'not an NCCL net plugin' bench --plugin libm.so.6
check "a missing ABI version" exits_with 1 'not export ncclNetPlugin_v9' bench --plugin "$faulty" --abi 9
check "a missing device" exits_with 1 'no device 5: the plugin offers 1' bench --device 5
RAILYARD_LANES=many check "a plugin's own warning is shown" exits_with 1 RAILYARD_LANES bench
check "buffers beyond the host's memory" exits_with 1 'lower --depth' bench --sizes 1G --comms 1024

check "--help" exits_with 0 '^Usage: railyard bench ' railyard bench --help
while IFS='|' read -r options complaint; do
	# shellcheck disable=SC2086
	check "refuses $options" exits_with 2 "$complaint" railyard bench $options
done <<'CASES'
--dept=4 --szes 8|mean --sizes
-x|does not take '-x'
extra|does not take 'extra'
--runs|--runs needs a value
--runs 0|--runs takes a number from 1 to 1000
--depth 33|--depth takes a number from 1 to 32
--comms -1|--comms takes a number
--abi 13|--abi takes a number from 6 to 12
--sizes 8,,9|--sizes takes sizes .* not ''
--sizes 2G|from 0 B to 1 GiB
--sizes 8 --max 64|either --sizes
--min 1M --max 1K|--min is larger
--duration 0|--duration takes a time
--timeout soon|--timeout takes a time
--only speed|latency or bandwidth
--device 0,,1|--device takes 1 to 8
--device -1|--device takes 1 to 8
--device 0,1,2,3,4,5,6,7,8|--device takes 1 to 8
--plugin=|--plugin takes
--port 7000|needs --listen or --connect
--listen 127.0.0.1 --connect 127.0.0.1|one --listen or one --connect
--connect --json|--connect takes HOST
--connect 7000|--connect takes HOST
--connect 127.0.0.1:65536|--connect takes HOST
--connect 127.0.0.1:0|not 0
--connect 127.0.0.1:7000 --port 7001|--port differs
CASES
check "refuses too many sizes" exits_with 2 'at most 64' railyard bench --sizes "$(seq -s , 65)"
check "refuses too many plugins" exits_with 2 'at most 8' railyard bench --plugin={1..9}
finish
