"""Polling excuses a pair of accesses that only `volatile` makes legal, if the polling load is one of the two."""

from functools import cached_property

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.queries import Database, run
from racetrace_analyzer.sites import Site
from racetrace_trace.schema import AWAITS_TURN
from racetrace_trace.vocabulary import Semantics


class Polling:
    def __init__(self, catalog: Catalog) -> None:
        self._db, sites = catalog.db, catalog.sites.values()
        polls = [site for site in sites if site.polls]
        self._matters = bool(polls) and any(site.semantics == Semantics.VOLATILE for site in sites)
        self._by_word = any(site.seeds is None for site in polls)
        """Format 1 marks neither a loop's first look nor its seed, so there a poll excuses all pairs on its word."""
        self._listed = False

    def list_excused(self) -> None:
        """Makes the table `excused`, for the search within launches."""
        if self._listed:
            return
        if not self._matters:
            run(self._db, "conflicts/no_excused")
        elif self._by_word:
            run(self._db, "conflicts/excused_words")
        else:
            run(self._with_claims, "conflicts/excused")
        self._listed = True

    def excuses(self, first: Site, second: Site, launches: tuple[int, int], address: int) -> bool:
        """For a pair between two launches."""
        if self._by_word:
            return bool(run(self._db, "conflicts/polled_word", address=address).fetchall()[0][0])
        if not (first.polls or second.polls):
            return False
        word = {"address": address, "first": launches[0], "second": launches[1]}
        return not run(self._with_claims, "conflicts/rival_launches", **word).fetchall()[0][0]

    @cached_property
    def _with_claims(self) -> Database:
        run(self._db, "conflicts/claims", turn=AWAITS_TURN)
        return self._db
