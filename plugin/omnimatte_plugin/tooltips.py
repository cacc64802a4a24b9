"""The tooltips that both hosts show. NUKE adds the full stop; Blender adds its own."""

# Overrides
CLEAN = "A clean frame, shot or painted. It is tracked into the other frames"
CLEAN_FRAME = "The frame at which the clean input is taken"
EXCLUDE = "A loose matte in which nothing is an effect"
INCLUDE = "A loose matte in which every change is an effect of one object"
FURTHER_FRAMES = "Further frames at which it is taken, with spaces between them"
PAINT = "Set up this frame of the plate to paint on, connected as a clean frame"
PROTECT = "Objects that get no layer and stay as they are, with spaces between their names"
OBJECT_ONLY = "Take the objects alone, without their shadows, reflections and smoke"
ORDER = "Every layer's name, from back to front. If empty, the order is estimated"
TRACKED = "Take this shape on one frame only, and track it with the background through the shot"

# Erasing and filling
ERASE = "A shape in which everything is removed. It needs no object"
ERASE_LAYER = "The layer that gets what is erased: an object's name, or a new one. If empty, it is named erase"
ERASE_GROW = "Pixels by which every erase shape is grown"
ERASE_FEATHER = "Pixels over which the edge of every erase shape fades out"
FILL_SOURCE = "A matte of where the fill may copy from"
FILL_SEED = "Another number gives another attempt at the fill"
EXPORT_FILL = "Export the fill's key frames, each with its hole as alpha, to paint on in any program"
FILL_DIRECTORY = "The exported key frames. Those that you have painted are used as clean frames"

# Insert
INSERT_REFERENCE = "The frame on which the image is painted or placed"
COMPUTE_MOTION = "Track the background from the reference frame, and write its motion as STMaps"
TRACK_REGION = "Make a corner pin that follows the plane inside the region's shape"

# Tries, updates and the farm
HANDLES = "Frames on either side of the range that are analysed too, as far as the plate has them"
THIS_FRAME = "Try the current frame, built from the whole range"
DISCARD_TRY = "Go back to the result from before the try"
UPDATE = "Recompute only these frames, from the current inputs. The others stay as they are"
FARM = "Render the inputs, and write a job for a render farm. The node loads the result when it is complete"
PICK_UP = "Look for the farm's result now"
JOBS = "Parallel workers on this machine. 0 uses as many as its cores and free memory allow. The result is the same"
UNCERTAINTY = "The clean plate, tinted orange where it is likely wrong. Layers from before 0.14.0 have no tint"

# Replace Background
PLACEMENT = "Camera: the background follows the camera. Frame: it is fixed to the frame"
BACKGROUND_SCALE = "The background's size. At 1 it just covers the camera move, or the frame"
BACKGROUND_OFFSET = "The background's position, in pixels to the right and up"
BACKGROUND_DELAY = "Frames by which a moving background is delayed. A negative value advances it"

# Fitting
FIT = "Experimental: train a network on this shot, then split with it. It has improved no test shot, and needs PyTorch"
FIT_MINUTES = "The time limit of training. An analysis and a split come on top"

# Selection
KEY_MASK = "Take this mask or trimap on key frames only, and track the object from there"
SUBJECT = "The object that new clicks and boxes belong to. It becomes a layer of this name"
PREVIEW = "Show the selection on the current frame, without tracking the shot"
