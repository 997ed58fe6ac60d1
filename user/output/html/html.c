/*
 * The html format: one page that needs no network. It holds the files of page/, and the results as
 * JSON for their scripts to draw.
 */
#include <stdlib.h>
#include <string.h>

#include "diagnose/wording.h"
#include "output/conditions.h"
#include "output/html/curves.h"
#include "output/html/explained.h"
#include "output/html/load.h"
#include "output/html/rows.h"
#include "output/html/stacks.h"
#include "output/json/documents.h"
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
EMBED(load_js, "load.js");
EMBED(model_js, "model.js");
EMBED(cache_js, "cache.js");
EMBED(cards_js, "cards.js");
EMBED(overview_js, "overview.js");
EMBED(tables_js, "tables.js");
EMBED(blockers_js, "blockers.js");
EMBED(stacks_js, "stacks.js");
EMBED(waterfall_js, "waterfall.js");
EMBED(main_js, "main.js");

/* What is gathered for the page while the run goes on. */
struct page {
	struct html_rows *rows;
	struct html_explained *explained;
	struct html_load *load;
};

static struct page *page_of(struct output *output)
{
	if (!output->state) {
		struct page *page = output->state = xzalloc(sizeof(*page));

		*page = (struct page){ html_rows_new(), html_explained_new(), html_load_new() };
	}
	return output->state;
}

/* Inline modules cannot import each other, so they are joined into one and lose their imports. */
static void put_scripts(FILE *file)
{
	static const char *const modules[] = {
		text_js,  records_js,  chart_js,  plots_js,    load_js,	  model_js,	cache_js,
		cards_js, overview_js, tables_js, blockers_js, stacks_js, waterfall_js, main_js,
	};

	for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
		const char *rest = modules[i];

		for (const char *import; (import = strstr(rest, "\nimport "));) {
			fwrite(rest, 1, import - rest, file);
			rest = strchr(import, ';') + 1;
		}
		fputs(rest, file);
	}
}

/*
 * Escapes each '<', which JSON has only in strings, so that no text can close the script element.
 */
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

/* Collects lines of the text report, so that the page can show the same sentences. */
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

static void put_lines(struct json *json, const char *key, struct lines *lines)
{
	if (lines->file)
		fclose(lines->file);
	json_text(json, key, lines->text);
}

static void put_conditions(struct json *json, const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	char text[256];

	json_break(json);
	json_begin_array(json, "servers");
	for (size_t i = 0; i < totals->run_count; i++) {
		const struct run *run = totals->runs[i];

		json_text(json, NULL,
			  known(run->pid) ? describe_server(text, sizeof(text), run) : NULL);
	}
	json_end(json);
	json_break(json);
	json_begin_object(json, "conditions");
	for (enum condition_kind kind = 0; kind < CONDITIONS; kind++) {
		json_begin_array(json, condition_names[kind]);
		for (size_t i = 0; i < totals->run_count; i++)
			json_text(json, NULL,
				  condition_text(text, kind, totals->runs[i], workload));
		json_end(json);
	}
	json_end(json);
}

/* Opens the same document as --format json writes. Its records are in "rows" instead. */
static void begin_document(struct json *json)
{
	json_break(json);
	json_begin_object(json, "document");
	json_begin_array(json, "requests");
	json_end(json);
}

static void put_report(struct json *json, const struct totals *totals)
{
	struct cause_text texts[CAUSES];
	size_t count = findings_describe(&totals->summary->findings, totals->advisor, texts);
	struct lines lines;

	if (lines_open(&lines))
		table_objectives(&(struct output){ lines.file }, totals);
	put_lines(json, "objectives", &lines);
	json_flag(json, "lacks_capture", !capture_names_exist(&totals->captures));
	json_break(json);
	json_begin_lines(json, "findings");
	for (size_t i = 0; i < count; i++) {
		json_begin_object(json, NULL);
		json_text(json, "id", texts[i].id);
		json_text(json, "title", texts[i].title);
		json_text(json, "cost", texts[i].cost);
		json_text(json, "evidence", texts[i].evidence);
		json_text(json, "advice", texts[i].advice);
		json_end(json);
	}
	json_end(json);
	html_curves_put(json, "curves", totals->advisor);
	html_stacks_put(json, "held", totals->profile);
	begin_document(json);
	json_report_members(json, totals, false);
	json_end(json);
}

