import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import lint
from harness.config.source import Source
from harness.findings.finding import HarnessError, errors_in
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.model_blocks import FAMILIES
from tests.support import ROOT, SMALL_CONFIG, codes, grave

SSD = "model.ssd."
NMS = SSD + "post_processing.batch_non_max_suppression."
RATE = "train_config.optimizer.momentum_optimizer.learning_rate="
TRAIN_PATH = "train_input_reader.tf_record_input_reader.input_path="


def test_a_sound_project_draws_only_its_length(project):
    [note] = lint(project.config, replicas=2, data=True)
    assert (note.severity, note.message) == ("note", "6 steps of 4 make 1.0 epochs of 24 records")


@pytest.mark.parametrize(
    ("override", "severity", "code"),
    [
        (SSD + "num_classes=2", "error", "num-classes-mismatch"),
        (SSD + "num_classes=4", "warning", "num-classes-mismatch"),
        (SSD + "feature_extractor.type=ssd_pnasnet", "error", "model-not-supported"),
        (SSD + "feature_extractor.fpn.min_level=3", "error", "fpn-levels"),
        (SSD + "image_resizer.fixed_shape_resizer.width=300", "error", "fpn-input-size"),
        (SSD + "matcher.argmax_matcher.unmatched_threshold=0.9", "error", "value-out-of-range"),
        (SSD + "box_coder={}", "error", "field-missing"),
        (SSD + "use_confidences_as_targets=true", "error", "field-not-supported"),
        (
            SSD + "matcher.argmax_matcher.negatives_lower_than_unmatched=false",
            "error",
            "fields-conflict",
        ),
        (SSD + "post_processing.score_converter=IDENTITY", "warning", "score-converter"),
        (SSD + "post_processing.score_converter=SOFTMAX", "warning", "score-converter"),
        (NMS + "score_threshold=0.5", "note", "score-threshold"),
        (NMS + "score_threshold=50", "error", "score-threshold"),
        (
            SSD + "feature_extractor.conv_hyperparams.batch_norm.decay=0.997",
            "warning",
            "batch-norm-lag",
        ),
        (
            SSD + "feature_extractor.override_base_feature_extractor_hyperparams=false",
            "warning",
            "batch-norm-lag",
        ),
        ("eval_input_reader=[]", "note", "no-evaluation"),
        (TRAIN_PATH + "C:/data/train.record", "error", "path-not-found"),
        (RATE + "{ constant_learning_rate { learning_rate: 0.08 } }", "note", "learning-rate-high"),
        (RATE + "{ constant_learning_rate { learning_rate: 0 } }", "error", "learning-rate-zero"),
        (
            RATE + "{ exponential_decay_learning_rate { decay_steps: 1 decay_factor: 0.01 } }",
            "error",
            "learning-rate-zero",
        ),
        (RATE + "{ exponential_decay_learning_rate {} }", "note", "schedule-unfinished"),
        (
            RATE + "{ cosine_decay_learning_rate { warmup_steps: 1 } }",
            "note",
            "schedule-unfinished",
        ),
        (
            RATE + "{ manual_step_learning_rate { schedule { step: 6 } } }",
            "note",
            "schedule-unfinished",
        ),
        (RATE + "{ cosine_decay_learning_rate {} }", "warning", "warmup-unfinished"),
        (
            RATE + "{ manual_step_learning_rate { warmup: true schedule { step: 9 } } }",
            "warning",
            "warmup-unfinished",
        ),
        (
            RATE + "{ cosine_decay_learning_rate { total_steps: 6 warmup_steps: 1"
            " warmup_learning_rate: 0.01 } }",
            "warning",
            "warmup-above-base",
        ),
        ("train_config.num_steps=0", "note", "run-length"),
        ("train_config.batch_size=0", "error", "value-out-of-range"),
        ("train_config.replicas_to_aggregate=8", "note", "field-without-effect"),
        ("train_config.fine_tune_checkpoint=nowhere/ckpt-0", "error", "path-not-found"),
        (TRAIN_PATH + "trian.record", "error", "path-not-found"),
        (TRAIN_PATH + "PATH_TO_BE_CONFIGURED/a", "error", "path-placeholder"),
        (TRAIN_PATH + "eval.record", "warning", "eval-on-train-data"),
        (RATE + "{ cosine_decay_learning_rate { total_steps: 6 } }", "error", "warmup-too-long"),
        (
            RATE + "{ cosine_decay_learning_rate { total_steps: 4 warmup_steps: 1 } }",
            "warning",
            "learning-rate-zero",
        ),
        (
            RATE + "{ manual_step_learning_rate { schedule { step: 0 } } }",
            "error",
            "schedule-step-zero",
        ),
        (
            RATE + "{ manual_step_learning_rate { schedule [{ step: 5 }, { step: 2 }] } }",
            "error",
            "schedule-out-of-order",
        ),
    ],
)
def test_each_rule_fires_alone(project, override, severity, code):
    assert [(f.severity, f.code) for f in project.lint(override)] == [(severity, code)]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("num_steps", "num_step", "unknown-field"),
        ("num_steps: 6", "num_steps = 6", "syntax-error"),
        ("min_depth: 8", "batch_norm_trainable: true", "field-removed"),
        ("num_steps: 6", "num_steps: 5 num_steps: 6", "field-set-twice"),
        ('"train.record"', "\u201ctrain.record\u201d", "curly-quote"),
        ('"train.record"', '".\\train.record"', "path-backslash"),
        ("fixed_shape_resizer", "identity_resizer {} fixed_shape_resizer", "oneof-set-twice"),
    ],
)
def test_a_mistake_in_the_text_does_not_hide_the_others(project, old, new, code):
    project.edit(old, new)
    assert {code, "batch-not-divisible"} <= set(codes(project.lint(replicas=3)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("batch_size: 4 ", "batch_size: 4.0 "),
        ("batch_size: 4 ", "batchsize: 4 "),
        ("score_converter: SIGMOID", "score_converter: SIGMOD"),
        ("weighted_sigmoid_focal {}", "weighted_sofmax {}"),
    ],
)
def test_only_the_parser_fixes_a_text_that_it_partly_rejected(project, old, new):
    project.edit(old, new)
    expected = project.config.read_text()
    project.edit("num_steps: 6", "num_steps = 6")
    source, options = Source.read(project.config), LintOptions(replicas=3)
    linted = engine.lint_source(source, options, fix=True, ignored=["unknown-field"])
    assert linted.source.text == expected
    assert engine.check(source, options, patch=True).context.document.source.text == expected
    [held] = [finding for finding in linted.findings if finding.code == "batch-not-divisible"]
    assert held.details[-1].startswith("fix: first correct line")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "this file is empty"),
        ("\x1b[32mmodel {}", "the invisible character U+001B stands here"),
        ("model {\u200b}", "the invisible character U+200B stands here"),
    ],
)
def test_what_cannot_be_seen_is_named(text, message):
    assert [f.message for f in engine.lint_source(Source.of(text), LintOptions()).findings] == [
        message
    ]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", "label-map-invalid"),
        ("item { id: 0 name: 'a' }", "label-map-invalid"),
        ("item { id: 1 name: 'a' id: 2 name: 'b' }", "field-set-twice"),
    ],
)
def test_a_label_map_is_checked_in_its_own_file(project, text, code):
    (project.folder / "labels.pbtxt").write_text(text)
    assert {(f.code, f.file) for f in grave(project.lint())} == {
        (code, f"{project.folder}/labels.pbtxt")
    }


