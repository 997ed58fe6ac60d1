// The panel for the selected request: its waterfall, its cause and its fields.
import { evidenceOf, holdUps, streamStalls, unexplainedNote } from "./blockers.js";
import { stackOf } from "./stacks.js";
import {
	bar,
	byId,
	duration,
	el,
	fill,
	label,
	link,
	marked,
	milliseconds,
	moment,
	number,
	pairs,
} from "./text.js";

const FACTS = [
	"outcome",
	"match",
	"start_time",
	"request_id",
	"model",
	"path",
	"prompt_tokens",
	"cached_tokens",
	"cache_miss_reason",
	"diverged_at_token",
	"evicted_by",
	"output_tokens",
	"deferred_reason",
	"prefill_own_ms",
	"prefill_others_ms",
	"prefill_idle_ms",
	"client_ttft_ms",
	"backlog_ms",
	"client_delay_ms",
	"tpot_ms",
	"max_itl_ms",
	"stalled_ms",
	"total_ms",
];
const FLAGS = ["stream", "events_lost"];

function spelled(entry, field) {
	const value = entry.get(field);
	if (value === null) return null;
	if (field === "start_time") return `${moment(value)} UTC`;
	if (field.endsWith("_ms")) return `${number(value, 3)} ms`;
	return FLAGS.includes(field) ? String(value === 1) : value;
}

function factsOf(entry, fields, nameOf) {
	return pairs(
		fields.map((field) => [marked(nameOf(field), entry.isEstimate(field)), spelled(entry, field)]),
	);
}

function waterfallOf(entry) {
	const { stretches } = entry;
	const edges = [0, ...stretches.map(({ from, length }) => from + length)];
	const [low, span] = [Math.min(...edges), Math.max(...edges) - Math.min(...edges)];
	const rows = stretches.map(({ field, colour, from, length }) => {
		const drawn = bar(colour, (from - low) / span, length / span);
		drawn.classList.toggle("estimate", entry.isEstimate(field));
		return el(
			"tr",
			el("th", marked(label(field), entry.isEstimate(field))),
			el("td.wide", el("span.track", drawn)),
			el("td", milliseconds(length)),
		);
	});
	return rows.length > 0 && el("table.waterfall", el("tbody", rows));
}

function headlineOf(view, entry) {
	if (entry.isTimed)
		return [duration(entry.value), marked(label(view.measure), entry.isEstimate(view.measure))];
	if (entry.value !== null)
		return [el("span.bad", duration(entry.value)), "waited, and got no token"];
	return ["–", entry.isPair ? "no first token on both sides" : "no TTFT was seen"];
}

function causeOf(entry, findings) {
	const cause = entry.get("cause");
	const finding = entry.explanation?.cause ?? findings?.find(({ id }) => id === cause);
	return (
		cause &&
		el("p.cause", el("b", "Cause: "), finding && `${finding.title} `, el("code.quiet", cause))
	);
}

function nextStep(id, lacksCapture) {
	if (lacksCapture)
		return el("p.note", "To use ttft explain on a request, run again with -w run.ttft.");
	const meta = (name) => document.querySelector(`meta[name="${name}"]`).content;
	return [
		el("code.command", `ttft explain ${meta("captures")} --id ${id}`),
		el("p.note", meta("captures-caveat")),
	];
}

// actionFor(id) is as in showOverview(). `from` is the request whose blocker this one is, if any.
export function showRequest(view, entry, { findings, lacks_capture, rows, held }, actionFor, from) {
	const panel = byId("request");
	if (!entry) return fill(panel);

	const [figure, meaning] = headlineOf(view, entry);
	const explained = entry.get(entry.isPair ? "server_id" : "id");
	const everything = el(
		"details",
		el("summary", "All fields"),
		factsOf(entry, entry.fields, (field) => field),
	);
	everything.open = panel.querySelector(":scope > details")?.open;
	return fill(
		panel,
		from && link(["← Back to ", el("code", from.id)], actionFor(from.id)),
		el(
			"div.heading",
			el(
				"h2",
				entry === view.timed[0]
					? entry.isPair
						? "The widest gap"
						: "The slowest request"
					: "Request",
			),
			el("code.quiet", entry.id),
		),
		el("p", el("span.figure", figure), " ", el("span.quiet", meaning)),
		causeOf(entry, findings),
		evidenceOf(entry.explanation, entry, actionFor),
		waterfallOf(entry),
		holdUps(entry, actionFor),
		stackOf(entry.id, held),
		entry.get("events_lost") === 1 && el("p.bad", "Events were lost while this request was open."),
		streamStalls(entry, actionFor),
		unexplainedNote(entry, rows.slowest),
		explained && nextStep(explained, lacks_capture),
		factsOf(entry, FACTS, label),
		everything,
		el("p.note", "Click any bar, dot or row to see its request, or use the arrow keys on a chart."),
	);
}
