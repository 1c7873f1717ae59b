#!/bin/bash
# The traffic program under each setting that changes the data path, and on each software provider.
set -u
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

traffic=$TEST_BUILD_DIR/tests/rigs/traffic/traffic

# Only the defaults get a run of full length.
check "traffic with the defaults" "$traffic"

settings=(
	"RAILYARD_WORKERS=0 RAILYARD_LANES=1"
	"RAILYARD_WORKERS=0 RAILYARD_LANES=4"
	"RAILYARD_WORKERS=2 RAILYARD_LANES=1"
	"RAILYARD_WORKERS=3 RAILYARD_LANES=4"
	"RAILYARD_EAGER=0"
	"RAILYARD_EAGER=1K RAILYARD_CHUNK=4K RAILYARD_WORKERS=2"
	"RAILYARD_EAGER=256K"
	"RAILYARD_BULK=notice"
	"RAILYARD_BULK=notice RAILYARD_CHUNK=4K RAILYARD_LANES=4 RAILYARD_WORKERS=2"
	"RAILYARD_BATCH=no"
	"FI_PROVIDER=tcp"
	"FI_PROVIDER=tcp;ofi_rxm"
	"FI_PROVIDER=shm"
)
for row in "${settings[@]}"; do
	read -ra variables <<<"$row"
	check_row "traffic with $row" env TEST_SCALE="${TEST_SCALE:-0.2}" "${variables[@]}" "$traffic"
done
check "aborts and closes on shm" env FI_PROVIDER=shm "$TEST_BUILD_DIR/tests/nccl/teardown_test"
finish
