#!/usr/bin/env bash
# The command table, and `railyard settings`.
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
PATH=$TEST_BUILD_DIR:$PATH
unset "${!RAILYARD_@}"

json_says() {
	railyard settings --json | jq -e ".settings[] | select(.name == \"$1\") | $2"
}

to_full_disk() {
	"$@" >/dev/full
}

markdown_is_current() {
	RAILYARD_LANES=3 railyard settings --markdown | diff -u "$TEST_SOURCE_DIR/docs/settings.md" -
}

man_page_lists_every_setting() {
	diff <(railyard settings --json | jq -r '.settings[].name') \
		<(sed -n 's/^\.B RAILYARD_/RAILYARD_/p' "$TEST_BUILD_DIR/railyard-settings.7")
}

check "--version" exits_with 0 '^railyard [0-9]+\.[0-9]+\.[0-9]+$' railyard --version
for option in help --help -h; do
	check "$option lists the commands" exits_with 0 '^  settings ' railyard "$option"
done
check "no command is a usage error" exits_with 2 '^Usage: ' railyard
check "help explains one command" exits_with 0 '^Usage: railyard settings' railyard help settings
check "a mistyped command draws a hint" exits_with 2 "mean 'settings'" railyard setings
check "a mistyped command stays text" exits_with 2 "'\?\[2J'" railyard $'\e[2J'
check "a mistyped option draws a hint" exits_with 2 'mean --json' railyard settings -json
check "two formats are refused" exits_with 2 'one option' railyard settings --json --man
check "lost output is a failure" exits_with 1 'cannot write' to_full_disk railyard settings

RAILYARD_EAGER=0x10000 check "the value in force is shown" \
	exits_with 0 '^RAILYARD_EAGER = 64 KiB \(default: auto\)$' railyard settings
RAILYARD_LANES=99 check "a bad value fails" \
	exits_with 1 "RAILYARD_LANES cannot be '99'" railyard settings
RAILYARD_LANES=99 check "a bad value fails with --json" \
	exits_with 1 RAILYARD_LANES railyard settings --json
RAILYARD_LANE=2 check "an unknown name only warns" \
	exits_with 0 'mean RAILYARD_LANES' railyard settings
check "what a module file sets draws no warning" \
	test -z "$(RAILYARD_HOME=/opt/railyard RAILYARD_VERSION=1 railyard settings 2>&1 >/dev/null)"
RAILYARD_SPIN=1000 check "JSON has value and default" \
	json_says RAILYARD_SPIN '.value == "1 ms" and .default == "25 us"'
RAILYARD_BULK=$'"\xff' check "a bad value is null in JSON" json_says RAILYARD_BULK '.value == null'
RAILYARD_LANES=99 check "the manual ignores the environment" exits_with 0 '^\.TH ' railyard settings --man
check "docs/settings.md is current (make update-docs)" markdown_is_current
check "the manual page lists every setting" man_page_lists_every_setting
finish
