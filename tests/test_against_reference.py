"""The fast analyzer must agree with the literal one, pair for pair."""

from collections import Counter

import pytest

import reference
from harness import ptx_kernel
from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.conflicts import search
from racetrace_analyzer.conflicts.units import UNIT_ROWS, plan
from racetrace_analyzer.ordering.rules import Assume
from racetrace_collector.options import SingleLaunch
from random_programs import Generator


def compare(shop, seed, unit_rows=UNIT_ROWS):
    program = Generator(seed).program()
    path = shop.folder / f"{seed}.ptx"
    path.write_text(ptx_kernel(program.body))
    trace = shop.collect(path, "zeros:1024", launch=SingleLaunch(None, str(program.grid), str(program.block)))
    assert not trace.gaps
    with trace.connect() as db:
        expected, with_acquires = reference.races(db), reference.races(db, reads_acquire=True)
        finder = search.Search(Catalog(db))
        found, uncured, capped = Counter(), set(), set()
        for race in (race for unit in plan(db, unit_rows).units for race in finder.races(unit)):
            sites = race.examples[0].first.site, race.examples[0].second.site
            found[sites] += race.pairs
            if not race.exact:
                capped.add(sites)
            if not race.cure or Assume.WIDE_SCOPES in race.cure:
                uncured.add(sites)
            if race.nature in (search.Nature.PLAIN, search.Nature.ONLY_VOLATILE):
                assert (*sites, race.nature == search.Nature.ONLY_VOLATILE) in expected, seed
    totals = Counter()
    for key, pairs in expected.items():
        totals[key[:2]] += pairs
    assert set(found) == set(totals), seed
    assert all(found[s] < totals[s] if s in capped else found[s] == totals[s] for s in totals), seed
    assert uncured == {key[:2] for key in with_acquires}, seed
    return len(totals), len(totals) - len(uncured)


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_random_programs(shop, first):
    results = [compare(shop, seed) for seed in range(first, first + 40)]
    assert any(races == 0 for races, _ in results)
    assert any(races > 3 for races, _ in results)


def test_compiled_sweep_in_several_passes(shop, monkeypatch):
    monkeypatch.setattr(search, "INTERPRETED_LANES", 0)
    monkeypatch.setattr(search, "SPAN_LANES", 16)
    assert sum(compare(shop, seed)[0] for seed in range(200, 250))


@pytest.mark.parametrize("seed", [397, 737])
def test_release_and_acquire_patterns_need_one_location_of_one_size(shop, seed):
    assert compare(shop, seed)[0]


def test_tiny_units(shop):
    assert sum(compare(shop, seed, unit_rows=6)[0] for seed in range(250, 275))
