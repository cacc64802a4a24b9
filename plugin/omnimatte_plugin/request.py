"""A node's settings and connected inputs, independent of the host, and the engine arguments that they give."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Dict, Mapping, NamedTuple, Sequence

from .errors import PluginError
from .settings import DEFAULT_ERASE_LAYER, EDGE_WIDTH, FROM_TRIMAP, KEY_MASK, SPLIT

# The frames that the host is to render of each input. An input's name is its relative directory, such as `masks/dog`.
InputFrames = Dict[str, Sequence[int]]
_EDGE_WIDTH_OPTION = f"--set={EDGE_WIDTH}="


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def split_list(text: str) -> list[str]:
    """Return the items of a list that is separated by spaces or commas."""
    return text.replace(",", " ").split()


def parse_frame_list(text: str) -> list[int]:
    items = split_list(text)
    for item in items:
        if not re.fullmatch(r"-?\d{1,9}", item):
            raise PluginError(f"{item!r} is not a frame number; list frames with spaces between them")
    return [int(item) for item in items]


def add_handles(frames: range, handle_count: int, plate_first: int, plate_last: int) -> range:
    """Extend `frames` by `handle_count` on each side, as far as the plate's inclusive range allows."""
    start = max(frames.start - handle_count, plate_first)
    stop = min(frames.stop + handle_count, plate_last + 1)
    return range(min(frames.start, start), max(frames.stop, stop))


class Mark(NamedTuple):
    """A selection prompt on one frame: a click, an exclude click, a box, or a key mask from a mask input."""

    kind: str  # the name of the engine's option
    object_name: str
    frame: int
    coordinates: Sequence[float] = ()  # x, y of each point, in plate pixels from the top left

    def format_argument(self, inputs_directory: Path) -> str:
        if self.kind == KEY_MASK:
            value = str(inputs_directory / self.input_name)
        else:
            value = ",".join(format(coordinate, ".1f") for coordinate in self.coordinates)
        return f"--{self.kind}={self.object_name}={self.frame}:{value}"

    @property
    def input_name(self) -> str:
        """The input that a key mask is rendered to."""
        return f"key {self.frame}/{self.object_name}"


