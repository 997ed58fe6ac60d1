#include "output/members.h"

void table_profile(const struct output *output, const struct profile *profile)
{
	(void)output;
	(void)profile;
}

void json_put_profile(FILE *file, const struct profile *profile)
{
	(void)profile;
	fputs("null", file);
}
