/* Tests of the Prometheus metrics and the OTLP spans. */
#include "tests/unit/unit.h"

#include "bpf/records.h"
#include "engine/engine.h"
#include "output/export/metrics.h"
#include "output/export/otlp_spans.h"

#define HOUR_NS (3600 * NS_PER_S)

static void add(struct metrics *metrics, const char *model, int port, int64_t time_ns)
{
	struct record record;

	record_clear(&record);
	record.text[F_MODEL] = model;
	record.number[F_TTFT] = 5000;
	record.start_ns = time_ns;
	metrics_add(metrics, &record, &(struct run){ .port = port });
}

static bool has_text(const struct metrics *metrics, const char *wanted)
{
	char *text;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	metrics_write(file, metrics);
	fclose(file);

	bool found = strstr(text, wanted);

	free(text);
	return found;
}

TEST(a_bucket_holds_its_own_bound)
{
	struct metrics *metrics = xzalloc(sizeof(*metrics));

	add(metrics, "m", 1, 0);
	assert_true(has_text(metrics, "le=\"0.005\"} 1\n"));
	assert_false(has_text(metrics, "le=\"0.001\"} 1\n"));
	free(metrics);
}

TEST(servers_on_ever_new_ports_are_all_counted_and_then_take_idle_series)
{
	struct metrics *metrics = xzalloc(sizeof(*metrics));
	int64_t counted = 0;

	for (int port = 1; port <= 500; port++)
		add(metrics, "old", port, NS_PER_S);
	for (size_t i = 0; i < metrics->series_count; i++)
		counted += metrics->series[i].outcomes[OUTCOME_OK];
	assert_int_equal(counted, 500);
	assert_int_equal(metrics->series_count, MAX_SERIES);
	assert_true(has_text(metrics, "server_port=\"_OTHER\""));

	add(metrics, "old", 1, HOUR_NS);
	add(metrics, "new", 9000, HOUR_NS);
	assert_false(has_text(metrics, "\"new\""));
	add(metrics, "new", 9000, HOUR_NS + 2 * NS_PER_S);
	assert_true(has_text(metrics, "\"new\",server_port=\"9000\",outcome=\"ok\"} 1\n"));
	assert_true(has_text(metrics, "\"old\",server_port=\"1\",outcome=\"ok\"} 2\n"));
	assert_false(has_text(metrics, "server_port=\"2\""));
	free(metrics);
}

TEST(only_a_partial_success_rejects_spans)
{
	const struct {
		char *bytes;
		int64_t rejected;
	} cases[] = { { "", 0 },
		      { "\x0a\x03\x08\xac\x02", 300 },
		      { "\x0a\x03\x12\x01x", 0 },
		      { "\x0a\x02\x08", 0 },
		      { "{\"partialSuccess\":{}}", 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(
			spans_rejected(&(struct buffer){ cases[i].bytes, strlen(cases[i].bytes) }),
			cases[i].rejected);
}

TEST(the_uprobe_specs_of_all_engines_fit_in_the_bpf_table)
{
	size_t count = 0;

	for (const struct engine *const *engine = engines; *engine; engine++)
		count += (*engine)->calls ? (*engine)->calls->probe_count : 0;
	assert_in_range(count, 1, MAX_UPROBE_SPECS);
}
