// A view's percentiles, and its lists of requests.
import { weightOf } from "./records.js";
import {
	bar,
	byId,
	counted,
	duration,
	el,
	fill,
	label,
	marked,
	number,
	percent,
	swatch,
	table,
	timeOfDay,
} from "./text.js";

const FIRST_LISTED = 10;
const MORE_LISTED = 50;
const AFTER_TTFT = [
	"client_delay_ms",
	"planned_ttft_ms",
	"tpot_ms",
	"max_itl_ms",
	"stalled_ms",
	"gpu_prefill_ms",
	"gpu_sample_ms",
	"gpu_decode_ms",
];
// The network's parts get rows only if its p99 is at least this.
const NOTABLE_MS = 1;

// Each row is [field, the row's tag and class, the component whose colour the row takes].
function summaryRows({ figures, componentOf, before, isPairs, parts }) {
	const plain = (fields) => fields.map((field) => [field, "tr"]);
	if (isPairs)
		return [
			...plain(["client_ttft_ms", "server_ttft_ms"]),
			["gap_ms", "tr.total"],
			...parts.map((part) => [part, "tr", part]),
			...["proxy_request_ms", "proxy_reply_ms"].map((part) => [part, "tr.part"]),
			...plain(before),
		];

	const isShown = ([field, component]) =>
		figures[field].max > 0 &&
		(component !== "network_ms" || field === component || figures.network_ms.p99 >= NOTABLE_MS);
	const split = [...(componentOf ?? [])]
		.filter(isShown)
		.map(([field, component]) => [field, field === component ? "tr" : "tr.part", component]);
	const after = AFTER_TTFT.filter((field) => field !== "stalled_ms" || figures[field].max > 0);
	return [...plain(before), ...split, ["ttft_ms", "tr.total"], ...plain(after)];
}

// The fields in whose colours a row's swatch and bar are drawn: its own, its parts', or none.
const coloursOf = ({ parts, componentOf }, field) =>
	parts.filter((part) => part === field || componentOf?.get(part) === field);

const shareOf = (row) => row.slowest_share ?? row.gap_share ?? null;

function shareBars(view, colours) {
	let from = 0;
	return colours.map((colour) => {
		const share = shareOf(view.figures[colour]);
		from += share;
		return share >= 0.005 && bar(colour, from - share, share);
	});
}

function summaryRow(view, [field, tag, component]) {
	const row = view.figures[field];
	const share = shareOf(row);
	const colours = component ? coloursOf(view, field) : [];
	const remarks = [
		view.before.includes(field) && "before the TTFT",
		row.count < view.figures[view.measure].count && `in ${counted(row.count, "request")}`,
	];
	return el(
		tag,
		el(
			"th",
			colours.length > 0 && el("span.swatches", colours.map(swatch)),
			marked(label(field), row.estimates),
		),
		["p50", "p95", "p99"].map((name) => el("td", number(row[name], 1))),
		component && share !== null
			? el("td.wide", el("span.share", percent(share), el("span.track", shareBars(view, colours))))
			: el("td.wide.note", remarks.filter((text) => text).join(", ")),
	);
}

function estimatesNote({ figures, isPairs }, fields) {
	const estimated = fields.filter((field) => figures[field].estimates);
	if (!estimated.length) return null;
	const partial = estimated.filter((field) => figures[field].estimates < figures[field].count);
	const counts = partial.map(
		(field) =>
			`${label(field)} ${number(figures[field].estimates)} of ${number(figures[field].count)}`,
	);
	return el(
		"p.note",
		"~ Estimated.",
		figures.rtt_ms.estimates > 0 &&
			" The round trip is the lowest that TCP measured on the connection.",
		isPairs && " “Between” is the rest of the gap.",
		figures.prefill_ms?.estimates > 0 &&
			figures.first_sample_ms.count < figures.prefill_ms.count &&
			" Prefill includes sampling the first token.",
		counts.length > 0 && ` Only some values are estimates in: ${counts.join(", ")}.`,
	);
}