static void put_comparison(struct json *json, const struct compared *comparison)
{
	struct lines lines;

	if (lines_open(&lines))
		put_matches(lines.file, comparison);
	put_lines(json, "matches", &lines);
	if (lines_open(&lines) && gap_row(comparison->gap, F_GAP)->count)
		put_gap_verdict(lines.file, comparison);
	put_lines(json, "verdict", &lines);
	begin_document(json);
	json_comparison_members(json, comparison);
	json_end(json);
}

static void discard(struct output *output)
{
	struct page *page = page_of(output);

	html_rows_free(page->rows);
	html_explained_free(page->explained);
	html_load_free(page->load);
	free(page);
	output->state = NULL;
}

/* comparison is NULL for a report, here and in put_page(). */
static void put_data(struct output *output, const struct totals *totals,
		     const struct compared *comparison)
{
	struct page *page = page_of(output);
	struct json json = { fopencookie(output->file, "w",
					 (cookie_io_functions_t){ .write = write_escaped }) };

	if (!json.file)
		return;
	json_begin_object(&json, NULL);
	html_rows_put(&json, "rows", page->rows, output);
	html_explained_put(&json, "explained", page->explained, output);
	html_load_put(&json, "load", page->load, totals);
	json_flag(&json, "is_quiet", output->listing == LIST_NONE);
	put_conditions(&json, totals);
	if (comparison)
		put_comparison(&json, comparison);
	else
		put_report(&json, totals);
	json_break(&json);
	json_end_line(&json);
	fclose(json.file);
}

static void put_meta(FILE *file, const char *name, const char *content)
{
	fprintf(file, "<meta name=\"%s\" content=\"", name);
	for (; *content; content++) {
		if (strchr("\"&'<>", *content))
			fprintf(file, "&#%d;", *content);
		else
			fputc(*content, file);
	}
	fputs("\">\n", file);
}

/* The page builds a 'ttft explain' command from these. */
static void put_capture_names(FILE *file, const struct capture_names *captures)
{
	char *arguments = capture_names_for_shell(captures);

	put_meta(file, "captures", arguments);
	put_meta(file, "captures-caveat", capture_names_caveat(captures) ?: "");
	free(arguments);
}

static void put_page(struct output *output, const struct totals *totals,
		     const struct compared *comparison)
{
	const char *marker = strstr(page_html, PAGE_MARKER);
	FILE *file = output->file;

	fwrite(page_html, 1, marker - page_html, file);
	put_capture_names(file, &totals->captures);
	fprintf(file, "<style>\n%s</style>\n<script id=\"data\" type=\"application/json\">\n",
		page_css);
	put_data(output, totals, comparison);
	fputs("</script>\n<script type=\"module\">\n", file);
	put_scripts(file);
	fprintf(file, "</script>%s", marker + strlen(PAGE_MARKER));
	discard(output);
}

static void keep_record(struct output *output, const struct record *record)
{
	html_rows_add(page_of(output)->rows, output, record);
	html_explained_add(page_of(output)->explained, record);
}

static void take_any_record(struct output *output, const struct record *record)
{
	html_explained_take_other(page_of(output)->explained, record);
}

static void take_event(void *context, const struct event *event, const struct run *run,
		       const struct jobs *jobs)
{
	struct output *output = context;

	html_load_take(page_of(output)->load, output->filter, event, run, jobs);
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

const struct format html_format = {
	.name = "html",
	.has_summary = true,
	.record = keep_record,
	.end = end,
	.watcher.after_event = take_event,
	.discard = discard,
	.any_record = take_any_record,
};
