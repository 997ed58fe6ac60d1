// The cards with a row for each incident, each proxy, each replica and each tenant.
import { duration, el, number, percent, table, visible } from "./text.js";

const TENANTS_SHOWN = 10;
const INCIDENTS_SHOWN = 20;

function tableCard(id, title, headings, rows) {
	const row = ([name, ...cells]) =>
		el(
			"tr",
			el("td.left.wraps", visible(name)),
			cells.map((cell) => el("td", cell)),
		);
	if (!rows.length) return null;
	const card = el("section.card", el("h2", title), table(["", ...headings], rows.map(row)));
	return Object.assign(card, { id });
}

const sourceName = ({ program, pid, host }, unknown) =>
	`${program ?? unknown} (pid ${pid} on ${host ?? "an unknown host"})`;
const ranks = ({ p50, p99, estimates }) =>
	[p50, p99].map((ms) => `${duration(ms)}${estimates ? " ~" : ""}`);
const shareOrDash = (share) => (share === null ? "–" : percent(share));

const proxyCells = (proxy) => [
	sourceName(proxy, "a proxy"),
	number(proxy.requests),
	number(proxy.attempts),
	...ranks(proxy.proxy_request_ms),
	...ranks(proxy.proxy_reply_ms),
];

const replicaCells = (replica) => [
	sourceName(replica, "a server"),
	number(replica.requests),
	...ranks(replica.ttft_ms),
	shareOrDash(replica.cache_hit_share),
	shareOrDash(replica.step_time_ratio),
];

const tenantCells = (tenant) => [
	tenant.tenant ?? (tenant.is_rest ? "(all further tenants)" : "(none)"),
	number(tenant.requests),
	duration(tenant.delayed_others_ms),
	duration(tenant.was_delayed_ms),
];

const incidentCells = (incident) => [
	`${incident.start_time.slice(0, 19).replace("T", " ")} to ${incident.end_time.slice(11, 19)} UTC`,
	number(incident.requests),
	duration(incident.longest_wait_ms),
	duration(incident.usual_wait_ms),
	incident.cause ?? "–",
	incident.worst_id,
];

function incidentsCard(incidents) {
	const weight = (incident) => incident.requests * incident.longest_wait_ms;
	const worst = [...incidents].sort((a, b) => weight(b) - weight(a)).slice(0, INCIDENTS_SHOWN);
	return tableCard(
		"incidents",
		worst.length < incidents.length
			? `The worst ${worst.length} of ${number(incidents.length)} incidents`
			: "Incidents",
		["requests", "longest wait", "usual", "cause", "worst request"],
		incidents.filter((incident) => worst.includes(incident)).map(incidentCells),
	);
}

export function tableCards({ document }) {
	const { incidents = [], proxies = [], replicas = [], tenants = [] } = document;
	return [
		incidentsCard(incidents),
		tableCard(
			"proxies",
			"Proxies",
			["requests", "attempts", "request p50", "p99", "reply p50", "p99"],
			proxies.map(proxyCells),
		),
		tableCard(
			"replicas",
			"Replicas",
			["requests", "TTFT p50", "p99", "cache hits", "step time"],
			replicas.map(replicaCells),
		),
		tableCard(
			"tenants",
			"Tenants",
			["requests", "delayed others ~", "was delayed ~"],
			tenants.slice(0, TENANTS_SHOWN).map(tenantCells),
		),
	];
}
