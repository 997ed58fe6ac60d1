/* Looks the variables up, and decodes their lists. */
#include "output/export/otel_variables.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

const char *otel_variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

const char *otel_exporter_variable(const char *setting, char name[VARIABLE_NAME_BYTES])
{
	snprintf(name, VARIABLE_NAME_BYTES, "OTEL_EXPORTER_OTLP_TRACES_%s", setting);
	if (!otel_variable(name))
		snprintf(name, VARIABLE_NAME_BYTES, "OTEL_EXPORTER_OTLP_%s", setting);
	return otel_variable(name);
}

/* Trims and percent-decodes text in place. Returns NULL if the result has a control character. */
static char *decode(char *text)
{
	char *to = text;

	for (const char *from = text + strspn(text, " \t"); *from; from++) {
		*to = *from == '\t' ? ' ' : *from;
		if (*from == '%' && isxdigit((unsigned char)from[1]) &&
		    isxdigit((unsigned char)from[2])) {
			*to = (char)strtol((char[]){ from[1], from[2], '\0' }, NULL, 16);
			from += 2;
		}
		if (iscntrl((unsigned char)*to++))
			return NULL;
	}
	while (to > text && to[-1] == ' ')
		to--;
	*to = '\0';
	return text;
}

int otel_read_pairs(const char *name, char **text, struct buffer *pairs)
{
	char *rest = *text = xstrdup(otel_variable(name));

	for (char *value; (value = strsep(&rest, ","));) {
		struct otel_pair pair = { decode(strsep(&value, "=")) };

		if (pair.key && !*pair.key && !value)
			continue;
		if (!pair.key || !*pair.key || !value || !(pair.value = decode(value)))
			return log_error(-EDESTADDRREQ,
					 "cannot read %s; write it as KEY=VALUE,KEY=VALUE", name);
		buffer_append(pairs, &pair, sizeof(pair));
	}
	return 0;
}
