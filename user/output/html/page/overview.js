// The sections on the whole run: its title, warnings, headline figures, findings and conditions.
import { cacheCard } from "./cache.js";
import { tableCards } from "./cards.js";
import { modelCard } from "./model.js";
import { weightOf } from "./records.js";
import {
	byId,
	counted,
	duration,
	el,
	fill,
	label,
	marked,
	number,
	pairs,
	percent,
	table,
	tint,
	visible,
} from "./text.js";

const OUTCOMES = { ok: "ok", no_token: "with no token", error: "failed" };
const COUNTERS = {
	events_lost: "lost; try a larger --buffer",
	events_late: "came too late to use",
	over_limit: "dropped at a size limit",
};
const KERNELS_SHOWN = 5;

const distinct = (texts) => [...new Set(texts)];
const linesOf = (text) => text.split("\n").filter((line) => line);

function showHeader(data) {
	const { runs } = data.document;
	const named = distinct([...data.conditions.engine, ...data.conditions.model]).filter(
		(text) => text,
	);
	const describe = (run, index) => {
		const what = run.bench
			? `ttft bench (seed ${run.bench.seed})`
			: (data.servers[index] ?? "A run");
		const when = run.start_time ? ` from ${run.start_time.slice(0, 19).replace("T", " ")} UTC` : "";
		const labels = Object.entries(run.labels).map(([key, value]) => ` · ${key}=${value}`);
		return visible(
			`${what} on ${run.host ?? "an unknown host"} · ${duration(run.duration_ms)}${when}${labels.join("")}`,
		);
	};
	const title = named.join(" · ") || "Time to first token";
	document.title = visible(`ttft: ${title}`);
	fill(byId("title"), title);
	byId("runs").textContent = runs.map(describe).join("\n");
	if (data.matches) fill(byId("purpose"), "the gap between a client's TTFT and its server's");
}

function warningsOf({ rows, document: { runs, summary } }) {
	const warnings = distinct(runs.flatMap((run) => run.warnings));
	for (const [counter, text] of Object.entries(COUNTERS)) {
		const count = runs.reduce((sum, run) => sum + run[counter], 0);
		if (count) warnings.push(`${counted(count, "event")} ${text}`);
	}
	if (summary.caveat) warnings.push(summary.caveat);
	if (rows.others > rows.sampled)
		warnings.push(
			`The charts and lists hold the slowest ${number(rows.slowest)} requests of each kind, and a uniform sample of ${number(rows.sampled)} of the other ${number(rows.others)}. Narrow the run with --since, --until or --where to see all.`,
		);
	return warnings;
}

function findingCard({ id, title, cost, evidence, advice }, showWorst) {
	const worst =
		showWorst && Object.assign(el("button.link", "Show the worst"), { onclick: showWorst });
	return el(
		"article.card.finding",
		el("div.heading", el("h2", title), el("code.quiet", id)),
		el("p", cost, " ", evidence),
		el("div.heading", el("p", el("b", "Try: "), advice), worst),
	);
}

function objectivesCard({ objectives, document: { slo } }) {
	const isMissed = slo.objectives.some(({ met }) => met === false);
	const lines = linesOf(objectives).map((line) => el("p", line));
	return tint(
		el("article.card.finding", el("h2", isMissed ? "An SLO was missed" : "SLOs"), lines),
		isMissed ? "bad" : "focus",
	);
}

function findingsOf(data, actionFor) {
	if (!data.matches) {
		const { findings, slo } = data.document;
		const card = (told, index) => findingCard(told, actionFor(findings[index].worst_id));
		return [data.findings.map(card), slo && objectivesCard(data)];
	}
	const [headline, ...rest] = [...linesOf(data.verdict), ...linesOf(data.matches)];
	return tint(
		el(
			"article.card.finding",
			el("h2", headline),
			rest.map((line) => el("p.quiet", line)),
		),
		"focus",
	);
}

function sweepCard(sweep) {
	const row = (length) =>
		el(
			"tr",
			[
				number(length.asked_prompt_tokens),
				number(length.prompt_tokens.mean),
				number(length.requests),
				number(length.median_ttft_ms, 1),
				length.growth === null ? "" : `${number(length.growth, 2)}×`,
			].map((text) => el("td", text)),
		);
	return el(
		"section.card",
		el("h2", "Prompt lengths"),
		table(["tokens asked", "counted", "requests", "median TTFT ms", "growth"], sweep.map(row)),
	);
}