class Request(NamedTuple):
    """A split or a matte. A matte has one object, and of the fields after `marks` it uses the edge width and `jobs`."""

    mode: str
    mask_names: Sequence[str]  # of the connected mask inputs
    node_directory: Path  # holds the node's versions, selections and cache
    node_name: str
    frames: range  # to write
    analysed_frames: range  # `frames` with their handles
    marks: Sequence[Mark] = ()
    options: Sequence[str] = ()  # from `settings.build_options`
    clean_frames: Sequence[int] = ()  # at which the clean input is rendered
    painted_frames: Sequence[int] = ()  # that have a clean input of their own
    has_exclude_matte: bool = False
    include_names: Sequence[str] = ()  # of the layers that have an include matte
    order: str = ""  # layer names from back to front, as typed
    protect: str = ""  # names of the objects that get no layer, as typed
    jobs: int = 0  # the worker count on this machine, or 0 for automatic; not in `signature` or `build_arguments`
    # The name of each connected erase input, `erase/KEY`, and its layer: an object's, a new one, or "" for the default.
    erase_layers: Mapping[str, str] = {}
    erase_grow: float = 0  # in pixels
    erase_feather: float = 0
    # By input name: the one frame on which an erase, include or exclude shape is drawn, and from which it is tracked.
    tracked_frames: Mapping[str, int] = {}
    has_fill_source: bool = False  # the input `fill_source`
    fill_seed: int = 0
    fill_directory: Path | None = None  # of `tasks.export_fill`; the files that are painted there are clean frames

    def validate(self) -> Request:
        """Raise if the fields contradict each other. Return the request without the fields that its mode ignores."""
        if not self.frames:
            raise PluginError(f"The range {self.frames.start}-{self.frames.stop - 1} ends before it starts")
        for mark in self.marks:
            name = mark.object_name
            if mark.frame not in (self.analysed_frames if self.mode == SPLIT else self.frames):
                raise PluginError(f"{name} has a {mark.kind} on frame {mark.frame}, outside the range")
            if mark.kind == KEY_MASK and name not in self.mask_names:
                raise PluginError(f"{name} has a key frame, but no mask of that name is connected")
            if name in self.roto_names:
                raise PluginError(f"{name} has both a mask and a {mark.kind}; rename one, or disconnect the mask")
        if self.mode != SPLIT:
            return self._validate_matte()
        unknown_names = set(self.include_names) - set(self.object_names)
        if unknown_names:
            raise PluginError(
                f"There is a matte to include for {min(unknown_names)}, but no mask of that name is connected"
            )
        for name, frame in self.tracked_frames.items():
            if name in self.shape_inputs and frame not in self.analysed_frames:
                raise PluginError(f"{name} is tracked from frame {frame}, outside the range")
        return self

    def _validate_matte(self) -> Request:
        object_count = len(self.object_names)
        if not object_count and self.erase_layers:
            raise PluginError("A matte needs a mask, and does not erase; change the mode")
        if object_count > 1:
            raise PluginError(f"A matte takes one mask, and {object_count} are connected; use a node for each object")
        if self.mode == FROM_TRIMAP and len(self.marks) > len(self.key_masks):
            raise PluginError("Clicks give a mask, not a trimap; change the mode")
        return Request(
            self.mode,
            self.mask_names,
            self.node_directory,
            self.node_name,
            self.frames,
            analysed_frames=self.frames,
            marks=self.marks,
            options=[option for option in self.options if option.startswith(_EDGE_WIDTH_OPTION)],
            jobs=self.jobs,
        )

    def require_split_mode(self, action: str) -> None:
        """`action` completes the message "Only a split can be ..."."""
        if self.mode != SPLIT:
            raise PluginError(f"Only a split can be {action}; change the mode")

    def require_frames_in_range(self, frames: range) -> None:
        if not frames or frames[0] not in self.frames or frames[-1] not in self.frames:
            subject = f"Frame {frames.start} is" if len(frames) == 1 else f"Frames {frames.start}-{frames.stop - 1} are"
            raise PluginError(f"{subject} not within the range {self.frames[0]}-{self.frames[-1]}")

    @property
    def subcommand(self) -> str:
        return "split" if self.mode == SPLIT else "matte"

    @property
    def key_masks(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.kind == KEY_MASK]

    @property
    def needs_selection(self) -> bool:
        """Whether `omnimatte select` must make masks from the marks. Key trimaps go straight to `omnimatte matte`."""
        return bool(self.marks) and self.mode != FROM_TRIMAP

    @property
    def roto_names(self) -> list[str]:
        """The objects whose mask inputs are rendered on every frame."""
        keyed_names = {mark.object_name for mark in self.key_masks}
        return [name for name in self.mask_names if name not in keyed_names]

    @property
    def object_names(self) -> list[str]:
        return [*self.roto_names, *dict.fromkeys(mark.object_name for mark in self.marks)]

    @property
    def all_names(self) -> list[str]:
        """The objects, protected or not, and then the layers that hold only erase shapes."""
        erase_names = [name or DEFAULT_ERASE_LAYER for name in self.erase_layers.values()]
        return [*self.object_names, *(name for name in dict.fromkeys(erase_names) if name not in self.object_names)]

    @property
    def layer_names(self) -> list[str]:
        return [name for name in self.all_names if name not in split_list(self.protect)]

    @property
    def selection_directory(self) -> Path:
        """Jobs on the same range share it, so that a correction keeps the other masks and the artist's paint."""
        return self.node_directory / f"selection_{self.analysed_frames[0]}-{self.analysed_frames[-1]}"

    @property
    def cache_directory(self) -> Path:
        return self.node_directory / "cache" / re.sub(r"\W", "_", self.node_name)

    @property
    def garbage_matte_inputs(self) -> list[str]:
        includes = [f"include/{name}" for name in self.include_names]
        return [*includes, "exclude"] if self.has_exclude_matte else includes

    @property
    def shape_inputs(self) -> list[str]:
        """The inputs that `tracked_frames` applies to."""
        return [*self.garbage_matte_inputs, *self.erase_layers]

    @property
    def sequence_inputs(self) -> list[str]:
        """The inputs that a split needs on every analysed frame."""
        masks = [f"masks/{name}" for name in self.roto_names]
        shapes = [name for name in self.shape_inputs if name not in self.tracked_frames]
        return ["plate", *masks, *shapes, *(["fill_source"] if self.has_fill_source else [])]

    @property
    def still_inputs(self) -> InputFrames:
        """The inputs that are rendered on single frames."""
        inputs: InputFrames = {f"painted/{frame}": [frame] for frame in self.painted_frames}
        inputs.update({mark.input_name: [mark.frame] for mark in self.key_masks})
        inputs.update({name: [frame] for name, frame in self.tracked_frames.items() if name in self.shape_inputs})
        if self.clean_frames:
            inputs["clean"] = sorted(set(self.clean_frames))
        return inputs

    @property
    def input_frames(self) -> InputFrames:
        return {**dict.fromkeys(self.sequence_inputs, self.analysed_frames), **self.still_inputs}

    @property
    def setting_arguments(self) -> list[str]:
        """The engine's options that name no file."""
        order = [f"--order={self.order}"] if self.order.strip() else []
        return [*self.options, *order, *(f"--protect={name}" for name in split_list(self.protect))]

    @property
    def mark_descriptions(self) -> list[str]:
        """The marks as text that is independent of any directory."""
        return [mark.format_argument(Path()) for mark in self.marks]

    @property
    def signature(self) -> str:
        """A digest of every setting that affects the pixels. Saved scenes hold it, so its formula must not change."""
        inputs = sorted(self.input_frames.items())
        arguments = [*self.setting_arguments, *self._build_erase_and_fill_options(Path())]
        return compute_digest(repr([self.mode, self.frames, inputs, self.mark_descriptions, arguments]))

    def build_arguments(self, inputs_directory: Path, selection_directory: Path | None = None) -> list[str]:
        """Return the engine's arguments, but for `--out`. Selected objects' masks are in `selection_directory`."""
        selection_directory = selection_directory or self.selection_directory
        mask_directories = {
            name: (inputs_directory / "masks" if name in self.roto_names else selection_directory) / name
            for name in self.object_names
        }
        build_options = self._build_split_options if self.mode == SPLIT else self._build_matte_options
        return [*build_options(inputs_directory, mask_directories), str(inputs_directory / "plate")]

    def _build_split_options(self, inputs_directory: Path, mask_directories: dict[str, Path]) -> list[str]:
        # The two sides may have handles of different lengths. Their sum covers both, and the rendered plate ends them.
        handle_count = len(self.analysed_frames) - len(self.frames)
        return [
            *self.setting_arguments,
            f"--frames={self.frames[0]}-{self.frames[-1]}",
            f"--handles={handle_count}",
            *(f"--mask={name}={directory}" for name, directory in mask_directories.items()),
            *(
                f"--include={name}={self._format_shape(f'include/{name}', inputs_directory)}"
                for name in self.include_names
            ),
            *(f"--clean={frame}={inputs_directory / 'painted' / str(frame)}" for frame in self.painted_frames),
            *([f"--clean={inputs_directory / 'clean'}"] if self.clean_frames else []),
            *([f"--exclude={self._format_shape('exclude', inputs_directory)}"] if self.has_exclude_matte else []),
            *self._build_erase_and_fill_options(inputs_directory),
        ]

    def _format_shape(self, input_name: str, inputs_directory: Path) -> str:
        """Return the engine's `[FRAME=]MASKS` for one of `shape_inputs`."""
        prefix = f"{self.tracked_frames[input_name]}=" if input_name in self.tracked_frames else ""
        return prefix + (inputs_directory / input_name).as_posix()

    def _build_erase_and_fill_options(self, inputs_directory: Path) -> list[str]:
        """Return nothing at the defaults, so that the `signature` of a node from before these options is unchanged."""
        options = [
            f"--erase={layer_name or DEFAULT_ERASE_LAYER}={self._format_shape(input_name, inputs_directory)}"
            for input_name, layer_name in self.erase_layers.items()
        ]
        sizes = {"grow": self.erase_grow, "feather": self.erase_feather} if self.erase_layers else {}
        options += [f"--erase-{name}={size:.4g}" for name, size in sizes.items() if size]
        options += [f"--fill-source={inputs_directory / 'fill_source'}"] if self.has_fill_source else []
        options += [f"--clean={self.fill_directory}"] if self.fill_directory else []
        return options + ([f"--fill-seed={self.fill_seed}"] if self.fill_seed else [])

    def _build_matte_options(self, inputs_directory: Path, mask_directories: dict[str, Path]) -> list[str]:
        options = [option.replace(_EDGE_WIDTH_OPTION, "--edge-width=") for option in self.options]
        if self.mode == FROM_TRIMAP and self.key_masks:
            return options + [f"--key-trimap={key.frame}:{inputs_directory / key.input_name}" for key in self.key_masks]
        option_name = "trimap" if self.mode == FROM_TRIMAP else "mask"
        return [*options, f"--{option_name}={mask_directories[self.object_names[0]]}"]
