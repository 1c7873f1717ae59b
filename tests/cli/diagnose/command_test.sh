#!/usr/bin/env bash
# `railyard diagnose` on kept snapshots of real jobs, and on made-up ones of large jobs.
# shellcheck disable=SC2016,SC2317 source=tests/rigs/support/tap.sh
set -u -o pipefail
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
here=$TEST_SOURCE_DIR/tests/cli/diagnose
PATH=$TEST_BUILD_DIR:$here:$PATH
old=$here/snapshots-0.2.0 stopped=$here/snapshots/stopped-posting.json

# holds FILTER ARGUMENT...
holds() {
	railyard diagnose --json "${@:2}" >"$scratch/json" && head -n 60 "$scratch/json" &&
		jq -e "$1" "$scratch/json"
}

# names 'KIND HOST RANK RAIL,...' ARGUMENT...
names() {
	holds '[.culprits[] | select(.evidence != "") | "\(.kind) \(.host) \(.rank) \(.rail)"] |
		sort | join(",") == "'"$1"'"' "${@:2}"
}

# made_up CULPRITS OPTION...
made_up() {
	generate "${@:2}" | names "$1" -
}

while read -r file culprits; do
	check "a real job: ${file%.json}" names "$culprits" "$here/$file"
done <"$here/culprits"

check "a mismatch, though all ranks then crash" names 'mismatch host2 2 null,mismatch host3 3 null' \
	<(sed 's/"closed"/"lost"/' "$here/snapshots/mismatch.json")
check "nobody in a healthy job" made_up ''
check "nobody where many send to one" made_up '' fault=incast
check "a NIC among 16 of its host" made_up 'slow-nic node5 42 mlx5_5' fault=slow-nic
check "nobody where congestion starves a NIC for a while" made_up '' fault=starved unfair=1
check "but that NIC where all others get even shares" made_up 'slow-nic node5 42 mlx5_5' fault=starved
check "and one at a tenth amid congestion" made_up 'slow-nic node5 42 mlx5_5' fault=slow-nic unfair=1
check "one that is slow only at sending" made_up 'slow-nic node5 42 mlx5_5' fault=slow-sender
check "a host with all its NICs" made_up 'slow-host node5 null null' fault=slow-host
check "a link" made_up 'slow-link node5 42 null,slow-link node6 50 null' fault=slow-link
check "a dead rail" made_up 'dead-rail node5 42 mlx5_5' fault=dead-rail
check "one that is dead on all hosts" made_up 'dead-rail null null mlx5_1' fault=dead-plane
check "a late rank among 8 that all idle" made_up 'late-rank node5 42 null' fault=late-rank
check "a stopped one among many that idle" made_up 'stopped-posting node5 42 null' fault=stopped-posting
check "one whose receives are posted" made_up 'stopped-posting node5 42 null' fault=stopped-gpu

a_long_cycle_is_listed() {
	generate fault=wait-cycle per_host=1 ranks=3000 >"$scratch/cycle" &&
		holds '(.culprits | length == 3000) and all(.culprits[]; .kind == "wait-cycle")' \
			"$scratch/cycle" && (($(railyard diagnose "$scratch/cycle" | wc -l) < 20))
}

the_largest_job_fits() {
	generate ranks=16384 fault=slow-nic victim=9001 >"$scratch/large" && ulimit -v $((1 << 20)) &&
		holds '.snapshots == 16384 and (.culprits | map([.host, .rank]) == [["node1125", 9001]])' \
			"$scratch/large" --svg "$scratch/large.svg"
}

the_verdict_comes_first() {
	generate fault=slow-nic | railyard diagnose - | tee "$scratch/text" &&
		[[ $(head -n 1 "$scratch/text") == 'NIC mlx5_5 of node5 is slow.' ]] &&
		grep -E '^Evidence: .* 1[0-9.]+ Gb/s .*against 1[0-9]{2} Gb/s' "$scratch/text" &&
		grep '^Next step: ' "$scratch/text"
}

# mixed FORMAT FILE...: a line of each file in turn, after the format with the file's number.
mixed() {
	awk -v format="$1" 'FNR == 1 { files++ } { lines[files, FNR] = $0; if (FNR > most) most = FNR }
		END {
			print "srun: warning: {not JSON}"
			for (line = 1; line <= most; line++)
				for (file = 1; file <= files; file++)
					if ((file, line) in lines)
						printf "%s%s\n", sprintf(format, file), lines[file, line]
		}' "${@:2}"
}

