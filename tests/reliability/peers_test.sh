#!/bin/bash
# Peers that die, fall silent, dawdle or leave, between two network namespaces.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"

peers=(at-once="$(length 10 25)" first="$(length 10 100)" peers="$(length 40 1000)")
on_tcp '--rails 1 --rate 0' turnover by=vanishing "${peers[@]}"
on_tcp '--rate 0' turnover by=kill busy=1 workers=2 "${peers[@]}"
on_tcp '--rails 1 --rate 0' turnover by=finalize "${peers[@]}"
on_tcp '--rails 1' comeback first=connect timeout="$(length 1 10)"
on_tcp '--rails 1' comeback timeout="$(length 1 10)"
on_tcp '--rails 1' parting communicators="$(length 8 16)"

on_tcp '' timeout timeout="$(length 2 30)"
on_tcp '' idle timeout="$(length 2 10)"
on_tcp '' suspended timeout="$(length 2 30)"
on_tcp '' timeout pending=connect
on_tcp '--rails 1' timeout pending=receive fuse=1
on_tcp '--rails 1' RAILYARD_PEER_TIMEOUT=0 outage for="$(length 1 33)"

on_tcp '' killed
on_tcp '' killed pending=connect
on_tcp '--rails 1' killed pending=receive fuse=1
on_tcp '' RAILYARD_WORKERS=2 killed fuse=1 timeout=0

on_tcp '' abort peer=running
on_tcp '' abort peer=killed
on_tcp '' RAILYARD_WORKERS=2 abort peer=stopped
on_tcp '' abort peer=unreachable

on_tcp '' exit mix=eager rail=0
on_tcp '' exit mix=eager rail=1 by=close
on_tcp '' exit mix=bulk rail=0 by=close

on_tcp '' RAILYARD_WORKERS=2 busy hogs="$(length 8 24)" for="$(length 1 8)"
finish_scenarios
