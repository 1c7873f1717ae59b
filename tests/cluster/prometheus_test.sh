#!/usr/bin/env bash
# A real Prometheus scrapes a job on six namespaces, with the rules and the dashboard that we ship.
# The rules wait 2 s in place of 30, unless TEST_FULL is set.
# shellcheck disable=SC2317 source=tests/cluster/common.sh
source "$TEST_SOURCE_DIR/tests/cluster/common.sh"
enter_cluster 'prometheus promtool' --hosts 6 --own-pids --rate 300
shipped=$TEST_SOURCE_DIR/examples/monitoring

check "promtool accepts the configuration and the rules" promtool check config "$shipped/prometheus.yml"
check "each rule fires when it should, and not before" promtool test rules "$TEST_SOURCE_DIR/tests/cluster/alerts.yml"

sed "s/15s/1s/; s/targets: .*/targets: [$(printf '"node%d:7247",' {0..5})]/" "$shipped/prometheus.yml" >prometheus.yml
sed "s/for: 30s/for: $([[ ${TEST_FULL-} ]] && echo 30 || echo 2)s/" "$shipped/alerts.yml" >alerts.yml
prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090 &>prometheus.log &

# Of three pairs, the first is healthy, the second has one slow rail and the third two.
for wire in node2-rail1 node4-rail{0,1}; do
	with-hosts rate "${wire%-*}" "${wire#*-}" 30
done
for n in {0..5}; do
	with-hosts on "node$n" railyard stats --listen 0.0.0.0 2>/dev/null &
	RANK=$n WORLD_SIZE=6 SLURM_JOB_ID=812 with-hosts on "node$n" ./job pair$((n / 2)) stream &>"rank$n.log" &
done

# answers QUERY FILTER: as of when the alerts were seen, since the job ends by itself.
answers() {
	promtool query instant --format json --time "$(cat seen 2>/dev/null || date +%s)" http://127.0.0.1:9090 "$1" | tee answer && jq -e "$2" answer
}

every_panel_has_data() {
	local query count=0
	while read -r query; do
		query=${query//\$job/812}
		answers "${query//\$__rate_interval/1m}" 'any(.[]; .value[1] != "NaN")' || ! echo "$query" || return
		count=$((count + 1))
	done < <(jq -r '.panels[].targets[].expr' "$shipped/dashboard.json")
	((count))
}

# Or a rule that rarely fires could have a misspelt name.
the_rules_and_the_manual_name_real_series() {
	local name names
	names=$(grep -ohE 'railyard_[a-z_]+[a-z]\b' "$shipped/alerts.yml" "$TEST_SOURCE_DIR/docs/monitoring.md" | sort -u)
	for name in $names; do
		answers "count($name)" 'length == 1' || ! echo "$name" || return
	done
	[[ $name ]]
}

check "the throttled rail and hosts raise their alerts, and nothing else does" eventually answers \
	'ALERTS{alertstate="firing"}' '[.[].metric | [.alertname, .job, .host, .rail]] | sort == [
		["RailyardHostSlow", "812", "node4", null], ["RailyardHostSlow", "812", "node5", null],
		["RailyardRailSlow", "812", "node2", "rail1"], ["RailyardRailSlow", "812", "node3", "rail1"]]'
jq '.[0].value[0] // now | floor' answer >seen
check "each rank has its labels" answers railyard_process_peers \
	'length == 6 and all(.[].metric; .job == "812" and .host == "node\(.rank)")'
check "every query of the dashboard has data" every_panel_has_data
check "the rules and the manual name real series" the_rules_and_the_manual_name_real_series
check "promtool accepts a scrape" bash -c 'exec 3<>/dev/tcp/node2/7247; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3
	sed "1,/^\r$/d" <&3 | tee scrape | promtool check metrics && grep -q railyard_rail_health scrape'
finish
