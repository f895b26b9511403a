import pytest

import harness
from harness.config.document import parse
from harness.config.source import Source
from harness.tools.init.first_config import MODELS
from tests.keypoints import with_keypoints
from tests.masks import with_masks
from tests.records.support import picture, write
from tests.support import SHARED, encode, example, grave, job_for, needs_shared, one_box, run
from tests.tools.pack.support import OBJECTS, put, voc_text, write_voc


def init(project, *words):
    out = project.folder / "new" / "a.config"
    files = project.folder / "train.record", "--label_map", project.folder / "labels.pbtxt"
    outcome = run("init", *files, "--out", out, *words)
    assert outcome.code == 0, outcome.err
    return out, parse(Source.read(out)).message


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("gpus", [1, 3, 8])
def test_the_config_lints_clean_and_reads_the_records(project, model, gpus):
    path, config = init(project, "--model", model, "--gpus", gpus)
    assert grave(harness.lint(path, gpus, data=True)) == []
    job = job_for(path)
    assert (len(job.train_data), len(job.eval_data), config.model.ssd.num_classes) == (24, 6, 3)


@pytest.mark.parametrize(
    ("size", "box_side", "expected"),
    [((1280, 720), 0.3, (416, 256)), ((1000, 1000), 0.02, (640, 640)), ((20, 30), 0.5, (64, 64))],
)
def test_the_size_and_the_anchors_suit_the_boxes(project, size, box_side, expected):
    box = {"xmin": [0.25], "ymin": [0.25], "xmax": [0.25 + box_side], "ymax": [0.25 + box_side]}
    image = {"encoded": [encode(picture(*size), "JPEG")], "width": [], "height": []}
    project.write_train({0: one_box(**box, **image)}, count=1)
    path, config = init(project)
    resizer = config.model.ssd.image_resizer.fixed_shape_resizer
    assert (resizer.width, resizer.height) == expected
    assert "(0 of 1) match no anchor" in run("scan", "--pipeline", path).out
    assert {f.code for f in grave(harness.lint(path, data=True))} == {"class-without-boxes"}


def test_no_box_is_cut_from_a_crowded_image(project):
    sides = {"xmin": [0.1] * 150, "ymin": [0.1] * 150, "xmax": [0.5] * 150, "ymax": [0.5] * 150}
    project.write_train({0: one_box(**sides, text=["square"] * 150)})
    path, config = init(project)
    assert config.train_input_reader.max_number_of_boxes == 150
    nms = config.model.ssd.post_processing.batch_non_max_suppression
    assert (nms.max_detections_per_class, nms.max_total_detections) == (300, 300)
    assert grave(harness.lint(path, data=True)) == []


def test_it_finds_what_pack_wrote_whatever_the_folders_name(tmp_path, monkeypatch):
    folder = tmp_path / 'a [1] "b"'
    write_voc(folder)
    put(folder / "Annotations/c.xml", voc_text("c.jpg", OBJECTS["b"]))
    monkeypatch.chdir(folder)
    run("pack", ".", "--out", "train.record", "--shards", 2, "--eval_fraction", 0.3, "--seed", 1)
    assert run("init", "train.record-*").code == 0
    monkeypatch.chdir(tmp_path)
    job = job_for(folder / "pipeline.config")
    assert (len(job.train_data.files), len(job.eval_data)) == (2, 1)


@needs_shared
def test_a_checkpoints_folder_becomes_its_prefix(project):
    path, config = init(project, "--checkpoint", SHARED / "bccd/od_api_run")
    assert config.train_config.fine_tune_checkpoint.endswith("od_api_run/ckpt-7")
    assert grave(harness.lint(path, data=True)) == []


def test_each_refusal_says_why_and_writes_nothing(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    write(project.folder / "bad.record", [one_box(text=["cow"])])
    before = {path: path.read_bytes() for path in project.folder.iterdir()}
    known = "train.record", "--label_map", "labels.pbtxt"
    for words, code, message in [
        (["train.record"], 1, "--label_map"),
        (["bad.record", *known[1:]], 1, "usable box"),
        ([*known, "--out", "small.config"], 1, "--overwrite"),
        ([*known, "--checkpoint", "none"], 1, "no checkpoint"),
        ([*known, "--model", "yolo"], 2, "ssd_mobilenet_v2_fpn_keras"),
        ([*known, "--eval", "train.record"], 2, "both"),
    ]:
        outcome = run("init", *words)
        assert (outcome.code, message in outcome.err) == (code, True)
    assert {path: path.read_bytes() for path in project.folder.iterdir()} == before


@pytest.mark.parametrize(("add", "name"), [(with_masks, "masks"), (with_keypoints, "keypoints")])
def test_it_says_what_the_records_hold_and_the_model_will_not_learn(project, add, name):
    path = project.write_train({n: add(example(n)) for n in range(4)}, count=4)
    names = "--label_map", project.folder / "labels.pbtxt", "--out", project.folder / "a.config"
    said = run("init", path, *names).err
    assert said.count("does not learn") == 1 and f"the records' {name}" in said
