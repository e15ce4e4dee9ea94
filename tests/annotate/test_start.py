"""Every run waits for its feeder to start, and every command for `import distill`."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("distill.pipeline", set()), ("distill.annotate.feeder.batches", {"pyarrow", "aiohttp", "tokenizers"})],
)
def test_no_library_is_loaded_before_it_is_needed(module, heavy):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not (heavy | {"torch", "transformers", "prefect", "datasets"}) & set(loaded.split())
