import pytest


@pytest.fixture(autouse=True)
def config_folders(tmp_path, monkeypatch):
    """Empty project, user and site folders, in order of precedence."""
    folders = [tmp_path / "project", tmp_path / "user" / "pool", tmp_path / "site" / "pool"]
    for folder in folders:
        folder.mkdir(parents=True)
    monkeypatch.chdir(folders[0])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folders[1].parent))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(folders[2].parent))
    monkeypatch.delenv("POOL_CONFIG", raising=False)
    return folders
