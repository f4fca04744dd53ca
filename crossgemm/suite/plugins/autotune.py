"""Runs a plugin with a given config of its @triton.autotune, in place of the fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import triton

from crossgemm.backends.offline.absent import PASSED_OVER, autotuned_configs, run_config


class ConfigSweep:
    def __init__(self) -> None:
        self.count = 1  # known once the plugin has been called: the most configs of any kernel

    @contextmanager
    def forcing(self, index: int) -> Iterator[None]:
        def run(tuner: Any, *arguments: Any, **options: Any) -> Any:
            configs = autotuned_configs(tuner, arguments, options)
            self.count = max(self.count, len(configs))
            first = index % len(configs)
            *others, last = configs[first:] + configs[:first]
            for config in others:
                try:
                    return run_config(tuner, config, arguments, options)
                except PASSED_OVER:
                    continue
            return run_config(tuner, last, arguments, options)

        with patch.object(triton.runtime.Autotuner, "run", run):
            yield
