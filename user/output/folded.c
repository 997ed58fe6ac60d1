#include "output/output.h"

static void put_record(struct output *output, const struct record *record)
{
	(void)output;
	(void)record;
}

const struct format folded_format = { "folded", false, put_record };
