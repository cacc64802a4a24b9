"""Render the shot that `omnimatte demo` splits. Needs `bpy` 5.0, in an environment of its own.

usage: python export/render_demo.py ASSETS engine/omnimatte/demo
"""

import math
import sys
from pathlib import Path
from typing import Any

import bpy

FRAME_COUNT, WIDTH, HEIGHT = 40, 640, 360


def create_material(assets_directory: Path, texture_name: str, tile_metres: float) -> Any:
    material = bpy.data.materials.new(texture_name)
    nodes, links = material.node_tree.nodes, material.node_tree.links
    image, geometry, mapping = (nodes.new(f"ShaderNode{kind}") for kind in ("TexImage", "NewGeometry", "Mapping"))
    image.image, image.projection = (
        bpy.data.images.load(str(assets_directory / "textures" / f"{texture_name}.jpg")),
        "BOX",
    )
    mapping.inputs["Scale"].default_value = (1 / tile_metres,) * 3
    links.new(geometry.outputs["Position"], mapping.inputs["Vector"])
    links.new(mapping.outputs[0], image.inputs["Vector"])
    links.new(image.outputs["Color"], nodes["Principled BSDF"].inputs["Base Color"])
    nodes["Principled BSDF"].inputs["Roughness"].default_value = 0.9
    return material


def add_box(material: Any, centre: tuple[float, float, float], size: tuple[float, float, float]) -> Any:
    bpy.ops.mesh.primitive_cube_add(size=1, location=centre, scale=size)
    bpy.context.object.data.materials.append(material)
    return bpy.context.object


def add_courtyard(assets_directory: Path) -> list[Any]:
    paving, brick = (
        create_material(assets_directory, "brushed_concrete_03", 4),
        create_material(assets_directory, "brick_wall_006", 3.5),
    )
    boxes = [add_box(paving, (0, 0, -0.5), (60, 60, 1)), add_box(brick, (0, 5, 1), (60, 0.5, 2))]
    boxes.append(add_box(paving, (0, 5, 2.06), (60, 0.7, 0.12)))
    for x in range(-14, 15, 4):
        boxes += [add_box(brick, (x, 4.9, 1.25), (0.8, 0.9, 2.5)), add_box(paving, (x, 4.9, 2.58), (1, 1.1, 0.16))]

    world = bpy.context.scene.world = bpy.data.worlds.new("sky")
    sky = world.node_tree.nodes.new("ShaderNodeTexEnvironment")
    sky.image = bpy.data.images.load(str(assets_directory / "hdri" / "park.exr"))
    world.node_tree.links.new(sky.outputs[0], world.node_tree.nodes["Background"].inputs["Color"])
    world.node_tree.nodes["Background"].inputs["Strength"].default_value = 0.6
    bpy.ops.object.light_add(type="SUN", rotation=(math.radians(58), 0, math.radians(-62)))
    bpy.context.object.data.energy, bpy.context.object.data.color = 6, (1, 0.88, 0.72)
    return boxes


def animate_property(
    scene_object: Any, data_path: str, first_value: tuple[float, ...], last_value: tuple[float, ...]
) -> None:
    for frame, value in ((1, first_value), (FRAME_COUNT, last_value)):
        setattr(scene_object, data_path, value)
        scene_object.keyframe_insert(data_path, frame=frame)


def add_character(
    model_path: Path, action_name: str, scale: float, start_x: float, end_x: float, y: float
) -> list[Any]:
    bpy.ops.import_scene.gltf(filepath=str(model_path), disable_bone_shape=True)
    parts = list(bpy.context.selected_objects)
    rig = next(part for part in parts if part.type == "ARMATURE")
    rig.animation_data_clear()
    track = rig.animation_data_create().nla_tracks.new()
    track.strips.new(action_name, 1, bpy.data.actions[action_name]).repeat = 10
    root = bpy.data.objects.new(model_path.stem, None)
    bpy.context.collection.objects.link(root)
    for part in parts:
        part.parent = part.parent or root
        is_accessory = any(keyword in part.name for keyword in ("Offhand", "2H", "Badge", "Rectangle", "Spike"))
        part.hide_render = is_accessory
    root.scale, root.rotation_euler = (scale,) * 3, (0, 0, math.copysign(math.pi / 2, end_x - start_x))
    animate_property(root, "location", (start_x, y, 0), (end_x, y, 0))
    return parts


def render_movie(path: Path, sample_count: int) -> None:
    scene = bpy.context.scene
    scene.cycles.samples, scene.cycles.use_denoising = sample_count, sample_count > 4
    scene.render.filepath = str(path)
    bpy.ops.render.render(animation=True)


def main(assets_directory: Path, output_directory: Path) -> None:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.edit.keyframe_new_interpolation_type = "LINEAR"
    scene = bpy.context.scene
    background_objects = add_courtyard(assets_directory)
    characters = {
        "knight": add_character(assets_directory / "characters" / "Knight.glb", "Running_A", 0.8, -3, 2.2, 0.6),
        "fox": add_character(assets_directory / "characters" / "Fox.glb", "Run", 0.012, 2.2, -1.6, -1.4),
    }
    bpy.ops.object.camera_add(location=(0, -7.5, 2.6))
    scene.camera = bpy.context.object
    scene.camera.data.lens = 38
    animate_property(scene.camera, "rotation_euler", (1.33, 0, 0.07), (1.34, 0, -0.07))
    for action in (scene_object.animation_data.action for scene_object in scene.objects if scene_object.animation_data):
        for curve in action.layers[0].strips[0].channelbags[0].fcurves if action else ():
            for keyframe in curve.keyframe_points:
                keyframe.interpolation = "LINEAR"

    scene.frame_end, scene.render.resolution_x, scene.render.resolution_y = FRAME_COUNT, WIDTH, HEIGHT
    scene.render.engine, scene.render.use_persistent_data, scene.cycles.max_bounces = "CYCLES", True, 2
    scene.cycles.denoising_quality, scene.cycles.denoising_prefilter = "FAST", "NONE"
    scene.view_settings.view_transform = "Standard"
    scene.render.image_settings.media_type = "VIDEO"
    scene.render.ffmpeg.format, scene.render.ffmpeg.codec = "MPEG4", "H264"
    scene.render.ffmpeg.constant_rate_factor = "PERC_LOSSLESS"
    render_movie(output_directory / "plate.mp4", 8)

    # The masks: each character in emissive white, with everything else as a holdout.
    white = bpy.context.view_layer.material_override = bpy.data.materials.new("white")
    shader_inputs = white.node_tree.nodes["Principled BSDF"].inputs
    shader_inputs["Emission Strength"].default_value = 1
    scene.world, scene.cycles.max_bounces, scene.render.ffmpeg.constant_rate_factor = None, 0, "MEDIUM"
    scene.render.resolution_percentage = 50
    for name in characters:
        for scene_object in [*background_objects, *(part for parts in characters.values() for part in parts)]:
            scene_object.is_holdout = scene_object not in characters[name]
        render_movie(output_directory / f"{name}.mp4", 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
