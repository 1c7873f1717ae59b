/* A transfer between two processes of this host, on each rail by itself. */
#include "base/text.h"
#include "cli/doctor/trial.h"

void ry_check_transfers(struct ry_exam *exam)
{
	struct ry_findings *findings = &exam->findings;
	char passed[RY_FINDING_TEXT_BYTES / 2] = "";
	for (unsigned i = 0; i < exam->here.count; i++) {
		const char *name = exam->here.rails[i].name;
		if (exam->here.rails[i].link == RY_LINK_DOWN) {
			ry_find(findings, RY_NOTE, "not tried on %s, as its link is down", name);
			continue;
		}
		struct ry_trial trial = { .rails = { name, name }, .remote_link = -1 };
		ry_trial_run(exam, &trial);
		if (trial.state == RY_PATH_OK) {
			ry_text_add(passed, sizeof(passed), ", ", "%s", name);
			continue;
		}
		ry_find(findings, RY_FAILURE, "a transfer from %s to itself failed: %s", name,
			trial.error);
		ry_advise(
			findings, "%s To run without it, set RAILYARD_RAILS=^=%s.",
			exam->here.uses_sockets
				? "Check that lo is up, and that no firewall stops this host from reaching its own address."
				: "Check the limits above, dmesg, and that a firewall or security group lets the NIC reach itself.",
			name);
	}
	if (*passed)
		ry_find(findings, RY_FINE, "every byte arrived intact, from and to %s", passed);
}