same_as() {
	diff <(railyard diagnose --json "$1") <(railyard diagnose --json -)
}

# by_host FILE: as each host's `dump --json` prints them.
by_host() {
	local host
	mkdir -p "$scratch/hosts"
	for host in $(jq -r '.records[].host' "$1" | sort -u); do
		{ head -n 1 "$1" && grep "\"host\":\"$host\"" "$1" && tail -n 1 "$1"; } >"$scratch/hosts/$host"
	done
}

launched_with() {
	mixed "$1" "$scratch"/hosts/* | same_as "$stopped" &&
		{ [[ ! $1 ]] || mixed "$1" "$old"/stopped-posting/* | same_as "$old/stopped-posting"; }
}

saved_by() {
	"$@" "$stopped" | same_as "$stopped" &&
		cat "$old"/stopped-posting/* | "$@" | same_as "$old/stopped-posting"
}

# utf16 LE|BE [FILE]
utf16() {
	sed '1s/^/\xef\xbb\xbf/; s/$/\r/' "${@:2}" | iconv -f UTF-8 -t "UTF-16$1"
}

# spares SNAPSHOTS: of the damaged input, so many are judged, and the culprit is still named.
spares() {
	holds ".snapshots == $1"' and (.culprits | map(.rank) == [5]) and .damaged != []' -
}

a_stray_line_costs_only_its_record() {
	local line
	for line in Killed '*** "{ ***' '[W101 12:00:00 socket.cpp:7] closed' '{"level": "info"}'; do
		jq . "$stopped" | awk -v line="$line" '1; /"pid": 24946/ && !seen++ { print line }' |
			holds '.snapshots >= 15 and (.culprits | map(.rank) == [5])' - || return
	done
}

gzip_is_explained() {
	gzip -c "$stopped" >"$scratch/saved.gz" &&
		exits_with 1 "gzip.*'zcat $scratch/saved.gz \| railyard diagnose -'" railyard diagnose "$scratch/saved.gz" &&
		exits_with 1 'standard input is compressed with gzip.*zcat' railyard diagnose - <"$scratch/saved.gz"
}

damage_is_listed() {
	local folder=$scratch/damaged
	mkdir -p "$folder/more" && generate fault=slow-nic | grep -v '"host":"node2[0-3]"' |
		sed '/"host":"node9","pid":4003,.*"cause"/s/"cause.*//' >"$folder/more/most" &&
		head -c 300 /dev/urandom >"$folder/noise" && : >"$folder/empty" && mkfifo "$folder/pipe" &&
		echo '{"displayTimeUnit":"ms","traceEvents":[' >"$folder/railyard-node1-4000-abcdef.json" &&
		holds '(.culprits | map(.rank) == [42]) and .snapshots == 223 and
			(.missing | map(.rank) | sort == [75, range(160; 192)]) and
			(.damaged | length == 5 and any(test("rank 75 on node9")) and any(test("/empty ")))' \
			"$folder" && exits_with 0 '^Missing snapshots \(33\): rank 75 on node9' railyard diagnose "$folder"
}

# As when mpirun passes on half a line.
a_cut_line_spares_the_next() {
	generate fault=late-rank | awk 'NR == 34 { printf "%s", substr($0, 1, 70); next } 1' |
		holds '(.culprits | map(.rank) == [42]) and .snapshots == 256 and (.damaged | length == 2)' -
}

a_missing_victim_is_not_blamed() {
	generate fault=stopped-posting | grep -v '"host":"node20"' | names 'stopped-posting node5 42 null' -
}

a_missing_culprit_is_suspected() {
	generate fault=stopped-posting per_host=1 | grep -v '"host":"node42"' |
		holds '.culprits | map([.rank, .certain]) == [[42, false]]' -
}

# without PATTERN FILE: the kept snapshots, but for those of the processes that match.
without() {
	grep -vE "\"host\":$1" "$here/snapshots/$2.json"
}

# without_each FILE: the diagnosis without each process in turn.
without_each() {
	local who
	for who in $(jq -r '.records[] | select(.cause) | "\"\(.host)\",\"pid\":\(.pid),"' "$here/snapshots/$1.json"); do
		without "$who" "$1" | railyard diagnose --json -
	done
}

stays_healthy() {
	without_each "$1" | jq -es 'length > 3 and all(.[]; .culprits == [] and
		(.verdict | endswith(", but 1 snapshot is missing.")))'
}

