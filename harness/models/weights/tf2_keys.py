"""Our names for an OD API checkpoint's variables on TensorFlow 2, from its keys and shapes alone.

Some writers leave the names out, as TensorFlow 2.5 does under MirroredStrategy. A key is the path
of Python attributes that leads to a variable. The places in it count layers without weights too,
so only their order means anything. The model is never consulted: a checkpoint of another network
gets that network's names, or none, and is refused as it would be with its own.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from harness.models.weights.naming import (
    backbone_names,
)
from harness.specs.architectures.base import layer_name
from harness.specs.backbones import BackboneSpec, families

_KEY = re.compile(
    r"(?P<path>.+?)/(?P<weight>\w+)"
    r"(?:/\.OPTIMIZER_SLOT/.+(?P<average>/average))?/\.ATTRIBUTES/VARIABLE_VALUE"
)
_NUMBERED = "layer_with_weights-"
_EXTRACTOR = r"model/_feature_extractor(?:_for_proposal_features)?"
_HEADS = "model/_prediction_head_dict"
_CROP_LAYERS = "model/_feature_extractor_for_box_classifier_features"


@dataclass
class _Layer:
    path: str
    shapes: dict[str, list[int]] = field(default_factory=dict)  # by weight

    @property
    def kind(self) -> str:
        if "moving_mean" in self.shapes:
            return "norm"
        if "depthwise_kernel" in self.shapes:
            return "separable" if "pointwise_kernel" in self.shapes else "depthwise"
        return {2: "dense", 4: "conv"}.get(len(self.shapes.get("kernel", [])), "other")

    @property
    def filters(self) -> int:
        return (self.shapes.get("pointwise_kernel") or self.shapes.get("kernel") or [0])[-1]


_Named = Iterator[tuple[_Layer, str]]


def names_by_key(shapes: Mapping[str, list[int]]) -> dict[str, str]:
    """Keys that are of no known layout, and optimizer slots other than averages, are left out."""
    matches = [m for key in shapes if (m := _KEY.fullmatch(key)) and "/." not in m["path"]]
    by_path = {match["path"]: _Layer(match["path"]) for match in matches}
    for match in matches:
        by_path[match["path"]].shapes[match["weight"]] = shapes[match[0]]
    layers = sorted(by_path.values(), key=lambda layer: _numbers(layer.path))
    spec, backbone = _backbone(layers)
    named = itertools.chain(
        ((layer, name) for name, layer in backbone.items()),
        _extra_maps(layers, spec),
        _fpn(layers, spec),
        _bifpn(layers, backbone),
        _per_map_predictor(layers),
        _shared_predictor(layers),
        _two_stages(layers),
        _upsampling(layers),
        _by_path(layers),
    )
    names = {layer.path: name for layer, name in named}
    return {
        match[0]: f"{names[match['path']]}/{match['weight']}{match['average'] or ''}"
        for match in matches
        if match["path"] in names
    }


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]


def _lists(layers: list[_Layer], pattern: str) -> dict[tuple[str, ...], list[_Layer]]:
    """Returns the layers of each list whose path fits, in order, under the pattern's groups."""
    lists = defaultdict(list)
    for layer in layers:
        if match := re.fullmatch(rf"(?:{pattern})/(?:{_NUMBERED})?\d+", layer.path):
            lists[match.groups()].append(layer)
    return dict(lists)


def _list(layers: list[_Layer], pattern: str) -> list[_Layer]:
    return _lists(layers, pattern).get((), [])


def _by_kind(layers: list[_Layer], **names: str) -> _Named:
    """Names the layers of a list that has at most one of each kind."""
    kinds = [layer.kind for layer in layers]
    if len(set(kinds)) == len(kinds):
        yield from ((layer, names[layer.kind]) for layer in layers if layer.kind in names)


