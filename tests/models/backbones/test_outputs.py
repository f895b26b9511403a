import pytest
import tensorflow as tf

from harness.models.backbones import BackboneOptions, build_backbone, run
from harness.models.layers import INFERENCE, LayerOptions, LayerStore
from harness.specs.backbones import EXTRACTORS, Extractor, FeatureMap

pytestmark = pytest.mark.tensorflow

SIDE = 64
BACKBONES = {
    f"{spec.family}-{spec.variant or spec.size}{'-upsampled' if spec.upsampled else ''}": spec
    for spec in (row.backbone for row in EXTRACTORS.values())
}


class ShapesOnly(LayerStore):
    """Has Keras work out each layer's output shape, since making every weight takes a minute."""

    def _add(self, kind, name, **options):
        layer = super()._add(kind, name, **options)
        return lambda features, **_: tf.zeros(layer.compute_output_shape(features.shape))


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_gives_the_maps_that_it_declares(name):
    spec, store = BACKBONES[name], ShapesOnly(LayerOptions())
    options = BackboneOptions(
        extractor=Extractor("ssd", spec, "fpn"), store=store, unused_store=store
    )
    maps = run(build_backbone(options), tf.zeros([1, SIDE, SIDE, 3]), INFERENCE)
    built = {tap: FeatureMap(SIDE / one.shape[1], one.shape[3]) for tap, one in maps.items()}
    assert built == spec.outputs
    if any(row.backbone is spec and row.neck == "extra_maps" for row in EXTRACTORS.values()):
        assert [built[tap].stride for tap in spec.first_maps] == [16, 32]
