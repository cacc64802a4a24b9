"""Render furry and long-haired subjects with Cycles, as RGBA directories for `omnimatte-train crgnn --rgba`.

usage: PYTHON_WITH_BPY render_hair.py ASSETS OUT COUNT [FIRST]
Subject N is the same in every run. Every fourth is a clip of three frames; the others are stills.
It needs Blender 5.0 or later.
"""

import sys
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SIDE, SAMPLE_COUNT, POINTS_PER_STRAND = 288, 12, 8


def normalize_vectors(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def create_fur_material(rng: np.random.Generator, colour: Array) -> Any:
    """Return a material whose colour varies in patches around the linear RGB `colour`."""
    material = bpy.data.materials.new("coat")
    nodes, links = material.node_tree.nodes, material.node_tree.links
    shader, noise, ramp = nodes["Principled BSDF"], nodes.new("ShaderNodeTexNoise"), nodes.new("ShaderNodeValToRGB")
    noise.inputs["Scale"].default_value = sample_log_uniform(rng, 1, 8)
    links.new(nodes.new("ShaderNodeTexCoord").outputs["Object"], noise.inputs["Vector"])
    links.new(noise.outputs[0], ramp.inputs[0])
    links.new(ramp.outputs[0], shader.inputs["Base Color"])
    ramp_half_width = rng.uniform(0.01, 0.25)
    for stop, sign in zip(ramp.color_ramp.elements, (-1, 1), strict=True):
        stop.position = 0.5 + sign * ramp_half_width
        stop.color = (*np.minimum(colour * np.exp(rng.normal(0, 0.5) + rng.normal(0, 0.15, 3)), 0.9), 1)
    shader.inputs["Roughness"].default_value = rng.uniform(0.3, 0.9)
    shader.inputs["Specular IOR Level"].default_value = rng.uniform(0, 0.4)
    return material


def generate_strands(rng: np.random.Generator, centre: Array, radii: Array, is_long: bool) -> Array:
    """Return float64 (strand_count, POINTS_PER_STRAND, 3) points of clumped hair on an ellipsoid, with a few strays."""
    strand_count, clump_count = int(sample_log_uniform(rng, 1500, 9000)), int(sample_log_uniform(rng, 25, 400))
    normals, guide_normals = (
        normalize_vectors(rng.normal(size=(strand_count, 3))),
        normalize_vectors(rng.normal(size=(clump_count, 3))),
    )
    length = sample_log_uniform(rng, 0.5, 1.6) if is_long else sample_log_uniform(rng, 0.04, 0.45)
    force = normalize_vectors(rng.normal(size=3)) * (rng.uniform(1, 3) if is_long else rng.uniform(0, 1.5))
    curl = sample_log_uniform(rng, 0.08, 0.6)

    def grow_strands(roots: Array, curl: Array | float) -> Array:
        bends = np.cumsum(rng.normal(size=(len(roots), POINTS_PER_STRAND, 3)) * curl, axis=1)
        steps = normalize_vectors(roots[:, None] + force * np.linspace(0.3, 1, POINTS_PER_STRAND)[:, None] + bends)
        steps[:, 0] = 0
        lengths = length * rng.uniform(0.5, 1.2, (len(roots), 1, 1))
        return centre + 0.97 * radii * roots[:, None] + np.cumsum(steps, axis=1) * lengths / POINTS_PER_STRAND

    is_stray = rng.random((strand_count, 1, 1)) < sample_log_uniform(rng, 0.005, 0.1)
    clumping = rng.uniform(0, 0.95) * np.linspace(0, 1, POINTS_PER_STRAND)[:, None] ** 0.6 * ~is_stray
    free_strands = grow_strands(normals, curl * (0.4 + 1.5 * is_stray))
    nearest_guides = grow_strands(guide_normals, curl)[(normals @ guide_normals.T).argmax(1)]
    return free_strands + (nearest_guides - free_strands) * clumping


def add_subject(rng: np.random.Generator) -> Any:
    bpy.ops.object.empty_add()
    root, is_long = bpy.context.object, bool(rng.random() < 0.45)
    warm_tint = np.array([1, 0.6, 0.35]) ** rng.uniform(0, 2)
    colour = sample_log_uniform(rng, 0.03, 0.8) * (warm_tint if rng.random() < 0.6 else np.exp(-2 * rng.random(3)))
    for part in range(1 if is_long else rng.integers(1, 4)):
        centre = rng.normal(0, 0.35, 3) * (part > 0)
        radii, material = rng.uniform(0.3, 0.6, 3) * (0.7 if part else 1), create_fur_material(rng, colour)
        bpy.ops.mesh.primitive_uv_sphere_add(location=centre, scale=radii)
        bpy.ops.object.shade_smooth()
        points, curves = generate_strands(rng, centre, radii, is_long), bpy.data.hair_curves.new("hair")
        curves.add_curves([POINTS_PER_STRAND] * len(points))
        curves.attributes["position"].data.foreach_set("vector", points.ravel())
        point_radii = np.tile(np.linspace(1, 0.35, POINTS_PER_STRAND), len(points)) * sample_log_uniform(
            rng, 0.001, 0.005
        )
        curves.attributes.new("radius", "FLOAT", "POINT").data.foreach_set("value", point_radii)
        hair = bpy.data.objects.new("hair", curves)
        bpy.context.scene.collection.objects.link(hair)
        for scene_object in (bpy.context.object, hair):
            scene_object.data.materials.append(material)
            scene_object.parent = root
    for _ in range(rng.integers(4)):  # primitives without hair, for hard edges
        add_primitive = getattr(
            bpy.ops.mesh, f"primitive_{rng.choice(['monkey', 'torus', 'cone', 'cube', 'cylinder'])}_add"
        )
        add_primitive(location=rng.normal(0, 0.45, 3), rotation=rng.uniform(0, 6, 3))
        part = bpy.context.object
        part.scale, part.parent = rng.uniform(0.08, 0.4, 3), root
        part.data.materials.append(create_fur_material(rng, np.exp(-3 * rng.random(3))))
    return root


def add_lights(rng: np.random.Generator, panoramas: list[Path]) -> None:
    world = bpy.context.scene.world = bpy.data.worlds.new("world")
    sky = world.node_tree.nodes.new("ShaderNodeTexEnvironment")
    sky.image = bpy.data.images.load(str(panoramas[rng.integers(len(panoramas))]))
    world.node_tree.links.new(sky.outputs[0], world.node_tree.nodes["Background"].inputs[0])
    world.cycles.sampling_method, world.cycles.sample_map_resolution = "MANUAL", 128
    bpy.ops.object.light_add(type="SUN", rotation=rng.normal(0, 1, 3))
    bpy.context.object.data.energy = rng.uniform(0, 5)


def render_subject(subject_index: int, panoramas: list[Path], output_directory: Path) -> None:
    rng = np.random.default_rng(subject_index)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene, root = bpy.context.scene, add_subject(rng)
    add_lights(rng, panoramas)
    bpy.ops.object.camera_add(location=(0, -3.6, 0), rotation=(np.pi / 2, 0, 0))
    scene.camera = bpy.context.object
    depth_of_field = scene.camera.data.dof
    depth_of_field.use_dof, depth_of_field.focus_distance, depth_of_field.aperture_fstop = (
        rng.random() < 0.3,
        3.2,
        sample_log_uniform(rng, 0.3, 2),
    )
    is_moving = subject_index % 4 == 0
    angular_velocity, velocity = rng.normal(0, 0.03, 3) * is_moving, rng.normal(0, 0.015, 3) * is_moving
    for frame in range(5):
        root.rotation_euler, root.location = angular_velocity * frame, velocity * frame
        root.keyframe_insert("rotation_euler", frame=frame)
        root.keyframe_insert("location", frame=frame)

    scene.render.engine, scene.render.film_transparent, scene.render.use_motion_blur = "CYCLES", True, is_moving
    scene.render.resolution_x = scene.render.resolution_y = SIDE
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.max_bounces = SAMPLE_COUNT, False, 2
    scene.cycles.sample_clamp_direct = 6
    scene.render.image_settings.file_format, scene.render.image_settings.color_depth = "OPEN_EXR", "16"
    scene.render.image_settings.color_mode = "RGBA"
    scene.frame_start, scene.frame_end = 1, 3 if is_moving else 1
    scene.render.filepath = str(output_directory / f"subject{subject_index:04d}" / "hair.####")
    bpy.ops.render.render(animation=True)


if __name__ == "__main__":
    assets_directory, output_directory, count = (
        Path(sys.argv[1]).resolve(),
        Path(sys.argv[2]).resolve(),
        int(sys.argv[3]),
    )
    first = int(sys.argv[4]) if len(sys.argv) > 4 else 0
    for subject_index in range(first, first + count):
        render_subject(subject_index, sorted(assets_directory.glob("hdri/*.exr")), output_directory)
