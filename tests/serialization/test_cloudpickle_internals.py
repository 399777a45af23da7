"""What pool/_serialization/cloudpickle_internals.py assumes of cloudpickle."""

import io
import pickle

import cloudpickle

from pool._serialization import cloudpickle_internals
from pool._serialization.cloudpickle_internals import class_recipe


def define(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def recipe_of(thing):
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(thing)


def test_a_recipe_rebuilds_its_class_with_the_members_that_it_lists():
    cls = define("class Shape: sides = 3")["Shape"]
    recipe = class_recipe(cls, recipe_of(cls))
    recipe.members["sides"] += 1
    made = recipe.make(*recipe.arguments)
    recipe.fill(made, recipe.state)
    assert (made.__name__, made.sides) == ("Shape", 4)
    assert class_recipe(dict, recipe_of(dict)) is None


def test_a_spared_class_keeps_its_methods_when_it_comes_home(monkeypatch):
    spared, other = (define("class C:\n def f(self): pass")["C"] for _ in range(2))
    methods = spared.f, other.f
    monkeypatch.setattr(cloudpickle_internals, "may_fill", lambda cls: cls is not spared)
    pickle.loads(cloudpickle.dumps([spared, other]))
    assert spared.f is methods[0] and other.f is not methods[1]


def test_the_patched_functions_are_the_ones_that_cloudpickle_uses():
    made = define("import enum\nclass C: pass\nclass E(enum.Enum):\n A = B = 1")
    assert recipe_of(made["C"])[0].__code__.co_filename == cloudpickle_internals.__file__
    _, arguments, (members, _), *_ = recipe_of(made["E"])
    assert list(arguments[3]) == list(members["__member_states__"]) == ["A", "B"]
