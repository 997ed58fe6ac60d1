"""Loads the mock into SGLang 0.5.10, which has no plugins."""

import sys

# Helpers that run as python -c would spend seconds on imports that they do not need.
if "-c" not in sys.orig_argv or "--multiprocessing-fork" in sys.orig_argv:
    from ttft_mock.sglang_plugin import install_in_0_5

    install_in_0_5()
