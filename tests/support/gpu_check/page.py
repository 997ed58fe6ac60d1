"""The results of gpu-check, and the time limit under which its cases run."""

import shutil
import signal
import time
import traceback

# WARNED: a known limit of CUPTI showed, and ttft told the user so.
VERDICTS = OK, WARNED, FAILED, SKIPPED = "ok", "warned", "FAILED", "SKIPPED"


class Skip(Exception):
    """Says why a case cannot be run here."""


def run_out_of_time(*_):
    raise Skip("out of time")


class Page:
    def __init__(self, folder, scratch, limit_s):
        self.folder, self.scratch, self.limit_s = folder, scratch, limit_s
        self.started = time.monotonic()
        self.facts, self.rows, self.logs = {}, [], []

    def add(self, case, what, found, limit="", verdict=""):
        self.rows.append((case, what, found, limit, verdict))
        print(f"{case:15} {what:52} {found:36} {verdict}", flush=True)

    def check(self, case, what, found, limit, passed, has_warned=False):
        self.add(case, what, found, limit, OK if passed else WARNED if has_warned else FAILED)

    def skip(self, case, what, why):
        self.add(case, what, why, verdict=SKIPPED)

    def attempt(self, case, what, function, *arguments):
        """Returns whether the function ran to its end. If not, the other cases still run."""
        left_s = self.started + self.limit_s - time.monotonic()
        signal.signal(signal.SIGALRM, run_out_of_time)
        try:
            if left_s <= 0:
                run_out_of_time()
            signal.setitimer(signal.ITIMER_REAL, left_s)
            function(*arguments)
            return True
        except Skip as why:
            self.skip(case, what, str(why))
        except Exception:
            self.add(case, what, "did not run to its end", verdict=FAILED)
            self.logs.append((f"{case}: {what}", traceback.format_exc()))
            traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return False

    @property
    def verdict(self):
        """A run that skipped anything has not passed."""
        verdicts = [row[-1] for row in self.rows]
        counts = ", ".join(f"{verdicts.count(v)} {v.lower()}" for v in VERDICTS)
        word = "FAILED" if FAILED in verdicts else "INCOMPLETE" if SKIPPED in verdicts else "Passed"
        return f"{word}: {counts}"

    def save(self):
        """Saves every log, capture and timed step, so that a failure can be studied elsewhere."""
        shutil.make_archive(self.folder / "details", "gztar", self.scratch)
        self.facts["Seconds"] = round(time.monotonic() - self.started)
        lines = ["# ttft on a GPU", "", f"**{self.verdict}**", ""]
        lines += [*(f"- {name}: {value}" for name, value in self.facts.items()), ""]
        lines += ["| Server | Check | Found | Limit | |", "|---|---|---|---|---|"]
        lines += [f"| {' | '.join(row)} |" for row in self.rows]
        for title, text in self.logs:
            lines += ["", f"## {title}", "", "```", text.strip()[-6000:], "```"]
        (self.folder / "results.md").write_text("\n".join(lines) + "\n")
