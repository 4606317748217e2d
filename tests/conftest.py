import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_AUDIODRIVER"] = "dummy"

import gymnasium as gym
import pytest

from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from toys import InStep


@pytest.fixture(params=[Reinforce, ReinforceWithBaseline, NaturalReinforce], ids=lambda cls: cls.__name__)
def algorithm(request):
    return request.param


@pytest.fixture(params=[ReinforceWithBaseline, NaturalReinforce], ids=lambda cls: cls.__name__)
def critic_algorithm(request):
    return request.param


@pytest.fixture(params=[lambda env: env, InStep], ids=["waiting", "lockstep"])
def source(request):
    """Makes a DummyVecEnv go to one source of episodes or the other."""
    return request.param


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "sb3"))


@pytest.fixture(autouse=True)
def with_gymnasiums_own_time_limit(monkeypatch):
    """Importing RL Zoo replaces it for the whole process. This puts it back after the test."""
    for module in gym.wrappers, gym.wrappers.common:
        monkeypatch.setattr(module, "TimeLimit", module.TimeLimit)