def test_a_missing_path_shows_where_it_looked_and_what_is_near(project):
    [finding] = project.lint(TRAIN_PATH + "trian.record")
    assert f"tried {project.folder}/trian.record" in finding.details
    assert re.search(r"did you mean .*train\.record", finding.details[-1])


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.config")), ids=lambda path: path.name)
def test_our_own_configs_lack_only_their_data(path):
    assert set(codes(lint(path, replicas=4))) - {"timm-backbone"} == {"path-not-found"}


WORDS = re.findall(r"\s+|[\w.]+|.", SMALL_CONFIG.read_text())
JUNK = ["", "0", "-1", "nan", "1e40", "4294967295", "{", "}", "[]", '"', "''", "true", "\u201c"]


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(WORDS) - 1), st.sampled_from(JUNK + WORDS), max_size=3))
def test_any_edit_gives_findings_and_patches_converge(project, replaced):
    text = "".join(replaced.get(place, word) for place, word in enumerate(WORDS))
    options = LintOptions(replicas=3, read_data=True)
    try:
        checked = engine.check(Source.of(text, str(project.config)), options, patch=True)
    except HarnessError as error:
        assert error.findings[-1].code in ("syntax-error", "file-unreadable")
    else:
        assert not [f for f in checked.findings if f.severity == "error" and f.fix]


