"""The structure of the gizmos, which `make_gizmos.py` and the buttons share. Saved scripts hold the input numbers."""

# The current release of each gizmo that is past its first. Raise one when a button comes to need a knob or an inner
# node that saved nodes lack: `upgrade.upgrade_node` then replaces those.
RELEASES = {"split": 2, "replace-background": 3}

SLOT_COUNT = 8  # mask inputs of the Omnimatte node, and layers in an effect
SLOTS = range(1, SLOT_COUNT + 1)  # a slot's number is also that of its mask input; input 0 is the plate
CLEAN_INPUT, EXCLUDE_INPUT = SLOT_COUNT + 1, SLOT_COUNT + 2
ERASE_SLOTS = range(1, 5)
GARBAGE_MATTE_NAMES = ("exclude", *(f"include{slot}" for slot in SLOTS))
ERASE_NAMES = tuple(f"erase{slot}" for slot in ERASE_SLOTS)
# The inputs that have the knobs NAME_tracked and NAME_frame.
TRACKABLE_NAMES = (*GARBAGE_MATTE_NAMES, *ERASE_NAMES)
# The numbers of the inputs after the masks, by name. The first and the last are images, and the others are mattes.
OVERRIDE_INPUTS = {
    name: number for number, name in enumerate(["cleanframe", *TRACKABLE_NAMES, "fillsource", "fillpaint"], CLEAN_INPUT)
}
FILL_SOURCE_INPUT, FILL_PAINT_INPUT = OVERRIDE_INPUTS["fillsource"], OVERRIDE_INPUTS["fillpaint"]
PICKER_ROWS = [f"row{number}" for number in range(1, 17)]  # of the Layers tab

PART_SUFFIXES = ("", "_core", "_fx", "_shade")  # of an object's layers (docs/exr-format.md)
RELIGHT_PARTS = ("shade", "core", "overlay")  # the parts that Replace Background and Insert have a Shuffle for
RETIME_PARTS = ("core", "fx")  # and those of Retime
LAYERS_READ = "Layers"  # the Read inside the Omnimatte node

KEY_SLOTS = range(1, 5)  # of the Insert node; a slot's number is also that of its image input
REGION_INPUT = len(KEY_SLOTS) + 1