# convicts_only FILE CULPRITS
convicts_only() {
	without_each "$1" | jq -es --arg guilty "$2" 'length > 3 and all(.[].culprits[] | select(.certain);
		"\(.kind) \(.host) \(.rank) \(.rail)" | IN($guilty | split(",")[]))'
}

# suspects 'RANK,...' [ARGUMENT]: these in this order, and the first line says that it is unsure.
suspects() {
	holds '(.culprits | map(.rank) == ['"$1"'] and all(.[]; .certain | not)) and
		(.verdict | test("This is uncertain: [0-9]+ snapshots? (is|are) missing.$"))' "${2:--}"
}

# Rank 2 has stopped, and so has left no file. Rank 0 waits.
a_spoiled_file_convicts_nobody() {
	local folder=$scratch/left file=$scratch/left/snapshot-vm-2519-txu79e.json
	mkdir "$folder" && cp "$here"/snapshots/nccl-left/* "$folder" && chmod u+w "$file" &&
		holds '.culprits[0].certain and (.verdict | endswith("the job waits for it."))' "$folder" &&
		sed -i '/"cause"/d' "$file" && cat "$folder"/* | suspects 2 &&
		truncate -s 50 "$file" && suspects 2 "$folder" &&
		: >"$file" && suspects 2 "$folder" &&
		rm "$file" && suspects 2,0 "$folder"
}

# As in a tree, whose leaves have nothing in flight.
idle_ranks_raise_no_doubt() {
	sed 's/"world_size":4/"world_size":6/; /"pid":2519.*"peer_pid":2520/s/"peer_pid":2520,"peer_rank":1/"peer_pid":2523,"peer_rank":4/' \
		"$here"/snapshots/nccl-left/* |
		holds '(.missing | length == 3) and (.culprits | map([.rank, .certain]) == [[2, true]])' -
}

only_hosts_with_a_snapshot_count() {
	grep '"host":"host0"' "$here/snapshots/busy.json" | railyard diagnose - | tee "$scratch/text" &&
		grep -E '^No culprit in the snapshots of 1 process on 1 host, but [0-9]+ snapshots are' "$scratch/text" &&
		grep '^Judged: 1 process .* on 1 host$' "$scratch/text"
}

a_few_missing_leave_a_verdict_certain() {
	generate fault=slow-nic | grep -v '"host":"node6"' |
		holds '.verdict == "NIC mlx5_5 of node5 is slow." and .culprits[0].certain' -
}

jobs_are_judged_apart() {
	{ generate && generate job=813 fault=late-rank | sed 's/pid":4/pid":5/g'; } >"$scratch/two" &&
		holds '.snapshots == 512 and (.culprits | map([.job, .rank]) == [["813", 42]])' "$scratch/two" &&
		holds '.snapshots == 256 and .culprits == []' "$scratch/two" --job 812 &&
		exits_with 1 "no snapshot is of job '9'" railyard diagnose "$scratch/two" --job 9
}

# as_run HOSTS PIDS [FILE]...: under the name 812, with these prefixes to its hosts and process ids.
as_run() {
	sed -E 's/"job":"[^"]*"/"job":"812"/; s/"(host|peer)":"/&'"$1"'/g; s/pid":/&'"$2"'/g' "${@:3}"
}

runs_of_one_name_are_judged_apart() {
	local kept=$here/snapshots
	names 'stopped-posting vm 2 null' <(as_run '' 1 "$kept"/nccl-left/*) <(as_run '' 2 "$kept/nccl-healthy.json") &&
		names 'mismatch host2 2 null,mismatch host3 3 null,stopped-posting vm 2 null' \
			<(as_run '' '' "$kept"/nccl-left/* "$kept/mismatch.json") &&
		names '' <(as_run '' '' "$kept/tree.json") <(as_run other- '' "$kept/congested.json")
}

# beside HOSTS PIDS. The ranks of a made-up host have no peer in common.
beside() {
	generate fault=stopped-gpu >"$scratch/hung" && generate | as_run "$1" "$2" >"$scratch/well" &&
		holds '.snapshots == 512 and .missing == [] and
			(.culprits | map([.kind, .host, .pid]) == [["stopped-posting", "node5", 4002]])' "$scratch"/{hung,well}
}

ranks_that_one_run_lacks_are_not_taken_from_another() {
	generate fault=stopped-gpu | grep -v '"pid":4000' >"$scratch/hung" &&
		generate | as_run '' 1 | holds '(.missing | length == 32) and (.culprits | map(.rank) == [42])' - "$scratch/hung" &&
		railyard diagnose "$scratch/hung" <(generate | as_run '' 1) | grep '^Judged: 256 '
}

pods_with_one_process_id_are_told_apart() {
	generate fault=late-rank | sed 's/pid":4[0-9]*/pid":1/g' |
		holds '.snapshots == 256 and .damaged == [] and (.culprits | map(.rank) == [42])' -
}

