"""harness.export's arguments. tests/exporting has whole exports."""

import pytest

import harness
from tests.exporting.support import empty_checkpoint
from tests.support import codes


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"model_dir": None}, "give --model_dir"),
        ({"model_dir": 3}, "model_dir must be a path"),
        ({"out": "gs://bucket/out"}, "out must be a local path"),
        ({"tflite": "int4"}, "tflite must be one of 'float', 'int8'"),
        ({"tflite": True, "calibration_images": "photos"}, "is for --tflite int8"),
        ({"input_type": "image"}, "input_type must be"),
        ({"tflite_layout": "tf3"}, "tflite_layout must be one of 'tf1', 'tf2'"),
        ({"tflite": True, "max_detections": 25}, "is for --tflite_layout"),
        ({"tflite_layout": "tf1", "max_detections": 0}, "from 1 to"),
        ({"overwrite": "false"}, "overwrite must be True or False"),
        ({"set": 3}, "set must be a dict"),
    ],
)
def test_a_wrong_argument_is_named(arguments, told):
    with pytest.raises(harness.HarnessError, match=told):
        harness.export(**{"model_dir": "run", "out": "out"} | arguments)


def test_a_refusal_is_raised_with_its_findings_and_prints_nothing(project, capsys):
    free = "{ keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 96 } }"
    with pytest.raises(harness.HarnessError) as caught:
        harness.export(
            pipeline=project.config,
            checkpoint=empty_checkpoint(project.folder / "ckpt-1"),
            out=project.folder / "out",
            set={"model.ssd.image_resizer": free},
            tflite=True,
        )
    assert codes(caught.value.findings) == ["tflite-not-supported"]
    assert capsys.readouterr() == ("", "")
    assert not (project.folder / "out").exists()
