# shellcheck shell=bash
# Sourced after build.sh: runs `make check` and counts its single cases.

reset_counts() {
	passed=0 failed=0 skipped=0
}
reset_counts

# count_cases RESULT <LOG: prints "passed failed skipped" for one program, given automake's verdict
# on it. A program that reports no cases is one case; one that dies adds a failure.
count_cases() {
	awk -v result="$1" '
		/^[0-9]+%: Checks: [0-9]+, Failures: [0-9]+, Errors: [0-9]+/ {
			passed += $3 - $5 - $7
			failed += $5 + $7
		}
		/^Skipped case / { skipped_by_check++ }
		/^not ok( |$)/ { failed++ }
		/^ok( |$)/ { if (toupper($0) ~ /# *SKIP/) skipped++; else passed++ }
		END {
			passed -= skipped_by_check < passed ? skipped_by_check : passed
			skipped += skipped_by_check
			if (result == "SKIP")
				skipped += !skipped
			else if (result != "PASS")
				failed += !failed
			else if (passed + failed + skipped == 0)
				passed = 1
			print passed + 0, failed + 0, skipped + 0
		}'
}

# add_counts PASSED FAILED SKIPPED
add_counts() {
	passed=$((passed + $1)) failed=$((failed + $2)) skipped=$((skipped + $3))
}

# record_program PATH: counts PATH.log, and shows why anything in it failed or was skipped.
record_program() {
	local result counts
	touch "$1.log" "$1.trs"
	result=$(sed -n 's/^:test-result: //p' "$1.trs")
	read -ra counts < <(count_cases "$result" <"$1.log")
	add_counts "${counts[@]}"
	if ((counts[1])); then
		printf '\n=== %s.log\n' "$1"
		tail -n 200 "$1.log"
	elif ((counts[2])); then
		printf '\n=== %s.log\n' "$1"
		grep -ai skip "$1.log"
	fi
}

# libfabric 1.17 searches the kernel's symbols twice as each process starts, for verbs alone, and
# that is most of the CPU time of a short test. Root can show the tests an empty list instead.
without_kernel_symbols() {
	local hide='mount --bind /dev/null /proc/kallsyms'
	if unshare --mount sh -c "$hide" 2>/dev/null; then
		unshare --mount sh -c "$hide"' && exec "$@"' sh "$@"
	else
		"$@"
	fi
}

# list_tests DIR: its test programs, with the scripts first, since those take longest.
list_tests() {
	# shellcheck disable=SC2016
	make -s --no-print-directory -C "$1" list-tests \
		--eval='list-tests: ; @printf "%s\n" $(filter %.sh,$(TESTS)) $(filter-out %.sh,$(TESTS))'
}

# run_tests DIR [WANTED [UNWANTED]]: the test programs of a built tree, chosen by path patterns.
run_tests() {
	local dir=$1 pattern=${2:-} unwanted=${3:-^$} programs program
	mapfile -t programs < <(list_tests "$dir" | grep -E -- "$pattern" | grep -vE -- "$unwanted")
	((${#programs[@]})) || die "no test program matches '$pattern'"
	logged "$dir/make.log" make -C "$dir" -j"${JOBS:-$(nproc)}" check TESTS=
	for program in "${programs[@]%.test}"; do
		rm -f "$dir/$program".{log,trs}
	done

	# Most of them wait more than they work, and those that poll yield.
	without_kernel_symbols make -C "$dir" -j"${TEST_JOBS:-$(($(nproc) + 2))}" -k check \
		TESTS="${programs[*]}" 2>&1 | tee "$dir/check.log" |
		grep -aE --line-buffered '^(PASS|FAIL|SKIP|ERROR|XPASS|XFAIL): '
	local status=${PIPESTATUS[0]} failed_before=$failed
	for program in "${programs[@]%.test}"; do
		record_program "$dir/$program"
	done
	if ((status && failed == failed_before)); then
		tail -n 60 "$dir/check.log"
		add_counts 0 1 0
	fi
}

# Prints the total, and fails if a case did.
report_total() {
	local skips=
	((skipped == 0)) || skips=", $skipped skipped"
	printf '\n%s\n' "$passed passed, $failed failed$skips"
	((failed == 0))
}
