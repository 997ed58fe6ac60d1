/* The exit codes of ttft, which are public. */
#pragma once

enum exit_code {
	EXIT_DONE,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_SLO_MISSED,
	EXIT_SLO_UNJUDGED,
	EXIT_RUN_FAILED = 125
};
