/* One page that needs no network: the files of page/, and the run as JSON for them to draw. */
#include <string.h>

#include "output/comparison.h"
#include "output/conditions.h"
#include "output/html/rows.h"
#include "output/json/members.h"
#include "output/text/sections.h"

#define PAGE_MARKER "<!-- The style, the data and the scripts go here. -->"

#define EMBED(symbol, name) \
	__asm__(".pushsection .rodata\n" #symbol ": .incbin \"user/output/html/page/" name "\"\n" \
		".byte 0\n" \
		".popsection"); \
	extern const char symbol[] /* NOLINT(bugprone-macro-parentheses): a declaration */

EMBED(page_html, "page.html");
EMBED(page_css, "page.css");
EMBED(text_js, "text.js");
EMBED(records_js, "records.js");
EMBED(chart_js, "chart.js");
EMBED(plots_js, "plots.js");
EMBED(overview_js, "overview.js");
EMBED(tables_js, "tables.js");
EMBED(waterfall_js, "waterfall.js");
EMBED(main_js, "main.js");

/* Inline modules cannot import each other, so they are joined into one and lose their imports. */
static void put_scripts(FILE *file)
{
	static const char *const modules[] = { text_js,	    records_js, chart_js,     plots_js,
					       overview_js, tables_js,	waterfall_js, main_js };

	for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
		const char *rest = modules[i];

		for (const char *import; (import = strstr(rest, "\nimport "));) {
			fwrite(rest, 1, import - rest, file);
			rest = strchr(import, ';') + 1;
		}
		fputs(rest, file);
	}
}

/* JSON has a '<' only in strings, and with none no text can end its script element. */
static ssize_t write_escaped(void *file, const char *data, size_t size)
{
	for (size_t at = 0; at < size;) {
		const char *bracket = memchr(data + at, '<', size - at);
		size_t plain = bracket ? (size_t)(bracket - data) - at : size - at;

		fwrite(data + at, 1, plain, file);
		fputs(bracket ? "\\u003c" : "", file);
		at += plain + 1;
	}
	return (ssize_t)size;
}

/* Catches what the table would say, so that the page says it in the same words. */
struct lines {
	FILE *file;
	char text[8 * KIB];
};

static bool lines_open(struct lines *lines)
{
	memset(lines->text, 0, sizeof(lines->text));
	lines->file = fmemopen(lines->text, sizeof(lines->text) - 1, "w");
	return lines->file;
}

static void lines_member(FILE *file, const char *key, struct lines *lines)
{
	if (lines->file)
		fclose(lines->file);
	text_member(file, ',', key, lines->text);
}

static void put_conditions(FILE *file, const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	char text[256];

	fputs(",\n\"servers\":[", file);
	for (size_t i = 0; i < totals->run_count; i++) {
		const struct run *run = totals->runs[i];

		fputs(i ? "," : "", file);
		put_string(file, known(run->pid) ? describe_server(text, sizeof(text), run) : NULL);
	}
	fputs("],\n\"conditions\":", file);
	for (enum condition_kind kind = 0; kind < CONDITIONS; kind++) {
		put_key(file, kind ? ',' : '{', condition_names[kind]);
		for (size_t i = 0; i < totals->run_count; i++) {
			fputc(i ? ',' : '[', file);
			put_string(file, condition_text(text, kind, totals->runs[i], workload));
		}
		fputc(']', file);
	}
	fputc('}', file);
}

static void put_report(FILE *file, const struct totals *totals)
{
	struct cause_text texts[CAUSES];
	size_t count = findings_describe(&totals->summary->findings, texts);
	struct lines lines;

	if (lines_open(&lines))
		table_objectives(&(struct output){ lines.file }, totals);
	lines_member(file, "objectives", &lines);
	number_member(file, ',', "lacks_capture", KIND_FLAG, !totals->has_capture);
	fputs(",\n\"findings\":[", file);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? ",\n" : "", file);
		text_member(file, '{', "id", texts[i].id);
		text_member(file, ',', "title", texts[i].title);
		text_member(file, ',', "cost", texts[i].cost);
		text_member(file, ',', "evidence", texts[i].evidence);
		text_member(file, ',', "advice", texts[i].advice);
		fputc('}', file);
	}
	fputs("],\n\"document\":", file);
	json_format.end(&(struct output){ file }, totals);
}

static void put_comparison(FILE *file, const struct compared *comparison)
{
	struct lines lines;

	if (lines_open(&lines))
		put_matches(lines.file, comparison);
	lines_member(file, "matches", &lines);
	if (lines_open(&lines) && gap_row(comparison->gap, F_GAP)->count)
		put_gap_verdict(lines.file, comparison);
	lines_member(file, "verdict", &lines);
	fputs(",\n\"document\":", file);
	json_comparison(&(struct output){ file }, comparison);
}

static void discard(struct output *output)
{
	html_rows_free(output->state);
	output->state = NULL;
}

/* comparison is NULL for a report. */
static void put_page(struct output *output, const struct totals *totals,
		     const struct compared *comparison)
{
	const char *marker = strstr(page_html, PAGE_MARKER);
	FILE *file = output->file;
	FILE *json = fopencookie(file, "w", (cookie_io_functions_t){ .write = write_escaped });

	fwrite(page_html, 1, marker - page_html, file);
	fprintf(file, "<style>\n%s</style>\n<script id=\"data\" type=\"application/json\">\n",
		page_css);
	if (json) {
		put_key(json, '{', "rows");
		html_rows_put(json, output->state, output);
		number_member(json, ',', "is_quiet", KIND_FLAG, output->listing == LIST_NONE);
		put_conditions(json, totals);
		if (comparison)
			put_comparison(json, comparison);
		else
			put_report(json, totals);
		fputs("}\n", json);
		fclose(json);
	}
	fputs("</script>\n<script type=\"module\">\n", file);
	put_scripts(file);
	fprintf(file, "</script>%s", marker + strlen(PAGE_MARKER));
	discard(output);
}

static void keep_record(struct output *output, const struct record *record)
{
	if (!output->state)
		output->state = html_rows_new();
	html_rows_add(output->state, output, record);
}

static void end(struct output *output, const struct totals *totals)
{
	put_page(output, totals, NULL);
}

void html_comparison(struct output *output, const struct compared *comparison)
{
	const struct totals servers = comparison->servers;

	put_page(output, &servers, comparison);
}

const struct format html_format = { "html", true, keep_record, end, .discard = discard };
