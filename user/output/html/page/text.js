// Builds elements and formats numbers. Text enters the page only as text nodes, never as HTML.

// Control characters, and characters that reorder a line.
const UNSEEN = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

const LABELS = {
	ttft_ms: "TTFT",
	tpot_ms: "TPOT",
	max_itl_ms: "longest gap",
	rtt_ms: "round trip",
	dns_ms: "DNS",
	tls_ms: "TLS",
	client_ttft_ms: "client TTFT",
	server_ttft_ms: "server TTFT",
	planned_ttft_ms: "all, from plan",
	prefill_own_ms: "own kernels",
	prefill_others_ms: "others' kernels",
	prefill_idle_ms: "GPU idle",
};

export const byId = (id) => document.getElementById(id);

export function visible(text) {
	const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
	return String(text).replace(UNSEEN, spell);
}

// tag is a name with classes, like "td.left". Children may be arrays; null and false are skipped.
export function el(tag, ...children) {
	const [name, ...classes] = tag.split(".");
	const element = document.createElement(name);
	element.classList.add(...classes);
	return fill(element, children);
}

export function fill(element, ...children) {
	const kept = children.flat(Infinity).filter((child) => child || child === 0);
	element.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(child))));
	return element;
}

export const colourName = (field) => `--${field.replace(/_ms$/, "")}`;
// One of the queue's three parts has a pattern, as three shades are too many to tell apart in grey.
export const isStriped = (field) => field === "deferred_ms";

export function tint(element, field) {
	element.style.setProperty("--colour", `var(${colourName(field)})`);
	element.classList.toggle("striped", isStriped(field));
	return element;
}

export const swatch = (field) => tint(el("span.swatch"), field);

// from and length are fractions of the width of the bar's track.
export function bar(field, from, length) {
	const element = tint(el("span.bar"), field);
	element.style.left = `${100 * Math.min(from, from + length)}%`;
	element.style.width = `${100 * Math.abs(length)}%`;
	element.classList.toggle("backward", length < 0);
	return element;
}

export const link = (content, onclick) => Object.assign(el("button.link", content), { onclick });

// A row of buttons of which exactly one is pressed, initially the first.
export function choices(names, choose) {
	const buttons = names.map((name) => el("button", name));
	buttons.forEach((button, index) => {
		button.ariaPressed = index === 0;
		button.onclick = () => {
			for (const other of buttons) other.ariaPressed = other === button;
			choose(index);
		};
	});
	return el("span.choices", buttons);
}

// A list of names and values, without the entries whose value is null.
export function pairs(entries) {
	const known = entries.filter(([, value]) => value !== null);
	return el(
		"dl.pairs",
		known.map(([name, value]) => [el("dt", name), el("dd", value)]),
	);
}

export function table(headings, rows) {
	const head = el(
		"thead",
		el(
			"tr",
			headings.map((each) => (each instanceof Node ? each : el("th", each))),
		),
	);
	return el("div.scroll", el("table", head, el("tbody", rows)));
}

export function label(field) {
	return LABELS[field] ?? field.replace(/_ms$/, "").replace("gpu_", "GPU ").replaceAll("_", " ");
}

const FORMATS = [0, 1, 2, 3].map(
	(digits) =>
		new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

export const number = (value, digits = 0) => (value === null ? "–" : FORMATS[digits].format(value));
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const marked = (text, isEstimate) => (isEstimate ? `${text} ~` : text);

// For a column of times, which keeps one unit and has little room.
export function milliseconds(ms) {
	const size = Math.abs(ms);
	return `${number(ms, size < 0.1 ? 3 : size < 10000 ? 1 : 0)} ms`;
}

export function duration(ms) {
	if (ms === null) return "–";
	const size = Math.abs(ms);
	const minutes = Math.round(ms / 60000);
	if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
	if (minutes >= 10) return `${minutes} min`;
	if (size >= 1000) return `${number(ms / 1000, size < 100000 ? 2 : 0)} s`;
	return `${number(ms, size < 1 ? 2 : size < 100 ? 1 : 0)} ms`;
}

// Such as "2026-01-31 12:00:00.000", in UTC.
export function moment(unixMs) {
	return new Date(unixMs).toISOString().slice(0, 23).replace("T", " ");
}

export const timeOfDay = (unixMs) => (unixMs === null ? "–" : moment(unixMs).slice(11));
