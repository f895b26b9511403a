"""The part of a detector that an app's TFLite file holds, and what that file should detect."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from harness.deploy.lite.app_model import inside_image
from harness.deploy.lite.metadata import PIXELS, Normalisation
from harness.deploy.serving import as_outputs
from harness.deploy.signature import CLASSES
from harness.images.drawing import Pixels
from harness.inputs.preprocess import Preprocessor
from harness.models.detector import AnchoredDetector, Detector
from harness.models.ops.postprocess import suppress_class_by_class
from harness.structures import Detections


@dataclass(frozen=True, kw_only=True)
class LiteGraph:
    """A model that decodes in built-in ops, and takes pixels."""

    model: Detector
    preprocessor: Preprocessor
    max_detections: int

    @property
    def shape(self) -> list[Any]:
        return [1, *self.preprocessor.image_shape]

    @property
    def normalisation(self) -> Normalisation:
        """What the OD API's file leaves to the app."""
        return PIXELS

    def function(self, normalisation: Normalisation) -> Any:
        """For an input that is normalised so: as the model wants it, or not at all."""
        scale = self.preprocessor.scale
        wanted = Normalisation.of(scale.mean, scale.std)

        def run(images: tf.Tensor) -> dict[str, tf.Tensor]:
            images = tf.reverse(images, [-1]) if scale.is_bgr else images
            return self._outputs(images if normalisation == wanted else wanted(images))

        return tf.function(run, input_signature=[tf.TensorSpec(self.shape)], autograph=False)

    def postprocess_op(self) -> tuple[Any, dict[str, Any]] | None:
        """The op's anchors and attributes, if the file ends in it."""
        return None

    def expected(self, pixels: Pixels) -> Detections:
        """From the checkpoint, op by op."""
        image, size = self.preprocessor(tf.constant(pixels))
        found = self.model.detect(image[None], size[None]).numpy()[0]
        return found[: self.max_detections].unpadded()

    def _outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        model = self.model.with_suppression(suppress_class_by_class)
        found = model.detect(images, tf.constant([self.shape[1:3]]))[:, : self.max_detections]
        outputs = as_outputs(found, {}, 1, self.max_detections)
        return outputs | {CLASSES: outputs[CLASSES] - 1}


@dataclass(frozen=True, kw_only=True)
class AnchorNetwork(LiteGraph):
    """A model whose boxes the post-processing op decodes and suppresses."""

    model: AnchoredDetector
    num_classes: int

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation.of(self.preprocessor.scale.mean, self.preprocessor.scale.std)

    def postprocess_op(self) -> tuple[Any, dict[str, Any]]:
        raw, limits = self.model.undecoded(tf.zeros(self.shape)), self.model.postprocessor
        scales = zip("yxhw", raw.coder.scales, strict=True)
        return raw.anchors.numpy(), {
            "max_detections": self.max_detections,
            "max_classes_per_detection": 1,
            "use_regular_nms": False,  # It would lose a class on several threads.
            "nms_score_threshold": float(limits.score_threshold),
            "nms_iou_threshold": float(limits.iou_threshold),
            "num_classes": self.num_classes,
            **{f"{axis}_scale": float(scale) for axis, scale in scales},
        }

    def expected(self, pixels: Pixels) -> Detections:
        """The op gives each anchor its best class, and suppresses across classes."""
        raw = self.model.undecoded(self.preprocessor(tf.constant(pixels))[0][None])
        boxes = raw.coder.decode(raw.box_codes, raw.anchors)[0].numpy()
        scores = raw.scores[0, :, -self.num_classes :].numpy()
        limits = self.model.postprocessor
        rows = tf.image.non_max_suppression(
            boxes, scores.max(1), self.max_detections, limits.iou_threshold, limits.score_threshold
        ).numpy()
        found = Detections(boxes=boxes, classes=scores.argmax(1) + 1, scores=scores.max(1))
        return inside_image(found[rows])

    def _outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        raw = self.model.undecoded(images)
        return {"box_codes": raw.box_codes, "scores": raw.scores}
