// What held the selected request up: the engine's steps and its blockers, on its waterfall's axis.
import { bar, counted, duration, el, link, marked, milliseconds, number } from "./text.js";

const REQUEST_ID = /\b([0-9a-f]{8}-e?\d+)\b/;

// A bar from one time to another, cut to an axis that runs from `low` to `high`.
function barOnAxis(colour, fromMs, untilMs, [low, high]) {
	const [from, until] = [fromMs, untilMs].map((ms) =>
		Math.min(Math.max((ms - low) / (high - low), 0), 1),
	);
	return bar(colour, from, until - from);
}

// A row with a track, and under the track a line of words.
function holdUpRows(name, bars, ms, words) {
	const deed = Object.assign(el("td", words), { colSpan: 2 });
	return el(
		"tbody",
		el(
			words ? "tr.has-deed" : "tr",
			el("th", name),
			el("td.wide", el("span.track", bars)),
			el("td", milliseconds(ms)),
		),
		words && el("tr.deed", el("td"), deed),
	);
}

function stepRows(steps, noun, colour, axis) {
	if (!steps.count) return null;
	const bars = steps.pieces.map(([from, until, count]) => {
		const drawn = barOnAxis(colour, from, until, axis);
		drawn.classList.add("step");
		drawn.classList.toggle("many", count > 1);
		return Object.assign(drawn, { title: `${counted(count, "step")}, ${duration(until - from)}` });
	});
	const peaks = [
		steps.running !== null && `${number(steps.running)} running`,
		steps.waiting !== null && `${number(steps.waiting)} waiting`,
		steps.deferred > 0 && `${number(steps.deferred)} passed over`,
		steps.kv_ppm !== null && `KV ${Math.floor(steps.kv_ppm / 1e4)}%`,
		steps.count > 1 && `longest ${duration(steps.longest_ms)}`,
	];
	const length = steps.pieces.at(-1)[1] - steps.pieces[0][0];
	const words = peaks.filter((text) => text).map((text) => text.replaceAll(" ", "\u00a0"));
	return holdUpRows(counted(steps.count, noun), bars, length, words.join(", "));
}

// An id that leads from one request to another, if the page has that one.
function requestLink(id, from, actionFor) {
	const follow = actionFor(id, from);
	return follow ? link(el("code", id), follow) : el("code", id);
}

// With no tenants, a blocker's model is news only if it is not the request's own.
function ownerOf({ tenant, model }, entry) {
	const hasModel = model && (tenant || !entry.get("model")?.startsWith(model));
	return `${tenant ? ` · tenant ${tenant}` : ""}${hasModel ? ` · model ${model}` : ""}`;
}

function blockerRows(blocker, entry, axis, actionFor) {
	const { id, is_request, is_estimate } = blocker;
	const role = blocker.role.replaceAll("_", " ");
	const who = id ? requestLink(id, entry, actionFor) : "a request";
	const drawn = barOnAxis("quiet", blocker.from_ms, blocker.until_ms, axis);
	drawn.classList.toggle("estimate", is_estimate);
	const rows = holdUpRows(
		is_request ? who : role,
		drawn,
		blocker.held_ms,
		marked(blocker.label.replace(`${role}: `, "") + ownerOf(blocker, entry), is_estimate),
	);
	rows.classList.add("blocker");
	return rows;
}

function titledRows(title, bodies) {
	return bodies.some((body) => body) && [el("h3", title), el("table.hold-ups", bodies)];
}

function blockersNote({ blockers, more_blockers, fellow_decoders }) {
	return el(
		"p.note",
		blockers.length > 1 && "These can overlap, so their times need not add up. ",
		more_blockers > 0 && [
			el("code", "explain --format json"),
			` lists ${number(more_blockers)} more. `,
		],
		fellow_decoders > 0 &&
			`${counted(fellow_decoders, "other request")} only decoded in this request's steps.`,
	);
}

// The sentence on the cause of a wait or of a stream's stalls. delay may be missing.
export function evidenceOf(delay, entry, actionFor) {
	const linked = (text, index) => (index % 2 ? requestLink(text, entry, actionFor) : text);
	return delay?.cause && el("p.evidence", delay.cause.evidence.split(REQUEST_ID).map(linked));
}

export function holdUps(entry, actionFor) {
	if (!entry.explanation) return null;
	const { waited, own, services, blockers } = entry.explanation;
	const axis = [0, entry.value];
	const rowsOf = (list) => list.map((blocker) => blockerRows(blocker, entry, axis, actionFor));
	return [
		titledRows("The engine's steps, and their peak load", [
			stepRows(waited, "step", "unattributed_ms", axis),
			stepRows(own, "own step", "prefill_ms", axis),
		]),
		titledRows("What the server itself waited for", rowsOf(services)),
		titledRows("What held it up", rowsOf(blockers)),
		blockersNote(entry.explanation),
	];
}

// These rows have an axis of their own, which runs to the end of the reply.
export function streamStalls(entry, actionFor) {
	const stream = entry.explanation?.stream;
	if (!stream) return null;
	const [stalledMs, gapMs] = [entry.get("stalled_ms"), entry.get("max_itl_ms")];
	const endMs = Math.max(entry.get("total_ms"), entry.value + stalledMs);
	const axis = [0, endMs];
	return el(
		"div.stream-stalls",
		titledRows("What stalled its stream, over the whole reply", [
			holdUpRows(
				"the stream",
				barOnAxis("unattributed_ms", entry.value, endMs, axis),
				endMs - entry.value,
				`stalled for ${duration(stalledMs)}, longest gap ${duration(gapMs)}`,
			),
			...stream.blockers.map((blocker) => blockerRows(blocker, entry, axis, actionFor)),
		]),
		evidenceOf(stream, entry, actionFor),
		blockersNote(stream),
	);
}

export function unexplainedNote(entry, slowest) {
	return (
		!entry.explanation &&
		entry.get("side") === "server" &&
		entry.value > 0 &&
		el(
			"p.note",
			`This page has steps and blockers only for each cause's worst request, and for up to ${number(slowest)} of the slowest of each kind and of the most stalled. ttft explain gives those of any request.`,
		)
	);
}
