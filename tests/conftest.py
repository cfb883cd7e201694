import os
from pathlib import Path

import pytest
import torch

from reinlm.cli import main
from tests.support import Result, write_corpus


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def _own_cache_and_one_thread(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REINLM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        # Threads that spin while they wait crawl on a busy machine.
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def real_corpora():
    if not (folder := os.environ.get("REINLM_CORPORA")):
        pytest.skip("set REINLM_CORPORA to a folder that holds ptb/ and wikitext-2/")
    return Path(__file__).parent.parent / folder


@pytest.fixture
def reinlm(capsys):
    """Run the command line in this process, and check its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        result = Result(*capsys.readouterr())
        assert ended.value.code == status, result.err
        return result

    return run