def _backbone(layers: list[_Layer]) -> tuple[BackboneSpec | None, dict[str, _Layer]]:
    """Returns the family whose every layer is of the stored kind, and the layers by name."""
    # EfficientNet's layers lie under two attributes, in one numbering.
    attributes = f"classification_backbone|_efficientnet|_base_model|_network/{_NUMBERED}0"
    stored = _list(layers, rf"{_EXTRACTOR}(?:/(?:{attributes}))?|feature_extractor")
    stored = stored or [layer for layer in layers if re.fullmatch(rf"{_NUMBERED}\d+", layer.path)]
    if not _has_dense_body(layers):
        stored += _list(layers, _CROP_LAYERS)  # Faster R-CNN keeps a ResNet's last stage apart.
    kinds = [layer.kind for layer in stored]
    for family, spec in families().items():
        for order in backbone_names(family).keras_orders():
            layout = [(kind, name) for kind, name in order if kind != "norm" or "norm" in kinds]
            bare = [kind for kind, _ in layout]
            if kinds in (bare, [*bare, "dense"], [*bare, "conv"]):  # with a classifier or not
                return spec, {name: layer for (_, name), layer in zip(layout, stored, strict=False)}
    return None, {}


def _extra_maps(layers: list[_Layer], backbone: BackboneSpec | None) -> _Named:
    base = backbone.extra_map_prefix if backbone else None
    stages = _lists(layers, rf"{_EXTRACTOR}/_?feature_map_generator/convolutions/(\d+)")
    for (number,), stage in stages.items() if base else ():
        convs = [layer for layer in stage if layer.kind != "norm"]
        narrow = f"{base}_1_Conv2d_{number}_1x1_{stage[0].filters}"
        wide = f"{base}_2_Conv2d_{number}_3x3_s2_{max(layer.filters for layer in stage[-2:])}"
        units = {
            ("conv", "conv"): [narrow, wide],
            ("conv", "depthwise", "conv"): [narrow, f"{wide}_depthwise", wide],
        }.get(tuple(layer.kind for layer in convs), [])
        yield from _with_norms(stage, units, "_conv", "_batchnorm")


def _with_norms(layers: list[_Layer], units: list[str], conv_end: str, norm_end: str) -> _Named:
    """Names a list of convolutions, one for each unit, and the batch norm after any of them."""
    place = -1
    for layer in layers:
        place += layer.kind != "norm"
        if 0 <= place < len(units):
            yield layer, units[place] + (norm_end if layer.kind == "norm" else conv_end)


def _fpn(layers: list[_Layer], backbone: BackboneSpec | None) -> _Named:
    def unit(found: list[_Layer], name: str) -> _Named:
        return _by_kind(
            found, conv=f"{name}_conv", separable=f"{name}_depthwise_conv", norm=f"{name}_batchnorm"
        )

    # These lists start at the coarsest level, and the names at the finest.
    pyramid = rf"{_EXTRACTOR}/_?fpn_features_generator"
    laterals = _lists(layers, rf"{pyramid}/residual_blocks/(\d+)")
    count = len(laterals)
    yield from _by_kind(_list(layers, f"{pyramid}/top_layers"), conv=f"projection_{count + 1}")
    for (place,), found in laterals.items():
        yield from _by_kind(found, conv=f"projection_{count - int(place)}")
    for (place,), found in _lists(layers, rf"{pyramid}/conv_layers/(\d+)").items():
        yield from unit(found, f"smoothing_{count - int(place)}")

    if backbone:
        stem, first = backbone.coarse_level_names
        for (place,), found in _lists(
            layers, rf"{_EXTRACTOR}/_?coarse_feature_layers/(\d+)"
        ).items():
            yield from unit(found, f"bottom_up_{stem}{first + int(place)}")


