#!/usr/bin/env bash
# The manual pages and the bash completion, held against --help.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
# shellcheck source=packaging/completion/railyard
source "$TEST_SOURCE_DIR/packaging/completion/railyard"
PATH=$TEST_BUILD_DIR:$PATH

mapfile -t commands < <(railyard help | sed -n '/^  help /d; s/^  \([a-z ]*[a-z]\)  .*/\1/p')

words() {
	tr -s ' \t' '\n' | sort -u
}

# page_says_all PAGE HELP_FILE: rendered, it has every word of the help, save a few headings.
page_says_all() {
	mandoc -Tlint -Wwarning <"$1" | grep -v 'cannot parse date' && return 1
	mandoc -Tascii -Owidth=1000 "$1" | sed 's/.\x08//g' | words >"$scratch/rendered"
	! words <"$2" | comm -23 - "$scratch/rendered" | grep -vE '^([A-Z][a-z]+:|or:)?$'
}

# offers WORD...: prints the completions of the last word.
offers() {
	COMP_WORDS=(railyard "$@") COMP_CWORD=$#
	_railyard railyard "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
	printf '%s\n' "${COMPREPLY[@]}" | sort
}

# completes EXPECTED WORD...
completes() {
	diff <(words <<<"$1") <(offers "${@:2}")
}

# completes_every_option HELP_FILE WORD...
completes_every_option() {
	offers "${@:2}" -- >"$scratch/offered"
	grep -x -- --help "$scratch/offered" &&
		! awk '/^  --/ { sub(/[,=[].*/, "", $1); print $1 }' "$1" | grep -vxFf "$scratch/offered"
}

roff_stays_text() {
	cat >"$scratch/help" <<-'HELP'
		Usage: railyard

		.so is a suffix, and \fB no font.
		'br is a word.
	HELP
	printf '#!/bin/sh\ntest $* = --version && echo railyard 1 || cat "%s"\n' "$scratch/help" \
		>"$scratch/railyard" && chmod +x "$scratch/railyard" &&
		"$TEST_SOURCE_DIR/packaging/make-man-page" "$scratch/railyard" >"$scratch/page" &&
		page_says_all "$scratch/page" "$scratch/help"
}

check_page() {
	if command -v mandoc >/dev/null; then check "$@"; else skip "$1" "there is no mandoc"; fi
}

for command in '' "${commands[@]}"; do
	read -ra typed <<<"$command"
	page=railyard${command:+-${command// /-}}.1
	railyard "${typed[@]}" --help >"$scratch/help"
	check_page "$page says all that --help does" page_says_all "$TEST_BUILD_DIR/$page" "$scratch/help"
	check "every option of 'railyard $command' completes" \
		completes_every_option "$scratch/help" "${typed[@]}"
done
check_page "help that looks like roff stays text" roff_stays_text

cd "$scratch" && mkdir logs && touch 'lib one.so' || exit
check "commands complete" completes "${commands[*]% nccl} help --help --version" ''
check "and after help" completes settings help se
check "a subcommand completes" completes nccl bench n
check "but not after an option" completes '' bench --json n
check "an option completes after another's value" completes --runs bench --comms 2 --ru
check "an optional value may be left out" completes --json bench --listen --js
check "a number has no completion" completes '' bench --runs ''
check "a file name completes whole" exits_with 0 '^lib one\.so$' offers bench --plugin li
check "also after =" exits_with 0 '^lib one\.so$' offers bench --plugin = li
check "a folder completes to folders" completes logs bench nccl --log-dir l
check "dump completes processes" exits_with 0 "^$$$" offers dump ''
check "an unknown command completes to nothing" completes '' nonsense --
finish
