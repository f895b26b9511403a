"""Minutes each, and the last downloads 100 MB."""

import numpy as np
import pytest
from PIL import Image

from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.layers import INFERENCE, chain
from harness.models.weights.loading import load_for_fine_tuning
from harness.models.weights.readers import TimmWeights
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from tests.evaluation.support import MAP_50
from tests.model_blocks import FAMILIES
from tests.support import SHARED, full_run, needs_shared, small_config

pytestmark = [
    pytest.mark.tensorflow,
    pytest.mark.timeout(3600),
    full_run,
]

# An EfficientNet's batch norm has a fixed decay of 0.99, and needs the steps to catch up.
STEPS = {"plain_ssd": 400, "efficientdet": 700, "faster_rcnn_c4": 300, "faster_rcnn_fpn": 300}
CATS, DOGS = range(281, 286), range(151, 269)  # ImageNet's classes


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_overfits_a_few_images(project, family):
    project.write_train(count=4)
    rate = 3e-4 if family == "faster_rcnn_c4" else 2e-3
    cosine = f"learning_rate_base: {rate} warmup_learning_rate: 0 warmup_steps: 20"
    cosine += f" total_steps: {STEPS[family]}"
    outcome = project.train(
        f"--steps={STEPS[family]}",
        f"--set={FAMILIES[family]}",
        f"--set=train_config.optimizer.adam_optimizer.learning_rate.cosine_decay_learning_rate={{{cosine}}}",
        "--set=eval_input_reader.tf_record_input_reader.input_path=train.record",
    )
    assert outcome.code == 0, outcome.err
    score = project.log("metrics")[-1]["metrics"][MAP_50]
    print(f"{family}: mAP@.50 {score:.3f}")
    assert score > 0.9


@needs_shared
@pytest.mark.parametrize("depth", [18, 50])
def test_a_hub_resnet_with_its_classifier_tells_cats_from_dogs(depth):
    source = f"hf://timm/resnet{depth}.a1_in1k"
    config = small_config(
        f"train_config.fine_tune_checkpoint={source}",
        f"model.ssd.feature_extractor.type=ssd_resnet{depth}_v1_fpn_keras",
        "model.ssd.feature_extractor.depth_multiplier=1",
        "model.ssd.image_resizer.fixed_shape_resizer={ height: 224 width: 224 }",
    )
    model, classifier = build_model(config), TimmWeights(source).tensors
    load_for_fine_tuning(model, config.train_config)
    pets = Dataset([open_record_file(str(SHARED / "corpus/pets_examples.record"))], None, 37)
    for number in range(len(pets)):
        pixels = np.asarray(Image.fromarray(pets.pixels(number)).resize((224, 224)))
        image, _ = Preprocessor.for_config(config)(pixels)
        features = chain(*model.backbone.values())(image[None], INFERENCE).numpy().mean((0, 1, 2))
        label = int(np.argmax(classifier["fc.weight"] @ features + classifier["fc.bias"]))
        name = pets.files[0].index.filename(number)
        print(name, label)
        assert label in (CATS if name[0].isupper() else DOGS), name  # the data set's own convention
