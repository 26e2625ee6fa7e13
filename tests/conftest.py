import pytest

pytest.register_assert_rewrite("tests.likelihoods", "tests.golden_files")


def pytest_addoption(parser):
    parser.addoption("--cmdstan", action="store_true", help="also run the tests that need CmdStan")
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/golden")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--cmdstan"):
        for item in items:
            if "cmdstan" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs --cmdstan"))
