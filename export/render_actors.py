"""Render actors with ray-traced shadows, for the separator's training. Needs `bpy` 5.0, in an environment of its own.

usage: python export/render_actors.py ASSETS OUT COUNT

Each clip is a directory of EXRs with the actor's RGBA and Cycles' shadow catcher pass: the factor by which the actor
multiplies the background. The actor is animated in place while uneven ground, steps and walls move. A run resumes.
"""

import math
import random
import sys
from pathlib import Path
from typing import Any

import bpy

FRAME_COUNT, WIDTH, HEIGHT, SAMPLE_COUNT = 8, 256, 128, 10
ACTION_KEYWORDS = ("Walk", "Run", "Jump_Full", "Cheer", "Dodge", "Attack", "Throw", "Survey")


def add_actor(assets_directory: Path) -> Any:
    """Add a random animated character, about one unit tall, and return its root object."""
    name = random.choice(("Knight", "Rogue", "Rogue", "Fox"))
    bpy.ops.import_scene.gltf(filepath=str(assets_directory / "characters" / f"{name}.glb"), disable_bone_shape=True)
    parts = list(bpy.context.selected_objects)
    rig = next(part for part in parts if part.type == "ARMATURE")
    rig.animation_data_clear()
    keywords = ACTION_KEYWORDS[: 2 if random.random() < 0.6 else None]
    action = random.choice(
        [candidate for candidate in bpy.data.actions if any(keyword in candidate.name for keyword in keywords)]
    )
    strip = rig.animation_data_create().nla_tracks.new().strips.new("move", 1, action)
    strip.scale, strip.repeat = FRAME_COUNT / (action.frame_range[1] - action.frame_range[0]), 2
    root = bpy.data.objects.new("mover", None)
    bpy.context.collection.objects.link(root)
    for part in parts:
        part.parent = part.parent or root
        part.hide_render = part.parent_type == "BONE" and random.random() < 0.85
    scale, width_factor = (0.011, random.uniform(0.7, 1.4)) if name == "Fox" else (0.45, random.uniform(0.35, 0.9))
    root.scale = (scale * width_factor, scale * width_factor, scale)
    root.rotation_euler[2] = random.uniform(0, math.tau)
    root.location[2] = random.uniform(0.1, 0.6) * (random.random() < 0.2)
    return root


def add_shadow_catchers(heading: float) -> None:
    """Add uneven ground and boxes, which move opposite to the actor's `heading`, in radians."""
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=90, y_subdivisions=90, size=24)
    catchers, roughness = [bpy.context.object], random.uniform(0, 0.06) * (random.random() < 0.6)
    for vertex in catchers[0].data.vertices:
        vertex.co.z = random.gauss(0, roughness) - roughness
    for _ in range(random.choice((0, 1, 2, 4, 8))):
        azimuth, distance = random.uniform(0, math.tau), random.uniform(1, 3)
        height = random.uniform(0.5, 2.5) if math.sin(azimuth) > 0.4 else random.uniform(0.05, 0.25)
        bpy.ops.mesh.primitive_cube_add(
            size=1,
            location=(distance * math.cos(azimuth), distance * math.sin(azimuth), height / 2),
            rotation=(0, 0, azimuth + random.gauss(0, 0.2)),
            scale=(random.uniform(0.2, 0.8), random.uniform(0.3, 5), height),
        )
        catchers.append(bpy.context.object)
    travel_distance = random.uniform(0, 0.7)
    for catcher in catchers:
        catcher.is_shadow_catcher = True
        catcher.keyframe_insert("location", frame=1)
        catcher.location.x -= travel_distance * math.sin(heading)
        catcher.location.y += travel_distance * math.cos(heading)
        catcher.keyframe_insert("location", frame=FRAME_COUNT)


def add_lights() -> None:
    """Add a sky, zero to two suns, and occasionally a point light beside the actor."""
    world = bpy.context.scene.world = bpy.data.worlds.new("sky")
    blue_tint = random.uniform(0, 0.3)
    world.node_tree.nodes["Background"].inputs["Color"].default_value = (
        0.3 - 0.3 * blue_tint,
        0.3,
        0.3 + 0.4 * blue_tint,
        1,
    )
    for _ in range(random.choice((0, 1, 1, 1, 1, 1, 1, 2))):
        azimuth = random.choice((-1, 1)) * random.gauss(math.pi / 2, 0.8)
        bpy.ops.object.light_add(type="SUN", rotation=(random.uniform(0.3, 1.35), 0, azimuth))
        sun = bpy.context.object.data
        sun.energy, sun.angle = math.exp(random.uniform(0, 2.2)), math.exp(random.uniform(-4.6, -0.7))
    if random.random() < 0.12:
        bpy.ops.object.light_add(type="POINT", location=(random.uniform(-0.5, 0.5), -0.3, random.uniform(0.3, 0.7)))
        lamp = bpy.context.object
        lamp.is_shadow_catcher, lamp.data.energy, lamp.data.color = False, random.uniform(15, 80), (1, 0.7, 0.4)


def render_clip(assets_directory: Path, clip_directory: Path) -> None:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    add_shadow_catchers(add_actor(assets_directory).rotation_euler[2])
    add_lights()
    elevation, distance = random.uniform(0.12, 0.7), random.uniform(4, 9)
    bpy.ops.object.camera_add(
        location=(0, -distance * math.cos(elevation), 0.2 + distance * math.sin(elevation)),
        rotation=(math.pi / 2 - elevation, 0, 0),
    )
    scene.camera = bpy.context.object
    scene.camera.data.lens = 7 * distance  # the view is about five units wide
    scene.frame_end, scene.render.resolution_x, scene.render.resolution_y = FRAME_COUNT, WIDTH, HEIGHT
    scene.render.engine, scene.render.use_persistent_data, scene.render.film_transparent = "CYCLES", True, True
    scene.cycles.samples, scene.cycles.max_bounces, scene.cycles.use_denoising = SAMPLE_COUNT, 1, False
    bpy.context.view_layer.cycles.use_pass_shadow_catcher = True
    scene.render.image_settings.media_type, scene.render.image_settings.color_depth = "MULTI_LAYER_IMAGE", "16"
    scene.render.image_settings.use_exr_interleave = True
    scene.render.filepath = str(clip_directory / "actor.####")
    bpy.ops.render.render(animation=True)


def main(assets_directory: Path, output_directory: Path, clip_count: int) -> None:
    for clip_index in range(clip_count):
        clip_directory = output_directory / f"{clip_index:03}"
        if not (clip_directory / f"actor.{FRAME_COUNT:04}.exr").exists():
            random.seed(clip_index)
            render_clip(assets_directory, clip_directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]))
