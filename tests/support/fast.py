"""Two pytest plugins that keep `make test-fast` fast, with no list of tests to maintain."""

import os
import sys
import time

import pytest

QUICK_PROGRAMS = {"prometheus"}  # it is ready in a fraction of a second
TEST_LIMIT_CPU_SECONDS = 5


class InProcessOnly:
    """Skips a test at the moment when it, or one of its fixtures, starts a program."""

    def __init__(self):
        self.is_testing = False
        sys.addaudithook(self.skip_at_program)

    def skip_at_program(self, event, arguments):
        if event == "subprocess.Popen" and self.is_testing:
            program = os.path.basename(arguments[0])
            if program not in QUICK_PROGRAMS:
                pytest.skip(f"starts {program}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.is_testing = True
        try:
            return (yield)
        finally:
            self.is_testing = False


class TimeLimit:
    """Skips the tests that are marked slow, and fails one that should be."""

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip("marked slow"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        started = time.process_time()  # unlike the clock, it hardly depends on the machine's load
        result = yield
        seconds = time.process_time() - started
        if seconds > TEST_LIMIT_CPU_SECONDS:
            advice = "make it quicker, or mark it with @pytest.mark.slow"
            pytest.fail(f"This test took {seconds:.0f} s of processor time; {advice}.", pytrace=False)
        return result
