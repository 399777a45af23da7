from pathlib import Path

import pytest

import pool
from pool._common.errors import ConfigError
from pool._config import Options, Size, list_profiles, resolve

PROFILE = """\
[profiles.big-gpu]
scheduler = "slurm"
workers = 8
gpus_per_node = 2
time = "01:30:00"
setup = ["module load cuda"]
env = { TOKEN = "hunter2", MODE = "fast" }
"""
EXPECTED = Options(
    profile="big-gpu",
    scheduler="slurm",
    workers=Size(8, 8),
    gpus_per_node=2,
    time=5400,
    setup=("module load cuda",),
    env={"TOKEN": "hunter2", "MODE": "fast"},
)


def save(text, encoding="utf-8"):
    Path("pool.toml").write_bytes(text.encode(encoding))


def test_built_in_profiles():
    assert resolve(None, None, {}) == Options()
    assert resolve("cluster", None, {}) == Options(profile="cluster", scheduler="cluster")


@pytest.mark.parametrize(
    "text",
    [
        PROFILE,
        PROFILE.replace("\n", "\r\n"),
        "\ufeff" + PROFILE,
        PROFILE.replace("gpus_per_node", "GPUs-Per-Node").replace("profiles", "Profiles"),
        PROFILE.replace("8", '"8"').replace("= 2", '= "2"'),
        PROFILE.replace('"01:30:00"', "01:30:00"),
        PROFILE.replace('["module load cuda"]', '"module load cuda"'),
    ],
)
def test_files_as_people_save_them(text):
    save(text)
    assert resolve("Big_GPU", None, {}) == EXPECTED


def test_explicit_values_beat_the_profile():
    save(PROFILE)
    options = resolve("big-gpu", 2, {"time": None, "gpus_per_node": 0, "env": "MODE=slow"})
    assert (options.workers, options.time, options.gpus_per_node) == (Size(2, 2), 5400, 0)
    assert options.env == {"TOKEN": "hunter2", "MODE": "slow"}


def test_the_nearest_file_wins(config_folders):
    for count, folder in enumerate(reversed(config_folders), start=1):
        (folder / "pool.toml").write_text(f"[profiles.slurm]\nnodes = {count}\n[profiles.p{count}]")
        assert resolve("slurm", None, {}) == Options("slurm", "slurm", nodes=count)
    assert {"p1", "p2", "p3"} < {profile.name for profile in list_profiles()}


def test_pool_config_replaces_the_search(monkeypatch, tmp_path):
    save("broken")
    monkeypatch.setenv("POOL_CONFIG", str(tmp_path / "mine.toml"))
    with pytest.raises(ConfigError, match=r"POOL_CONFIG names .*mine\.toml"):
        resolve(None, None, {})
    (tmp_path / "mine.toml").write_text(PROFILE)
    assert resolve("big-gpu", None, {}) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROFILE.replace('"01:30:00"', "90m"), r"pool\.toml is not valid TOML.*line 5"),
        (PROFILE + "queue =", "line 8"),
        (PROFILE + "setup = [", "end of document"),
        (PROFILE.replace("workers = ", "workers =\u00a0"), "line 3.*no-break space"),
        (PROFILE.replace('"slurm"', "\u201cslurm\u201d"), "line 2.*left double quotation mark"),
        (PROFILE + 'account = "my\u00a0lab"', "account = .* invisible character, a no-break space"),
        (f"```toml\n{PROFILE}```", "line 1.*Remove the ``` lines"),
        (PROFILE + "workers = 2", "line 8.*already defined"),
        (PROFILE + r'python = "C:\Users\me\python.exe"', "line 8.*single quotes"),
        (PROFILE.replace("profiles.", "profile."), "'profile' outside any profile"),
        (PROFILE.replace(".big-gpu", ""), "'scheduler' directly under"),
        (PROFILE + "[profiles.Big_GPU]", "twice"),
        (PROFILE + "gpus-per-node = 1", "gpus_per_node is given twice"),
        (PROFILE + "gpus = 1", "gpus_per_worker, .* alone, or gpus_per_node, shared"),
        (PROFILE + "acount = 1", r"'big-gpu' of .*pool\.toml:\n.*Did you mean 'account'"),
        (PROFILE.replace("big-gpu", "big-gpus"), "no profile 'big-gpu'. Did you mean 'big-gpus'"),
    ],
)
def test_mistakes_name_their_cause(text, message):
    save(text)
    with pytest.raises(ConfigError, match=message):
        resolve("big-gpu", None, {})


@pytest.mark.parametrize("name", ["pool.toml.txt", "Pool.TOML", "pools.toml", ".pool.toml"])
def test_a_misnamed_file_is_pointed_out(name):
    Path(name).write_text(PROFILE)
    if not Path("pool.toml").exists():  # as it does where names ignore letter case
        with pytest.raises(ConfigError, match=f"has {name}, which is not read: rename it"):
            resolve("big-gpu", None, {})


def test_a_deleted_working_folder_is_named(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(ConfigError, match="working folder has been deleted"):
        resolve(None, None, {})


def test_another_encoding_is_named():
    save(PROFILE, "utf-16")
    with pytest.raises(ConfigError, match="Save it again as UTF-8"):
        resolve("big-gpu", None, {})


def test_the_listing_hides_variables_and_survives_a_bad_profile():
    save(PROFILE + "[profiles.bad]\ntime = 5")
    listed = {profile.name: profile for profile in list_profiles()}
    assert listed["big-gpu"].scheduler == "slurm"
    assert "--workers 8 --gpus-per-node 2 --time 90m" in listed["big-gpu"].summary
    assert "hunter2" not in repr(listed)
    assert [row[0] for row in pool.profiles().rows[:3]] == ["big-gpu", "bad", "local"]
    assert "needs a unit" in listed["bad"].summary
    assert resolve("big-gpu", None, {}) == EXPECTED