TWO_STAGE = "model.faster_rcnn."
SSD_ANCHORS = SSD + "anchor_generator.ssd_anchor_generator."
MULTISCALE = TWO_STAGE + "first_stage_anchor_generator.multiscale_anchor_generator."
GRID = TWO_STAGE + "first_stage_anchor_generator.grid_anchor_generator"


@pytest.mark.parametrize(
    ("family", "override", "code"),
    [
        ("plain_ssd", SSD_ANCHORS + "num_layers=6", "fields-conflict"),
        ("plain_ssd", SSD_ANCHORS + "height_stride=[16, 32, 64]", "fields-conflict"),
        (
            "plain_ssd",
            SSD + "box_predictor.weight_shared_convolutional_box_predictor={}",
            "fields-conflict",
        ),
        (
            "plain_ssd",
            SSD + "box_predictor.convolutional_box_predictor.min_depth=99",
            "value-out-of-range",
        ),
        ("plain_ssd", SSD + "feature_extractor.fpn={}", "field-without-effect"),
        ("plain_ssd", SSD + "encode_background_as_zeros=true", "softmax-background"),
        ("plain_ssd", "graph_rewriter.quantization={}", "field-without-effect"),
        ("plain_ssd", "train_config.freeze_variables=*conv", "syntax-error"),
        ("plain_ssd", "train_input_reader.sample_from_datasets_weights=[1, 2]", "fields-conflict"),
        ("efficientdet", SSD + "feature_extractor.bifpn.combine_method=mean", "fields-conflict"),
        ("efficientdet", SSD + "feature_extractor.bifpn.num_filters=0", "value-out-of-range"),
        ("efficientdet", SSD + "feature_extractor.depth_multiplier=0.5", "fields-conflict"),
        (
            "efficientdet",
            SSD + "image_resizer.keep_aspect_ratio_resizer.max_dimension=160",
            "fpn-input-size",
        ),
        ("faster_rcnn_c4", GRID + ".height_stride=8", "anchor-stride"),
        ("faster_rcnn_c4", TWO_STAGE + "maxpool_stride=0", "value-out-of-range"),
        (
            "faster_rcnn_c4",
            TWO_STAGE + "feature_extractor.first_stage_features_stride=32",
            "fields-conflict",
        ),
        ("faster_rcnn_c4", TWO_STAGE + "number_of_stages=1", "field-not-supported"),
        (
            "faster_rcnn_c4",
            TWO_STAGE + "second_stage_box_predictor.rfcn_box_predictor={}",
            "model-not-supported",
        ),
        ("faster_rcnn_fpn", MULTISCALE + "normalize_coordinates=true", "fields-conflict"),
        ("faster_rcnn_fpn", MULTISCALE + "max_level=7", "fpn-levels"),
        ("faster_rcnn_fpn", GRID + "={ scales: 1 aspect_ratios: 1 }", "fields-conflict"),
        (
            "faster_rcnn_fpn",
            TWO_STAGE + "feature_extractor.batch_norm_trainable=false",
            "batch-norm-frozen",
        ),
    ],
)
def test_the_rules_of_each_family(project, family, override, code):
    before = grave(project.lint(FAMILIES[family]))
    assert not errors_in(before)
    assert set(codes(grave(project.lint(FAMILIES[family], override)))) - set(codes(before)) == {
        code
    }


def test_an_unsupported_model_gets_the_nearest_and_the_other_rules(project):
    findings = project.lint(
        FAMILIES["faster_rcnn_c4"],
        TWO_STAGE + "feature_extractor.type=faster_rcnn_nas",
        replicas=3,
    )
    assert codes(findings) == ["model-not-supported", "batch-not-divisible"]
    assert findings[0].details[0].endswith("faster_rcnn_inception_resnet_v2")


@settings(max_examples=200)
@given(st.sampled_from(sorted(FAMILIES)), st.data())
def test_any_edit_of_any_family_gives_findings(project, family, data):
    words = re.findall(r"\s+|[\w.]+|.", engine.load(project.config, [FAMILIES[family]]).text)
    values = [place for place, word in enumerate(words) if re.fullmatch(r"[\d.]+|true|false", word)]
    edits = data.draw(
        st.dictionaries(
            st.sampled_from(values),
            st.sampled_from(["0", "-1", "1", "99", "2147483647", "nan"]),
            min_size=1,
            max_size=3,
        )
    )
    text = "".join(edits.get(place, word) for place, word in enumerate(words))
    result = engine.lint_source(Source.of(text, str(project.config)), LintOptions(3), fix=True)
    assert not [finding for finding in grave(result.findings) if finding.fix]