the_latest_snapshot_counts() {
	generate fault=slow-nic >"$scratch/before" && generate | sed 's/"at":/&1/' >"$scratch/after" &&
		names '' "$scratch"/{before,after} && names '' "$scratch"/{after,before}
}

the_heat_map_shows_the_slow_nic() {
	generate fault=slow-nic | railyard diagnose - --svg "$scratch/map.svg" && xmllint --noout "$scratch/map.svg" &&
		(($(grep -c '<title>node[0-9]* mlx5_' "$scratch/map.svg") == 32 * 16 * 2)) &&
		diff <(sed -n 's/.*fill="#[89]....."><title>\(.*\):.*/\1/p' "$scratch/map.svg") \
			<(printf 'node5 mlx5_5 %s\n' out in)
}

# The x of the cell that has this title.
cell() {
	sed -n "s/^<rect x=\"\([0-9]*\)\".*<title>$1:.*/\1/p" "$scratch/map.svg"
}

a_missing_nic_moves_no_cell() {
	jq -c '.records[] | if .rails and (.host == "host1" or .peer == "host1") then .rails |= .[1:] else . end' \
		"$here/snapshots/slow-nic.json" | railyard diagnose - --svg "$scratch/map.svg" &&
		[[ ! $(cell 'host1 rail0 out') && $(cell 'host1 rail1 out') == "$(cell 'host0 rail1 out')" ]] &&
		(($(cell 'host0 rail1 out') > $(cell 'host0 rail0 out')))
}

a_trace_hides_no_snapshot() {
	printf '%s\n' '{"displayTimeUnit":"ms","traceEvents":[' '{"ph":"X"}]}' | cat - "$stopped" | same_as "$stopped"
}

absent_ranks_are_limited() {
	seq 100 | sed 's/.*/{"at":1,"host":"h","pid":&,"job":"&","rank":0,"world_size":9999999,"stance":"idle"}/' |
		railyard diagnose --json - | grep -c '"pid": null' | grep -x 65636
}

names_stay_text() {
	generate fault=slow-nic | sed 's/"node5"/"\\u001b[2J<a>\&%s"/g' >"$scratch/hostile" &&
		exits_with 0 '^NIC mlx5_5 of \?\[2J<a>&%s is slow' railyard diagnose "$scratch/hostile" &&
		railyard diagnose "$scratch/hostile" --svg - | xmllint --noout -
}

# Each number and text in turn becomes something that it cannot be.
wrong_values_do_no_harm() {
	local value
	for value in -1 1e308 9223372036854775807 null '"x"' '[]'; do
		jq -c --arg value "$value" '.records | . as $all | range(length) as $i | .[$i] |
			reduce (paths(scalars) | select(.[0] | IN("at", "host", "pid") | not)) as $path (.;
				if ($path | tostring | length + $i) % 3 == 0 then setpath($path; "VALUE") else . end)' \
			"$stopped" | sed "s/\"VALUE\"/$value/g" | holds '.snapshots > 0' - --svg "$scratch/x.svg" || return
	done
}

bad_input_is_explained() {
	exits_with 2 'takes files or folders' railyard diagnose &&
		exits_with 2 'only one of' railyard diagnose --json --svg - "$stopped" &&
		exits_with 1 '/no/such cannot be read: No such' railyard diagnose /no/such &&
		exits_with 1 'standard input holds no snapshot' railyard diagnose - <<<'{"a": 1}' &&
		exits_with 1 'ends in line 2: .*NaN' railyard diagnose - <<<$'\n{"at":NaN}' &&
		exits_with 1 'over 64 MiB' railyard diagnose /dev/zero &&
		exits_with 1 'cannot write the heat map' railyard diagnose "$stopped" --svg /no/such/map
}

check "a long cycle is listed in JSON, and told in short" a_long_cycle_is_listed
if [[ ${TEST_SCALE:-} ]]; then
	skip "16,384 snapshots fit in 1 GiB" "TEST_SCALE=$TEST_SCALE"
else
	check "16,384 snapshots fit in 1 GiB" the_largest_job_fits
