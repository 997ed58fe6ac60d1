#include "output/output.h"

static void put_record(struct output *output, const struct record *record)
{
	(void)output;
	(void)record;
}

const struct format html_format = { "html", false, put_record };
