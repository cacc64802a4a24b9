"""A split, from the plate to the content of one EXR. docs/method.md explains the algorithms.

A stage is a cached function of a `Job`. It reads other stages and passes their results to an algorithm package, which
knows nothing of files, workers or the cache. Any stage can be called at any time: what it reads is then computed, or
loaded. Frame indices count from 0, and object indices follow the masks. Colours are linear light; between `read_pixels`
and `render_frame` they are multiplied by an exposure gain.

Follow frame `i` from top to bottom. Each line is a module, then its main stages:

    inputs       read_pixels, read_masks     the plate as linear RGBA, and a rough mask for each object
    shapes       track_shape                 a shape that the artist drew on one frame, on the others
                 read_erase_masks            what is erased without a network. A job may have no objects besides
    proxies      compute_proxy               a small copy, on which all decisions are made
    motion       estimate_step, detect_cut   the camera's motion from frame i - 1; cuts divide the shot into segments
                 match_keyframe              its motion from a keyframe, which `choose_keyframes` picks from the steps
                 track_camera                their chain: a homography to the canvas, the plane of the first frame
    separation   estimate_proxy_flow         dense motion of the background to frame i + 1
                 compute_pixel_history       how each pixel differs from the same point in other frames
                 predict_effect_mattes       a network's probability of each object's shadow, reflection or smoke.
                                             These three repeat in rounds, each without the effects found so far
                 compute_attribution         where layers may lie, and each pixel's owner
    occlusion    select_references           the depth order, and the frames that show what objects hide of each other
    background   refine_flow                 the flow again, at a larger size and without the effects
                 detect_camera_change        whether frame i + 1 differs in its bands, wobble or blur
                 choose_source_frames        the frames that show what frame i hides
    inpainting   choose_holes, inpaint_hole  texture for what no frame shows
    clean_plate  build_key_frame             for every third frame, a full-size background fused from those sources
                 reconstruct_background      frame i's background, from its two key frames and the inpainted texture
                 filter_background           that, averaged with its neighbours' to reduce flicker
    bystanders   find_bystanders             what is protected, or moves in the flow, beside the objects
                 composite_bystanders        those, followed by their own motion behind the objects, over the background
    matting      predict_outlines            each object's silhouette, given its background
                 predict_core                its premultiplied RGBA, with hair-level edges
    layers       solve_visible_layers        the effects: what remains between plate and background, divided by owner
                 render_frame                hidden parts completed from the references, grain added to the clean plate,
                                             and layers adjusted so that they composite back to the plate exactly
    removal      remove_objects              for `remove`, in place of occlusion, matting and layers: the clean plate

`run.split.schedule_writing` passes the result of `render_frame` to `media.exr`, which writes the file. `schedule.py`
turns the tuples below into passes for the workers; no pixel depends on their order.
"""

from omnimatte.pipeline import (
    background,
    clean_plate,
    inpainting,
    inputs,
    matting,
    motion,
    occlusion,
    separation,
    shapes,
)

TRACKING = (
    *(inputs.METERING, inputs.GAP_BRIDGING, shapes.TRACKING, inputs.READING),
    *(motion.STEPS, motion.KEYFRAMES, motion.KEYFRAME_MATCHES, motion.CAMERA_PATH, motion.REGISTRATION),
)
SEPARATION_ROUND = separation.THUMBNAILS, separation.FLOW, separation.HISTORY, separation.PREDICTION
SHOT_ANALYSIS = (
    *(background.THUMBNAILS, background.FLOW, separation.ATTRIBUTION, inpainting.HOLE_MASKS),
    *(occlusion.VOTING, occlusion.OBJECT_STATES, occlusion.REFERENCES, inpainting.HOLES),
)
BACKGROUNDS = inpainting.SYNTHESIS, clean_plate.RECONSTRUCTION, clean_plate.GRAIN
MATTES = matting.COARSE_MATTES, matting.CORES