function gpuCard({ devices, kernels, steps, steps_attributed, records_lost }) {
	const load = (device) => [
		`GPU ${device.index} of pid ${device.pid}`,
		`${device.name ?? "unnamed"}, busy for ${duration(device.busy_ms)} of ${duration(device.traced_ms)}`,
	];
	const rows = Object.entries(kernels).flatMap(([phase, top]) =>
		top
			.slice(0, KERNELS_SHOWN)
			.map((kernel, index) =>
				el(
					"tr",
					el("td", !index && phase),
					el("td.left.wraps", el("code", kernel.name)),
					el("td", number(kernel.time_ms, 1)),
					el("td", percent(kernel.share)),
				),
			),
	);
	return el(
		"section.card",
		el("h2", "GPU time"),
		pairs(devices.map(load)),
		rows.length > 0 && table(["phase", el("th.left", "kernel"), "ms", "of the phase"], rows),
		el(
			"p.note",
			`${number(steps_attributed)} of ${counted(steps, "step")} attributed, ${counted(records_lost, "record")} lost. Requests in one step share its GPU time by their token counts.`,
		),
	);
}

function conditionsCard({ conditions, document: { runs } }) {
	const ofRuns = (key) => runs.map((run) => run[key]);
	const all = {
		...conditions,
		kernel: ofRuns("kernel"),
		probes: ofRuns("probes"),
		ttft: ofRuns("ttft_version"),
	};
	const entries = Object.entries(all).map(([name, texts]) => [
		name,
		distinct(texts.map((text) => text ?? "unknown")).join("; "),
	]);
	return Object.assign(el("section.card", el("h2", "Conditions"), pairs(entries)), {
		id: "conditions",
	});
}

// actionFor(id) returns a function that selects that request, or null if the page lacks it.
export function showOverview(data, actionFor) {
	const { runs, summary } = data.document;
	showHeader(data);
	fill(
		byId("warnings"),
		warningsOf(data).map((text) => el("li", text)),
	);
	fill(byId("findings"), findingsOf(data, actionFor));
	fill(
		byId("extras"),
		tableCards(data),
		modelCard(data),
		cacheCard(data),
		summary.sweep?.length > 1 && sweepCard(summary.sweep),
		runs.map((run) => run.gpu && gpuCard(run.gpu)),
		conditionsCard(data),
	);
}

const tile = (name, figure, note) =>
	el("div", el("dt", name), el("dd.figure", figure), note && el("dd.note", note));

function timeTile(figures, field, percentile, note) {
	const row = figures?.[field];
	return (
		row?.count > 0 &&
		tile(marked(`${label(field)} ${percentile}`, row.estimates), duration(row[percentile]), note)
	);
}

function requestTiles({ figures }, summary) {
	const outcomes = Object.entries(summary.outcomes).filter(([, count]) => count);
	const tpotMs = figures?.tpot_ms.p50;
	return [
		timeTile(figures, "ttft_ms", "p50", figures && `of ${counted(figures.count, "request")}`),
		timeTile(figures, "ttft_ms", "p95"),
		timeTile(figures, "ttft_ms", "p99", figures && `slowest ${duration(figures.ttft_ms.max)}`),
		timeTile(
			figures,
			"tpot_ms",
			"p50",
			tpotMs > 0 && `${number(1000 / tpotMs, 1)} tokens/s per request`,
		),
		tile(
			"All requests",
			number(summary.requests),
			outcomes.map(([name, count]) => `${number(count)} ${OUTCOMES[name] ?? name}`).join(", "),
		),
		summary.without_token > 0 &&
			tile(
				"No token",
				el("span.bad", number(summary.without_token)),
				`waited up to ${duration(summary.longest_waited_ms)}`,
			),
	];
}

function pairTiles({ figures, untimed }, summary) {
	const unjoined = summary.client_only + summary.server_only;
	const unserved = weightOf(
		untimed?.filter((entry) => entry.get("client_id") && entry.get("client_ttft_ms") === null) ??
			[],
	);
	return [
		timeTile(figures, "client_ttft_ms", "p50"),
		timeTile(figures, "server_ttft_ms", "p50"),
		timeTile(figures, "gap_ms", "p50", figures && `of ${counted(figures.gap_ms.count, "pair")}`),
		timeTile(figures, "gap_ms", "p99"),
		tile(
			"Joined",
			number(summary.exact + summary.inferred),
			unjoined > 0 && `${number(unjoined)} on one side only`,
		),
		unserved > 0 && tile("No TTFT at the client", el("span.bad", number(unserved))),
	];
}

// view is empty for a run with no requests.
export function showTiles(view, { matches, document: { summary } }) {
	fill(byId("tiles"), (matches ? pairTiles : requestTiles)(view, summary));
}
