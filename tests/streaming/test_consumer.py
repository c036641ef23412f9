import pytest

from upland import Classifier


def test_a_published_batch_is_learned(redis_url, serve, tiny, photos):
    model = Classifier(redis_url, **tiny)
    serve(redis_url)
    receipt = model.learn(photos("a", red=3, blue=4))
    assert (receipt.version, receipt.learned) == (1, 7)
    assert model.rename("red", "crimson").version == 2
    assert [p.label for p in model.predict(photos("b", red=2))] == ["crimson"] * 2
