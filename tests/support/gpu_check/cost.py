"""Measures what tracing costs, and what remains of that after detaching.

A process cannot go back to never having been traced, so each state has a server of its own. The
servers take turns on the GPU, in a new order each round, and each time is divided by that of a
control server in the same round. That cancels drift. Dividing again by the same ratio from before
any tracing cancels the differences between the processes.
"""

import collections
import random

from support import truth
from support.gpu_check.subject import STYLES

LEAST_TOKENS = 3


def spread(ratios, ratios_before):
    """The 5th, 50th and 95th percentiles of every round over every round from before tracing."""
    quotients = [now / before for now in ratios for before in ratios_before]
    return [truth.percentile(quotients, percent) for percent in (5, 50, 95)]


class Cost:
    def __init__(self, page, control, rounds, turn_s):
        self.page, self.control = page, control
        self.rounds, self.turn_s = rounds, turn_s
        self.tokens, self.before = {}, {}

    def calibrate(self, control):
        """Picks the number of steps that fills a turn on this GPU."""
        for style in STYLES:
            step_s = min(control.seconds_for(style, 8) for _ in range(2)) / 8
            self.tokens[style] = max(LEAST_TOKENS, round(self.turn_s / step_s))
            self.page.facts[f"A step, {style}"] = f"{step_s * 1000:.1f} ms"

    def measure(self, subjects):
        """Returns the ratios to the control, by subject and style. A broken subject has none."""
        ratios = collections.defaultdict(list)
        for _ in range(self.rounds):
            for style in STYLES:
                seconds = self.take_turns([self.control, *subjects], style)
                for subject in subjects:
                    if subject in seconds and self.control in seconds:
                        ratios[subject, style].append(seconds[subject] / seconds[self.control])
        return {key: each for key, each in ratios.items() if len(each) == self.rounds}

    def take_turns(self, subjects, style):
        seconds = {}

        def take_turn(subject):
            seconds[subject] = subject.seconds_for(style, self.tokens[style])

        for subject in random.sample(subjects, len(subjects)):
            if not subject.is_broken and not self.control.is_broken:
                subject.attempt("Timed steps", take_turn)
        return seconds

    def measure_before(self, subjects):
        self.before = self.measure(subjects)

    def report(self, state, subjects):
        ratios = self.measure(subjects)
        for subject in subjects:
            for style in STYLES:
                # A server that was traced from its start is compared with all the others.
                others = [r for key, each in self.before.items() if key[1] == style for r in each]
                before = self.before.get((subject, style), others)
                self.add(subject, f"Cost {state}, {style}", ratios.get((subject, style)), before)

    def add(self, subject, what, ratios, before):
        if not ratios or not before:
            self.page.skip(subject.name, what, "an earlier step broke off")
            return
        low, median, high = (round(each, 2) for each in spread(ratios, before))
        meaning = "slower" if low > 1 else "faster" if high < 1 else "includes 1.00"
        self.page.add(subject.name, what, f"{median:.2f} x ({low:.2f} to {high:.2f}), {meaning}")
