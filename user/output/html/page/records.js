// Unpacks the records that rows.c wrote, and sorts them into views: one for each kind of request.

const CLIENT_ROWS = ["backlog_ms", "dns_ms", "connect_ms", "tls_ms"];
// The parts of these components have different cures, so each part has a colour of its own.
const SPLIT_COMPONENTS = ["queue_ms"];
const GAP_PARTS = ["rtt_ms", "transmit_ms", "client_delay_ms", "between_ms"];
const PAIR_STRETCHES = ["server_ttft_ms", "transmit_ms", "rtt_ms", "between_ms", "client_delay_ms"];

// Times are in milliseconds here, and unknown values are null.
class Entry {
	#row;
	#shape;
	#layout;

	constructor(row, layout, weight) {
		this.#row = row;
		this.#shape = layout.shapeOf(row[2]);
		this.#layout = layout;
		this.weight = weight; // the number of requests that this entry represents
		this.isPair = this.get("client_id") !== null || this.get("server_id") !== null;
		const timed = this.get(this.isPair ? "gap_ms" : "ttft_ms");
		this.isTimed = timed !== null;
		this.value = timed ?? this.get("waited_ms");
		this.start = this.get("start_time");
		this.prompt = this.get("prompt_tokens") ?? this.get("asked_prompt_tokens");
	}

	get(field) {
		const column = this.#shape.get(field);
		if (!column) return null;
		return column.isTime ? this.#row[column.at] / 1000 : this.#row[column.at];
	}

	isEstimate(field) {
		return this.#shape.get(field)?.isEstimate ?? false;
	}

	get fields() {
		return [...this.#shape.keys()];
	}

	get id() {
		return this.get("id") ?? this.get("server_id") ?? this.get("client_id");
	}

	// The entry's waterfall: a list of { field, colour, from, length }, end to end.
	get stretches() {
		const { fields, colourOf } = this.#layout;
		const packed = this.#row[1];
		const stretches = [];
		let from = 0;
		const lay = (field, colour, length) => {
			if (length) stretches.push({ field, colour, from, length });
			from += length ?? 0;
		};
		for (let at = 0; at < packed.length; at += 2) {
			const field = fields[packed[at]];
			lay(field, colourOf.get(field), packed[at + 1] / 1000);
		}
		if (this.isPair && this.isTimed)
			for (const field of PAIR_STRETCHES) lay(field, field, this.get(field));
		return stretches;
	}
}

function layoutOf({ fields, columns, split }) {
	const shapes = new Map();
	const readShape = (text) => {
		const shape = new Map();
		columns.forEach((column, index) => {
			const field = fields[column];
			const isTime = field.endsWith("_ms") || field === "start_time";
			if (text[index] !== "-")
				shape.set(field, { at: 3 + shape.size, isTime, isEstimate: text[index] === "~" });
		});
		shapes.set(text, shape);
		return shape;
	};
	const parts = split.map(([field, component]) => [fields[field], fields[component]]);
	const colourOf = ([field, component]) => [
		field,
		SPLIT_COMPONENTS.includes(component) ? field : component,
	];
	return {
		fields,
		componentOf: new Map(parts),
		colourOf: new Map(parts.filter(([field]) => !SPLIT_COMPONENTS.includes(field)).map(colourOf)),
		shapeOf: (text) => shapes.get(text) ?? readShape(text),
	};
}

// Reads what packed.c wrote.
export async function unpack(lines) {
	const text = atob(lines.join(""));
	const bytes = new Uint8Array(text.length);
	for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
	const reader = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
	return new Response(reader).json();
}

// The views, in the order of enum view in rows.c. figures is the view's section of the summary,
// measure is the field that it plots, and parts are the fields that add up to the measure.
function emptyViews(summary, { componentOf, colourOf }) {
	const parts = [...new Set(colourOf.values())];
	const server = { measure: "ttft_ms", parts, componentOf, before: [] };
	const client = { measure: "ttft_ms", parts: ["ttft_ms"], before: CLIENT_ROWS };
	const pair = { measure: "gap_ms", parts: GAP_PARTS, before: CLIENT_ROWS, isPairs: true };
	return [
		{ ...server, name: "Streamed", figures: summary.streamed },
		{ ...server, name: "Not streamed", figures: summary.not_streamed, endsAtEngine: true },
		{ ...client, name: "At a client", figures: summary.gap_ms ? null : summary.client },
		{ ...pair, name: "Pairs", figures: summary.gap_ms?.count ? summary : null },
	].map((view) => ({
		...view,
		all: [],
		stalled: [],
		caveats: (view.componentOf && summary.caveats) || [],
	}));
}

// Returns the views that have anything to show, with their entries sorted slowest first, and a map
// from each request's id to its entry and view.
export async function readViews({ rows, explained, document: { summary } }) {
	const layout = layoutOf(rows);
	const views = emptyViews(summary, layout);
	const places = new Map();
	const place = (row, weight) => {
		const entry = new Entry(row, layout, weight);
		places.set(entry.id, { entry, view: views[row[0]] });
		return entry;
	};
	(await unpack(rows.packed)).forEach((row, index) => {
		views[row[0]].all.push(place(row, index < rows.sampled ? rows.others / rows.sampled : 1));
	});
	// A request that is here only for its explanation is in no chart or count, which it would skew.
	for (const explanation of await unpack(explained)) {
		const entry = places.get(explanation.id)?.entry ?? place(explanation.row, 0);
		entry.explanation = explanation;
		if (explanation.stream) places.get(entry.id).view.stalled.push(entry);
	}
	for (const view of views) {
		view.all.sort((a, b) => (b.value ?? 0) - (a.value ?? 0) || a.start - b.start);
		view.stalled.sort((a, b) => b.get("stalled_ms") - a.get("stalled_ms") || a.start - b.start);
		view.timed = view.all.filter((entry) => entry.isTimed);
		view.untimed = view.all.filter((entry) => !entry.isTimed);
		view.drawn = view.all.filter((entry) => entry.value !== null);
		view.parts = view.parts.filter(
			(part) => view.figures?.[part].max || view.timed.some((entry) => entry.get(part)),
		);
	}
	return [views.filter((view) => view.figures || view.all.length), places];
}

export const weightOf = (entries) =>
	Math.round(entries.reduce((sum, entry) => sum + entry.weight, 0));

export function largestPart(view, entry) {
	let largest = view.parts[0] ?? "unattributed_ms";
	for (const part of view.parts) if (entry.get(part) > entry.get(largest)) largest = part;
	return largest;
}
