"""What copies, frees, queries and launch attributes order, and how races between launches are graded."""

import pytest

from harness import PROGRAMS

RACE = "error data-race drain fill"
STARTED = "have only started"
DOMAINS = ("error data-race tally", "different memory synchronisation domains")
CASES = {
    "prefetch": (RACE, "No event"),
    "driver_prefetch": (RACE, "No event"),
    "attach": (RACE, "No event"),
    "host_to_host": ("error data-race drain rows", "cudaMemcpy2DAsync"),
    "peer": ("error data-race drain peer", "cudaMemcpyPeerAsync"),
    "upload": ("warning data-race drain upload", "once its data is staged"),
    "driver_upload": ("warning data-race drain driver", "once its data is staged"),
    "symbol_upload": ("warning data-race drain symbol", "once its data is staged"),
    "volume_upload": ("warning data-race drain volume", "once its data is staged"),
    "upload_over_reader": ("error data-race drain over", "do not wait for each other"),
    "managed_memset": ("error data-race drain memset", "cudaMemset"),
    "pooled_free": ("error data-race fill free", "waits for nothing"),
    "free_as_a_wait": (RACE, "No event"),
    "query_after_wait": (RACE, "No event"),
    "event_query_after_wait": (RACE, "marks the end of the first"),
    "legacy_query": (RACE, "No event"),
    "idle_query": (RACE, "No event"),
    "elapsed_time": (RACE, "marks the end of the first"),
    "batch": ("error data-race batch", "copies 0 and 1 of one batch"),
    "batch_reads_ahead": ("error data-race batch fill", "srcAccessOrder"),
    "started": ("error data-race dependent fill", STARTED),
    "host_sees_start": (RACE, STARTED),
    "copy_after_block_start": ("error data-race fill out", STARTED),
    "copy_after_trigger": ("error data-race late out", "a programmatic event"),
    "captured_start": ("error data-race dependent fill", STARTED),
    "start_port": ("error data-race dependent fill", STARTED),
    "cached": ("warning data-race cached late", "ld.global.nc"),
    "domain": DOMAINS,
    "stream_domain": DOMAINS,
    "domain_map": DOMAINS,
    "captured_domain": DOMAINS,
    "equal_parameters": ("warning data-race store", "equal in this run"),
    "polled_by_another": ("warning data-race peek raise", "volatile"),
    "reset_after_poll": ("error data-race raise reset", "No event"),
    "reset_by_poller": ("warning data-race raise take", "volatile"),
    "test_then_set": ("warning data-race lock", "volatile"),
    "retry_beside_a_poll": (RACE, "No event"),
    "seed": ("pedantic data-race seed swap", "first guess"),
}
QUICK = (
    *("upload", "pooled_free", "query_after_wait", "batch", "started", "copy_after_block_start", "cached"),
    *("stream_domain", "equal_parameters", "polled_by_another", "test_then_set", "retry_beside_a_poll"),
)


def run_cases(shop, *arguments):
    return shop.run(PROGRAMS / "host_calls.cu", *arguments, arch="sm_90", flags=["-lcuda"])


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES])
def test_race_is_graded_and_explained(shop, name):
    verdict, words = CASES[name]
    racy = run_cases(shop, "racy", name)
    assert (racy.verdicts(pedantic=True), racy.report.gaps) == ([verdict], ())
    assert words in racy.report.findings[0].why


def test_the_twin_of_every_case_is_clean(shop):
    fixed = run_cases(shop, "fixed", *CASES)
    assert (fixed.verdicts(pedantic=True), fixed.report.gaps) == ([], ())


def test_directives_and_attributes_give_a_launch_its_clusters(shop):
    assert run_cases(shop, "clusters").report.exit_code == 0


def test_a_launch_that_breaks_a_cluster_limit_is_refused(shop, capfd):
    gaps = run_cases(shop, "clusters", "refused").report.gaps
    assert capfd.readouterr().out == "OK\n"
    reasons = (
        "NonPortableClusterSizeAllowed",
        "requires a cluster of (4, 1, 1)",
        "a cluster shape",
        "at most 2 blocks",
    )
    assert all(reason in gap for reason, gap in zip(reasons, gaps, strict=True))
