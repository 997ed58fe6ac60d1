#include "analysis/profile.h"

void profile_take_event(struct profile **profile, const struct event *event)
{
	(void)profile;
	(void)event;
}
void profile_take_record(struct profile *profile, const struct record *record)
{
	(void)profile;
	(void)record;
}
void profile_finish(struct profile *profile)
{
	(void)profile;
}
void profile_free(struct profile *profile)
{
	(void)profile;
}
