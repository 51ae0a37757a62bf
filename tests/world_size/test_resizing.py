"""A run that is resumed on 2, 1, 3 and 2 ranks in mid-epoch is the unbroken one, to rounding."""

import shutil

import pytest

from world_size.probe import SAMPLES, assert_alike_to_rounding, batches, refusal, samples_by_step, train

STEPS_IN_EPOCH = {"smooth": 2, "per_rank": 6}
JOBS = list(STEPS_IN_EPOCH)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder, JOBS, 2)
    return folder


@pytest.fixture(scope="module")
def resized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resized")
    logs = [train(folder, JOBS, ranks, suspend_at=step) for ranks, step in [(2, 3), (1, 5), (3, 7), (2, 0)]]
    return folder, logs


@pytest.mark.parametrize("job", JOBS)
def test_every_sample_comes_once_an_epoch(resized, job):
    steps = samples_by_step(resized[0] / job)
    length = STEPS_IN_EPOCH[job]
    assert len(steps) == 5 * length
    for first in range(1, len(steps), length):
        epoch = [sample for step in range(first, first + length) for sample in steps[step]]
        assert sorted(epoch) == list(range(SAMPLES))


@pytest.mark.parametrize("job", JOBS)
def test_batches_rates_meters_and_weights_are_the_same(resized, unbroken, job):
    assert_alike_to_rounding(resized[0] / job, unbroken / job)


def test_a_rank_that_comes_back_repeats_no_random_stream(resized):
    draws = [batch.draw for batch in batches(resized[0] / "smooth")]
    assert len(set(draws)) == len(draws)


def test_the_log_says_what_is_kept_and_what_is_not(resized):
    _, _, on_three, on_two_again = resized[1]
    assert "world size was 1 and is now 3" in on_three
    assert "keeps the global batch of 8 (2 x 4) with which it began, so a rank now gets up to 3" in on_three
    assert "the learning rate stays x2" in on_three
    assert "may jump" not in on_three
    assert "keeps the global batch" not in on_two_again


def test_another_batch_per_rank_is_still_refused(tmp_path, unbroken):
    shutil.copytree(unbroken / "per_rank", tmp_path / "per_rank_changed")
    assert "global_batch was 8 and is now 6" in refusal(tmp_path, ["per_rank_changed"], 1)
