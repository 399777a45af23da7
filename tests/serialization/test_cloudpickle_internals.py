"""What pool/_serialization/cloudpickle_internals.py assumes of cloudpickle."""

import io
import pickle

import cloudpickle

from pool._serialization.cloudpickle_internals import class_recipe, spare_classes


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
    inner = cloudpickle.cloudpickle
    monkeypatch.setattr(inner, "_class_setstate", inner._class_setstate)  # to restore it
    spared, other = (define("class C:\n def f(self): pass")["C"] for _ in range(2))
    methods = spared.f, other.f
    spare_classes(lambda cls: cls is spared)
    pickle.loads(cloudpickle.dumps([spared, other]))
    assert spared.f is methods[0] and other.f is not methods[1]
