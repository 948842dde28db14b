"""CrewAI has an environment of its own. Its tests run only under `-m crewai`, and there they never skip."""


def pytest_configure(config):
    config.addinivalue_line("markers", "crewai: needs the environment of the crewai dependency group")


def pytest_ignore_collect(collection_path, config):
    # The other files import packages that the CrewAI environment lacks.
    in_crewai = config.getoption("markexpr") == "crewai"
    shared = ("test_scenarios.py", "test_crewai.py", "test_programs.py")
    if collection_path.name.startswith("test_") and in_crewai and collection_path.name not in shared:
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if "crewai" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("crewai")])
        items[:] = [item for item in items if not item.get_closest_marker("crewai")]
