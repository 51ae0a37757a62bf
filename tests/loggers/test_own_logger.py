"""The logger that the docs show."""

from loggers.runs import crash, train


def test_it_has_each_step_once_after_a_resume(tmp_path):
    words = ["own", "every=10", "more_metrics=200"]  # so many that the stream flushes between checkpoints
    crash(tmp_path, *words, "crash_at=18")
    assert "11 value 11" in (tmp_path / "own.txt").read_text()
    train(tmp_path, *words, "offset=100")
    lines = [line for line in (tmp_path / "own.txt").read_text().splitlines() if " value " in line]
    assert lines == [f"{step} value {step if step <= 10 else step + 100}" for step in range(1, 21)]