export function showSummary(view) {
	const { figures, isPairs, componentOf } = view;
	if (!figures)
		return fill(
			byId("summary"),
			el("p", `None of these requests has a ${isPairs ? "first token on both sides" : "TTFT"}.`),
		);

	const rows = summaryRows(view).filter(([field]) => figures[field].count);
	const shareHeading = isPairs ? "share of the gap" : componentOf && "share of the slowest 5%";
	const slowest =
		componentOf &&
		`The slowest 5%: ${counted(figures.slowest_count, "request")}, from ${duration(figures.slowest_from_ms)}`;
	return fill(
		byId("summary"),
		el("div.heading", el("h2", "Where the time went"), slowest && el("span.note", slowest)),
		table(
			["ms", "p50", "p95", "p99", el("th.wide", shareHeading)],
			rows.map((row) => summaryRow(view, row)),
		),
		estimatesNote(
			view,
			rows.map(([field]) => field),
		),
		figures.stalled_ms?.max > 0 &&
			el(
				"p.note",
				"A stream is stalled in the gaps between its tokens that are far longer than its usual.",
			),
		view.endsAtEngine &&
			el(
				"p.note",
				"These replies are not streamed, so TTFT ends when the engine samples the first token.",
			),
		figures.sampled && el("p.note", "Percentiles and shares are from a uniform sample."),
		...view.caveats.map((text) => el("p.note", text)),
	);
}

function remarkOn(entry) {
	const outcome = entry.get("outcome") !== "ok" && entry.get("outcome");
	const side =
		entry.isPair && !entry.get("match") && (entry.get("client_id") ? "client only" : "server only");
	const remarks = [
		outcome,
		side,
		entry.get("cause"),
		entry.get("match") === "inferred" && "inferred",
	];
	return remarks
		.filter((text) => text)
		.join(", ")
		.replaceAll("_", " ");
}

// The last three cells of a row. The list's first entry sets the scale of the bars.
function waitCells(view, entry, { value: longest }) {
	const stretches = entry.stretches.filter(({ field }) => field !== "server_ttft_ms");
	const origin = stretches[0]?.from;
	const bars = stretches.map(
		({ colour, from, length }) =>
			length > 0 && longest > 0 && bar(colour, (from - origin) / longest, length / longest),
	);
	return [
		el(
			"td",
			marked(number(entry.value, 1), entry.isEstimate(entry.isTimed ? view.measure : "waited_ms")),
		),
		el("td.wide", el("span.track", bars)),
		el("td.left.quiet", remarkOn(entry)),
	];
}

function stallCells(_, entry, first) {
	const stalledMs = entry.get("stalled_ms");
	return [
		el("td", marked(number(stalledMs, 1), entry.isEstimate("stalled_ms"))),
		el("td.wide", el("span.track", bar("quiet", 0, stalledMs / first.get("stalled_ms")))),
		el("td.left.quiet", `longest gap ${duration(entry.get("max_itl_ms"))}`),
	];
}

function listRow(entry, cells, select) {
	const row = el(
		"tr.pick",
		el("td", el("button", el("code", entry.id))),
		el("td", timeOfDay(entry.start)),
		el("td", number(entry.prompt)),
		cells,
	);
	return Object.assign(row, { entry, onclick: () => select(entry, true) });
}

function listCard(view, [title, measure, entries, cellsOf = waitCells], select) {
	const list = table(["id", "arrived", "prompt", measure, "", ""], []);
	const body = list.querySelector("tbody");
	const more = el("button.link", "Show more");
	const extend = (count) => {
		const added = entries.slice(body.rows.length, body.rows.length + count);
		body.append(...added.map((entry) => listRow(entry, cellsOf(view, entry, entries[0]), select)));
		more.hidden = body.rows.length === entries.length;
	};
	more.onclick = () => {
		const first = body.rows.length;
		extend(MORE_LISTED);
		body.rows[first].querySelector("button").focus();
	};
	extend(FIRST_LISTED);
	return el("section.card", el("h2", title), list, more);
}

export function showLists(view, select) {
	const waiters = view.untimed.filter((entry) => entry.value !== null);
	const rest = view.untimed.filter((entry) => entry.value === null);
	const outside = (entries, text) =>
		`${counted(weightOf(entries), "request")} ${text}, not in the percentiles`;
	const lists = [
		[view.isPairs ? "The widest gaps" : "The slowest", `${label(view.measure)} ms`, view.timed],
		[outside(waiters, "got no token"), "waited ms", waiters],
		[outside(rest, view.isPairs ? "with no gap to measure" : "showed no TTFT"), "", rest],
		["The most stalled streams", "stalled ms", view.stalled, stallCells],
	];
	fill(
		byId("lists"),
		lists.filter(([, , entries]) => entries.length).map((list) => listCard(view, list, select)),
	);
}

export function markInLists(entry) {
	for (const row of document.querySelectorAll(".pick")) row.ariaCurrent = row.entry === entry;
}
