"""D-FINE as a detector, from its block in the config."""

from dataclasses import dataclass, replace

import tensorflow as tf

from harness.config import messages
from harness.inputs.preprocess import Batch
from harness.models.architectures.d_fine import losses
from harness.models.architectures.d_fine.decoder import Decoded, Decoder, Prediction
from harness.models.architectures.d_fine.denoising import NoisyQueries, noisy_queries
from harness.models.architectures.d_fine.encoder import Encoder, build_encoder
from harness.models.backbones import Backbone, BackboneOptions, hgnet_v2, run
from harness.models.detector import PARTS, Assessment, Detector
from harness.models.layers import INFERENCE, LayerOptions, LayerStore, Mode
from harness.models.ops.deformable import Pyramid
from harness.models.ops.set_prediction import best_pairs, to_centred
from harness.specs.architectures.d_fine import DFineSpec
from harness.structures import Detections


@dataclass(frozen=True, kw_only=True)
class DFine(Detector):
    """Its boxes are fractions of the padded image, since they say where to sample the maps."""

    config: messages.DFine
    backbone: Backbone
    levels: range
    encoder: Encoder
    decoder: Decoder

    @property
    def max_detections(self) -> int:
        config = self.config
        return min(config.max_detections, config.num_queries * config.num_classes)

    def make_variables(self, channels: int) -> None:
        side = 2 ** self.levels[-1]
        self._encode(tf.zeros([1, side, side, channels]), INFERENCE)

    def predict(self, images: tf.Tensor) -> Prediction:
        """Returns the last layer's prediction for [batch, height, width, channels]."""
        return self.decoder(self._encode(images, INFERENCE), INFERENCE, scores_all=False).layers[-1]

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        return self._detections(self.predict(images), images, true_sizes)

    def assess(self, batch: Batch, mode: Mode) -> Assessment:
        _, tallies, doubt = self._tally(batch, mode)
        pooled = {prefix: tally.pooled() for prefix, tally in tallies.items()}
        by_image = tf.add_n(list(losses.terms(tallies, self.config.loss).values()))
        return Assessment(losses.terms(pooled, self.config.loss), by_image, doubt)

    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        decoded, tallies, _ = self._tally(batch, replace(mode, training=False))
        detections = self._detections(decoded.layers[-1], batch.images, batch.true_sizes)
        return detections, losses.terms(tallies, self.config.loss)

    def _encode(self, images: tf.Tensor, mode: Mode) -> Pyramid:
        maps = run(self.backbone, images, mode)
        return self.encoder([maps[level] for level in self.levels], mode)

    def _tally(
        self, batch: Batch, mode: Mode
    ) -> tuple[Decoded, dict[str, losses.Tally], tf.Tensor]:
        truth = batch.instances
        truth = replace(
            truth, boxes=to_centred(truth.boxes), classes=tf.cast(truth.classes, tf.int64)
        )
        noisy: NoisyQueries | None = None
        if mode.training and self.config.denoising.num_queries:
            noisy = noisy_queries(truth.classes, truth.boxes, self.config, mode)
        decoded = self.decoder(self._encode(batch.images, mode), mode, noisy, scores_all=True)
        return decoded, *losses.assess(decoded, truth, noisy, self.config)

    def _detections(self, last: Prediction, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        scales = tf.cast(tf.shape(images)[1:3], tf.float32) / tf.cast(true_sizes, tf.float32)
        down, across = tf.unstack(scales, 2, axis=1)
        centres, sides = tf.split(last.boxes * tf.stack([across, down] * 2, 1)[:, None], 2, 2)
        boxes = tf.concat([centres, tf.nn.relu(sides)], 2)
        return best_pairs(tf.sigmoid(last.logits), boxes, self.max_detections)


def build(spec: DFineSpec, options: LayerOptions, *, timm: bool) -> DFine:
    options = replace(options, folds_in_inference=True)
    config, stores = spec.config, {part: LayerStore(options) for part in PARTS}
    stores["backbone"] = LayerStore(replace(options, fixed_batch_norm=config.freeze_batchnorm))
    shared = BackboneOptions(
        extractor=spec.extractor,
        store=stores["backbone"],
        unused_store=stores["unused_layers"],
        synchronized=config.sync_batch_norm,
    )
    return DFine(
        extractor=spec.extractor,
        timm=timm,
        stores=stores,
        config=config,
        backbone=hgnet_v2.build_layout(spec.layout, shared),
        levels=spec.levels,
        encoder=build_encoder(stores["neck"], shared.own(hgnet_v2.STYLE), config, len(spec.levels)),
        decoder=Decoder(stores["neck"], stores["predictor"], config, spec.points),
    )
