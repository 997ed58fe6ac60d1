// The stack that held a request up, from what stacks.c wrote.
import { el } from "./text.js";

const OPEN_CALLS = 8;

const callList = (calls) =>
	el(
		"ol.stack",
		calls.map((call) => el("li", el("code", call))),
	);

// held is missing from a comparison's page.
export function stackOf(id, held) {
	const [, sentence, index] = held?.requests.find(([request]) => request === id) ?? [];
	if (!sentence) return null;
	const calls = held.stacks[index];
	const outer = calls.slice(OPEN_CALLS);
	return el(
		"section.held",
		el("p", el("b", "The stack that held it up: "), sentence),
		callList(calls.slice(0, OPEN_CALLS)),
		outer.length > 0 && el("details", el("summary", "Its callers"), callList(outer)),
	);
}
