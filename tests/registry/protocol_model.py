"""The protocol in dicts and loops, one receipt at a time. It shares no code with the registry."""

import hashlib
from collections import Counter
from typing import NamedTuple

OPEN = ("requested", "unknown", "reconciling")
BASELINE = "a"


class Receipt(NamedTuple):
    status: str
    score: int | None = None
    request_id: str | None = None


class Model:
    """Decisions come from outside, through `commit`: the model knows who may be counted, not the boundaries."""

    def __init__(self, nonce, items, candidates, looks, retries, censored):
        self.order = sorted(
            items, key=lambda item: hashlib.sha256(nonce + f"item\0\0{item}".encode()).digest()
        )
        self.models, self.looks, self.retries, self.censored = (
            [BASELINE, *candidates],
            looks,
            retries,
            censored,
        )
        self.attempts = {}
        """(model, item, attempt) to its latest Receipt."""
        self.used = {}
        """(model, item) to the Receipt that a look counted."""
        self.taken = dict.fromkeys(candidates, 0)
        self.open = set(candidates)
        self.look = 0
        self.sealed = False
        self.imported = False

    def status(self, model, item, attempt):
        return self.attempts.get((model, item, attempt), Receipt("missing")).status

    def offer(self, model, item, attempt, new):
        """Returns accepted, duplicates or conflicts. Only an accepted receipt changes anything."""
        earned = attempt == 1 or (
            attempt <= self.retries + 1
            and any(self.status(each, item, attempt - 1) == "failed" for each in self.models)
        )
        if not earned:
            return "conflicts"
        old = self.attempts.get((model, item, attempt))
        if old and old.status not in OPEN:
            other_id = None not in (old.request_id, new.request_id) and old.request_id != new.request_id
            return (
                "duplicates" if not other_id and (new[:2] == old[:2] or new.status in OPEN) else "conflicts"
            )
        if old and old.request_id != new.request_id:
            return "conflicts"
        if old and new.status in OPEN and OPEN.index(new.status) <= OPEN.index(old.status):
            return "duplicates"
        if (model, item) in self.used or (self.sealed and not old):
            return "conflicts"
        self.imported |= not old and new.status != "requested"
        self.attempts[model, item, attempt] = new
        return "accepted"

    def is_censored(self, model, item):
        return any(self.status(model, item, attempt + 1) == "censored" for attempt in range(self.retries + 1))

    def window(self, candidate, look):
        """The items that a look reaches, and those of them that count."""
        reached, counted = [], []
        for item in self.order:
            if look == 0 or len(counted) == self.looks[look - 1]:
                break
            reached.append(item)
            if not (
                self.censored == "drop"
                and (self.is_censored(BASELINE, item) or self.is_censored(candidate, item))
            ):
                counted.append(item)
        return reached, counted

    def due(self):
        """(model, item, attempt) for what the next look adds. A failure moves every answered side on."""
        sides = {}
        for candidate in sorted(self.open):
            for item in self.window(candidate, self.look + 1)[0]:
                sides.setdefault(item, set()).update(
                    m for m in (BASELINE, candidate) if (m, item) not in self.used
                )
        due = []
        for item, models in sides.items():
            at = dict.fromkeys(models, 1)
            for attempt in range(1, self.retries + 1):
                now = {m: self.status(m, item, attempt) for m in models if at[m] == attempt}
                if "failed" in now.values():
                    at |= {
                        m: attempt + 1 for m, status in now.items() if status in ("ok", "failed", "abstain")
                    }
            due += [(model, item, attempt) for model, attempt in sorted(at.items())]
        return due

    def waiting(self):
        return [] if self.sealed else [key for key in self.due() if self.status(*key) in ("missing", *OPEN)]

    @property
    def ready(self):
        return not self.sealed and bool(self.attempts) and not self.waiting()

    @property
    def state(self):
        if self.sealed:
            return "ABANDONED" if self.open else "SEALED"
        return "LOOK_READY" if self.ready else "COLLECTING" if self.attempts else "REGISTERED"

    def commit(self, decisions):
        for model, item, attempt in self.due():
            censored = self.is_censored(model, item)
            self.used[model, item] = Receipt("censored") if censored else self.attempts[model, item, attempt]
        self.look += 1
        self.taken |= dict.fromkeys(self.open, self.look)
        self.open = {each for each in self.open if decisions[each] == "CONTINUE"}
        self.sealed = not self.open

    def differences(self, candidate):
        """For each counted unit, its difference if both sides have a score, and its worst reading for the candidate."""
        seen, worst = [], []
        for item in self.window(candidate, self.taken[candidate])[1]:
            base, other = (self.used[model, item] for model in (BASELINE, candidate))
            if base.status == other.status == "ok":
                seen.append(other.score - base.score)
            worst.append((other.score or 0) - (base.score if base.status == "ok" else 1))
        return seen, worst

    def counts(self, model):
        return Counter(receipt.status for (its_model, _), receipt in self.used.items() if its_model == model)


class VerdictModel(Model):
    """A verdict's one trial is already a pair, so the baseline has none of its own."""

    def offer(self, model, item, attempt, new):
        everyone, self.models = self.models, [model]
        try:
            return super().offer(model, item, attempt, new)
        finally:
            self.models = everyone

    def due(self):
        due = []
        for candidate in sorted(self.open):
            for item in self.window(candidate, self.look + 1)[0]:
                attempt = 1
                while attempt <= self.retries and self.status(candidate, item, attempt) == "failed":
                    attempt += 1
                if (candidate, item) not in self.used:
                    due.append((candidate, item, attempt))
        return due

    def differences(self, candidate):
        receipts = [self.used[candidate, item] for item in self.window(candidate, self.taken[candidate])[1]]
        return (
            [each.score for each in receipts if each.status == "ok"],
            [each.score if each.status == "ok" else -1 for each in receipts],
        )
