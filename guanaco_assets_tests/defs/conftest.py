import pytest

from guanaco_assets.defs.launching.instance import open_instance


@pytest.fixture
def instance(site, monkeypatch):
    """The site's Dagster instance. Runs and sensors in this process read the site's settings."""
    for name, value in site.settings.items():
        monkeypatch.setenv(f"GUANACO_{name.upper()}", str(value))
    monkeypatch.setenv("DAGSTER_HOME", "")
    with open_instance(site.installation.settings) as opened:
        yield opened