def _bifpn(layers: list[_Layer], backbone: dict[str, _Layer]) -> _Named:
    stage = f"{_EXTRACTOR}/_bifpn_stage"
    finishes = _lists(layers, rf"{stage}/node_post_combine_block/(\d+)")
    edges = _lists(layers, rf"{stage}/node_input_blocks/(\d+)/(\d+)/\d+")
    if not (finishes and "stem_conv2d" in backbone):
        return
    combining = [int(number) for (number,) in finishes]
    channels = {
        f"0_up_lvl_{level}": backbone[f"stack_{stack}/block_0/project_conv2d"].filters
        for level, stack in {2: 1, 3: 2, 4: 4, 5: 6}.items()
    }
    stored = {place: found[0].shapes.get("kernel", [])[2:3] for place, found in edges.items()}

    # No key holds the levels. They show in which nodes combine, and which read the backbone.
    def fits(nodes: list[tuple[str, list[str]]]) -> bool:
        widths = {
            (str(number), str(edge)): [channels[source]]
            for number, (_, sources) in enumerate(nodes)
            for edge, source in enumerate(sources)
            if source in channels
        }
        joins = [number for number, (_, sources) in enumerate(nodes) if len(sources) > 1]
        return widths == stored and joins == combining

    candidates = (
        _bifpn_nodes(range(low, high + 1), len(combining) // (2 * (high - low)))
        for low in range(2, 6)
        for high in range(low + 1, 11)
    )
    fitting = list(filter(fits, candidates))
    if len(fitting) != 1:
        return
    for number, (place, sources) in enumerate(fitting[0]):
        node = f"node_{number:02}/{place}"
        for edge, source in enumerate(sources):
            name, found = (
                f"{node}/input_{source}/1x1_pre_sample",
                edges.get((f"{number}", f"{edge}")),
            )
            yield from _by_kind(found or [], conv=f"{name}/conv", norm=f"{name}/batchnorm")
        yield from _by_kind(
            finishes.get((str(number),), []),
            separable=f"{node}/post_combine/separable_conv",
            norm=f"{node}/post_combine/batchnorm",
        )
    for layer in _list(layers, f"{stage}/node_combine_op"):
        if (number := _numbers(layer.path)[-1]) in combining:
            yield layer, f"node_{number:02}/{fitting[0][number][0]}/combine"


def _bifpn_nodes(levels: range, rounds: int) -> list[tuple[str, list[str]]]:
    """Returns each node's place, and those of its inputs."""
    latest = {level: f"0_up_lvl_{level}" for level in levels}
    nodes = [(latest[level], [latest[level - 1]]) for level in range(6, levels.stop)]
    for number in range(1, rounds + 1):
        before = dict(latest)
        for level in reversed(levels[:-1]):
            latest[level] = f"{number}_dn_lvl_{level}"
            nodes.append((latest[level], [before[level], latest[level + 1]]))
        for level in levels[1:]:
            sources = list(dict.fromkeys([before[level], latest[level], latest[level - 1]]))
            latest[level] = f"{number}_up_lvl_{level}"
            nodes.append((latest[level], sources))
    return nodes


def _per_map_predictor(layers: list[_Layer]) -> _Named:
    predictor = "model/(?:_first_stage)?_box_predictor"
    for (number,), tower in _lists(layers, rf"{predictor}/_shared_nets/(\d+)").items():
        widths = [layer.filters for layer in tower if layer.kind != "norm"]
        units = [f"SharedConvolutions_{number}/Conv2d_{n}_1x1_{w}" for n, w in enumerate(widths)]
        yield from _with_norms(tower, units, "", "_norm")
    heads = {
        "box_encodings": "ConvolutionalBoxHead_{}/BoxEncodingPredictor",
        "class_predictions_with_background": "ConvolutionalClassHead_{}/ClassPredictor",
    }
    pattern = rf"{predictor}/_prediction_heads/({'|'.join(heads)})/(\d+)/\w+_layers"
    for (head, number), found in _lists(layers, pattern).items():
        name = heads[head].format(number)
        yield from _by_kind(
            found, conv=name, depthwise=f"{name}_depthwise", norm=f"{name}_depthwise_batchnorm"
        )


def _shared_predictor(layers: list[_Layer]) -> _Named:
    predictor = "model/_box_predictor"
    towers = _lists(layers, rf"{predictor}/_head_scope_conv_layers/(\w+)")
    for (tower,), convs in towers.items():
        yield from ((conv, f"{tower}/conv2d_{number}") for number, conv in enumerate(convs))
    owners = {
        "box_encodings": "BoxPredictionTower",
        "class_predictions_with_background": "ClassPredictionTower",
    }
    if ("PredictionTower",) in towers:
        owners = {"box_encodings": "PredictionTower"}
    pattern = rf"{predictor}/_base_tower_layers_for_heads/({'|'.join(owners)})/(\d+)"
    for (head, level), norms in _lists(layers, pattern).items():
        for number, norm in enumerate(norms):
            yield norm, f"{owners[head]}/conv2d_{number}/BatchNorm/feature_{level}"
    heads = {
        "_box_prediction_head": "BoxPredictor",
        "_prediction_heads/class_predictions_with_background": "ClassPredictor",
    }
    for head, name in heads.items():
        found = _list(layers, rf"{predictor}/{head}/\w+_layers")
        yield from _by_kind(found, conv=name, separable=name)


def _two_stages(layers: list[_Layer]) -> _Named:
    found = _list(layers, "model/_first_stage_box_predictor_first_conv")
    yield from _by_kind(found, conv="RPNConv", norm="RPNBatchNorm")
    for head, name in {"box": "BoxEncodingPredictor", "class": "ClassPredictor"}.items():
        found = _list(layers, rf"model/_mask_rcnn_box_predictor/_{head}_prediction_head/\w+_layers")
        yield from _by_kind(found, dense=f"{name}_dense")
    yield from _mask_head(layers)
    if _has_dense_body(layers):
        first, *rest = _list(layers, _CROP_LAYERS)
        yield first, "dense"
        yield from _by_kind(rest, norm="freezable_batch_norm", dense="dense_1")


def _mask_head(layers: list[_Layer]) -> _Named:
    head = r"model/_mask_rcnn_box_predictor/_third_stage_heads/mask_predictions/\w+_layers"
    convs = 0
    for layer in _list(layers, head):
        convs += layer.kind == "conv"
        name = f"MaskConv_{convs - 1}" if convs > 1 else "MaskConv"
        yield layer, name if layer.kind == "conv" else f"{name}_BN"


def _upsampling(layers: list[_Layer]) -> _Named:
    """Names either neck that leads back to a stride of 4. Each repeats its layers three times."""
    neck = _list(layers, f"{_EXTRACTOR}/(?:_feature_extractor_model|_network)")
    pyramid = ["lateral_{}", "smoothing_{}", "smoothing_{}_bn"]
    deconvolution = ["conv_{}", "conv_{}_bn", "transposed_{}", "transposed_{}_bn"]
    for scope, first, run in (
        ("upsampling", ["top"], pyramid),
        ("deconvolution", [], deconvolution),
    ):
        names = first + [name.format(number) for number in (1, 2, 3) for name in run]
        if [layer.kind == "norm" for layer in neck] == [name.endswith("_bn") for name in names]:
            yield from zip(neck, (f"{scope}/{name}" for name in names), strict=True)


def _by_path(layers: list[_Layer]) -> _Named:
    """Names an hourglass's layers and the heads of a heat-map detector by their paths."""
    for layer in layers:
        if match := re.fullmatch(f"{_EXTRACTOR}/_network/(?!{_NUMBERED})(.+)", layer.path):
            yield layer, f"hourglass/{match[1]}"
        elif match := re.fullmatch(rf"{_HEADS}/(.+)/(\d+)/{_NUMBERED}(\d+)", layer.path):
            # A key has ".S" for a slash in a name, and ".." for a dot.
            head = re.sub(r"\.([S.])", lambda escape: escape[1].replace("S", "/"), match[1])
            task, keypoint, kind = head.rpartition("/keypoint/")
            yield layer, f"head/{layer_name(task)}{keypoint}{kind}/{match[2]}/layer_{match[3]}"


def _has_dense_body(layers: list[_Layer]) -> bool:
    return [layer.kind for layer in _list(layers, _CROP_LAYERS)[:1]] == ["dense"]
