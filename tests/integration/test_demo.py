import asyncio

from autoscaler.demo.scene import open_scene
from autoscaler.demo.story import MOST_PODS, POLICY, Story
from autoscaler.demo.view import plain_line
from autoscaler.kube.resources import Key

UNGUARDED = "scrape: {port: 8080}\nscorers: [{use: lowest-metric, metric: activity}]\nguards: []"
UNSCORED = "scrape: {port: 8080}\nscorers: []\nguards: [{use: metric-above, metric: activity, threshold: 50}]"


async def play(sandbox, name, policy):
    async with open_scene(sandbox, Key("default", name)) as scene:
        story = Story(scene, policy)
        return await story.play(), story


def failed_steps(story):
    return [plain_line(step) for step in story.steps if step.state == "failed"]


async def test_the_whole_story_from_zero_to_zero(sandbox):
    passed, story = await play(sandbox, "story", POLICY)

    assert failed_steps(story) == []
    assert passed
    assert story.scene.failures == []
    assert len(story.scene.replies) == MOST_PODS
    assert sandbox.get("deployment", "story")["spec"]["replicas"] == 0

    writes = [write for write in sandbox.writes() if write.name == "story" or write.name in story.scene.cast]
    assert {write.account for write in writes} == {"controller"}
    assert [write for write in writes if write.status == 403] == []
    assert {"deployments/scale", "pods", "podautoscalers/status"} <= {write.resource for write in writes}


async def test_the_checks_fail_when_the_policy_loses_its_guard_or_its_scorer(sandbox):
    (unguarded_passed, unguarded), (unscored_passed, unscored) = await asyncio.gather(
        play(sandbox, "unguarded", UNGUARDED), play(sandbox, "unscored", UNSCORED)
    )

    assert not unguarded_passed
    assert "A working pod stays: it was removed" in failed_steps(unguarded)[0]
    assert not unscored_passed
    assert "The lowest activity goes first: activity" in failed_steps(unscored)[0]
