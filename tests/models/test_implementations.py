from typing import get_args

from cellqtl.models.prepare import IMPLEMENTATIONS
from cellqtl.settings.models import MODELS, ModelName


def test_every_model_has_traits_and_an_implementation():
    assert set(get_args(ModelName)) == set(MODELS) == set(IMPLEMENTATIONS)
