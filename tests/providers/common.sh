# shellcheck shell=bash
# Sourced by the scripts here. Their programs take the provider from the environment.
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

system_libfabric() {
	pkg-config --modversion libfabric | cut -d. -f1,2
}

# starts_with TEXT: the line that the built plugin logs as it starts has this after "provider".
starts_with() {
	local log
	log=$("$TEST_BUILD_DIR/tests/rigs/plugin/start_log" 2>&1)
	echo "$log"
	[[ $log == *"provider $1"* ]]
}

# passes WHERE PROGRAM [ARGUMENT]...: one case, for a program below tests/ in the build folder.
passes() {
	local started=$SECONDS
	check "${*:2} on $1" \
		"$TEST_SOURCE_DIR/tests/rigs/support/with-deadline" "$TEST_BUILD_DIR/tests/$2" "${@:3}"
	echo "# $((SECONDS - started)) s"
}
