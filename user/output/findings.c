#include "output/findings.h"

size_t findings_tell(const struct totals *totals, struct told_finding told[MAX_FINDINGS])
{
	(void)totals;
	(void)told;
	return 0;
}
