#!/bin/bash
# Rails that fail and return, between two network namespaces.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"

# By 7 s, the kernel waits more than 5 s between two retransmissions.
on_tcp '--rails 1' outage for="$(length 7 27)"
on_tcp '' cut for="$(length 4 40)"
on_tcp '--rails 3' soak cuts="$(length 8 40)"
on_tcp '' flapping flaps="$(length 3 5)"

on_tcp '' cut rail=0 how=down
on_tcp '' cut rail=0 way=out
on_tcp '' cut rail=1 way=in mix=both
on_tcp '' cut rail=0 how=reject
on_tcp '' cut rail=1 how=reset
on_tcp '' cut mix=eager
on_tcp '' cut mix=eager how=down
on_tcp '' cut mix=eager way=in
on_tcp '' RAILYARD_WORKERS=2 cut rail=0
on_tcp '' RAILYARD_WORKERS=2 cut rail=1 how=down mix=both
on_tcp '--layout switch' cut rail=0 how=down
on_tcp '--rails 4 --rate 50' cut fuse=4 rail=2

# Those rails are slow enough to queue for 0.1 s.
on_tcp '--rate 0' cut quiet=yes returns=no
on_tcp '--rate 0' cut quiet=yes returns=no way=in mix=both
on_tcp '--rate 0' RAILYARD_WORKERS=2 cut quiet=yes returns=no how=down

on_tcp '' cut-in-setup when=before rail=0
on_tcp '' cut-in-setup when=before rail=1 way=in
on_tcp '' cut-in-setup when=during rail=0
on_tcp '' cut-in-setup when=after rail=0
on_tcp '' RAILYARD_WORKERS=2 cut-in-setup when=after rail=1 how=down

on_tcp '' standby
on_tcp '' standby mix=eager way=out
on_tcp '' RAILYARD_WORKERS=2 standby how=down
on_tcp '' cut-in-setup when=before rail=0 fuse=1

on_tcp '' late-packets how=hold
on_tcp '' RAILYARD_WORKERS=2 late-packets how=hold

on_tcp '--rails 1' outage for=0.5
on_tcp '--rails 1' outage for=2 mix=eager
on_tcp '--rails 1' RAILYARD_WORKERS=2 outage for=2 how=down
on_tcp '' outage for=2 fuse=2
finish_scenarios
