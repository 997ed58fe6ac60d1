// The card on the prefix cache: why tokens missed, and the hit rate that a larger cache would give.
import { bar, counted, duration, el, marked, number, percent, table } from "./text.js";

function cacheRow(name, share, colour, ...cells) {
	return el(
		"tr",
		el("th", name),
		cells.map((cell) => el("td", cell)),
		el("td.wide", el("span.share", percent(share), el("span.track", bar(colour, 0, share)))),
	);
}

function missRows({ misses, prompt_tokens, diverged_at_token: at }) {
	const nameOf = (kind) =>
		kind === "diverged" && at !== null ? `diverged at token ${number(at)}` : kind.replace("_", " ");
	return Object.entries(misses)
		.filter(([, { tokens }]) => tokens > 0)
		.map(([kind, { requests, tokens, cost_ms }]) =>
			cacheRow(
				nameOf(kind),
				tokens / prompt_tokens,
				kind === "cold" ? "prefill" : "queue",
				number(requests),
				duration(cost_ms === null ? null : cost_ms / requests),
			),
		);
}

function largerRows({ larger, hit_share }) {
	if (!larger.some((each) => each.hit_share > hit_share)) return [];
	return larger.map((each) =>
		cacheRow(
			`hit, with ${counted(each.cache_tokens, "token")}${each.times ? ` (${number(each.times, 1)}×)` : ""} ~`,
			each.hit_share,
			"focus",
			"",
			"",
		),
	);
}

export function cacheCard({ document: { prefix_cache: cache } }) {
	if (!cache) return null;
	const card = el(
		"section.card",
		el("h2", "The prefix cache"),
		table(
			["", "requests", "prefill each ~", marked("share of prompt tokens", cache.estimates)],
			[cacheRow("hit", cache.hit_share, "focus", "", ""), missRows(cache), largerRows(cache)],
		),
		el(
			"p.note",
			"Cold tokens were new to this trace. ",
			cache.cache_tokens !== null &&
				`The cache holds about ${counted(cache.cache_tokens, "token")}. `,
			cache.new_salts > 1 && `${counted(cache.new_salts, "request")} had a new cache salt.`,
		),
	);
	return Object.assign(card, { id: "cache" });
}
