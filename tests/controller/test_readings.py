"""What the conditions say when a reading cannot be relied on, and that the remedy which they give works."""

import shutil
from pathlib import Path

import pytest

from tests.controller.rig import until
from tests.controller.test_conditions import problem

UNUSED = "# TYPE jobs gauge\n"
SUMMARY = "# TYPE jobs summary\njobs_count 0\n"


@pytest.mark.parametrize(
    ("page", "metric", "remedy", "option", "idle_page"),
    [
        (UNUSED, "jobs", "publish it from its start", "", UNUSED + "jobs 0\n"),
        ("jobs_total 3\n", "jobs_total", "'read: raw'", "read: raw", "jobs_total 0\n"),
        (SUMMARY, "jobs_count", "'read: raw'", "read: raw", SUMMARY),
    ],
)
async def test_a_hold_suggests_what_settles_it(rig, page, metric, remedy, option, idle_page):
    held = rig.app("held", pods=1, policy=f"guards: [{{use: metric-above, metric: {metric}}}]")
    settled = rig.app("settled", pods=1, policy=f"guards: [{{use: metric-above, metric: {metric}, {option}}}]")
    held.serve_metrics(page)
    settled.serve_metrics(idle_page)
    await rig.start()
    await until(lambda: settled.replicas == 0)
    assert remedy in await problem(held, "ScaleDownAllowed", "PodsHeld")
    assert held.replicas == 1


async def test_a_guard_that_reads_a_metric_which_nobody_scrapes_holds_and_says_so(rig):
    shutil.copy(Path(__file__).parents[1] / "plugins/reading.py", rig.plugin_folder)
    held = rig.app("held", pods=1, policy="guards: [trusting]")
    settled = rig.app("settled", pods=1, policy="guards: [trusting]\nscrape: {}")
    settled.serve_metrics("jobs 0\n")
    await rig.start()
    await until(lambda: settled.replicas == 0)
    assert "reads the metric jobs, which is not scraped" in await problem(held, "PluginsHealthy", "PluginFailed")
    assert held.replicas == 1
