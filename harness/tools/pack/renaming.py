"""What --rename does to the sources' classes, and leaving out a model's suggestions."""

from collections.abc import Collection, Mapping, Sequence

from harness.annotations.classes import flag, rename_classes, same_name, some_of, split_names
from harness.annotations.remarks import left_out
from harness.annotations.samples import AnnotationSet
from harness.annotations.suggestions import is_suggested
from harness.findings.finding import stop

_NOT_ACCEPTED = left_out(
    "suggested box", "nobody accepted it", "to accept one, give it a class without the mark"
)


def rename(annotations: AnnotationSet, renames: Mapping[str, str]) -> dict[str, str]:
    """Renames a source's classes, and takes out its suggestions. Returns each one's new name."""
    before = annotations.classes
    # A source that has both RBC and rbc means two classes by them.
    alike = {same_name(old): new for old, new in renames.items() if old not in before}
    names = {name: renames.get(name) or alike.get(same_name(name)) for name in before}
    renamed = {old: new for old, new in names.items() if new}
    rename_classes(annotations, renamed)
    if marked := set(filter(is_suggested, annotations.classes)):
        for sample in annotations.samples:
            for item in (item for item in sample.objects if item.name in marked):
                sample.remarks.add(item.place, _NOT_ACCEPTED)
            sample.objects = [item for item in sample.objects if item.name not in marked]
    classes = {name: n for name, n in annotations.classes.items() if name not in marked}
    if len(classes) < len(before) and set(before.values()) == set(range(1, len(before) + 1)):
        in_order = sorted(classes, key=lambda name: classes[name] or 0)
        classes = {name: number for number, name in enumerate(in_order, 1)}  # with no gaps
    annotations.classes = classes
    return renamed


def require_known(renames: Mapping[str, str], known: Collection[str], source: str) -> None:
    """Refuses an old name that no class has, since it is likely a typing mistake."""
    keys = set(map(same_name, known))
    for old in (old for old in renames if same_name(old) not in keys):
        message = f'--rename names "{old}", which is not a class of these annotations'
        names = some_of([f'"{name}"' for name in known]) or "none"
        remedy = f"fix: choose from {names}, with one --rename for each"
        raise stop("label-unknown-text", message, remedy, file=source)


def by_new_names(
    wanted: Sequence[str], fates: Mapping[str, str], known: Collection[str], source: str
) -> list[str]:
    """Returns the names of --classes after --rename. `fates` has each class's name after it."""
    names = [name.strip() for name in split_names(wanted, [*fates, *known])]
    asked, current = set(map(same_name, names)), set(map(same_name, fates.values()))
    gone = {same_name(old): new for old, new in fates.items() if same_name(old) not in current}
    for name in names:
        if not (new := gone.get(same_name(name))) or same_name(new) in asked:
            continue
        if rest := [old for old in fates if fates[old] == new and same_name(old) not in asked]:
            message = f'--classes names "{name}" and not "{rest[0]}", but --rename makes them one'
            remedy = f"fix: name the whole class, as in {flag('classes', new)}, or keep them apart"
            raise stop("label-unknown-text", message, remedy, file=source)
    return [gone.get(same_name(name), name) for name in names]
