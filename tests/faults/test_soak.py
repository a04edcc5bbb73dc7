"""The soak test passes on flat resource use, and fails on growth."""

import random

import pytest

from soak.trends import descriptor_trend, memory_trend
from support.paths import KLAMM_BINARY, ROOT
from support.processes import run
from support.resource_usage import is_sanitized


def series(level, noise, rise):
    """It warms up over the first fifth, and then rises steadily by that much in all."""
    jitter = random.Random(1)
    return [level * min(n / 72, 1) + rise * n / 360 + jitter.uniform(0, noise) for n in range(360)]


def test_warming_up_noise_and_spikes_are_flat():
    memory = series(20e6, 1e6, 0)
    memory[-20:] = [90e6] * 20
    assert memory_trend(memory).is_flat
    assert descriptor_trend(series(150, 30, 0)).is_flat


def test_a_slow_leak_is_not_flat():
    assert not memory_trend(series(20e6, 1e6, 3e6)).is_flat
    assert not descriptor_trend(series(150, 30, 60)).is_flat


def test_too_few_samples_get_no_verdict():
    with pytest.raises(ValueError, match="too few"):
        memory_trend([1, 1, 1])


@pytest.mark.full
def test_the_script_fails_when_things_are_left_behind(monkeypatch):
    monkeypatch.setenv("KLAMM_BINARY", str(KLAMM_BINARY))
    result = run([ROOT / "scripts" / "soak", "--minutes", "0.5", "--leak"], check=False)
    failures = "\n".join(line for line in result.stdout.splitlines() if line.startswith("FAILED"))
    assert result.returncode == 1
    assert "descriptors went from" in failures, result.stdout + result.stderr
    assert "memory" in failures or is_sanitized()
