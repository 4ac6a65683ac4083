"""`outrider check`"""

import argparse
import sys

from outrider.cli.jobflags import add_arguments as add_arguments
from outrider.cli.jobflags import job_from

EXAMPLE = "outrider check -n 4 job.sh"


def main(arguments: argparse.Namespace) -> int:
    from outrider.launch.preflight import check_here
    from outrider.report.text import clean, write

    findings = check_here(job_from(arguments))
    lines = []
    for finding in sorted(findings, key=lambda finding: not finding.certain):
        lines.append(f"{'WILL FAIL' if finding.certain else 'MAY FAIL'}: {finding.summary}")
        lines += [f"  {e.file}:{e.line}  {e.text}" for e in finding.evidence]
        lines.append(f"  Do: {finding.advice}.")
    write(
        "\n".join(map(clean, lines)) or "OK: nothing on this machine stands in the job's way.",
        sys.stdout,
    )
    return 1 if findings else 0