fi
check "the verdict comes first, then evidence and a next step" the_verdict_comes_first
by_host "$stopped"
for format in '' '%2d: ' 'node%d: ' '[1,%d]<stdout>:' '[%d] ' '[pod/job-%d/main] ' 'node%d\t'; do
	check "mixed lines with the prefix '$format'" launched_with "$format"
done
check "CRLF and a byte order mark" saved_by sed '1s/^/\xef\xbb\xbf/; s/$/\r/'
check "indented by jq" saved_by jq -S .
check "sorted, and read twice" same_as "$stopped" < <(sort "$stopped" "$stopped")
check "on one line" saved_by jq -cs .
check "on one line, with sorted keys" saved_by jq -cS .
check "UTF-16, as PowerShell saves it" saved_by utf16 LE
check "UTF-16 in the other byte order" saved_by utf16 BE
check "UTF-16 that is cut within a character" spares 16 < <(utf16 LE "$stopped" | head -c -101)
check "indented, and cut short" spares 16 < <(jq . "$stopped" | head -n -12)
check "sorted on one line, and cut short" spares 16 < <(jq -cS . "$stopped" | head -c -50)
check "indented, with a stray line" a_stray_line_costs_only_its_record
check "gzip is explained" gzip_is_explained
check "missing and damaged snapshots are listed, and the rest judged" damage_is_listed
check "a cut line spares the next" a_cut_line_spares_the_next
check "a victim without a snapshot is not blamed" a_missing_victim_is_not_blamed
check "a culprit without one is suspected" a_missing_culprit_is_suspected
for file in busy congested tree nccl-healthy; do
	check "a healthy job stays so without any one snapshot: $file" stays_healthy "$file"
done
# A rank of the mismatch has closed, and without its snapshot that is all there is to say.
while read -r file culprits; do
	check "no innocent is convicted without any one snapshot: $file" convicts_only "$file" "$culprits"
done < <(sed -n '/mismatch/d; s|^snapshots/\(.*\)\.json |\1 |p' "$here/culprits")
check "a lost, empty or damaged file convicts nobody" a_spoiled_file_convicts_nobody
check "ranks that left none, and that nobody waits for, raise no doubt" idle_ranks_raise_no_doubt
check "without a stopped rank, its neighbour is not named" suspects null < <(without '"host2","pid":24926' stopped-posting)
check "nor if no peer tells of that rank" suspects null < <(grep -v 'pid":24926' "$stopped")
check "nor is a late rank's" suspects null < <(generate fault=late-rank per_host=2 | grep -v '"rank":43,')
check "a slow host without its own snapshot is a suspect" suspects 1,2 < <(without '"host2"' slow-host)
check "so is one with few to compare with" suspects 7 < <(without '"host[01]"' slow-host-on-one-rail)
check "so is a dead rail that one host alone tells of" suspects 3 < <(without '"host[^0]' dead-rail)
check "and a rank that closed, if its snapshot is damaged" suspects 3 < <(without '"host3".*"cause"' mismatch)
check "and one that has yet to connect" suspects 42 \
	< <(generate fault=stopped-posting per_host=1 | sed '/"host":"node20"/d; s/"connects":[0-9]*/"connects":0/')
check "a few missing snapshots leave a verdict certain" a_few_missing_leave_a_verdict_certain
check "only hosts with a snapshot are counted" only_hosts_with_a_snapshot_count
check "pods with their host's name and one process id are told apart" pods_with_one_process_id_are_told_apart
check "jobs are judged apart, and --job selects" jobs_are_judged_apart
check "so are runs of one name" runs_of_one_name_are_judged_apart
check "a large run beside one on other hosts" beside other- ''
check "a large run after one on the same hosts" beside '' 1
check "ranks that one run lacks are not taken from another" ranks_that_one_run_lacks_are_not_taken_from_another
check "a dump from before the trouble is set aside" names 'stopped-posting vm 2 null' "$here"/snapshots/nccl-{left,healthy.json}
check "of two snapshots of a process, the later counts" the_latest_snapshot_counts
check "the heat map shows the slow NIC" the_heat_map_shows_the_slow_nic
check "a NIC that a host lacks leaves a gap there" a_missing_nic_moves_no_cell
check "a trace that is joined to snapshots hides none" a_trace_hides_no_snapshot
check "many large jobs list only so many absent ranks" absent_ranks_are_limited
check "names stay text" names_stay_text
check "wrong values do no harm" wrong_values_do_no_harm
check "bad input is explained" bad_input_is_explained
finish
