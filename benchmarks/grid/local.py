"""The lines of the grid that need no cluster."""

import math
import sys
from functools import cached_property, partial

from sklearn.metrics import log_loss, mean_squared_error

import talweg
from grid.interfaces import IN_MEMORY, Commands, Estimator, PeerScripts, arguments
from grid.peers import GlumLbfgs, ScikitLearn, learners
from grid.tables import TARGETS
from grid.timing import seconds, seconds_within

LOSS_MARGIN = 1.001
SCORER_ROWS = 500_000


class Local:
    """Times the jobs on one table. Each gives talweg's seconds and the fastest peer's."""

    def __init__(self, table, jobs):
        self.table, self.jobs = table, set(jobs)
        self.as_input = IN_MEMORY["SciPy" if table.shape.kind == "sparse" else "pandas"]
        self.winners = {}

    def line(self, interface):
        line = {loss: self._fitting(interface, loss) for loss in TARGETS if loss in self.jobs}
        return line | (self._scoring(interface) if self.jobs - set(TARGETS) else {})

    def _fitting(self, interface, loss):
        X, y = arguments(self.table, interface, loss)
        ours = self._ours(interface, loss)
        ours.fit(X, y)  # Loads or compiles the kernels.
        our_seconds = seconds(partial(ours.fit, X, y))
        if loss not in self.winners:
            self.winners[loss], their_seconds = self._contest(X, y, loss)
            if interface != "CLI":
                return our_seconds, their_seconds
        theirs = self._through(interface, self.winners[loss]())
        return our_seconds, seconds(partial(theirs.fit, X, y))

    def _contest(self, X, y, loss):
        """The fastest peer that reaches talweg's loss on held-out rows, given talweg's penalty."""
        held_out, ours = self.table.held_out, Estimator(loss).fit(X, y)
        summary, later = ours.model.summary_, self.as_input(held_out.features)
        measure = mean_squared_error if loss == "squared" else log_loss
        our_loss = measure(held_out.targets[loss], ours.predict(later, None))
        best, winner = math.inf, None
        for kind in learners(summary):
            make = partial(kind, self.table.train.features, loss, summary["l2"])
            took = seconds_within(partial((peer := make()).fit, X, y), best)
            if took < best:
                ratio = measure(held_out.targets[loss], peer.predict(later, None)) / our_loss
                print(f"  {loss}: {kind.__name__}, loss {ratio - 1:+.2%}", file=sys.stderr)
                if not summary["converged"] or ratio < 1 / LOSS_MARGIN:
                    print("  talweg fell short of that loss", file=sys.stderr)
                if ratio < LOSS_MARGIN:
                    best, winner = took, make
        return winner or make, best if winner else took

    def _scoring(self, interface):
        """Under the squared loss, where a peer has the least to do."""
        X, y = arguments(self.table, interface, "squared")
        ours, (pipeline, fastest) = (
            self._ours(interface, "squared"),
            self._scorers[interface == "NumPy"],
        )
        ours.fit(X, y)
        theirs = self._through(interface, fastest)
        pairs = {
            job: (getattr(ours, job), getattr(theirs, job), X, y) for job in ("predict", "evaluate")
        }
        if interface == "CLI":
            theirs.save()
            pairs["report"] = ours.report, theirs.report, X, y, self.table.folder / "report.html"
        else:
            ours.model.save(self.table.folder / "model.talweg")
            ours.model = talweg.load(self.table.folder / "model.talweg")
        if interface == "Parquet":
            pairs["pipeline"] = ours.predict, pipeline.predict, X, y
        if interface in IN_MEMORY:
            pairs["row"] = ours.predict, theirs.predict, X[7:8], y
        return {
            job: [seconds(partial(call, *given[2:])) for call in given[:2]]
            for job, given in pairs.items()
            if job in self.jobs
        }

    @cached_property
    def _scorers(self):
        """The scikit-learn pipeline and the faster scorer: fitted on a frame, then on an array."""
        rows, pairs = self.table.train[:SCORER_ROWS], []
        for convert in [self.as_input, *[IN_MEMORY["NumPy"]] * (self.table.shape.kind == "dense")]:
            X, y = convert(rows.features), rows.targets["squared"]
            peers = [
                kind(rows.features, "squared", 1.0, iterations=2).fit(X, y)
                for kind in (ScikitLearn, GlumLbfgs)
            ]
            pairs.append(
                (peers[0], min(peers, key=lambda peer: seconds(partial(peer.predict, X, None))))
            )
        return pairs

    def _ours(self, interface, loss):
        return Commands(self.table.folder) if interface == "CLI" else Estimator(loss)

    def _through(self, interface, peer):
        return PeerScripts(peer, self.table.folder) if interface == "CLI" else peer
