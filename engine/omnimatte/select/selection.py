"""The `select` job: validate the prompts, track each object from its start frame, and apply the corrections."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

from omnimatte.imaging import Array
from omnimatte.inference.runtime import Device
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.plate import Plate
from omnimatte.progress import Progress
from omnimatte.select.frame_encoder import FrameEncoder
from omnimatte.select.key_masks import segment_key_frame, validate_mask
from omnimatte.select.mask_directory import MaskDirectory, Record
from omnimatte.select.prompts import KeyFrame, Prompt, group_prompts
from omnimatte.select.sam import Memory, Sam
from omnimatte.select.tracking import Tracker, measure_changed_area, propagate_correction, track_objects
from omnimatte.shot.inputs import PathLike

STAGE_COSTS = {
    "prompts": 0.5,
    "select": 10,
    "correct": 1,
}  # relative durations of the stages, on the scale of a split's


@dataclass
class ObjectPlan:
    """The work that is done, and the work that remains, for one object."""

    directory: MaskDirectory
    start: KeyFrame
    corrections: list[KeyFrame]  # still to apply, nearest to `start` first
    applied: list[KeyFrame]  # those that the stored masks follow; empty until the object has been tracked

    @classmethod
    def from_record(cls, directory: MaskDirectory, key_frames: list[KeyFrame], frames: Sequence[int]) -> "ObjectPlan":
        """Compare `key_frames` with the directory's record.

        The stored masks are reused if prompts were only added, none of them on the start frame, and the masks of
        `frames` are current.
        """
        record = directory.read_record()
        recorded = set(record.facts)
        requested = {fingerprint for key_frame in key_frames for fingerprint in key_frame.fingerprints}
        is_additive = recorded <= requested

        start = key_frames[0]
        for key_frame in key_frames:
            if is_additive and key_frame.frame == record.start and key_frame.has_positive_prompt:
                start = key_frame

        applied = [key_frame for key_frame in key_frames if set(key_frame.fingerprints) <= recorded]
        if not (is_additive and start in applied and all(map(directory.is_current, frames))):
            applied = []

        corrections = [key_frame for key_frame in key_frames if key_frame is not start and key_frame not in applied]
        corrections.sort(key=lambda key_frame: abs(key_frame.frame - start.frame))
        return cls(directory, start, corrections, applied)

    def record_applied(self, key_frame: KeyFrame) -> None:
        self.applied.append(key_frame)
        fingerprints = [fingerprint for applied in self.applied for fingerprint in applied.fingerprints]
        self.directory.write_record(Record(self.start.frame, fingerprints))


class Selection:
    """One job. The constructor validates the prompts against the plate and loads the model; it writes nothing."""

    def __init__(
        self,
        plate: Plate,
        prompts: Sequence[Prompt],
        output_directory: Path,
        model_directory: PathLike | None,
        device: Device,
    ) -> None:
        self._plate = plate
        self._key_frames = group_prompts(prompts, plate)
        self.sam = Sam.load(model_directory, device)
        self._encoder = FrameEncoder(plate, self.sam)
        self._directories = {
            name: MaskDirectory(output_directory, name, plate, self._encoder.hash_frame) for name in self._key_frames
        }

    def run(self, progress: Progress) -> dict[str, Path]:
        """Bring every object's masks up to date, and return their directories by object name."""
        for directory in self._directories.values():
            directory.check_contents()
        plans = [self._make_validated_plan(name) for name in progress.track("prompts", self._key_frames)]
        if untracked := [plan for plan in plans if not plan.applied]:
            self._track_from_start(untracked, progress)
        if corrections := [(plan, key_frame) for plan in plans for key_frame in plan.corrections]:
            for plan, key_frame in progress.track("correct", corrections):
                self._apply_correction(plan, key_frame)
        for name, directory in self._directories.items():
            if painted_frames := [frame for frame in self._plate.frames if directory.is_painted(frame)]:
                progress.report_note(f"{name}: kept the painted masks of frames {format_frame_ranges(painted_frames)}")
        return {name: directory.path for name, directory in self._directories.items()}

    def preview_masks(self, frame: int) -> list[Array]:
        """Return each object's mask on `frame`, bool (height, width), without tracking the frames in between."""
        return [self._preview_mask(self._make_plan(name, [frame]), frame) for name in self._key_frames]

    def _make_plan(self, name: str, frames: Sequence[int]) -> ObjectPlan:
        return ObjectPlan.from_record(self._directories[name], self._key_frames[name], frames)

    def _make_validated_plan(self, name: str) -> ObjectPlan:
        """Segment every new key frame once, so that a prompt that selects nothing fails before any file changes."""
        plan = self._make_plan(name, self._plate.frames)
        for key_frame in (plan.start, *plan.corrections):
            if key_frame.has_positive_prompt and key_frame not in plan.applied:
                validate_mask(segment_key_frame(self._encoder, key_frame), key_frame)
        return plan

    def _encode_memory(self, frame: int, mask: Array) -> Memory:
        return self.sam.encode_mask(frame, self._encoder.encode_for_tracking(frame), mask)

    def _reset_masks(self, plan: ObjectPlan) -> Memory:
        """Replace the stored masks with that of the start frame, and return its memory."""
        plan.directory.write_record(Record())
        plan.directory.delete_unpainted_masks()
        mask = segment_key_frame(self._encoder, plan.start)
        plan.directory.write_mask(plan.start.frame, mask)
        return self._encode_memory(plan.start.frame, mask)

    def _track_from_start(self, plans: Sequence[ObjectPlan], progress: Progress) -> None:
        """Track forwards and then backwards. The objects share each pass, so that it encodes a frame once."""
        start_memories = {plan.directory: self._reset_masks(plan) for plan in plans}
        start_frames = [plan.start.frame for plan in plans]
        forward = range(min(start_frames), self._plate.frames[-1] + 1)
        backward = range(max(start_frames), self._plate.frames[0] - 1, -1)
        steps = chain(
            track_objects(self._encoder, start_memories, forward),
            track_objects(self._encoder, start_memories, backward),
        )
        progress.run("select", steps, len(forward) + len(backward))
        for plan in plans:
            plan.record_applied(plan.start)

    def _apply_correction(self, plan: ObjectPlan, key_frame: KeyFrame) -> None:
        """Segment `key_frame` and propagate the change both ways, at most up to the nearest applied key frames."""
        directory, frame = plan.directory, key_frame.frame
        old_mask = directory.read_mask(frame)
        directory.write_record(Record())
        new_mask = segment_key_frame(self._encoder, key_frame, old_mask)
        directory.write_mask(frame, new_mask)

        memories = [self._encode_memory(frame, new_mask)]
        if not new_mask.any():  # an empty mask does not say what the object looks like
            memories.append(self._encode_memory(plan.start.frame, directory.read_mask(plan.start.frame)))
        corrected_area = measure_changed_area(old_mask, new_mask, self._encoder)
        fixed_frames = {applied.frame for applied in plan.applied}
        forward = range(frame + 1, self._plate.frames[-1] + 1)
        backward = range(frame - 1, self._plate.frames[0] - 1, -1)
        for frames in (forward, backward):
            free_frames = takewhile(lambda other_frame: other_frame not in fixed_frames, frames)
            tracker = Tracker(self._encoder, memories)
            propagate_correction(self._encoder, directory, tracker, free_frames, corrected_area)
        plan.record_applied(key_frame)

    def _preview_mask(self, plan: ObjectPlan, frame: int) -> Array:
        if plan.applied:
            mask = plan.directory.read_mask(frame)
        else:
            mask = segment_key_frame(self._encoder, plan.start)
            validate_mask(mask, plan.start)
            if frame != plan.start.frame:  # one tracking step, however far apart the frames are
                mask = Tracker(self._encoder, [self._encode_memory(plan.start.frame, mask)]).track_frame(frame)
        for key_frame in plan.corrections:
            if key_frame.frame == frame:
                return segment_key_frame(self._encoder, key_frame, mask)
        return mask
