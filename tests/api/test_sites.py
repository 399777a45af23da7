"""The options that fit a pool to a site."""

import os

import pytest

import pool
from tests.schedulers.conformance.suite import command

pytestmark = pytest.mark.usefixtures("no_pool")


def test_a_wrapper_starts_the_workers_python():
    with pool.open("local", 2, wrapper="env -i 'WRAPPED=a $b'", env={"OWN": "2"}) as p:
        assert p.spmd(lambda: (os.environ["WRAPPED"], os.environ["OWN"])) == [("a $b", "2")] * 2


def test_a_pool_with_its_own_state_folder_is_still_found(tmp_path):
    with pool.open("local", 1, state_dir=tmp_path, name="elsewhere"):
        assert list(tmp_path.glob("**/elsewhere/head.log"))
        assert "elsewhere" in command("list").stdout
