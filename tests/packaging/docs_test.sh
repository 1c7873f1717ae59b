#!/usr/bin/env bash
# The manual's links and paths, and the references to its pages from the rest of the tree.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
cd "$TEST_SOURCE_DIR" || exit
pages=(README.md CHANGELOG.md docs/*.md docs/dev/*.md)

anchors() {
	sed -n 's/^##* //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd 'a-z0-9_\n-'
}

links_lead_somewhere() {
	local page link file status=0 count=0
	for page in "${pages[@]}"; do
		while read -r link; do
			count=$((count + 1))
			file=$(dirname "$page")/${link%%#*}
			[[ $link == \#* ]] && file=$page
			[[ -f $file ]] && { [[ $link != *#* ]] || grep -qxF -- "${link#*#}" <(anchors "$file"); } &&
				continue
			echo "$page: $link"
			status=1
		done < <(grep -oP '\]\(\K(?!https?:)[^)]+' "$page")
	done
	((count && !status))
}

# Reads paths. A test program is there as its source.
all_exist() {
	local path status=0 count=0
	while read -r path; do
		count=$((count + 1))
		[[ -e $path || -e $path.c ]] || ! echo "$path" || status=1
	done
	((count && !status))
}

paths_in_the_manual_exist() {
	grep -ohP '(?<![\w/.-])(src|include|tests|scripts|examples|packaging)/[\w/.-]*\w' "${pages[@]}" |
		sort -u | all_exist
}

pages_that_the_code_names_exist() {
	grep -rohIP 'docs/[\w/-]+\.md' examples include packaging scripts src tests | sort -u | all_exist
}

check "every link in the manual leads to a file and a heading" links_lead_somewhere
check "every path in the manual exists" paths_in_the_manual_exist
check "every page that the code names exists" pages_that_the_code_names_exist
finish
